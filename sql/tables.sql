-- Every kind of table and index, and every command that rewrites one.
CREATE FUNCTION check_items(source text DEFAULT 'items', dims int DEFAULT 40,
							OUT returned int, OUT exact bool) LANGUAGE plpgsql AS $$
BEGIN
	PERFORM vamana_gpu_verify('items_v', true);
	SELECT * INTO returned, exact FROM compare(search(source, '<->', seeded(0, dims)));
END $$;

CREATE TABLE pool AS
SELECT i AS id, 0 AS tag, seeded(i, 40)::vector(40) v FROM generate_series(1, 200) i;

-- HOT updates, before the build and after it.
CREATE TABLE items (LIKE pool) WITH (fillfactor = 20);
INSERT INTO items TABLE pool;
UPDATE items SET tag = 1 WHERE id % 2 = 0;
CREATE INDEX items_v ON items USING vamana_gpu (v vector_l2_ops);
BEGIN;
UPDATE items SET tag = 2 WHERE id % 3 = 0;
SELECT pg_stat_get_xact_tuples_hot_updated('items'::regclass) >= 66 AS hot;
COMMIT;
SELECT * FROM check_items();
VACUUM items;
SELECT * FROM check_items('items WHERE tag = 2');

-- Updates that are not HOT: of another column, and of the vector.
CREATE INDEX items_tag ON items (tag, id);
UPDATE items SET tag = 3 WHERE id <= 100;
UPDATE items SET v = seeded(-id, 40) WHERE id > 150;
UPDATE items SET v = NULL WHERE id % 50 = 0;
SELECT * FROM check_items();
VACUUM items;
SELECT * FROM check_items();

-- A transaction sees its own changes, and a rollback undoes them.
BEGIN;
DELETE FROM items WHERE id > 10;
INSERT INTO items SELECT -id, 0, v FROM pool WHERE id <= 5;
SELECT * FROM check_items();
ROLLBACK;
SELECT * FROM check_items();

-- Rewrites.
DELETE FROM items WHERE id > 190;
CLUSTER items USING items_tag;
SELECT * FROM check_items();
CLUSTER items USING items_v;
VACUUM FULL items;
SELECT * FROM check_items();
ALTER TABLE items ALTER tag TYPE bigint;
SELECT * FROM check_items();
ALTER TABLE items SET UNLOGGED;
INSERT INTO items SELECT * FROM pool WHERE id > 190;
SELECT * FROM check_items();
ALTER TABLE items SET LOGGED;

-- New options change no page until the next build.
ALTER INDEX items_v SET (degree = 8, code_bits = 32);
UPDATE items SET v = seeded(1000 + id, 40) WHERE id <= 20;
SELECT * FROM check_items();
REINDEX INDEX items_v;
SELECT * FROM check_items();
REINDEX INDEX CONCURRENTLY items_v;
SELECT * FROM check_items();

-- Emptied, in either way, and filled again.
BEGIN;
TRUNCATE items;
SELECT * FROM check_items();
ROLLBACK;
SELECT * FROM check_items();
DELETE FROM items;
VACUUM items;
SELECT * FROM check_items();
INSERT INTO items TABLE pool;
SELECT * FROM check_items();
TRUNCATE items;
INSERT INTO items SELECT * FROM pool LIMIT 70;
SELECT * FROM check_items();
DROP TABLE items;

-- A partial index, and rows that move in and out of it.
CREATE TABLE items AS TABLE pool;
CREATE INDEX items_v ON items USING vamana_gpu (v vector_l2_ops) WHERE id > 100;
UPDATE items SET id = 201 - id WHERE id % 4 = 0 OR id < 10;
SELECT * FROM check_items('items WHERE id > 100');
DROP TABLE items;

-- An expression index.
CREATE TABLE arrays AS SELECT id, v::real[] AS a FROM pool WHERE id <= 100;
CREATE INDEX items_v ON arrays USING vamana_gpu ((a::vector(40)) vector_l2_ops);
INSERT INTO arrays SELECT id, v::real[] FROM pool WHERE id > 100 UNION ALL SELECT 0, NULL;
SELECT * FROM check_items('(SELECT a::vector(40) AS v FROM arrays) items');
DROP TABLE arrays;

-- A temporary table, which is indexed anew at each commit.
CREATE TEMPORARY TABLE items (LIKE pool) ON COMMIT DELETE ROWS;
CREATE INDEX items_v ON items USING vamana_gpu (v vector_l2_ops);
BEGIN;
INSERT INTO items TABLE pool;
SELECT * FROM check_items();
COMMIT;
SELECT * FROM check_items();
BEGIN;
INSERT INTO items SELECT * FROM pool LIMIT 50;
SELECT * FROM check_items();
COMMIT;
DROP TABLE items;

-- Partitions, one of them empty, are merged in order.
CREATE TABLE items (LIKE pool) PARTITION BY RANGE (id);
CREATE TABLE items_low PARTITION OF items FOR VALUES FROM (0) TO (120);
CREATE INDEX ON items USING vamana_gpu (v vector_l2_ops);
CREATE TABLE items_high PARTITION OF items FOR VALUES FROM (120) TO (1000);
CREATE TABLE items_rest PARTITION OF items DEFAULT;
INSERT INTO items TABLE pool;
SELECT * FROM compare(search('items', '<->', seeded(0, 40), 'LIMIT 150'));
DROP TABLE items;

-- Dead rows whose TOAST is gone must not be read, by a scan, an insert or a build.
CREATE TABLE items AS SELECT i AS id, seeded(i, 600)::vector(600) v FROM generate_series(1, 100) i;
CREATE INDEX items_v ON items USING vamana_gpu (v vector_l2_ops);
DELETE FROM items WHERE id > 20;
SELECT reltoastrelid::regclass AS toast FROM pg_class WHERE oid = 'items'::regclass \gset
VACUUM :toast;
SELECT count(DISTINCT chunk_id) FROM :toast;
INSERT INTO items SELECT i, seeded(i, 600) FROM generate_series(91, 100) i;
SELECT * FROM check_items(dims => 600);
REINDEX INDEX items_v;
SELECT * FROM check_items(dims => 600);

DROP FUNCTION check_items;
DROP TABLE items, pool;
