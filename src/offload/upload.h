/*
 * Reading vectors from the table, to send to the rerank service.
 */
#ifndef VAMANA_OFFLOAD_UPLOAD_H
#define VAMANA_OFFLOAD_UPLOAD_H

#include "client/service.h"
#include "heap/rows.h"

/*
 * The vectors of one request.  They are gathered here and not on the request buffer, because an
 * indexed expression may itself run a query that uses the service.
 */
typedef struct VamanaUpload
{
	VamanaQuestion question;
	const VamanaIndex *index;
	uint32 capacity;	/* in rows */
	Size room;			/* in bytes, beside the query */
	Size largest;		/* of the rows that were offered, and fit an empty batch */
	uint32 unsent_rows; /* so far that were read, but whose tokens fit no batch */
	VamanaVectorName names[VAMANA_REQUEST_ROWS];
	float vectors[FLEXIBLE_ARRAY_MEMBER];
} VamanaUpload;

/* A crash resets an unlogged index without a new build id, and a temporary one is short-lived. */
static inline bool
vamana_may_be_resident(const VamanaIndex *index)
{
	return RelationIsPermanent(index->rel);
}

/* A request of no rows and no flags. */
extern VamanaRequest vamana_request_for(const VamanaIndex *index);

/* A query of a MaxSim index in the current memory context, or NULL if it does not fit a request. */
extern VamanaPacked *vamana_pack_query(const VamanaIndex *index, Datum value);

/*
 * An empty upload batch for up to this many rows.  They are measured, unless query is NULL.  It is
 * as in a VamanaQuestion.
 */
extern VamanaUpload *vamana_upload_create(const VamanaIndex *index, const void *query, uint32 rows);

/*
 * Add a row to an upload batch that is not full, if the snapshot sees it with the value that is
 * indexed.  If this fails and leaves the batch full, the row needs more room: send the batch, and
 * add the row again.
 */
extern bool vamana_upload_add(VamanaUpload *upload, VamanaRows *rows, uint64 row,
							  VamanaVectorName name);

static inline bool
vamana_upload_is_full(const VamanaUpload *upload)
{
	return upload->question.request.count == upload->capacity ||
		   upload->question.carried_bytes + upload->largest > upload->room;
}

/* Send the upload batch, with no pin held, and leave it empty. */
extern bool vamana_upload_send(VamanaUpload *upload, VamanaRows *rows, VamanaAnswer *answer,
							   VamanaFault *fault);

#endif
