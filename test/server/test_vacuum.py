"""Deletes and VACUUM keep recall, and give their space back."""

import pytest

from harness import (
    METRICS,
    SqlError,
    check_index,
    create_index,
    create_table,
    index_info,
    recall,
    wait_until,
)
from harness.datasets import embed

pytestmark = pytest.mark.settings({"vamana_gpu.search_list_size": 24})


def index_size(db):
    return db.one("SELECT pg_relation_size('items_v')")


@pytest.mark.parametrize("metric", METRICS, ids=str)
def test_nearest_are_found_with_98_percent_deleted(db, metric):
    data = embed(10000, 48, queries=40)
    create_table(db, data.base)
    create_index(db, metric)
    db.sql("DELETE FROM items WHERE id % 50 <> 0")
    assert recall(db, data.queries, metric, may_sweep=True) >= 0.99
    db.sql("VACUUM items")
    check_index(db, metric)
    assert recall(db, data.queries, metric) >= 0.99


def test_graph_of_the_survivors_is_as_good_as_a_new_one(db):
    data = embed(15000, 48, queries=100)
    create_table(db, data.base)
    create_index(db)
    db.sql("DELETE FROM items WHERE id % 5 <> 0")
    db.sql("VACUUM items")
    check_index(db)
    assert index_info(db, "unreachable_nodes") == index_info(db, "dead_slots") == 0
    repaired = recall(db, data.queries)
    db.sql("REINDEX INDEX items_v")
    assert repaired >= recall(db, data.queries) - 0.02


def test_replacing_the_table_again_and_again_keeps_recall_and_size(engine_db):
    db, rows, step = engine_db, 2400, 800
    data = embed(4 * rows, 48, queries=100)
    create_table(db, data.base[:rows])
    create_index(db)
    sizes = []
    for first in range(rows, len(data.base), step):
        db.sql(f"DELETE FROM items WHERE id < {first - rows + step}")
        db.copy("items", data.base[first : first + step], first)
        db.sql("VACUUM items")
        sizes.append(index_size(db))
    check_index(db)
    assert sizes[-1] <= 1.03 * sizes[2], sizes
    worn = recall(db, data.queries)
    db.sql("REINDEX INDEX items_v")
    assert worn >= recall(db, data.queries) - 0.02


def test_updates_of_another_column_add_no_edge(engine_db):
    db, data = engine_db, embed(3000, 48, queries=100)
    create_table(db, data.base)
    db.sql("ALTER TABLE items ADD tag int DEFAULT 0; CREATE INDEX ON items (tag)")
    create_index(db)
    before, edges, sizes = recall(db, data.queries), index_info(db, "edges"), []
    for _ in range(4):
        db.sql("UPDATE items SET tag = tag + 1")
        db.sql("VACUUM items")
        sizes.append(index_size(db))
    check_index(db)
    assert sizes[-1] <= 1.03 * sizes[1], sizes
    assert index_info(db, "edges") <= 1.01 * edges  # a search may miss the odd row's equal vertex
    assert recall(db, data.queries) >= before - 0.02


def test_vacuum_in_several_rounds_removes_every_dead_row(engine_db):
    db, data = engine_db, embed(8000, 48, queries=50)
    create_table(db, data.base[:0])
    db.sql("ALTER TABLE items SET (fillfactor = 10)")  # dead rows take memory by the page
    db.copy("items", data.base)
    create_index(db)
    db.sql("DELETE FROM items WHERE id % 2 = 0")
    least = db.one("SELECT min_val FROM pg_settings WHERE name = 'maintenance_work_mem'")
    db.set("maintenance_work_mem", least)
    db.sql("VACUUM (VERBOSE) items")
    if least == "64":  # before PostgreSQL 17 the least is 1 MB, which is enough for one round
        assert not any("index scans: 1\n" in notice.message for notice in db.notices)
    db.copy("items", -data.base[:500], len(data.base))  # these take the dead rows' TIDs
    check_index(db)
    assert recall(db, data.queries) >= 0.95


@pytest.mark.parametrize("phase", ["vacuuming indexes", "cleaning up indexes"])
def test_cancelled_vacuum_is_finished_by_the_next(cluster, engine_db, phase):
    """In the later phase, the table has no dead row left to show that the index needs work."""
    db, data = engine_db, embed(6000, 48, queries=50)
    create_table(db, data.base)
    create_index(db)
    db.sql("DELETE FROM items WHERE id % 2 = 0")
    db.sql("SET vacuum_cost_delay = 1; SET vacuum_cost_limit = 1")
    db.start("VACUUM items")
    watcher = cluster.connect()
    in_phase = f"SELECT 1 FROM pg_stat_progress_vacuum WHERE phase = '{phase}'"
    wait_until(lambda: watcher.sql(in_phase), f"VACUUM to be {phase}")
    db.cancel()
    with pytest.raises(SqlError, match="canceling statement"):
        db.finish(timeout=10)
    check_index(db)
    assert index_info(db, "rows + dead_slots") > 3000
    assert recall(db, data.queries) >= 0.95

    watcher.sql("VACUUM items")
    check_index(db)
    assert index_info(db, "rows") == 3000
    assert index_info(db, "dead_slots") == index_info(db, "unreachable_nodes") == 0
    assert recall(db, data.queries) >= 0.95
