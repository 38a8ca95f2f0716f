/*
 * vamana_gpu_unpack(): an array of vectors from their floats.  The server receives a bytea several
 * times as fast as a vector[], whose values it decodes one by one.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "fmgr.h"
#include "miscadmin.h"
#include "port/pg_bswap.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "pg/compat.h"
#include "storage/value.h"

PG_FUNCTION_INFO_V1(vamana_gpu_unpack);

/* An array aligns a vector as an int, so none is padded. */
static Size
vector_size(int dims)
{
	return offsetof(VamanaVector, values) + dims * sizeof(float);
}

/* Returns the number of vectors. */
static Size
check_sizes(Size bytes, int32 dims)
{
	Size count;

	if (dims < 1 || dims > VAMANA_MAX_DIMS)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("dimensions must be between 1 and %d", VAMANA_MAX_DIMS),
						errdetail("It is %d.", dims),
						errhint("Give the number of values in each vector.")));
	count = bytes / (dims * sizeof(float));
	if (bytes != count * dims * sizeof(float))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("%zu bytes are not a whole number of vectors of %d dimensions",
							   bytes, dims),
						errhint("Give each value as a little-endian float of four bytes.")));
	if (count > (MaxAllocSize - ARR_OVERHEAD_NONULLS(1)) / vector_size(dims))
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("an array of %zu vectors would exceed 1 GB", count),
						errhint("Send them in several batches.")));
	return count;
}

/* Returns whether all the values are finite. */
static bool
fill_vector(VamanaVector *vector, const char *bytes, int dims)
{
	int finite = 0;

	SET_VARSIZE(vector, vector_size(dims));
	vector->dims = (int16) dims;
	vector->unused = 0;
	for (int i = 0; i < dims; i++)
	{
		union
		{
			uint32 bits;
			float value;
		} word;

		memcpy(&word, bytes + i * sizeof(float), sizeof(float));
#ifdef WORDS_BIGENDIAN
		word.bits = pg_bswap32(word.bits);
#endif
		vector->values[i] = word.value;
		finite += fabsf(word.value) <= FLT_MAX;
	}
	return finite == dims;
}

Datum
vamana_gpu_unpack(PG_FUNCTION_ARGS)
{
	bytea *packed = PG_GETARG_BYTEA_PP(0);
	int32 dims = PG_GETARG_INT32(1);
	Oid type = get_element_type(get_func_rettype(fcinfo->flinfo->fn_oid));
	Size count = check_sizes(VARSIZE_ANY_EXHDR(packed), dims);
	Size size = ARR_OVERHEAD_NONULLS(1) + count * vector_size(dims);
	ArrayType *array;

	if (count == 0)
		PG_RETURN_ARRAYTYPE_P(construct_empty_array(type));

	/* construct_array() would copy every vector once more. */
	array = memset(palloc(size), 0, ARR_OVERHEAD_NONULLS(1));
	SET_VARSIZE(array, size);
	ARR_NDIM(array) = 1;
	ARR_ELEMTYPE(array) = type;
	*ARR_DIMS(array) = (int) count;
	*ARR_LBOUND(array) = 1;
	for (Size i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		if (!fill_vector((VamanaVector *) (ARR_DATA_PTR(array) + i * vector_size(dims)),
						 VARDATA_ANY(packed) + i * dims * sizeof(float), dims))
			ereport(ERROR, (errcode(ERRCODE_DATA_EXCEPTION),
							errmsg("vector %zu has a value that is not finite", i + 1),
							errhint("Give each value as a little-endian float of four bytes, and "
									"neither NaN nor infinity.")));
	}
	PG_RETURN_ARRAYTYPE_P(array);
}
