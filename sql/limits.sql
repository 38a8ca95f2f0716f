-- A scan fills any LIMIT, OFFSET or filter. The short list keeps it on the graph at first.
SET vamana_gpu.build_device = cpu;
CREATE TABLE items AS SELECT i AS id, seeded(i, 8)::vector(8) v FROM generate_series(1, 6000) i;
INSERT INTO items SELECT -i, NULL FROM generate_series(1, 5) i;
CREATE INDEX ON items USING vamana_gpu (v vector_l2_ops) WITH (degree = 16);
ANALYZE items;
SET vamana_gpu.search_list_size = 16;

CREATE FUNCTION in_order(distances float8[]) RETURNS bool LANGUAGE sql
RETURN distances = ARRAY(SELECT unnest(distances) ORDER BY 1);

SELECT source, ending, cardinality(found), in_order(found)
FROM (VALUES ('items', 'LIMIT 0'), ('items', 'LIMIT 1'), ('items', 'LIMIT 17'),
		('items', 'LIMIT 3000'), ('items', 'OFFSET 2990 LIMIT 10'),
		('items WHERE id % 10 = 1', 'LIMIT 100'), ('items WHERE id % 500 = 1', 'LIMIT 10'),
		('items WHERE id < 0', 'LIMIT 10'), ('items WHERE id = 0', 'LIMIT 10')) cases (source, ending),
	by_index(search(source, '<->', seeded(0, 8), ending)) found;

-- Without strict order every row comes back, once, and the NULLs last.
SET vamana_gpu.strict_order = off;
SELECT cardinality(found), ARRAY(SELECT unnest(found) ORDER BY 1) = by_sort(query) AS same,
	found[6001:] AS last
FROM search('items', '<->', seeded(0, 8)) query, by_index(query) found;
RESET vamana_gpu.strict_order;

SET vamana_gpu.max_scan_rows = 25;
SELECT cardinality(by_index(search('items', '<->', seeded(0, 8), 'LIMIT 100')));
RESET vamana_gpu.max_scan_rows;

DROP FUNCTION in_order;
DROP TABLE items;
