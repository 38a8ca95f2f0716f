"""Sessions that really race each other. test/specs has the races that can be staged."""

import pytest
from sabotage import sabotage, struck

from harness import (
    check_index,
    create_index,
    create_table,
    flush,
    index_info,
    literal,
    recall,
    wait_until,
)
from harness.datasets import embed
from harness.table import with_clause

pytestmark = pytest.mark.settings(
    {"vamana_gpu.search_list_size": 24, "vamana_gpu.background_linking": None}
)


@pytest.mark.parametrize("dims", [16, 48], ids=["exact", "coded"])
def test_racing_first_inserts_and_flushes_leave_every_row_reachable(cluster, db, dims):
    """There are fewer rows than a node has edges, so only a race could leave one without any."""
    writers, rows = [cluster.connect() for _ in range(6)], 30
    data = embed(rows, dims, queries=1)
    create_table(db, data.base, "pool")
    create_table(db, data.base[:0])
    create_index(db)
    for _ in range(50):
        db.sql("BEGIN; TRUNCATE items")  # the writers queue behind this, and so start together
        for number, writer in enumerate(writers):
            writer.start(
                f"INSERT INTO items SELECT * FROM pool WHERE id % 6 = {number};"
                " SELECT vamana_gpu_flush('items_v')"
            )
        db.sql("COMMIT")
        for writer in writers:
            writer.finish()
        check_index(db)
        assert index_info(db, "unreachable_nodes") == index_info(db, "pending_rows") == 0


def test_linking_holds_up_vacuum_and_nothing_else(cluster, db):
    rows = embed(36, 48).base
    create_table(db, rows[:0])
    create_index(db)
    db.copy("items", rows[:33])
    db.sql("DELETE FROM items WHERE id = 1")

    def waits_for(session):
        query = f"SELECT locktype FROM pg_locks WHERE pid = {session.pid} AND NOT granted"
        return wait_until(lambda: db.column(query), "a wait for a lock")

    halted, vacuum = cluster.connect(), cluster.connect()
    halted.sql("SET vamana_gpu.build_device = cpu; SET vamana_gpu.build_stall_timeout = 0")
    sabotage(cluster, halted, "built", "drop")
    halted.start("SELECT vamana_gpu_flush('items_v')")
    wait_until(lambda: struck(cluster), "the engine to stall")

    db.sql(f"INSERT INTO items VALUES (-2, {literal(rows[34])}), (-3, NULL)")
    db.set("enable_seqscan", "off")
    assert db.one(f"SELECT id FROM items ORDER BY v <-> {literal(rows[34])} LIMIT 1") == -2

    vacuum.start("VACUUM items")
    assert waits_for(vacuum) == ["page"]
    halted.cancel()
    vacuum.finish()
    db.sql("SELECT vamana_gpu_verify('items_v', heapallindexed => true)")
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
    flush(db)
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
        "CREATE INDEX CONCURRENTLY items_v ON items USING vamana_gpu (v vector_l2_ops)"
        f" {with_clause()}",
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
