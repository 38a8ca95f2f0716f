#include "postgres.h"

#include "fmgr.h"
#include "utils/varbit.h"

#include "core/space.h"
#include "pg/compat.h"
#include "storage/tokens.h"
#include "storage/value.h"

/* pgvector's sparsevec, detoasted.  The weights follow the terms. */
typedef struct SparseVector
{
	int32 vl_len_;
	int32 dims;
	int32 count;
	int32 unused;
	uint32 terms[FLEXIBLE_ARRAY_MEMBER];
} SparseVector;

static void
check_dims(const VamanaIndex *index, const char *type, int given)
{
	int dims = (int) index->meta.layout.dims;

	if (given != dims)
		ereport(ERROR, (errcode(ERRCODE_DATA_EXCEPTION),
						errmsg("different %s dimensions %d and %d", type, dims, given),
						errdetail("Index \"%s\" holds vectors of %d dimensions.",
								  RelationGetRelationName(index->rel), dims),
						errhint("Use a vector made by the same model as the indexed ones.")));
}

static const float *
vector_floats(const VamanaIndex *index, const VamanaVector *vector)
{
	int dims = (int) index->meta.layout.dims;
	float *floats;

	check_dims(index, index->meta.type == VAMANA_TYPE_VECTOR ? "vector" : "halfvec", vector->dims);
	if (index->meta.type == VAMANA_TYPE_VECTOR)
		return vector->values;

	floats = palloc(dims * sizeof(float));
	vamana_widen_halves((const uint16 *) vector->values, dims, floats);
	return floats;
}

static const float *
string_floats(const VamanaIndex *index, VarBit *string)
{
	int bits = (int) index->meta.layout.dims;

	if (VARBITLEN(string) != bits)
		ereport(ERROR, (errcode(ERRCODE_DATA_EXCEPTION),
						errmsg("different bit lengths %d and %d", bits, VARBITLEN(string)),
						errdetail("Index \"%s\" holds strings of %d bits.",
								  RelationGetRelationName(index->rel), bits),
						errhint("Cast the string to bit(%d).", bits)));
	return memcpy(palloc0(vamana_point_floats(&index->meta.layout) * sizeof(float)),
				  VARBITS(string), (bits + BITS_PER_BYTE - 1) / BITS_PER_BYTE);
}

/* pgvector's casts to sparsevec do not check the number of terms. */
VamanaSparse
vamana_value_terms(Datum value)
{
	const SparseVector *vector = (const SparseVector *) PG_DETOAST_DATUM(value);

	if (vector->count > VAMANA_MAX_TERMS)
		ereport(ERROR,
				(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				 errmsg("sparsevec cannot have more than %d non-zero elements", VAMANA_MAX_TERMS),
				 errhint("Leave out its lightest elements.")));
	return (VamanaSparse){vector->terms, (const float *) (vector->terms + vector->count),
						  vector->count};
}

static const float *
sparse_floats(const VamanaIndex *index, const SparseVector *vector)
{
	VamanaSparse terms = vamana_value_terms(PointerGetDatum(vector));
	uint32 floats = vamana_point_floats(&index->meta.layout);
	float *code = palloc((floats + terms.count) * sizeof(float));

	check_dims(index, "sparsevec", vector->dims);
	vamana_sparse_encode(&index->meta.layout, &terms, code + floats, (VamanaSparseCode *) code);
	return code;
}

VamanaTokens
vamana_value_tokens(const VamanaIndex *index, Datum value)
{
	VamanaTokens tokens = vamana_tokens_read(value, index->meta.type == VAMANA_TYPE_HALFVEC_ARRAY);

	vamana_tokens_check_dims(&tokens, index->meta.layout.dims);
	if (tokens.count > VAMANA_MAX_TOKENS)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("index \"%s\" cannot take an array of more than %d vectors",
							   RelationGetRelationName(index->rel), VAMANA_MAX_TOKENS),
						errdetail("The array has %u.", tokens.count),
						errhint("Split the text into passages, or pool its vectors.")));
	return tokens;
}

static const float *
token_floats(const VamanaIndex *index, Datum value)
{
	const VamanaLayout *layout = &index->meta.layout;
	VamanaTokens tokens = vamana_value_tokens(index, value);
	VamanaTokenCode *code = palloc(vamana_code_bytes(layout));
	void *scratch = palloc(vamana_token_scratch_bytes(layout, tokens.count));

	vamana_token_encode(layout, &tokens, scratch, code);
	pfree(scratch);
	return (const float *) code;
}

const float *
vamana_value_floats(const VamanaIndex *index, Datum value)
{
	if (index->meta.layout.metric == VAMANA_MAXSIM)
		return token_floats(index, value);
	if (index->meta.type == VAMANA_TYPE_SPARSEVEC)
		return sparse_floats(index, (const SparseVector *) PG_DETOAST_DATUM(value));
	if (index->meta.type == VAMANA_TYPE_BIT)
		return string_floats(index, DatumGetVarBitP(value));
	return vector_floats(index, (const VamanaVector *) PG_DETOAST_DATUM(value));
}
