#include "postgres.h"

#include "utils/lsyscache.h"

#include "heap/measure.h"
#include "pg/compat.h"
#include "storage/opclass.h"
#include "storage/value.h"

#define KNOWN_SUM_ORDERS 16

typedef struct Trial
{
	const VamanaIndex *index;
	FmgrInfo function;
	VamanaVector *values[2];
} Trial;

typedef struct KnownSumOrder
{
	Oid family;
	uint32 dims;
	VamanaSumOrder sum_order;
} KnownSumOrder;

Oid
vamana_distance_operator(Relation rel)
{
	Oid type = rel->rd_opcintype[0];

	return get_opfamily_member(rel->rd_opfamily[0], type, type, VAMANA_DISTANCE_STRATEGY);
}

/* Cut short a float that is zero or within a half's normal range, and return it as a half. */
static uint16
cut_to_half(float *value)
{
	uint32 bits;

	memcpy(&bits, value, sizeof(bits));
	bits &= ~0x1FFFU;
	memcpy(value, &bits, sizeof(bits));
	return bits == 0 ? 0 : (bits >> 16 & 0x8000) | ((bits & 0x7FFFFFFF) - 0x38000000) >> 13;
}

static Datum
form_value(const VamanaIndex *index, float *floats, VamanaVector *value)
{
	uint32 dims = index->meta.layout.dims;
	bool is_half = index->meta.type == VAMANA_TYPE_HALFVEC;

	SET_VARSIZE(value, sizeof(VamanaVector) + dims * (is_half ? sizeof(uint16) : sizeof(float)));
	value->dims = (int16) dims;
	if (!is_half)
		memcpy(value->values, floats, dims * sizeof(float));
	for (uint32 i = 0; is_half && i < dims; i++)
		((uint16 *) value->values)[i] = cut_to_half(&floats[i]);
	return PointerGetDatum(value);
}

static double
call_operator(void *context, float *a, float *b)
{
	Trial *trial = context;

	return DatumGetFloat8(FunctionCall2(&trial->function,
										form_value(trial->index, a, trial->values[0]),
										form_value(trial->index, b, trial->values[1])));
}

static VamanaSumOrder
find_sum_order(const VamanaIndex *index)
{
	const VamanaLayout *layout = &index->meta.layout;
	Size bytes = layout->dims * sizeof(float);
	Trial trial = {
		.index = index,
		.values = {palloc0(sizeof(VamanaVector) + bytes), palloc0(sizeof(VamanaVector) + bytes)}};
	float *scratch = palloc(2 * bytes);
	VamanaSumOrder sum_order;

	fmgr_info(get_opcode(vamana_distance_operator(index->rel)), &trial.function);
	sum_order = vamana_sum_order_find(layout->metric, layout->dims, call_operator, &trial, scratch);
	elog(DEBUG2, "the operator of index \"%s\" adds in %d lanes",
		 RelationGetRelationName(index->rel), sum_order.lanes);
	pfree(scratch);
	pfree(trial.values[0]);
	pfree(trial.values[1]);
	return sum_order;
}

VamanaSumOrder
vamana_index_sum_order(const VamanaIndex *index)
{
	static KnownSumOrder known[KNOWN_SUM_ORDERS];
	static uint32 found;
	KnownSumOrder wanted = {.family = index->rel->rd_opfamily[0], .dims = index->meta.layout.dims};

	if (index->meta.type == VAMANA_TYPE_BIT)
		return (VamanaSumOrder){.lanes = 1}; /* bits are counted, so any order will do */
	if (vamana_layout_is_summary(&index->meta.layout))
		return (VamanaSumOrder){0};
	for (int i = 0; i < KNOWN_SUM_ORDERS; i++)
		if (known[i].family == wanted.family && known[i].dims == wanted.dims)
			return known[i].sum_order;
	wanted.sum_order = find_sum_order(index);
	known[found++ % KNOWN_SUM_ORDERS] = wanted;
	return wanted.sum_order;
}
