#include "postgres.h"

#include "access/amvalidate.h"
#include "access/genam.h"
#include "access/stratnum.h"
#include "catalog/pg_type_d.h"
#include "utils/lsyscache.h"

#include "storage/opclass.h"

/* An operator class's support function returns its type and metric, packed so. */
#define TYPE_SHIFT 8
#define DESCRIBE_FUNCTION(name, type, metric) \
	PG_FUNCTION_INFO_V1(name); \
	Datum name(FunctionCallInfo fcinfo) \
	{ \
		PG_RETURN_INT32((type) << TYPE_SHIFT | (metric)); \
	} \
	extern int no_such_variable

DESCRIBE_FUNCTION(vamana_gpu_vector_l2, VAMANA_TYPE_VECTOR, VAMANA_L2);
DESCRIBE_FUNCTION(vamana_gpu_vector_cosine, VAMANA_TYPE_VECTOR, VAMANA_COSINE);
DESCRIBE_FUNCTION(vamana_gpu_vector_ip, VAMANA_TYPE_VECTOR, VAMANA_INNER_PRODUCT);
DESCRIBE_FUNCTION(vamana_gpu_vector_l1, VAMANA_TYPE_VECTOR, VAMANA_L1);
DESCRIBE_FUNCTION(vamana_gpu_halfvec_l2, VAMANA_TYPE_HALFVEC, VAMANA_L2);
DESCRIBE_FUNCTION(vamana_gpu_halfvec_cosine, VAMANA_TYPE_HALFVEC, VAMANA_COSINE);
DESCRIBE_FUNCTION(vamana_gpu_halfvec_ip, VAMANA_TYPE_HALFVEC, VAMANA_INNER_PRODUCT);
DESCRIBE_FUNCTION(vamana_gpu_halfvec_l1, VAMANA_TYPE_HALFVEC, VAMANA_L1);
DESCRIBE_FUNCTION(vamana_gpu_bit_hamming, VAMANA_TYPE_BIT, VAMANA_HAMMING);
DESCRIBE_FUNCTION(vamana_gpu_bit_jaccard, VAMANA_TYPE_BIT, VAMANA_JACCARD);
DESCRIBE_FUNCTION(vamana_gpu_vector_maxsim, VAMANA_TYPE_VECTOR_ARRAY, VAMANA_MAXSIM);
DESCRIBE_FUNCTION(vamana_gpu_halfvec_maxsim, VAMANA_TYPE_HALFVEC_ARRAY, VAMANA_MAXSIM);
DESCRIBE_FUNCTION(vamana_gpu_sparsevec_l2, VAMANA_TYPE_SPARSEVEC, VAMANA_L2);
DESCRIBE_FUNCTION(vamana_gpu_sparsevec_cosine, VAMANA_TYPE_SPARSEVEC, VAMANA_COSINE);
DESCRIBE_FUNCTION(vamana_gpu_sparsevec_ip, VAMANA_TYPE_SPARSEVEC, VAMANA_INNER_PRODUCT);
DESCRIBE_FUNCTION(vamana_gpu_sparsevec_l1, VAMANA_TYPE_SPARSEVEC, VAMANA_L1);

/* Version 0.1.0 of the SQL objects gives all the classes of sparsevec this function. */
DESCRIBE_FUNCTION(vamana_gpu_sparsevec, VAMANA_TYPE_SPARSEVEC, 0);

void
vamana_opclass_describe(Relation rel, VamanaType *type, VamanaMetric *metric)
{
	int32 packed;

	if (!OidIsValid(index_getprocid(rel, 1, VAMANA_DESCRIBE_PROC)))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("the first column of index \"%s\" must be the vector",
							   RelationGetRelationName(rel)),
						errhint("Put filter columns after it, as in "
								"(embedding vector_l2_ops, tenant_id).")));
	packed = DatumGetInt32(
		FunctionCall0Coll(index_getprocinfo(rel, 1, VAMANA_DESCRIBE_PROC), InvalidOid));
	*type = packed >> TYPE_SHIFT;
	*metric = packed & ((1 << TYPE_SHIFT) - 1);
	if (*metric == 0)
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("this version of extension \"vamana_gpu\" cannot index type sparsevec"),
				 errhint("Run ALTER EXTENSION vamana_gpu UPDATE.")));
}

bool
vamana_opclass_validate(Oid opclass)
{
	Oid family = get_opclass_family(opclass);
	Oid type = get_opclass_input_type(opclass);
	Oid describe = get_opfamily_proc(family, type, type, VAMANA_DESCRIBE_PROC);
	Oid distance = get_opfamily_member(family, type, type, VAMANA_DISTANCE_STRATEGY);
	const char *lack = NULL;

	if (vamana_key_words(type) > 0)
	{
		if (!OidIsValid(get_opfamily_member(family, type, type, BTEqualStrategyNumber)))
			lack = "operator 3, for equality";
	}
	else if (!OidIsValid(describe) || !check_amproc_signature(describe, INT4OID, true, 0, 0))
		lack = "support function 1, which takes no argument and returns integer";
	else if (!OidIsValid(distance) || !OidIsValid(get_op_opfamily_sortfamily(distance, family)) ||
			 !check_amop_signature(distance, FLOAT8OID, type, type))
		lack = "operator 1 for ORDER BY, which returns double precision";

	if (lack)
		ereport(INFO, (errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
					   errmsg("operator class of access method vamana_gpu lacks %s", lack)));
	return lack == NULL;
}
