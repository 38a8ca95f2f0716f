\echo Use "ALTER EXTENSION vamana_gpu UPDATE TO '0.2.0'" to load this file. \quit

-- A table's owner may call vamana_gpu_info and vamana_gpu_verify. So PUBLIC gets EXECUTE, and the
-- functions refuse a caller who neither owns the table nor has a grant from an administrator.
--
-- GRANT would record all of a function's present grants as the extension's own, and pg_dump would
-- then leave out those that an administrator made. So the one entry is added to the catalogs. A
-- function that an administrator has already opened to PUBLIC is left as it is.

WITH opened AS (
	UPDATE pg_catalog.pg_proc
	SET proacl = pg_catalog.array_append(
		proacl, pg_catalog.makeaclitem(0::oid, proowner, 'EXECUTE', false))
	WHERE oid IN ('vamana_gpu_info(regclass)'::regprocedure::oid,
			'vamana_gpu_verify(regclass, boolean)'::regprocedure::oid)
		AND NOT pg_catalog.has_function_privilege('public'::name, oid, 'EXECUTE'::text)
	RETURNING oid, proowner
)
UPDATE pg_catalog.pg_init_privs
SET initprivs = pg_catalog.array_append(
	initprivs, pg_catalog.makeaclitem(0::oid, opened.proowner, 'EXECUTE', false))
FROM opened
WHERE objoid = opened.oid AND classoid = 'pg_catalog.pg_proc'::regclass::oid;

-- vamana_gpu_info gains two columns at its end. Dropping the function would lose its grants, and
-- fail where a view uses it, so its row in the catalog is changed.

UPDATE pg_catalog.pg_proc
SET proallargtypes = pg_catalog.array_cat(proallargtypes, ARRAY['bigint', 'bigint']::regtype[]::oid[]),
	proargmodes = pg_catalog.array_cat(proargmodes, '{o,o}'),
	proargnames = pg_catalog.array_cat(proargnames, '{pending_rows,segments}')
WHERE oid = 'vamana_gpu_info(regclass)'::regprocedure::oid;

-- A limit on the distance needs no operator to reach the scan. The operator's function stays,
-- since a dump may hold a change of its privileges.

DO $$
DECLARE
	family text;
BEGIN
	FOR family IN
		SELECT pg_catalog.format('%s.%I', opfnamespace::regnamespace, opfname)
		FROM pg_catalog.pg_amop JOIN pg_catalog.pg_opfamily ON pg_opfamily.oid = amopfamily
		WHERE amopopr = '<@<(internal, double precision)'::regoperator::oid
	LOOP
		EXECUTE pg_catalog.format('ALTER OPERATOR FAMILY %s USING vamana_gpu
			DROP OPERATOR 2 (internal, double precision)', family);
	END LOOP;
END
$$;

DROP OPERATOR <@< (internal, double precision);

CREATE FUNCTION vamana_gpu_flush(index regclass) RETURNS void
	AS 'MODULE_PATHNAME' LANGUAGE C STRICT;

CREATE FUNCTION vamana_gpu_recall(
	index regclass,
	queries anyarray,
	k integer DEFAULT 10,
	wanted double precision DEFAULT 0.95,
	OUT recall double precision,
	OUT search_list_size integer,
	OUT needed_list_size integer,
	OUT queries integer
) AS 'MODULE_PATHNAME', 'vamana_gpu_recall_of_queries' LANGUAGE C STRICT STABLE;

-- The queries are of anyarray, so that a call whose fourth argument has no type yet still takes the
-- form in which that is `exact`.

CREATE FUNCTION vamana_gpu_search(
	index regclass, queries anyarray, k integer,
	filter text, filter_values text[] DEFAULT '{}',
	exact boolean DEFAULT false, ties text DEFAULT 'first'
) RETURNS TABLE (query integer, rank integer, tid tid, distance double precision, relid regclass)
	AS 'MODULE_PATHNAME' LANGUAGE C STABLE;

-- It is not declared IMMUTABLE, since a plan would then hold its result, and copy it.

CREATE FUNCTION vamana_gpu_unpack(packed bytea, dimensions integer) RETURNS vector[]
	AS 'MODULE_PATHNAME' LANGUAGE C STRICT STABLE PARALLEL SAFE;

CREATE FUNCTION vamana_gpu_prewarm_graph(index regclass) RETURNS boolean
	AS 'MODULE_PATHNAME' LANGUAGE C STRICT;
REVOKE ALL ON FUNCTION vamana_gpu_prewarm_graph(regclass) FROM PUBLIC;

-- MaxSim. The cost is that of a row of 100 vectors of 128 dimensions, with its reading from TOAST.

CREATE FUNCTION vamana_gpu_negative_maxsim(tokens vector[], query vector[]) RETURNS double precision
	AS 'MODULE_PATHNAME', 'vamana_gpu_vector_negative_maxsim'
	LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE COST 2000;

CREATE OPERATOR <##> (LEFTARG = vector[], RIGHTARG = vector[], FUNCTION = vamana_gpu_negative_maxsim);

DO $$
BEGIN
	IF pg_catalog.to_regtype('halfvec') IS NULL THEN
		RETURN;
	END IF;

	CREATE FUNCTION vamana_gpu_negative_maxsim(tokens halfvec[], query halfvec[])
		RETURNS double precision
		AS 'MODULE_PATHNAME', 'vamana_gpu_halfvec_negative_maxsim'
		LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE COST 2000;

	CREATE OPERATOR <##> (
		LEFTARG = halfvec[], RIGHTARG = halfvec[], FUNCTION = vamana_gpu_negative_maxsim);
END
$$;

-- Each class of sparsevec gets a function of its own. The one that they shared stays, since a dump
-- may hold a change of its privileges.

DO $$
DECLARE
	metric text;
	operator text;
BEGIN
	FOR metric, operator IN VALUES ('l2', '<->'), ('cosine', '<=>'), ('ip', '<#>'), ('l1', '<+>')
	LOOP
		EXECUTE pg_catalog.format($sql$CREATE FUNCTION vamana_gpu_sparsevec_%s() RETURNS integer
			AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE$sql$, metric);
		CONTINUE WHEN pg_catalog.to_regtype('sparsevec') IS NULL;
		EXECUTE pg_catalog.format('DROP OPERATOR FAMILY IF EXISTS sparsevec_%s_ops USING vamana_gpu', metric);
		EXECUTE pg_catalog.format($sql$CREATE OPERATOR CLASS sparsevec_%1$s_ops
			FOR TYPE sparsevec USING vamana_gpu AS
			OPERATOR 1 %2$s (sparsevec, sparsevec) FOR ORDER BY float_ops,
			FUNCTION 1 (sparsevec, sparsevec) vamana_gpu_sparsevec_%1$s()$sql$, metric, operator);
	END LOOP;

	IF pg_catalog.to_regtype('sparsevec') IS NOT NULL THEN
		CREATE FUNCTION vamana_gpu_search(
			index regclass, queries sparsevec[], k integer,
			exact boolean DEFAULT false, ties text DEFAULT 'first'
		) RETURNS TABLE (query integer, rank integer, tid tid, distance double precision)
			AS 'MODULE_PATHNAME' LANGUAGE C STABLE;
	END IF;
END
$$;

DO $$
DECLARE
	type text;
BEGIN
	FOREACH type IN ARRAY ARRAY['vector', 'halfvec']
	LOOP
		EXECUTE pg_catalog.format($sql$CREATE FUNCTION vamana_gpu_%s_maxsim() RETURNS integer
			AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE PARALLEL SAFE$sql$, type);
		CONTINUE WHEN pg_catalog.to_regtype(type) IS NULL;
		EXECUTE pg_catalog.format($sql$CREATE OPERATOR CLASS %1$s_maxsim_ops
			FOR TYPE %1$s[] USING vamana_gpu AS
			OPERATOR 1 <##> (%1$s[], %1$s[]) FOR ORDER BY float_ops,
			FUNCTION 1 (%1$s[], %1$s[]) vamana_gpu_%1$s_maxsim()$sql$, type);
	END LOOP;
END
$$;
