"""Sessions that really race each other. test/specs has the races that can be staged."""

import pytest

from harness import check_index, create_index, create_table, index_info, recall
from harness.datasets import embed

pytestmark = pytest.mark.settings({"vamana_gpu.search_list_size": 24})


def test_racing_first_inserts_leave_every_row_reachable(cluster, db):
    """There are fewer rows than a node has edges, so only a race could leave one without any."""
    writers, rows = [cluster.connect() for _ in range(6)], 30
    data = embed(rows, 16, queries=1)
    create_table(db, data.base, "pool")
    create_table(db, data.base[:0])
    create_index(db)
    for _ in range(50):
        db.sql("BEGIN; TRUNCATE items")  # the writers queue behind this, and so start together
        for number, writer in enumerate(writers):
            writer.start(f"INSERT INTO items SELECT * FROM pool WHERE id % 6 = {number}")
        db.sql("COMMIT")
        for writer in writers:
            writer.finish()
        check_index(db)
        assert index_info(db, "unreachable_nodes") == 0


def test_concurrent_inserts_have_the_recall_of_a_build(cluster, engine_db):
    db, data = engine_db, embed(4000, 48, queries=100)
    create_table(db, data.base, "pool")
    create_table(db, data.base[:0])
    create_index(db)
    writers = [cluster.connect() for _ in range(4)]
    for number, writer in enumerate(writers):
        writer.start(f"INSERT INTO items SELECT * FROM pool WHERE id % 4 = {number}")
    for writer in writers:
        writer.finish()
    check_index(db)
    loaded = recall(db, data.queries)
    db.sql("REINDEX INDEX items_v")
    assert loaded >= recall(db, data.queries) - 0.02


def test_concurrent_builds_miss_no_write(cluster, engine_db):
    db, data = engine_db, embed(6000, 48, queries=50)
    data.base[::40] = data.base[0]
    create_table(db, data.base[:3000])
    db.sql("CREATE INDEX ON items (id)")
    writer, row = cluster.connect(), 3000
    for statement in [
        "CREATE INDEX CONCURRENTLY items_v ON items USING vamana_gpu (v vector_l2_ops)",
        "REINDEX INDEX CONCURRENTLY items_v",
    ]:
        first = row
        db.start(statement)
        while not db.wait(0.002):
            writer.copy("items", data.base[[row % 6000]], row)
            writer.sql(f"DELETE FROM items WHERE id = {row - 3000}")
            writer.sql(f"UPDATE items SET v = NULL WHERE id = {row - 1000} AND id % 10 = 0")
            row += 1
        db.finish()
        assert row > first
        check_index(db)
        assert recall(db, data.queries) >= 0.95
