SELECT bool_and(amvalidate(c.oid)) AS valid, count(*) FILTER (WHERE opcdefault) AS for_filters
FROM pg_opclass c JOIN pg_am a ON a.oid = opcmethod
WHERE amname = 'vamana_gpu';

CREATE TABLE items (id int, v vector(3));
INSERT INTO items VALUES (1, '[1,0,0]'), (2, '[0,2,0]'), (3, '[3,3,3]'), (4, NULL), (5, '[0,0,0]');
CREATE INDEX items_l2 ON items USING vamana_gpu (v vector_l2_ops);
CREATE INDEX items_cosine ON items USING vamana_gpu (v vector_cosine_ops);
CREATE INDEX items_ip ON items USING vamana_gpu (v vector_ip_ops);
INSERT INTO items VALUES (6, '[-1,-1,0]'), (7, NULL);
SET enable_seqscan = off;

-- Each operator finds its own index. NaN comes after every number, and NULL last.
EXPLAIN (COSTS OFF) SELECT v FROM items ORDER BY v <-> '[1,1,0]';
SELECT v, round((v <-> '[1,1,0]')::numeric, 3) FROM items WHERE id <> 2 ORDER BY v <-> '[1,1,0]';
EXPLAIN (COSTS OFF) SELECT v FROM items ORDER BY v <=> '[2,1,0]';
SELECT v, round((v <=> '[2,1,0]')::numeric, 3) FROM items ORDER BY v <=> '[2,1,0]';
EXPLAIN (COSTS OFF) SELECT v FROM items ORDER BY v <#> '[1,1,0]';
SELECT v, round((v <#> '[1,1,0]')::numeric, 3) FROM items ORDER BY v <#> '[1,1,0]';

-- A zero query has no cosine distance to any row, and still gets them all.
SELECT operator, c.* FROM metrics, compare(search('items', operator, '[0,0,0]')) c;

-- So does a NULL query, here from a LATERAL join.
CREATE TABLE queries (n int, q vector(3));
INSERT INTO queries VALUES (1, '[3,3,2]'), (2, NULL), (3, '[0,3,0]');
CREATE VIEW joined AS
SELECT n, d FROM queries, LATERAL (SELECT v <-> q AS d FROM items ORDER BY 1 LIMIT 3) nearest;
SELECT uses_index('TABLE joined');
SELECT n, count(*), min(d) FROM joined GROUP BY n ORDER BY n;

-- A second distance breaks the ties of the first.
SELECT uses_index($$SELECT id FROM items ORDER BY v <-> '[0.5,0,0]', v <-> '[9,0,0]'$$);
SELECT id FROM items WHERE id IN (1, 5) ORDER BY v <-> '[0.5,0,0]', v <-> '[9,0,0]';
SELECT id FROM items WHERE id IN (1, 5) ORDER BY v <-> '[0.5,0,0]', v <-> '[-9,0,0]';

-- Queries that the index cannot serve do not use it, however dear the other plans are.
CREATE INDEX ON items USING vamana_gpu (v vector_l2_ops) WHERE id > 2;
SELECT count(*) FROM items;
SELECT count(*), count(v) FROM items WHERE id > 2;
SELECT id FROM items WHERE v IS NULL ORDER BY id;
SELECT id FROM items WHERE v IS NOT NULL ORDER BY v <-> '[1,0,0]' DESC LIMIT 1;
SELECT min(v <-> '[3,3,1]') FROM items;

RESET enable_seqscan;
DROP VIEW joined;
DROP TABLE items, queries;
