-- Functions for the suites that follow.

-- The same on every platform and version, with values in [-1, 1).
CREATE FUNCTION seeded(seed int, dims int) RETURNS vector IMMUTABLE LANGUAGE sql
RETURN (SELECT array_agg(('x' || left(md5(seed || ' ' || d), 8))::bit(32)::int / 2.0 ^ 31 ORDER BY d)
		FROM generate_series(1, dims) d)::vector;

CREATE FUNCTION uses_index(query text) RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
	plan text;
BEGIN
	EXECUTE 'EXPLAIN (FORMAT JSON) ' || query INTO plan;
	RETURN plan LIKE '%"Order By":%';
END $$;

CREATE FUNCTION by_index(query text) RETURNS float8[] LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
	distances float8[];
BEGIN
	ASSERT uses_index(query), 'the plan does not use the index';
	EXECUTE format('SELECT ARRAY(%s)', query) INTO distances;
	RETURN distances;
END $$;

CREATE FUNCTION by_sort(query text) RETURNS float8[] LANGUAGE plpgsql
SET enable_seqscan = on SET enable_indexscan = off AS $$
DECLARE
	distances float8[];
BEGIN
	ASSERT NOT uses_index(query), 'the plan uses the index';
	EXECUTE format('SELECT ARRAY(%s)', query) INTO distances;
	RETURN distances;
END $$;

-- Run a query of one column with the index and without it.
CREATE FUNCTION compare(query text, OUT returned int, OUT exact bool) LANGUAGE sql
BEGIN ATOMIC
	SELECT cardinality(found), found = by_sort(query) FROM by_index(query) found;
END;

-- The text of a search, for compare(). The source may have a WHERE clause.
CREATE FUNCTION search(source text, operator text, query vector, ending text DEFAULT '')
RETURNS text IMMUTABLE LANGUAGE sql
RETURN format('SELECT v %s %L FROM %s ORDER BY 1 %s', operator, query, source, ending);

CREATE TABLE metrics (opclass text, operator text);
INSERT INTO metrics VALUES
	('vector_l2_ops', '<->'), ('vector_cosine_ops', '<=>'), ('vector_ip_ops', '<#>');

-- The comparison can fail: pgvector's index stops early.
CREATE TABLE peer AS SELECT seeded(i, 3)::vector(3) v FROM generate_series(1, 100) i;
CREATE INDEX ON peer USING hnsw (v vector_l2_ops);
SELECT exact FROM compare(search('peer', '<->', '[0,0,0]'));
DROP TABLE peer;
