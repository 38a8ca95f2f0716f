# Two transactions each find no row near a point, and each add one there. One of them must fail.

setup
{
	CREATE TABLE items (id int, v vector(2));
	INSERT INTO items SELECT i, ARRAY[i, 0] FROM generate_series(10, 50) i;
	CREATE INDEX ON items USING vamana_gpu (v vector_l2_ops);
}
teardown { DROP TABLE items; }

session a
setup { SET enable_seqscan = off; BEGIN ISOLATION LEVEL SERIALIZABLE; }
step a_search { SELECT id FROM items ORDER BY v <-> '[0,0]' LIMIT 1; }
step a_insert { INSERT INTO items VALUES (1, '[1,0]'); }
step a_commit { COMMIT; }

session b
setup { SET enable_seqscan = off; BEGIN ISOLATION LEVEL SERIALIZABLE; }
step b_search { SELECT id FROM items ORDER BY v <-> '[0,0]' LIMIT 1; }
step b_insert { INSERT INTO items VALUES (2, '[2,0]'); }
step b_commit { COMMIT; }

permutation a_search b_search a_insert b_insert a_commit b_commit
permutation a_search a_insert b_search b_insert b_commit a_commit

# One after the other, both succeed.
permutation a_search a_insert a_commit b_search b_insert b_commit
