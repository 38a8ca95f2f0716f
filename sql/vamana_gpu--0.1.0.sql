\echo Use "CREATE EXTENSION vamana_gpu" to load this file. \quit

-- Calls name pg_catalog, since a function in the target schema whose arguments fit better would
-- otherwise be chosen, and run as a superuser.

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

CREATE FUNCTION vamana_gpu_vector_l1() RETURNS integer
	AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;

CREATE FUNCTION vamana_gpu_halfvec_l2() RETURNS integer
	AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;

CREATE FUNCTION vamana_gpu_halfvec_cosine() RETURNS integer
	AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;

CREATE FUNCTION vamana_gpu_halfvec_ip() RETURNS integer
	AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;

CREATE FUNCTION vamana_gpu_halfvec_l1() RETURNS integer
	AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;

CREATE FUNCTION vamana_gpu_bit_hamming() RETURNS integer
	AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;

CREATE FUNCTION vamana_gpu_bit_jaccard() RETURNS integer
	AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;

CREATE FUNCTION vamana_gpu_sparsevec() RETURNS integer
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

-- The other types and operators came with pgvector 0.7.

DO $$
BEGIN
	IF pg_catalog.to_regtype('halfvec') IS NULL THEN
		RETURN;
	END IF;

	CREATE OPERATOR CLASS vector_l1_ops FOR TYPE vector USING vamana_gpu AS
		OPERATOR 1 <+> (vector, vector) FOR ORDER BY float_ops,
		FUNCTION 1 (vector, vector) vamana_gpu_vector_l1();

	CREATE OPERATOR CLASS halfvec_l2_ops FOR TYPE halfvec USING vamana_gpu AS
		OPERATOR 1 <-> (halfvec, halfvec) FOR ORDER BY float_ops,
		FUNCTION 1 (halfvec, halfvec) vamana_gpu_halfvec_l2();

	CREATE OPERATOR CLASS halfvec_cosine_ops FOR TYPE halfvec USING vamana_gpu AS
		OPERATOR 1 <=> (halfvec, halfvec) FOR ORDER BY float_ops,
		FUNCTION 1 (halfvec, halfvec) vamana_gpu_halfvec_cosine();

	CREATE OPERATOR CLASS halfvec_ip_ops FOR TYPE halfvec USING vamana_gpu AS
		OPERATOR 1 <#> (halfvec, halfvec) FOR ORDER BY float_ops,
		FUNCTION 1 (halfvec, halfvec) vamana_gpu_halfvec_ip();

	CREATE OPERATOR CLASS halfvec_l1_ops FOR TYPE halfvec USING vamana_gpu AS
		OPERATOR 1 <+> (halfvec, halfvec) FOR ORDER BY float_ops,
		FUNCTION 1 (halfvec, halfvec) vamana_gpu_halfvec_l1();

	CREATE OPERATOR CLASS bit_hamming_ops FOR TYPE bit USING vamana_gpu AS
		OPERATOR 1 <~> (bit, bit) FOR ORDER BY float_ops,
		FUNCTION 1 (bit, bit) vamana_gpu_bit_hamming();

	CREATE OPERATOR CLASS bit_jaccard_ops FOR TYPE bit USING vamana_gpu AS
		OPERATOR 1 <%> (bit, bit) FOR ORDER BY float_ops,
		FUNCTION 1 (bit, bit) vamana_gpu_bit_jaccard();

	-- These exist only so that CREATE INDEX can say why it refuses.

	CREATE OPERATOR CLASS sparsevec_l2_ops FOR TYPE sparsevec USING vamana_gpu AS
		OPERATOR 1 <-> (sparsevec, sparsevec) FOR ORDER BY float_ops,
		FUNCTION 1 (sparsevec, sparsevec) vamana_gpu_sparsevec();

	CREATE OPERATOR CLASS sparsevec_cosine_ops FOR TYPE sparsevec USING vamana_gpu AS
		OPERATOR 1 <=> (sparsevec, sparsevec) FOR ORDER BY float_ops,
		FUNCTION 1 (sparsevec, sparsevec) vamana_gpu_sparsevec();

	CREATE OPERATOR CLASS sparsevec_ip_ops FOR TYPE sparsevec USING vamana_gpu AS
		OPERATOR 1 <#> (sparsevec, sparsevec) FOR ORDER BY float_ops,
		FUNCTION 1 (sparsevec, sparsevec) vamana_gpu_sparsevec();

	CREATE OPERATOR CLASS sparsevec_l1_ops FOR TYPE sparsevec USING vamana_gpu AS
		OPERATOR 1 <+> (sparsevec, sparsevec) FOR ORDER BY float_ops,
		FUNCTION 1 (sparsevec, sparsevec) vamana_gpu_sparsevec();
END
$$;

-- This carries a distance limit from the planner to the scan. A query cannot name it.

CREATE FUNCTION vamana_gpu_distance_limit(internal, double precision) RETURNS boolean
	AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE;

CREATE OPERATOR <@< (
	LEFTARG = internal, RIGHTARG = double precision, FUNCTION = vamana_gpu_distance_limit);

DO $$
DECLARE
	family name;
BEGIN
	FOR family IN
		SELECT opfname FROM pg_opfamily f JOIN pg_am a ON a.oid = f.opfmethod
		WHERE amname = 'vamana_gpu'
	LOOP
		EXECUTE pg_catalog.format('ALTER OPERATOR FAMILY %I USING vamana_gpu
			ADD OPERATOR 2 <@< (internal, double precision)', family);
	END LOOP;
END
$$;

-- Operator classes of filter columns. Their comparisons are numbered as a B-tree's are.

CREATE OPERATOR CLASS text_ops DEFAULT FOR TYPE text USING vamana_gpu AS OPERATOR 3 =;

DO $$
DECLARE
	comparisons CONSTANT text := 'OPERATOR 1 < (%1$s, %2$s), OPERATOR 2 <= (%1$s, %2$s),
		OPERATOR 3 = (%1$s, %2$s), OPERATOR 4 >= (%1$s, %2$s), OPERATOR 5 > (%1$s, %2$s)';
	class record;
	other text;
BEGIN
	-- Each type, with the others that its values may be compared to.
	FOR class IN SELECT * FROM (VALUES
		('bool_ops', 'bool', '{}'::text[]),
		('int2_ops', 'int2', '{int4, int8}'),
		('int4_ops', 'int4', '{int2, int8}'),
		('int8_ops', 'int8', '{int2, int4}'),
		('float4_ops', 'float4', '{float8}'),
		('float8_ops', 'float8', '{float4}'),
		('date_ops', 'date', '{timestamp, timestamptz}'),
		('timestamp_ops', 'timestamp', '{date, timestamptz}'),
		('timestamptz_ops', 'timestamptz', '{date, timestamp}'),
		('uuid_ops', 'uuid', '{}'),
		('enum_ops', 'anyenum', '{}')) AS classes (name, type, others)
	LOOP
		EXECUTE pg_catalog.format(
			'CREATE OPERATOR CLASS %I DEFAULT FOR TYPE %s USING vamana_gpu AS %s',
			class.name, class.type, pg_catalog.format(comparisons, class.type, class.type));
		FOREACH other IN ARRAY class.others LOOP
			EXECUTE pg_catalog.format('ALTER OPERATOR FAMILY %I USING vamana_gpu ADD %s',
				class.name, pg_catalog.format(comparisons, class.type, other));
		END LOOP;
	END LOOP;
END
$$;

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
	OUT edge_bits bigint,
	OUT bytes bigint,
	OUT built_by text,
	OUT reindex_reason text
) AS 'MODULE_PATHNAME' LANGUAGE C STRICT;

REVOKE ALL ON FUNCTION vamana_gpu_verify, vamana_gpu_info FROM PUBLIC;

CREATE FUNCTION vamana_gpu_last_scan(
	OUT list_size bigint,
	OUT pages bigint,
	OUT hops bigint,
	OUT estimates bigint,
	OUT matches bigint,
	OUT reranked bigint,
	OUT gpu_rows bigint,
	OUT device text,
	OUT late_rows bigint,
	OUT swept boolean
) AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL RESTRICTED;

-- The GPU

CREATE FUNCTION vamana_gpu_device(
	OUT state text, OUT name text, OUT memory_free bigint, OUT memory_total bigint,
	OUT detail text, OUT hint text)
	AS 'MODULE_PATHNAME' LANGUAGE C;
REVOKE ALL ON FUNCTION vamana_gpu_device() FROM PUBLIC;
GRANT EXECUTE ON FUNCTION vamana_gpu_device() TO pg_monitor;

-- The rerank service

CREATE FUNCTION vamana_gpu_service_status(
	OUT state text, OUT device text, OUT reason text, OUT worker_pid integer, OUT engine_pid integer,
	OUT memory_limit bigint, OUT memory_used bigint, OUT resident_vectors bigint,
	OUT evicted_vectors bigint, OUT launches bigint, OUT starts bigint, OUT requests bigint,
	OUT gpu_rows bigint, OUT cpu_rows bigint, OUT sent_vectors bigint, OUT failures bigint)
	AS 'MODULE_PATHNAME' LANGUAGE C PARALLEL SAFE;

CREATE VIEW vamana_gpu_status AS SELECT * FROM vamana_gpu_service_status();
GRANT SELECT ON vamana_gpu_status TO PUBLIC;

CREATE FUNCTION vamana_gpu_prewarm(index regclass) RETURNS bigint
	AS 'MODULE_PATHNAME' LANGUAGE C STRICT;
REVOKE ALL ON FUNCTION vamana_gpu_prewarm(regclass) FROM PUBLIC;

CREATE FUNCTION vamana_gpu_stop_service() RETURNS boolean AS 'MODULE_PATHNAME' LANGUAGE C;
REVOKE ALL ON FUNCTION vamana_gpu_stop_service() FROM PUBLIC;

-- Batch search

CREATE FUNCTION vamana_gpu_search(
	index regclass, queries vector[], k integer,
	exact boolean DEFAULT false, ties text DEFAULT 'first'
) RETURNS TABLE (query integer, rank integer, tid tid, distance double precision)
	AS 'MODULE_PATHNAME' LANGUAGE C STABLE;

DO $$
BEGIN
	IF pg_catalog.to_regtype('halfvec') IS NULL THEN
		RETURN;
	END IF;

	CREATE FUNCTION vamana_gpu_search(
		index regclass, queries halfvec[], k integer,
		exact boolean DEFAULT false, ties text DEFAULT 'first'
	) RETURNS TABLE (query integer, rank integer, tid tid, distance double precision)
		AS 'MODULE_PATHNAME' LANGUAGE C STABLE;

	CREATE FUNCTION vamana_gpu_search(
		index regclass, queries bit[], k integer,
		exact boolean DEFAULT false, ties text DEFAULT 'first'
	) RETURNS TABLE (query integer, rank integer, tid tid, distance double precision)
		AS 'MODULE_PATHNAME' LANGUAGE C STABLE;
END
$$;

CREATE FUNCTION vamana_gpu_recall(
	index regclass,
	k integer DEFAULT 10,
	wanted double precision DEFAULT 0.95,
	sample integer DEFAULT 200,
	OUT recall double precision,
	OUT search_list_size integer,
	OUT needed_list_size integer,
	OUT queries integer
) AS 'MODULE_PATHNAME' LANGUAGE C STRICT STABLE;
