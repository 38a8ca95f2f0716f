"""The filter columns' trees as they are built, split and vacuumed."""

import numpy as np
import pytest
from index_file import TREE_PAGE, IndexFile, file_bytes

from harness import check_index, create_index, create_table, index_info, nearest
from harness.datasets import embed

VERIFY = "SELECT vamana_gpu_verify('items_v', true)"
KEY = "md5(id::text)::uuid"

# A page holds this many entries of a uuid, or this many children.
LEAF_ENTRIES, CHILDREN = 406, 339


def tree_levels(cluster, db):
    """The level of each page of the first column's tree."""
    index = IndexFile(file_bytes(cluster, db))
    pages = [index.tree_page(page.number) for page in index.pages if page["kind"] == TREE_PAGE]
    return [page["level"] for page in pages if page["tree"] == 0]


def assert_same_rows(db, where):
    db.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL vamana_gpu.strict_order = off")
    found = sorted(nearest(db, [0, 0], k=None, where=where))
    assert found == db.column(f"SELECT id FROM items WHERE {where} ORDER BY id")
    db.sql("COMMIT")
    return found


@pytest.mark.settings({"wal_consistency_checking": "generic", "maintenance_work_mem": "1MB"})
def test_every_level_splits_under_writers_and_readers(cluster, new_cluster, engine_db):
    db, rows = engine_db, LEAF_ENTRIES * CHILDREN
    create_table(db, np.ones((rows, 2), np.float32))
    create_index(db, columns=[f"({KEY})"], degree=4)
    assert sorted(tree_levels(cluster, db)) == [0] * CHILDREN + [1]

    standby = new_cluster({"max_standby_streaming_delay": -1}, primary=cluster)
    writers = [cluster.connect() for _ in range(3)]
    readers = [db, standby.connect()]
    for number, writer in enumerate(writers):
        ids = f"generate_series({rows + number}, {rows + 900}, 3)"
        writer.start(f"INSERT INTO items SELECT i, '[1,1]' FROM {ids} i")
    while True:
        running = any(writer.running() for writer in writers)
        for reader in readers:
            assert assert_same_rows(reader, f"{KEY} < '08{'0' * 30}'")
        if not running:
            break
    for writer in writers:
        writer.finish()

    levels = tree_levels(cluster, db)
    assert levels.count(2) == 1
    assert levels.count(1) >= 2
    standby.catch_up(cluster)
    for reader in readers:
        reader.sql(VERIFY)


@pytest.mark.settings({"wal_consistency_checking": "generic"})
def test_trees_outlast_a_crash_amid_splits_and_vacuums(cluster, db):
    db.sql("CREATE TABLE items (id int, v vector(2))")
    create_index(db, columns=[f"({KEY})", "(nullif(id % 3, 0))"], degree=4)
    writers = [cluster.connect() for _ in range(2)]
    for number, writer in enumerate(writers):
        writer.start(
            f"DO $$ BEGIN FOR i IN {number}..1e6::int BY 2 LOOP"
            " INSERT INTO items VALUES (i, ARRAY[i % 5, 1]);"
            " IF i % 100 < 2 THEN DELETE FROM items WHERE id % 7 = 0 AND (id - i) % 2 = 0;"
            " COMMIT; END IF; END LOOP; END $$"
        )
    conditions = [f"{KEY} < '1{'0' * 31}'", "nullif(id % 3, 0) IS NULL"]
    while (committed := db.one("SELECT count(*) FROM items WHERE id % 7 > 0")) < 2000:
        assert all(writer.running() for writer in writers)
        db.sql("VACUUM (INDEX_CLEANUP on) items")
        db.sql(VERIFY)
        for where in conditions:
            assert_same_rows(db, where)

    cluster.crash()
    cluster.start()
    db = cluster.connect()
    assert db.one("SELECT count(*) FROM items") >= committed
    for step in ("SELECT", "VACUUM (INDEX_CLEANUP on) items"):
        db.sql(step)
        check_index(db)
        assert all(assert_same_rows(db, where) for where in conditions)
    assert tree_levels(cluster, db).count(0) > 2000 // LEAF_ENTRIES


def test_rising_keys_leave_full_pages(cluster, db):
    db.sql("CREATE TABLE items (id int, v vector(2))")
    create_index(db, columns=["id"])
    db.sql("INSERT INTO items SELECT i, '[1,1]' FROM generate_series(1, 4500) i")
    assert tree_levels(cluster, db).count(0) == 5
    assert assert_same_rows(db, "id BETWEEN 900 AND 1100") == [*range(900, 1101)]


def test_updated_and_deleted_rows_leave_the_trees_and_their_slots_are_reused(engine_db):
    db, data = engine_db, embed(4000, 2)
    create_table(db, data.base[:3000])
    db.sql("ALTER TABLE items ADD tenant int; UPDATE items SET tenant = id % 50")
    db.sql("VACUUM items")
    create_index(db, columns=["tenant"])
    sizes = []
    for shift in range(1, 4):
        db.sql(f"UPDATE items SET tenant = nullif((id + {7 * shift}) % 50, 0) WHERE id < 1000")
        db.sql("DELETE FROM items WHERE id >= 2700")
        for step in ("SELECT", "VACUUM items"):
            db.sql(step)
            assert len(assert_same_rows(db, "tenant = 3")) == 54
            check_index(db)
            assert len(assert_same_rows(db, "tenant IS NULL")) == 20
        assert db.one("SELECT matches FROM vamana_gpu_last_scan()") == 20
        db.copy("items", data.base[3000 + 300 * shift - 300 :][:300], 3000)
        sizes.append(index_info(db, "bytes"))
    assert sizes[2] <= sizes[1] + 3 * 8192


@pytest.mark.postgres(17)
def test_vacuum_with_little_memory_clears_in_several_batches(engine_db):
    db = engine_db
    create_table(db, np.ones((30000, 2), np.float32))
    create_index(db, columns=["(id % 100)"], degree=4)
    db.sql("DELETE FROM items WHERE id % 100 > 0; SET maintenance_work_mem = '64kB'")
    db.sql("VACUUM items")
    db.sql(VERIFY)
    assert index_info(db, "rows") == len(assert_same_rows(db, "id % 100 < 2")) == 300


@pytest.mark.settings({"min_parallel_table_scan_size": 0})
@pytest.mark.parametrize("how", ["", "CONCURRENTLY"])
def test_parallel_build_keeps_each_row_with_its_values(engine_db, how):
    db = engine_db
    create_table(db, embed(6000, 2).base)
    db.sql("UPDATE items SET v = NULL WHERE id % 5 = 0")
    db.sql("ALTER TABLE items SET (parallel_workers = 2); ANALYZE items")
    keys = "v vector_l2_ops, (id % 90), (id::text)"
    db.sql(f"CREATE INDEX {how} items_v ON items USING vamana_gpu ({keys})")
    check_index(db)
    assert assert_same_rows(db, "id % 90 = 5 AND id::text IN ('5', '95', '96')") == [5, 95]


@pytest.mark.parametrize("kind", ["UNLOGGED", "TEMPORARY"])
def test_index_without_wal_has_its_trees(cluster, db, kind):
    create_table(db, embed(1500, 2).base, kind=kind)
    create_index(db, columns=["id"])
    assert assert_same_rows(db, "id < 3") == [0, 1, 2]
    if kind == "UNLOGGED":
        cluster.crash()
        cluster.start()
        db = cluster.connect()
    else:
        db.sql("TRUNCATE items")
    db.sql("INSERT INTO items VALUES (2, '[1,1]')")
    db.sql(VERIFY)
    assert assert_same_rows(db, "id < 3") == [2]
