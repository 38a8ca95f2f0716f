# A paused scan blocks neither VACUUM nor inserts. The slots and heap TIDs that they free and use
# again under it give it no wrong row, and cost it none of its own.

setup
{
	CREATE TABLE items (id int, v vector(2));
	CREATE INDEX items_v ON items USING vamana_gpu (v vector_l2_ops) WITH (degree = 8);
	INSERT INTO items SELECT i, ARRAY[i, 0] FROM generate_series(1, 2000) i;
	DELETE FROM items WHERE id % 4 <> 0;
}
teardown { DROP TABLE items; }

session reader
setup { SET enable_seqscan = off; SET vamana_gpu.search_list_size = 8; BEGIN; }
step open { DECLARE c CURSOR FOR SELECT id FROM items ORDER BY v <-> '[0,0]'; FETCH 3 FROM c; }
step next { FETCH 3 FROM c; }
step last { MOVE 492 IN c; FETCH ALL FROM c; COMMIT; }

session writer
step vacuum { VACUUM items; }
step refill { INSERT INTO items SELECT -i, ARRAY[i, 0.5] FROM generate_series(1, 1500) i; }
step delete { DELETE FROM items WHERE id > 0; }
step verify { SELECT vamana_gpu_verify('items_v', true); }

permutation open vacuum next last verify
permutation open vacuum refill next last verify
permutation open delete vacuum refill next vacuum last vacuum verify
