-- Tables round the degree in size, at awkward dimensions, indexed before and after they are filled.
CREATE FUNCTION finds_all(opclass text, operator text, count int, dims int, index_first bool)
RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
	make_index text = format('CREATE INDEX items_v ON items USING vamana_gpu (v %s)', opclass);
	good bool;
BEGIN
	EXECUTE format('CREATE TABLE items (v vector(%s))', dims);
	IF index_first THEN EXECUTE make_index; END IF;
	EXECUTE 'INSERT INTO items SELECT v FROM pool WHERE dims = $1 AND i <= $2' USING dims, count;
	IF NOT index_first THEN EXECUTE make_index; END IF;
	PERFORM vamana_gpu_verify('items_v', true);
	SELECT returned = count AND exact INTO good
	FROM compare(search('items', operator, seeded(0, dims)));
	DROP TABLE items;
	RETURN good;
END $$;

CREATE TABLE pool AS
SELECT dims, i, seeded(i, dims) v FROM unnest('{1,3,127,1025}'::int[]) dims, generate_series(1, 33) i;

SELECT dims, count, count(*) AS cases, bool_and(finds_all(opclass, operator, count, dims, first))
FROM metrics, unnest('{1,3,127,1025}'::int[]) dims, unnest('{0,1,2,32,33}'::int[]) count,
	unnest('{f,t}'::bool[]) first
GROUP BY 1, 2 ORDER BY 1, 2;

-- The widest vector that pgvector has.
INSERT INTO pool SELECT 16000, i, seeded(i, 16000) FROM generate_series(1, 3) i;
SELECT opclass, finds_all(opclass, operator, 3, 16000, true) FROM metrics;

DROP FUNCTION finds_all;
DROP TABLE pool;
