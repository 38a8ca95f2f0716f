"""Resident token vectors: the service's bounds spare reads, and change no scan's rows."""

import numpy as np
import pytest
from service import status, toast_reads

from harness import last_scan, uses_index
from harness.maxsim import Passages, copy_rows
from harness.tokens import tokens_literal

DIMS = 32


def indexed(db, rows, kind="vector", table_kind="", **options):
    db.sql(f"CREATE {table_kind} TABLE items (id int, v {kind}({rows[0].shape[1]})[])")
    db.sql("ALTER TABLE items ALTER v SET STORAGE external")
    copy_rows(db, rows, 0, kind)
    listed = ", ".join(f"{name} = {value}" for name, value in ({"degree": 8} | options).items())
    db.sql(f"CREATE INDEX items_v ON items USING vamana_gpu (v {kind}_maxsim_ops) WITH ({listed})")
    db.set("enable_seqscan", "off")
    return db


def prewarm(db):
    return db.one("SELECT vamana_gpu_prewarm('items_v')")


def search(query, k=10, kind="vector", where="true", order="{}"):
    distance = f"v <##> {tokens_literal(query, kind)}"
    return (
        f"SELECT id FROM items WHERE {where.format(distance)}"
        f" ORDER BY {order.format(distance)} LIMIT {k or 'ALL'}"
    )


def check_devices_agree(db, statement):
    """Returns how many rows the service bounded, and how many it was sent."""
    assert uses_index(db, statement)
    db.set("vamana_gpu.rerank_device", "cpu")
    expected, reranked, before = db.column(statement), last_scan(db, "reranked"), status(db)
    db.set("vamana_gpu.rerank_device", "gpu")
    assert db.column(statement) == expected != []
    assert last_scan(db, "reranked") == reranked
    after = status(db)
    return after.gpu_rows - before.gpu_rows, after.sent_vectors - before.sent_vectors


@pytest.mark.parametrize(
    "kind", ["vector", pytest.param("halfvec", marks=pytest.mark.pgvector_0_7)]
)
def test_devices_agree_among_dead_pending_and_equal_rows(server, kind):
    passages = Passages(DIMS)
    rows = passages.many(900, 1, 20)
    db = indexed(server.connect(), rows + rows[:20] * 5, kind)
    copy_rows(db, passages.many(60, 1, 20) + rows[15:25] * 3, 2000, kind)
    db.sql("INSERT INTO items VALUES (-1, NULL), (-2, '{}'); SET vamana_gpu.search_list_size = 12")
    queries = [rows[3], rows[22], passages.one(1), passages.one(40)]
    for change in ("SELECT", "VACUUM items", "DELETE FROM items WHERE id % 3 = 0 AND id < 500"):
        db.sql(change)
        for query, k in zip(queries, (3, 10, 50, None), strict=True):
            for where in ("true", "id % 4 = 1", "{} < -0.4"):
                assert check_devices_agree(db, search(query, k, kind, where))[0] > 0
    db.column(search(queries[0], 3, kind))
    assert not last_scan(db, "swept")


def test_rows_that_halves_cannot_tell_apart_come_in_the_operators_order(server):
    random = np.random.default_rng(1)
    noise = random.standard_normal((150, 3, 5), np.float32)
    scales = random.uniform(0, 1, (150, 1, 1))
    db = server.connect()
    for rows in (noise[0] + 1e-5 * noise, np.trunc(noise), noise * 1e-25 * 1e44**scales):
        indexed(db, list(rows.astype(np.float32)))
        for query in (noise[1], noise[2] * 1e-20, noise[3] * 1e20):
            distance = dict(db.sql(f"SELECT id, v <##> {tokens_literal(query)} FROM items"))
            assert check_devices_agree(db, search(query, None))[0] > 0
            found = [distance[row] for row in db.column(search(query, None))]
            np.testing.assert_array_equal(found, np.sort([*distance.values()]))
        db.sql("DROP TABLE items")


def test_devices_agree_once_a_scan_bounds_all_the_rest(server):
    values = np.round(3 * np.random.default_rng(1).standard_normal((17000, 2, 2)), 1)
    db = indexed(server.connect(), list(values), code_tokens=4, passes=0, build_list_size=8)
    assert prewarm(db) == len(values)
    db.sql("DELETE FROM items WHERE id % 7 = 0; SET vamana_gpu.recall = 1; SET work_mem = 64")
    copy_rows(db, [values[0] * 1e37, values[1] * 1e37], len(values))
    for k, where in ((10, "true"), (None, "id % 2 = 0"), (None, "{} < 30")):
        assert check_devices_agree(db, search(values[2] * 4, k, where=where))[0] > 16384


def test_auto_reads_only_the_nearest_resident_rows(server):
    passages, db = Passages(DIMS), server.connect()
    indexed(db, passages.many(400, 30, 30))
    db.sql("VACUUM items")
    db.set("vamana_gpu.recall", 1)
    statement = search(passages.one(8))
    expected, chunks = toast_reads(db, statement)
    assert (chunks, status(db).starts) == (400 * 3, 0)
    assert prewarm(db) == 400
    found, chunks = toast_reads(db, statement)
    assert found == expected
    assert 10 * 3 <= chunks <= 20 * 3
    assert last_scan(db, "gpu_rows") == 400

    pages = "SELECT pg_stat_get_xact_blocks_fetched('items'::regclass)"
    db.sql("BEGIN")
    before, _, after = db.one(pages), db.sql(statement), db.one(pages)
    assert after - before <= 40


def test_rows_and_queries_of_any_size_are_served_or_left_to_the_cpu(server):
    """A request holds 2,047 vectors of 256 dimensions, between the query and the rows."""
    passages, db = Passages(256), server.connect()
    rows = [passages.one(count) for count in (1, 700, 2, 1500, 2048, 2047, 33)]
    indexed(db, rows, code_tokens=4)
    repeated = "SELECT id FROM items ORDER BY v <##> array_fill(({})[1], ARRAY[{}]) LIMIT 7"
    token = tokens_literal(passages.one(1))
    assert check_devices_agree(db, repeated.format(token, 600)) == (4, 4)
    assert prewarm(db) == status(db).resident_vectors == 6
    assert not [each for each in db.notices if each.severity == "WARNING"]
    assert check_devices_agree(db, search(passages.one(3), None)) == (6, 0)
    db.sql("DELETE FROM items WHERE id <> 0")
    assert check_devices_agree(db, repeated.format(token, 2048)) == (0, 0)
    assert db.one("SELECT vamana_gpu_prewarm_graph('items_v')") is False
    assert (status(db).starts, status(db).failures) == (1, 0)


def test_prewarm_fills_the_memory_limit_with_rows_of_many_sizes(server):
    passages, db = Passages(DIMS), server.connect()
    rows = passages.many(2200, 1, 30)
    indexed(db, rows, code_tokens=4, passes=0)
    db.set("vamana_gpu.gpu_memory_limit", "1MB")
    resident = prewarm(db)
    assert db.notices[-1].detail == f"Of its 2200 rows, {resident} are resident."
    assert 0.9 * 2**20 < sum(16 + 2 * row.size for row in rows[:resident]) < 1.02 * 2**20
    assert status(db).sent_vectors < 1.1 * resident
    assert status(db).memory_used == 2**20
    assert check_devices_agree(db, search(passages.one(4), None))[1] > 0

    db.sql("SELECT vamana_gpu_stop_service(); SET vamana_gpu.gpu_memory_limit = '4GB'")
    db.set("client_min_messages", "debug1")
    assert prewarm(db) == 2200
    assert "with 2 parallel workers" in str(db.notices)
    assert check_devices_agree(db, search(passages.one(4), None)) == (2200, 0)


def test_an_unlogged_index_is_bounded_but_not_kept(server):
    passages = Passages(DIMS)
    db = indexed(server.connect(), passages.many(50, 1, 9), table_kind="UNLOGGED")
    assert check_devices_agree(db, search(passages.one(4), None)) == (50, 50)
    assert status(db).resident_vectors == 0
