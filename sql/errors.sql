CREATE TABLE items (id int, loose vector, v vector(3), w vector(3), wide vector(16000));
INSERT INTO items (id, v) VALUES (1, '[1,2,3]');

-- Columns that cannot be indexed.
CREATE INDEX ON items USING vamana_gpu (loose vector_l2_ops);
CREATE INDEX ON items USING vamana_gpu (id vector_l2_ops);
CREATE INDEX ON items USING vamana_gpu (v vector_l2_ops, w vector_l2_ops);
CREATE INDEX ON items USING vamana_gpu (v vector_l2_ops) INCLUDE (id);
CREATE UNIQUE INDEX ON items USING vamana_gpu (v vector_l2_ops);

-- Options out of range.
CREATE INDEX ON items USING vamana_gpu (v vector_l2_ops) WITH (degree = 0);
CREATE INDEX ON items USING vamana_gpu (v vector_l2_ops) WITH (degree = 100000);
CREATE INDEX ON items USING vamana_gpu (v vector_l2_ops) WITH (build_list_size = 0);
CREATE INDEX ON items USING vamana_gpu (v vector_l2_ops) WITH (alpha = 0.9);
CREATE INDEX ON items USING vamana_gpu (v vector_l2_ops) WITH (alpha = 'NaN');
CREATE INDEX ON items USING vamana_gpu (v vector_l2_ops) WITH (passes = -1);
CREATE INDEX ON items USING vamana_gpu (v vector_l2_ops) WITH (code_bits = 3);
CREATE INDEX ON items USING vamana_gpu (v vector_l2_ops) WITH (m = 8, degree = 16);
CREATE INDEX ON items USING vamana_gpu (v vector_l2_ops) WITH (lists = 100);
CREATE INDEX ON items USING vamana_gpu (wide vector_l2_ops) WITH (code_bits = 8);
SET vamana_gpu.search_list_size = 0;
SET vamana_gpu.build_device = 'tpu';

-- A query of the wrong length. The index has pgvector's options.
CREATE INDEX items_v ON items USING vamana_gpu (v vector_l2_ops) WITH (m = 8, ef_construction = 32);
SET enable_seqscan = off;
SELECT id FROM items ORDER BY v <-> '[1,2]' LIMIT 1;
SELECT id FROM items ORDER BY v <-> '[1,2,3,4]' LIMIT 1;
SELECT id FROM items ORDER BY v <-> '[1,2,4]' LIMIT 1;
RESET enable_seqscan;

DROP TABLE items;
