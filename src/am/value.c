#include "postgres.h"

#include "fmgr.h"

#include "am/compat.h"
#include "am/value.h"

/* pgvector's vector, detoasted. */
typedef struct Vector
{
	int32 vl_len_;
	int16 dims;
	int16 unused;
	float values[FLEXIBLE_ARRAY_MEMBER];
} Vector;

const float *
vamana_value_floats(const VamanaIndex *index, Datum value)
{
	const Vector *vector = (const Vector *) PG_DETOAST_DATUM(value);
	int dims = (int) index->meta.layout.dims;

	if (vector->dims != dims)
		ereport(ERROR, (errcode(ERRCODE_DATA_EXCEPTION),
						errmsg("different vector dimensions %d and %d", dims, vector->dims),
						errdetail("Index \"%s\" holds vectors of %d dimensions.",
								  RelationGetRelationName(index->rel), dims),
						errhint("Use a vector made by the same model as the indexed ones.")));
	return vector->values;
}
