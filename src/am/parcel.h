/*
 * Reading vectors from the table, to send to the rerank service.
 */
#ifndef VAMANA_AM_PARCEL_H
#define VAMANA_AM_PARCEL_H

#include "am/rows.h"
#include "gpu/service.h"

/*
 * The vectors of one request.  They are gathered here and not on the desk, because an indexed
 * expression may itself run a query that uses the service.
 */
typedef struct VamanaParcel
{
	VamanaQuestion question;
	const VamanaIndex *index;
	uint32 capacity;
	VamanaVectorName names[VAMANA_REQUEST_ROWS];
	float vectors[FLEXIBLE_ARRAY_MEMBER];
} VamanaParcel;

/* A crash resets an unlogged index without a new build id, and a temporary one is short-lived. */
static inline bool
vamana_may_be_resident(const VamanaIndex *index)
{
	return RelationIsPermanent(index->rel);
}

/* A request of no rows and no flags. */
extern VamanaRequest vamana_request_for(const VamanaIndex *index);

/* An empty parcel for up to this many rows.  They are measured, unless query is NULL. */
extern VamanaParcel *vamana_parcel_create(const VamanaIndex *index, const float *query,
										  uint32 rows);

/* Add a row to a parcel that is not full, if the snapshot sees it with the value that is indexed.
 */
extern bool vamana_parcel_add(VamanaParcel *parcel, VamanaRows *rows, uint64 row,
							  VamanaVectorName name);

static inline bool
vamana_parcel_is_full(const VamanaParcel *parcel)
{
	return parcel->question.request.count == parcel->capacity;
}

/* Send the parcel, with no pin held, and leave it empty. */
extern bool vamana_parcel_send(VamanaParcel *parcel, VamanaRows *rows, VamanaAnswer *answer,
							   VamanaFault *fault);

#endif
