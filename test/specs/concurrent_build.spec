# Rows written after a concurrent build's scan, and before its validation, are indexed exactly once.
# So are the rows outside the graph: NULL, and zero under cosine.

setup
{
	CREATE TABLE items (id int, v vector(2));
	INSERT INTO items VALUES (1, '[1,0.1]'), (2, '[1,0.2]'), (3, '[1,0.3]'), (8, '[0,0]'), (9, NULL);
	CREATE FUNCTION paused_at(id int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
		AS 'BEGIN IF id = 3 THEN PERFORM pg_advisory_xact_lock_shared(1); END IF; RETURN true; END';
}
teardown { DROP TABLE items; DROP FUNCTION paused_at; }

session builder
step build
{
	CREATE INDEX CONCURRENTLY items_v ON items USING vamana_gpu (v vector_cosine_ops) WHERE paused_at(id);
}
step rebuild { REINDEX INDEX CONCURRENTLY items_v; }
step search
{
	SET enable_seqscan = off;
	EXPLAIN (COSTS OFF) SELECT v FROM items WHERE paused_at(id) ORDER BY v <=> '[1,0]';
	SELECT v FROM items WHERE paused_at(id) ORDER BY v <=> '[1,0]';
	SELECT vamana_gpu_verify('items_v', true);
}

session writer
step hold { SELECT pg_advisory_lock(1); }
step write
{
	INSERT INTO items VALUES (4, '[1,0.4]'), (10, '[0,0]'), (11, NULL);
	UPDATE items SET v = '[1,0.5]' WHERE id = 1;
	DELETE FROM items WHERE id = 2;
}
step release { SELECT pg_advisory_unlock(1); }

permutation hold build write release search
permutation build hold rebuild write release search
