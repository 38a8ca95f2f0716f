-- Values at the edges of float, whose distances overflow, underflow or tie. The order is the
-- operator's own, whatever that makes of them.
CREATE FUNCTION scaled(v vector, factor float8) RETURNS vector LANGUAGE sql
RETURN ARRAY(SELECT x * factor FROM unnest(v::real[]) x)::vector;

CREATE TABLE factors AS SELECT unnest('{0,1e-40,1e-30,1e-20,1,1e19,1e30,3e38}'::float8[]) AS factor;

CREATE FUNCTION wrong_orders(dims int, opclass text, operator text, index_first bool)
RETURNS float8[] LANGUAGE plpgsql AS $$
DECLARE
	make_index text = format('CREATE INDEX items_v ON items USING vamana_gpu (v %s)', opclass);
	wrong float8[];
BEGIN
	EXECUTE format('CREATE TABLE items (v vector(%s))', dims);
	IF index_first THEN EXECUTE make_index; END IF;
	INSERT INTO items SELECT scaled(seeded(i, dims), factor) FROM generate_series(1, 6) i, factors;
	IF NOT index_first THEN EXECUTE make_index; END IF;
	PERFORM vamana_gpu_verify('items_v', true);
	wrong = ARRAY(SELECT factor
				  FROM factors, compare(search('items', operator, scaled(seeded(0, dims), factor)))
				  WHERE NOT exact);
	DROP TABLE items;
	RETURN wrong;
END $$;

SELECT dims, operator, wrong_orders(dims, opclass, operator, false) AS built,
	wrong_orders(dims, opclass, operator, true) AS loaded
FROM unnest('{3,100}'::int[]) dims, metrics ORDER BY 1, 2;

DROP FUNCTION wrong_orders, scaled;
DROP TABLE factors;
