/*
 * The inside of a probe, for probe.c and estimate.c alone.  s is the probe less a centre.
 */
#ifndef VAMANA_CORE_PROBE_TABLE_H
#define VAMANA_CORE_PROBE_TABLE_H

#include "core/bound.h"
#include "core/dot.h"
#include "core/probe.h"
#include "core/sparse_query.h"
#include "core/token_query.h"

/* A probe's tables are a direct-mapped cache, by centre. */
#define TABLE_PLACES 256

/* The probe as seen from one centre; its quantised values follow. */
typedef struct Table
{
	uint64_t epoch;
	uint32_t centre;
	double squared; /* |s|^2 */
	double reach;	/* |s| */
	double step;	/* s is about step * values */
	double middle;	/* a code's product with the values, if every y were 0 */
	double unit;	/* s is unit * floats, which follow the values if they are kept */
	int16_t values[];
} Table;

struct VamanaProbe
{
	VamanaStore *store;
	const VamanaLayout *layout;
	VamanaDot dot;
	uint32_t code_bytes;
	uint32_t padded;
	double code_error; /* of one dimension, relative to the scale */
	double rounding;   /* of the operator, relative to the sum of its terms */

	uint64_t epoch; /* counts the times that the probe was set */
	float length;
	float height;
	bool from_code;
	VamanaCode *code;
	float *point; /* for a probe set to a quantised code, that code's centre */
	float *difference;
	float *levels;
	VamanaSparseQuery sparse;
	VamanaTokenQuery tokens;
	Table *tables[TABLE_PLACES];
};

extern const Table *vamana_probe_make_table(VamanaProbe *probe, uint32_t centre);

static inline float *
table_floats(const VamanaProbe *probe, const Table *table)
{
	return (float *) (table->values + probe->padded);
}

static inline uint32_t
table_place(uint32_t centre)
{
	return (centre * 0x9E3779B1U) / (UINT32_MAX / TABLE_PLACES + 1);
}

/* A centre's table, or NULL if it is not in the cache. */
static inline const Table *
known_table(const VamanaProbe *probe, uint32_t centre)
{
	const Table *table = probe->tables[table_place(centre)];

	return table && table->epoch == probe->epoch && table->centre == centre ? table : NULL;
}

static inline const Table *
table_for(VamanaProbe *probe, uint32_t centre)
{
	const Table *table = known_table(probe, centre);

	return table ? table : vamana_probe_make_table(probe, centre);
}

#endif
