"""A MaxSim scan of a resident index compares its query with every row, and so misses none."""

import numpy as np
from service import status

from harness import flush, last_scan
from harness.maxsim import Passages, copy_rows
from harness.tokens import tokens_literal


def prewarmed(server, rows):
    """Its graph is too poor to give the answers."""
    db = server.connect()
    db.sql(f"CREATE TABLE items (id int, v vector({rows[0].shape[1]})[])")
    copy_rows(db, rows)
    db.sql("""
        CREATE INDEX items_v ON items USING vamana_gpu (v vector_maxsim_ops, (id % 3))
            WITH (degree = 4, passes = 0, build_list_size = 4, code_tokens = 4);
        SELECT vamana_gpu_prewarm('items_v');
        SET enable_seqscan = off; SET vamana_gpu.recall = 0.95""")
    return db


def check_exact(db, query, where="true", k=10):
    """Returns how many rows the service bounded."""
    distance = f"v <##> {tokens_literal(query)}"
    statement = f"SELECT {distance} FROM items WHERE {where.format(distance)} ORDER BY"
    before = status(db).gpu_rows
    found = db.column(f"{statement} 1 LIMIT {k}")
    assert last_scan(db, "hops") == 0
    assert found == db.column(f"{statement} ({distance}) + 0 LIMIT {k}") != []
    return status(db).gpu_rows - before


def test_rows_that_came_after_the_prewarm_are_found(server):
    """Each query is given rows that are nearer than all before: pending, linked, in used slots."""
    text = Passages(8)
    db, query = prewarmed(server, text.many(3000, 1, 4)), text.one(3)
    assert check_exact(db, query) >= 3000
    for step, change in enumerate(
        [
            "SELECT",
            "SELECT vamana_gpu_flush('items_v')",
            "DELETE FROM items WHERE id % 5 = 0",
            "VACUUM items",
            "SELECT vamana_gpu_flush('items_v')",
        ]
    ):
        longer = [query * (1.1 + step + at / 10) for at in range(4)]
        copy_rows(db, [*longer, longer[0], *text.many(30, 1, 4)], 5000 + 100 * step)
        db.sql(change)
        assert check_exact(db, query) >= 2400
    for where in ["id % 3 = 1", "id % 97 = 1", "{} < -2"]:
        assert check_exact(db, query, where, 100) >= 2400

    # No bound is certain where the operator's floats may overflow.
    copy_rows(db, [query * 2e38], 9000)
    flush(db)
    db.sql("SELECT vamana_gpu_prewarm('items_v')")
    assert check_exact(db, query) >= 2400
    assert status(db).failures == 0


def test_an_index_of_more_rows_than_a_request_names_is_taken_in_parts(server):
    random = np.random.default_rng(1)
    db = prewarmed(server, list(random.standard_normal((66_000, 1, 6), np.float32)))

    # A session lists the rows once its searches have taken as long as that does.
    for query in random.standard_normal((3, 1, 6)):
        db.sql(f"SELECT FROM items ORDER BY v <##> {tokens_literal(query)} LIMIT 1")
    for query in random.standard_normal((3, 2, 6)):
        assert check_exact(db, query, k=300) >= 66_000
