"""Each stage of a scan: the search, its resumption, the sweep, and their temporary files."""

import numpy as np
import pytest

from harness import (
    COSINE,
    INNER_PRODUCT,
    L2,
    create_index,
    create_table,
    index_info,
    last_scan,
    literal,
    nearest,
    recall,
    uses_index,
)
from harness.datasets import embed

pytestmark = pytest.mark.settings({"vamana_gpu.build_device": "cpu", "log_temp_files": 0})
NEWER = pytest.mark.pgvector_0_7


def distances_in_order(db, query, metric, use_index):
    db.set("enable_seqscan", not use_index)
    db.set("enable_indexscan", use_index)
    found = db.column(f"SELECT v {metric.operator} {literal(query)} FROM items ORDER BY 1")
    db.sql("RESET enable_seqscan; RESET enable_indexscan")
    return found


def test_work_grows_with_the_rows_asked_for_and_not_with_the_table(db):
    data = embed(12000, 64, queries=1)
    create_table(db, data.base)
    create_index(db, degree=16)
    db.set("vamana_gpu.search_list_size", 32)

    nearest(db, data.queries[0])
    assert not last_scan(db, "swept")
    assert last_scan(db, "list_size") == 32
    assert last_scan(db, "estimates") < 1000
    assert 10 <= last_scan(db, "reranked") < 20

    nearest(db, data.queries[0], k=100)
    assert not last_scan(db, "swept")
    assert 100 < last_scan(db, "list_size") < 200

    assert len(nearest(db, data.queries[0], k=3000)) == 3000
    assert last_scan(db, "swept")
    assert last_scan(db, "reranked") < 4000


def test_without_strict_order_every_row_comes_from_the_graph(db):
    data = embed(4000, 64, queries=5)
    create_table(db, data.base)
    create_index(db, degree=4)
    db.sql("SET vamana_gpu.search_list_size = 2; SET vamana_gpu.strict_order = off")
    late = 0
    for query in data.queries:
        every = distances_in_order(db, query, L2, use_index=True)
        assert sorted(every) == distances_in_order(db, query, L2, use_index=False)
        assert last_scan(db, "late_rows") == np.sum(every < np.maximum.accumulate(every))
        late += last_scan(db, "late_rows")
    assert late > 0


@pytest.mark.parametrize("metric", [L2, INNER_PRODUCT], ids=str)
def test_sweep_past_work_mem_keeps_the_exact_order(cluster, db, metric):
    """Copies of one row all wait to be returned at once, and so overflow too."""
    data = embed(6000, 48, queries=1)
    base = data.base - data.base.mean(axis=0)
    base[::2] = base[1]
    base[::500] = 0
    create_table(db, base)
    create_index(db, metric, code_bits=2)
    expected = distances_in_order(db, data.queries[0], metric, use_index=False)

    files = cluster.log().count("temporary file:")
    db.set("work_mem", "64kB")
    assert distances_in_order(db, data.queries[0], metric, use_index=True) == expected
    assert cluster.log().count("temporary file:") == files + 3


def test_a_paused_cursor_holds_no_pin_on_the_toast_table(cluster, db):
    if not db.sql("SELECT 1 FROM pg_available_extensions WHERE name = 'pg_buffercache'"):
        pytest.skip("the server lacks pg_buffercache")
    data = embed(200, 600, queries=1)
    create_table(db, data.base)
    create_index(db)
    db.sql("CREATE EXTENSION pg_buffercache")
    db.sql("SET enable_seqscan = off; BEGIN")
    db.sql(f"DECLARE near CURSOR FOR SELECT id FROM items ORDER BY v <-> {literal(data.base[0])}")
    pinned = "SELECT relname FROM pg_buffercache b JOIN pg_class c"
    pinned += " ON c.relfilenode = b.relfilenode WHERE pinning_backends > 0"
    for _ in range(2):
        assert len(db.sql("FETCH 20 FROM near")) == 20
        assert cluster.connect().column(pinned) == ["items"]


def test_a_few_of_very_many_copies_cost_a_few_reads(db):
    data = embed(3000, 16, queries=1)
    create_table(db, np.vstack([data.base, data.base[[0] * 50000]]))
    create_index(db)
    assert len(nearest(db, data.base[0])) == 10
    assert last_scan(db, "reranked") == 10


def test_copies_beyond_a_searchs_memory_are_all_returned_once(db):
    copies = 620_000
    create_table(db, np.vstack([np.ones((copies, 1)), np.arange(2, 3000)[:, None]]))
    create_index(db, degree=4)
    db.set("enable_seqscan", "off")
    ordered = f"SELECT id FROM items ORDER BY v <-> '[0]' LIMIT {copies + 5}"
    counts = db.sql(f"SELECT count(DISTINCT id), max(id) FROM ({ordered}) AS ordered")
    assert counts == [(copies + 5, copies + 4)]
    assert last_scan(db, "swept")


def test_search_finds_the_right_one_of_many_far_clusters(db):
    rng = np.random.default_rng(1)
    places = rng.normal(0, 1000, (300, 64))
    rows = (places[np.arange(15300) % 300] + rng.normal(size=(15300, 64))).astype(np.float32)
    create_table(db, rows[300:])
    create_index(db, degree=16)
    db.set("vamana_gpu.search_list_size", 24)
    assert recall(db, rows[:300]) >= 0.95


def test_zero_query_and_null_query_get_every_row_once(db):
    base = embed(3000, 48).base
    base[::100] = 0
    create_table(db, np.vstack([base, base[1:50]]))
    db.sql("INSERT INTO items SELECT -i, NULL FROM generate_series(1, 2000) i")
    create_index(db, COSINE)
    found = nearest(db, base[0], COSINE, None)
    assert sorted(found) == sorted(db.column("SELECT id FROM items"))
    assert all(row < 0 for row in found[-2000:])

    db.set("enable_seqscan", "off")
    ordered = "SELECT id FROM items ORDER BY v <=> (SELECT NULL::vector)"
    assert sorted(db.column(ordered)) == sorted(found)


def test_edge_codes_are_accepted_with_a_notice(db):
    create_table(db, embed(200, 64).base)
    create_index(db, edge_codes="on")
    assert [each.message for each in db.notices] == ['option "edge_codes" has no effect']
    assert index_info(db, "edge_bits") == 0
    assert db.one("SELECT reindex_reason FROM vamana_gpu_info('items_v')") is None


def test_top_ten_takes_no_more_memory_in_a_larger_table(db):
    data = embed(24000, 48, queries=1)
    db.sql("SET vamana_gpu.search_list_size = 24; SET enable_seqscan = off")
    db.set("vamana_gpu.approximate_cursors", "on")
    used = []
    for table, rows in [("small", 3000), ("large", 24000)]:
        create_table(db, data.base[:rows], table)
        create_index(db, table=table, degree=16, passes=0)
        query = f"SELECT id FROM {table} ORDER BY v <-> {literal(data.queries[0])}"
        db.sql(f"BEGIN; DECLARE rows CURSOR FOR {query}; FETCH 10 rows")
        scan = "FROM pg_backend_memory_contexts WHERE name ~ '^vamana_gpu (scan|search)$'"
        used.append(db.one(f"SELECT sum(used_bytes)::int {scan}"))
        db.sql("COMMIT")
    assert used[1] < min(1.5 * used[0], 512 * 1024)


def test_a_rescan_reuses_the_memory_of_the_scan_before(db):
    data = embed(3000, 48, queries=5)
    create_table(db, data.base)
    create_table(db, data.queries[[*range(5)] * 100], "queries")
    create_index(db, degree=16, passes=0)
    db.set("vamana_gpu.search_list_size", 24)
    join = "SELECT n.id FROM queries q, LATERAL"
    join += " (SELECT id FROM items ORDER BY v <-> q.v LIMIT 10) n"
    assert uses_index(db, join)
    memory = (
        "SELECT sum(used_bytes)::int FROM pg_backend_memory_contexts WHERE name ~ '^vamana_gpu'"
    )
    db.sql(f"BEGIN; DECLARE rows CURSOR FOR {join}; FETCH 100 rows")
    used = db.one(memory)
    assert len(db.sql("FETCH 4900 rows")) == 4900
    assert db.one(memory) == used


def test_a_session_keeps_one_scans_memory_however_its_scans_end(db):
    data = embed(24000, 16, queries=2)
    create_table(db, data.base)
    create_index(db, degree=16, passes=0)
    db.sql("SET vamana_gpu.search_list_size = 12; SET enable_seqscan = off")
    kept = "SELECT count(*) FROM pg_backend_memory_contexts WHERE name = 'vamana_gpu search'"
    assert db.one(kept) == 0
    expected = [nearest(db, query, k=4000) for query in data.queries]
    assert db.one(kept) == 1

    scans = [f"FROM items ORDER BY v <-> {literal(query)} LIMIT 4000" for query in data.queries]
    db.sql("BEGIN; SET LOCAL enable_sort = off")
    found = [[], []]
    for at, scan in enumerate(scans):
        db.sql(f"DECLARE c{at} CURSOR FOR SELECT id {scan}")
    for at in [0, 1] * 4:
        found[at] += db.column(f"FETCH 1000 c{at}")
    db.sql("COMMIT")
    assert found == expected
    assert db.one(kept) == 1

    failing = f"SELECT 1 / (id - {expected[0][-1]}) {scans[0]}"
    assert "division by zero" in str(db.error(failing))
    assert db.one(kept) == 0
    assert [nearest(db, query, k=4000) for query in data.queries] == expected


def test_data_with_no_structure_loses_no_recall_to_votes(db):
    """Here a node's neighbours are seldom each other's, so second votes are rare."""
    rows = np.random.default_rng(1).normal(size=(12100, 32)).astype(np.float32)
    create_table(db, rows[100:])
    create_index(db)
    assert recall(db, rows[:100]) >= 0.95


@pytest.mark.parametrize(
    ("column", "options", "said"),
    [
        ("wide vector_l2_ops", "code_bits = 32", "would not fit"),
        pytest.param("b bit_hamming_ops", "code_bits = 4", "does not apply", marks=NEWER),
        pytest.param("long bit_hamming_ops", "degree = 4", "more than 64000", marks=NEWER),
    ],
)
def test_layout_that_cannot_be_is_refused_with_a_hint(db, column, options, said):
    db.sql("CREATE TABLE t (wide vector(3000), b bit(64), long bit(64001))")
    error = db.error(f"CREATE INDEX ON t USING vamana_gpu ({column}) WITH ({options})")
    assert said in error.message
    assert error.hint
