\echo Use "CREATE EXTENSION vamana_gpu" to load this file. \quit

-- The access method

CREATE FUNCTION vamana_gpu_handler(internal) RETURNS index_am_handler
	AS 'MODULE_PATHNAME' LANGUAGE C;

CREATE ACCESS METHOD vamana_gpu TYPE INDEX HANDLER vamana_gpu_handler;

COMMENT ON ACCESS METHOD vamana_gpu IS 'Vamana graph for nearest-neighbour search';

-- Operator classes. Each one's support function names its type and metric.

CREATE FUNCTION vamana_gpu_vector_l2() RETURNS integer
	AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;

CREATE FUNCTION vamana_gpu_vector_cosine() RETURNS integer
	AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;

CREATE FUNCTION vamana_gpu_vector_ip() RETURNS integer
	AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;

CREATE OPERATOR CLASS vector_l2_ops FOR TYPE vector USING vamana_gpu AS
	OPERATOR 1 <-> (vector, vector) FOR ORDER BY float_ops,
	FUNCTION 1 (vector, vector) vamana_gpu_vector_l2();

CREATE OPERATOR CLASS vector_cosine_ops FOR TYPE vector USING vamana_gpu AS
	OPERATOR 1 <=> (vector, vector) FOR ORDER BY float_ops,
	FUNCTION 1 (vector, vector) vamana_gpu_vector_cosine();

CREATE OPERATOR CLASS vector_ip_ops FOR TYPE vector USING vamana_gpu AS
	OPERATOR 1 <#> (vector, vector) FOR ORDER BY float_ops,
	FUNCTION 1 (vector, vector) vamana_gpu_vector_ip();

-- An index's health

CREATE FUNCTION vamana_gpu_verify(index regclass, heapallindexed boolean DEFAULT false) RETURNS void
	AS 'MODULE_PATHNAME' LANGUAGE C STRICT;

CREATE FUNCTION vamana_gpu_info(
	index regclass,
	OUT rows bigint,
	OUT chained_rows bigint,
	OUT rows_outside_graph bigint,
	OUT routers bigint,
	OUT dead_slots bigint,
	OUT free_slots bigint,
	OUT unreachable_nodes bigint,
	OUT edges bigint,
	OUT centres bigint,
	OUT degree bigint,
	OUT code_bits bigint,
	OUT bytes bigint,
	OUT built_by text
) AS 'MODULE_PATHNAME' LANGUAGE C STRICT;

REVOKE ALL ON FUNCTION vamana_gpu_verify, vamana_gpu_info FROM PUBLIC;
