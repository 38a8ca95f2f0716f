# Inserts into an empty index wait neither for each other's transactions nor make VACUUM wait, and
# the rows of one stay reachable when the other, which made the entry node, rolls back.

setup
{
	CREATE TABLE items (id int, v vector(2));
	CREATE INDEX items_v ON items USING vamana_gpu (v vector_l2_ops) WITH (degree = 8);
}
teardown { DROP TABLE items; }

session a
step a_insert { BEGIN; INSERT INTO items SELECT i, ARRAY[i, 0] FROM generate_series(1, 599, 2) i; }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_insert { BEGIN; INSERT INTO items SELECT i, ARRAY[i, 0] FROM generate_series(2, 600, 2) i; }
step b_commit { COMMIT; }

session c
setup { SET enable_seqscan = off; SET vamana_gpu.search_list_size = 8; }
step search { SELECT ARRAY(SELECT id FROM items ORDER BY v <-> '[300.1,0]' LIMIT 4); }
step vacuum { VACUUM items; }
step verify { SELECT vamana_gpu_verify('items_v', true); }

permutation a_insert b_insert search vacuum b_commit search a_commit search verify
permutation a_insert b_insert a_rollback vacuum b_commit search verify
permutation a_insert a_rollback b_insert b_commit search vacuum search verify
