"""A build reads again only those rows that its codes cannot tell apart."""

import re

import numpy as np
import pytest
from sabotage import CREATE_INDEX, assert_index_is_whole, assert_nothing_is_left, logged, sabotage

from harness import create_table, index_info, recall
from harness.datasets import embed

pytestmark = pytest.mark.settings({"vamana_gpu.build_device": "cpu"})

ROWS, CLOSE, DIMS = 4000, 1500, 400
BUILD = f"{CREATE_INDEX} WITH (degree = 16, build_list_size = 32)"


def load_boilerplate(db):
    """The first rows are near copies of one. Returns queries among those."""
    rows = embed(ROWS, DIMS, seed=1).base
    other = embed(CLOSE, DIMS, seed=2, queries=20)
    queries = rows[0] + other.queries * 1e-3
    rows[:CLOSE] = rows[0] + other.base * 1e-3
    create_table(db, rows)
    return queries


def linked_again(log):
    return sum(map(int, re.findall(r"(\d+) vertices were linked again", log)))


@pytest.mark.parametrize(("workers", "how"), [(0, ""), (2, ""), (2, "CONCURRENTLY")])
def test_a_tight_cluster_is_read_again_and_searched_by_its_graph(db, workers, how):
    queries = load_boilerplate(db)
    db.sql(f"ALTER TABLE items SET (parallel_workers = {workers})")
    log = logged(db, BUILD.replace("INDEX", f"INDEX {how}"))
    assert "(int8, " in log
    assert CLOSE <= linked_again(log) < CLOSE + 100
    assert index_info(db, "centres") == 2
    db.set("vamana_gpu.search_list_size", 40)
    assert recall(db, queries) >= 0.9
    assert_index_is_whole(db)


def test_small_groups_of_near_copies_are_not_read_again(db):
    rng, data = np.random.default_rng(1), embed(ROWS, DIMS)
    noise = rng.normal(0, 0.005 / DIMS**0.5, (1050, DIMS)).astype(np.float32)
    queries = data.base[:1000:20] + noise[1000:]
    data.base[:1000] = np.repeat(data.base[:1000:20], 20, axis=0) + noise[:1000]
    create_table(db, data.base)
    assert linked_again(logged(db, CREATE_INDEX)) == 0
    db.set("vamana_gpu.search_list_size", 40)
    assert recall(db, queries) >= 0.99


def test_rows_that_only_an_old_snapshot_sees_are_read_again_too(cluster, db):
    load_boilerplate(db)
    old = cluster.connect()
    old.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    first = db.one("SELECT v FROM items WHERE id = 0")
    db.sql("DELETE FROM items WHERE id < 500")
    assert linked_again(logged(db, BUILD)) >= CLOSE
    old.set("enable_seqscan", "off")
    assert old.one(f"SELECT id FROM items ORDER BY v <-> '{first}' LIMIT 1") == 0
    assert_index_is_whole(db)


def test_the_expression_is_not_run_on_a_version_that_the_scan_skipped(db):
    load_boilerplate(db)
    db.sql("ALTER TABLE items ADD divisor int DEFAULT 1, SET (fillfactor = 50)")
    db.sql("VACUUM FULL items")
    db.sql("UPDATE items SET divisor = 0 WHERE id < 20")
    db.sql("BEGIN; UPDATE items SET divisor = 1 WHERE id < 20; DELETE FROM items WHERE id < 10")
    key = f"(CASE WHEN 1 / divisor = 1 THEN v END)::vector({DIMS})"
    assert linked_again(logged(db, BUILD.replace("(v ", f"(({key}) "))) >= CLOSE - 20


@pytest.mark.parametrize("row", [b"\x01\x00" + b"\xff" * 4 + bytes(2), bytes(8)])
def test_an_engine_that_wants_an_impossible_row_is_refused(cluster, db, row):
    load_boilerplate(db)
    slot_bytes, tag_bytes = 2 << 20, 16
    tags = slot_bytes - slot_bytes // (4 * DIMS + tag_bytes) * tag_bytes
    db.set("max_parallel_maintenance_workers", 0)
    sabotage(cluster, db, "wanted done", "overwrite", tags, list(row))
    assert "wants a row that it was not sent" in db.error(BUILD).detail
    assert_nothing_is_left(cluster, db)


def test_an_engine_that_dies_while_rows_are_read_again_leaves_nothing(cluster, db):
    load_boilerplate(db)
    db.set("max_parallel_maintenance_workers", 0)
    sabotage(cluster, db, "points done", "kill", 9)
    assert "signal 9" in db.error(BUILD).detail
    assert_nothing_is_left(cluster, db)
