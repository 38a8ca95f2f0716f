"""The rerank service gives the rows that the CPU gives, in the same order."""

import platform

import numpy as np
import pytest
from service import (
    CLASSES,
    ODD,
    ODD_CLASS,
    ROWS,
    TOASTED_DIMS,
    check_devices_agree,
    hard_data,
    indexed,
    normal,
    search,
    status,
    toast_reads,
    typed,
)

from harness import COSINE, INNER_PRODUCT, L2, METRICS, create_index, create_table, literal


@pytest.mark.parametrize("metric", METRICS, ids=str)
def test_devices_agree_at_every_width(server, metric):
    db = server.connect()
    for dims, rows in ((1, 300), (3, 2500), (127, 300), (1025, 300), (4000, 150)):
        table = f"wide{dims}"
        indexed(db, normal(rows, dims), metric, table=table)
        for query, k in zip(normal(3, dims, 1), (1, 100, None), strict=True):
            measured, _ = check_devices_agree(db, query, metric, k, table=table)
            assert measured > 0


@pytest.mark.parametrize("metric", METRICS, ids=str)
def test_devices_agree_on_hard_data(server, metric):
    db = server.connect()
    kinds = ("ties", "copies", "near copies", "far from the origin", "lengths apart")
    for kind in (*kinds, "cancelling", "underflowing", "overflowing"):
        for dims in (5, 67):
            vectors = hard_data(kind, dims)
            indexed(db, vectors, metric)
            queries = vectors[vectors.any(axis=1)][:2]
            for query, strict in zip(queries, ("on", "off"), strict=True):
                db.set("vamana_gpu.strict_order", strict)
                check_devices_agree(db, query, metric, None)
            db.sql("DROP TABLE items")


@pytest.mark.pgvector_0_7
def test_every_type_and_metric_is_prewarmed_and_reranked(server):
    db = server.connect()
    db.set("enable_seqscan", "off")
    for (kind, name, operator), dims in zip(CLASSES, (5, 45, 1027) * 4, strict=False):
        typed(db, hard_data("lengths apart", dims), kind, name)
        assert db.one("SELECT vamana_gpu_prewarm('items_v')") == ROWS
        query = db.one("SELECT v FROM items WHERE id = 7")
        statement = f"SELECT id, v {operator} '{query}' FROM items ORDER BY 2"
        db.set("vamana_gpu.rerank_device", "cpu")
        expected, before = db.sql(statement), status(db)
        db.set("vamana_gpu.rerank_device", "gpu")
        assert db.sql(statement) == expected == sorted(expected, key=lambda row: row[1])
        assert status(db).gpu_rows == before.gpu_rows + ROWS
        assert status(db).sent_vectors == before.sent_vectors
        db.sql("DROP TABLE items")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="pgvector's order may be another")
@pytest.mark.parametrize("metric", METRICS, ids=str)
def test_a_filter_that_keeps_no_row_reads_no_resident_vector(server, metric):
    """Near copies have almost equal distances, and the least work_mem makes the scan spill."""
    db = indexed(server.connect(), hard_data("near copies", TOASTED_DIMS + 5), metric)
    db.sql("INSERT INTO items SELECT id + 1000 * i, v FROM items, generate_series(1, 5) i")
    db.sql("SELECT vamana_gpu_prewarm('items_v'); SET enable_seqscan = off; SET work_mem = 64")
    query = literal(normal(1, TOASTED_DIMS + 5, 1)[0])
    in_executor = "SELECT id FROM items WHERE id < -random()"
    statement = f"{in_executor} ORDER BY v {metric.operator} {query} LIMIT 1"
    db.set("vamana_gpu.rerank_device", "gpu")
    assert toast_reads(db, statement) == ([], 0)
    db.set("vamana_gpu.rerank_device", "cpu")
    assert toast_reads(db, statement) == ([], 2 * 6 * ROWS)


def test_an_operator_that_the_gpu_cannot_reproduce_stays_on_the_cpu(server):
    db, query = server.connect(), normal(1, 67, 1)[0]
    db.sql(ODD_CLASS)
    indexed(db, normal(ROWS, 67), ODD)
    expected = search(db, "cpu", query, ODD)
    before = status(db).gpu_rows
    assert search(db, "gpu", query, ODD) == expected
    assert status(db).gpu_rows == before


def test_devices_agree_once_a_scan_measures_all_the_rest(server):
    db, vectors, metric = server.connect(), np.trunc(2 * normal(20000, 3)), INNER_PRODUCT
    indexed(db, vectors, metric)
    db.sql("DELETE FROM items WHERE id % 7 = 0; SET vamana_gpu.strict_order = off")
    for memory in ("64kB", "64MB"):
        db.set("work_mem", memory)
        for where in ("true", "id % 2 = 0", "id % 100 = 1"):
            check_devices_agree(db, vectors[1] + 0.25, metric, None, where=where)
        found = search(db, "gpu", vectors[1] + 0.25, metric, None)
        assert sorted(found) == [row for row in range(len(vectors)) if row % 7]


def test_rows_come_in_the_order_of_the_operator(server):
    db = indexed(server.connect(), hard_data("near copies", 67), COSINE)
    query = normal(1, 67, 1)[0]
    distance = dict(db.sql(f"SELECT id, v <=> {literal(query)} FROM items"))
    found = [distance[row] for row in search(db, "gpu", query, COSINE, None)]
    assert len(found) == ROWS
    assert found == sorted(found)


def test_resident_rows_that_the_snapshot_cannot_see_stay_hidden(server):
    db, query = indexed(server.connect(), normal(ROWS, 20)), normal(1, 20, 1)[0]
    db.sql("INSERT INTO items VALUES (-1, NULL)")
    before = search(db, "gpu", query, k=None)

    writer = server.connect()
    writer.sql("BEGIN; DELETE FROM items WHERE id % 2 = 0")
    writer.sql(f"INSERT INTO items VALUES (-3, {literal(query)})")
    after = search(writer, "gpu", query, k=None)
    assert after == [-3, *(row for row in before if row % 2)]
    assert search(db, "gpu", query, k=None) == before
    writer.sql("COMMIT")
    assert search(db, "gpu", query, k=None) == after


def test_an_indexed_expression_may_itself_use_the_service(server):
    db = indexed(server.connect(), normal(100, 3), table="other")
    db.sql(
        "CREATE FUNCTION shifted(given vector) RETURNS vector IMMUTABLE LANGUAGE sql"
        " SET enable_seqscan = off"
        " RETURN given + (SELECT v FROM public.other ORDER BY v <-> given LIMIT 1)"
    )
    create_table(db, normal(100, 3, 1))
    db.sql("CREATE INDEX items_v ON items USING vamana_gpu ((shifted(v)::vector(3)) vector_l2_ops)")
    query = "SELECT id FROM items ORDER BY shifted(v)::vector(3) <-> '[0,0,0]' LIMIT 50"
    db.sql("SET enable_seqscan = off; SET vamana_gpu.rerank_device = cpu")
    expected = db.column(query)
    db.set("vamana_gpu.rerank_device", "gpu")
    assert db.column(query) == expected
    assert db.one("SELECT vamana_gpu_prewarm('items_v')") == 100


def test_many_sessions_and_parallel_workers_share_one_service(server):
    db = server.connect()
    create_table(db, normal(1000, 24))
    create_index(db, L2)
    join = (
        "SELECT q.id, array(SELECT id FROM items ORDER BY v <-> q.v LIMIT 70)::text"
        " FROM items q WHERE q.id % 50 = {}"
    )
    db.set("vamana_gpu.rerank_device", "cpu")
    expected = [db.sql(join.format(number)) for number in range(6)]

    sessions = [server.connect() for _ in expected]
    for session in sessions:
        session.sql("SET vamana_gpu.rerank_device = gpu; SET enable_sort = off")
    for number, session in enumerate(sessions):
        session.start(join.format(number))
    assert [session.finish() for session in sessions] == expected
    assert status(db).starts == 1

    in_worker = "debug_parallel_query"
    db.set(
        in_worker if int(db.one("SHOW server_version_num")) >= 160000 else "force_parallel_mode", 1
    )
    assert check_devices_agree(db, normal(1, 24, 1)[0])[0] > 0
