#include "postgres.h"

#include "utils/array.h"

#include "pg/compat.h"
#include "storage/tokens.h"
#include "storage/value.h"

void
vamana_tokens_check_dims(const VamanaTokens *tokens, uint32 dims)
{
	if (tokens->count > 0 && tokens->dims != dims)
		ereport(ERROR,
				(errcode(ERRCODE_DATA_EXCEPTION),
				 errmsg("different %s dimensions %u and %u", tokens->is_half ? "halfvec" : "vector",
						tokens->dims, dims),
				 errhint("Make all the token vectors of rows and queries with the same model.")));
}

static void
check_shape(ArrayType *array)
{
	if (ARR_NDIM(array) > 1)
		ereport(ERROR, (errcode(ERRCODE_ARRAY_SUBSCRIPT_ERROR),
						errmsg("array of token vectors must be one-dimensional"),
						errdetail("The array has %d dimensions.", ARR_NDIM(array)),
						errhint("Flatten it with ARRAY(SELECT unnest(...)).")));
	if (array_contains_nulls(array))
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
						errmsg("array of token vectors must not contain nulls"),
						errhint("Remove them with array_remove(..., NULL).")));
}

/* An array's elements are never toasted, so vectors of equal dimensions are evenly spaced. */
VamanaTokens
vamana_tokens_read(Datum value, bool is_half)
{
	ArrayType *array = DatumGetArrayTypeP(value);
	const char *elements = ARR_DATA_PTR(array);
	VamanaTokens tokens = {.is_half = is_half};

	check_shape(array);
	if (ARR_NDIM(array) == 0 || ARR_DIMS(array)[0] == 0)
		return tokens;
	tokens.values = elements + sizeof(VamanaVector);
	tokens.stride = INTALIGN(VARSIZE(elements));
	tokens.count = ARR_DIMS(array)[0];
	tokens.dims = ((const VamanaVector *) elements)->dims;
	for (Size i = 1; i < tokens.count; i++)
		vamana_tokens_check_dims(&tokens,
								 ((const VamanaVector *) (elements + i * tokens.stride))->dims);
	return tokens;
}

uint32
vamana_tokens_count(Datum value)
{
	ArrayType *start = (ArrayType *) PG_DETOAST_DATUM_SLICE(value, 0, ARR_OVERHEAD_NONULLS(MAXDIM));

	return ArrayGetNItems(ARR_NDIM(start), ARR_DIMS(start));
}
