/*
 * The operator <##>.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"

#include "pg/compat.h"
#include "storage/tokens.h"

PG_FUNCTION_INFO_V1(vamana_gpu_vector_negative_maxsim);
PG_FUNCTION_INFO_V1(vamana_gpu_halfvec_negative_maxsim);

/* The right operand of the last call: as it came, and then the memory of its prepared form. */
typedef struct LastQuery
{
	VamanaMaxSim prepared;
	Size size;
	char bytes[FLEXIBLE_ARRAY_MEMBER];
} LastQuery;

/* A query that is in TOAST is recognised by its pointer, and so is read only once. */
static const VamanaMaxSim *
prepare_query(FmgrInfo *function, struct varlena *value, bool is_half)
{
	LastQuery *last = function->fn_extra;
	VamanaTokens query;
	Size size;

	if (VARATT_IS_EXTERNAL(value) && !VARATT_IS_EXTERNAL_ONDISK(value))
		value = pg_detoast_datum(value);
	size = VARSIZE_ANY(value);
	if (last && last->size == size && memcmp(last->bytes, value, size) == 0)
		return &last->prepared;

	query = vamana_tokens_read(PointerGetDatum(value), is_half);
	function->fn_extra = NULL;
	if (last)
		pfree(last);
	last = MemoryContextAllocHuge(function->fn_mcxt,
								  sizeof(LastQuery) + size + vamana_maxsim_bytes(&query));
	last->size = size;
	memcpy(last->bytes, value, size);
	last->prepared = vamana_maxsim_prepare(&query, last->bytes + size);
	function->fn_extra = last;
	return &last->prepared;
}

static void
check_for_interrupts(void)
{
	CHECK_FOR_INTERRUPTS();
}

static Datum
negative_maxsim(FunctionCallInfo fcinfo, bool is_half)
{
	const VamanaMaxSim *query = prepare_query(fcinfo->flinfo, PG_GETARG_RAW_VARLENA_P(1), is_half);
	struct varlena *value = PG_GETARG_VARLENA_P(0);
	VamanaTokens row = vamana_tokens_read(PointerGetDatum(value), is_half);
	double distance;

	if (query->count > 0)
		vamana_tokens_check_dims(&row, query->dims);
	distance = vamana_maxsim_distance(query, &row, check_for_interrupts);
	PG_FREE_IF_COPY(value, 0);
	PG_RETURN_FLOAT8(distance);
}

Datum
vamana_gpu_vector_negative_maxsim(PG_FUNCTION_ARGS)
{
	return negative_maxsim(fcinfo, false);
}

Datum
vamana_gpu_halfvec_negative_maxsim(PG_FUNCTION_ARGS)
{
	return negative_maxsim(fcinfo, true);
}
