"""An index's size, and the work of its scans and VACUUMs, follow the live rows."""

import numpy as np
import pytest
from index_file import FREE_TREE, TREE_PAGE, IndexFile, file_bytes

from harness import (
    METRICS,
    check_index,
    create_index,
    create_table,
    flush,
    index_info,
    last_scan,
    literal,
    nearest,
    recall,
)
from harness.datasets import embed

VACUUM = "VACUUM (INDEX_CLEANUP on) items"
VERIFY = "SELECT vamana_gpu_verify('items_v', true)"
CHECKED_WAL = {"wal_consistency_checking": "generic"}
PATIENT_STANDBY = {"max_standby_streaming_delay": -1}


def tree_pages(cluster, db):
    index = IndexFile(file_bytes(cluster, db))
    return [index.tree_page(page.number) for page in index.pages if page["kind"] == TREE_PAGE]


def test_trees_level_off_under_a_rolling_window(cluster, db):
    db.sql("CREATE TABLE items (id int, v vector(2))")
    create_index(db, columns=["id", "(-id::bigint)"], degree=4)
    counts = []
    for end in range(3000, 36001, 3000):
        db.copy("items", np.ones((3000, 2), np.float32), end - 3000)
        db.sql(f"DELETE FROM items WHERE id < {end - 6000}")
        db.sql(VACUUM)
        counts.append(len(tree_pages(cluster, db)))
    db.sql(VERIFY)
    assert counts[-1] <= counts[4] + 2, counts
    assert sorted(nearest(db, [0, 0], where="id < 30005")) == [*range(30000, 30005)]
    assert last_scan(db, "pages") < 20


def test_a_tree_of_three_levels_shrinks_to_its_root(cluster, engine_db):
    db, key = engine_db, "md5(id::text)::uuid"
    create_table(db, np.ones((150000, 2), np.float32))
    create_index(db, columns=[f"({key})"], degree=4)
    for doomed, top in [(f"{key} < '4{'0' * 31}'", 1), ("id % 50 > 0", 1), ("id > 5000", 0)]:
        db.sql(f"DELETE FROM items WHERE {doomed}")
        db.sql(VACUUM)
        db.sql(VERIFY)
        used = [page for page in tree_pages(cluster, db) if page["tree"] != FREE_TREE]
        assert max(page["level"] for page in used) == top
        assert len(used) <= 3 + index_info(db, "rows") / (406 / 3)


@pytest.mark.settings(CHECKED_WAL)
def test_scans_here_and_on_a_standby_lose_no_row_while_tree_pages_are_reused(
    cluster, new_cluster, db
):
    """Rows that stay are spread among waves of others, so that their leaves split and merge."""
    db.sql("CREATE TABLE items (id int, v vector(2))")
    create_index(db, columns=["(md5(id::text)::uuid)", "id"], degree=4)
    db.sql("INSERT INTO items SELECT -i, '[1,1]' FROM generate_series(1, 300) i")
    standby = new_cluster(PATIENT_STANDBY, primary=cluster)
    standby.catch_up(cluster)
    readers = [cluster.connect(), standby.connect()]
    where = f"md5(id::text)::uuid < '4{'0' * 31}' AND id + 0 < 0"
    staying = sorted(db.column(f"SELECT id FROM items WHERE {where}"))
    wave = "INSERT INTO items SELECT i, '[1,1]' FROM generate_series(1, 2500) i"
    for statement in [wave, "DELETE FROM items WHERE id > 0", VACUUM] * 4:
        db.start(statement)
        while db.running():
            for reader in readers:
                assert sorted(nearest(reader, [0, 0], k=1000, where=where)) == staying
                reader.sql("SELECT vamana_gpu_verify('items_v')")
        db.finish()
    standby.catch_up(cluster)
    for reader in readers:
        reader.sql(VERIFY)


def groups(rng, count, dims):
    """Tight groups of 50 rows, one after another."""
    return np.repeat(rng.normal(size=(count, dims)), 50, 0) + rng.normal(
        0, 0.01, (50 * count, dims)
    )


# A centre of 4,100 dimensions spans three pages.
@pytest.mark.settings(CHECKED_WAL)
@pytest.mark.parametrize("dims", [64, 4100])
def test_centres_are_reused(cluster, new_cluster, db, dims):
    rng, sizes = np.random.default_rng(1), []
    create_table(db, np.empty((0, dims)))
    create_index(db, degree=8)
    standby = new_cluster(PATIENT_STANDBY, primary=cluster)
    for first in range(0, 600, 100):
        db.copy("items", rows := groups(rng, 2, dims), first)
        db.sql(f"DELETE FROM items WHERE id < {first - 100}")
        db.sql(VACUUM)
        sizes.append(index_info(db, "bytes"))
    assert index_info(db, "centres") == 4
    assert sizes[-1] <= sizes[2] + 8192, sizes
    standby.catch_up(cluster)
    for reader in (db, standby.connect()):
        check_index(reader)
        assert recall(reader, rows[::10].astype(np.float32), may_sweep=True) == 1
        assert last_scan(reader, "reranked") < 30


def test_vacuum_frees_no_centre_that_running_inserts_take(cluster, db):
    rng = np.random.default_rng(1)
    create_table(db, groups(rng, 90, 48), "pool")
    create_table(db, np.empty((0, 48)))
    db.sql("CREATE INDEX ON pool (id)")
    create_index(db, degree=8)
    writers = [cluster.connect() for _ in range(3)]
    for number, writer in enumerate(writers):
        writer.start(
            f"DO $$ BEGIN FOR i IN {number}..4499 BY 3 LOOP"
            " INSERT INTO items SELECT * FROM pool WHERE id = i;"
            " DELETE FROM items WHERE id = i - 300; COMMIT; END LOOP; END $$"
        )
    while any(writer.running() for writer in writers):
        db.sql(VACUUM)
        db.sql(VERIFY)
    for writer in writers:
        writer.finish()
    db.sql(VACUUM)
    check_index(db)
    assert index_info(db, "centres") < 30
    queries = np.array(groups(np.random.default_rng(1), 90, 48)[-250::10], np.float32)
    db.set("vamana_gpu.search_list_size", 100000)  # a sweep, which only a wrong code can mislead
    assert recall(db, queries, may_sweep=True) == 1


@pytest.mark.parametrize("rows", [1, 40])
def test_a_table_that_is_filled_and_emptied_200_times_keeps_a_few_pages(db, rows):
    base = embed(200 * rows, 384).base
    create_table(db, base[:0])
    create_index(db, columns=["id"])
    for first in range(0, len(base), rows):
        db.copy("items", base[first : first + rows], first)
        db.sql("DELETE FROM items")
        db.sql(VACUUM)
    assert index_info(db, "bytes") <= 7 * 8192


@pytest.mark.settings({"vamana_gpu.search_list_size": 20})
@pytest.mark.parametrize("memory", ["64MB", "least"])
def test_updates_of_other_columns_leave_the_graph_as_it_was(engine_db, memory):
    db, data = engine_db, embed(6000, 48, queries=40)
    create_table(db, data.base)
    db.sql("ALTER TABLE items ADD state int DEFAULT 0")
    create_index(db, columns=["(id % 2)", "state"])
    least = db.one("SELECT min_val FROM pg_settings WHERE name = 'maintenance_work_mem'")
    db.set("maintenance_work_mem", least if memory == "least" else memory)

    def measure():
        pages = 0
        for query in data.queries:
            nearest(db, query, where="id % 2 = 0")
            pages += last_scan(db, "pages")
            assert not last_scan(db, "swept")
        return pages, recall(db, data.queries), index_info(db, "bytes"), index_info(db, "routers")

    pages, found, size, routers = measure()
    for _ in range(3):
        db.sql("UPDATE items SET state = state + 1")
        db.sql(VACUUM)
    check_index(db)
    now = measure()
    assert now[0] <= 1.2 * pages
    assert now[1] >= found - 0.01
    assert now[2] <= 2.02 * size
    assert now[3] >= 0.75 * routers
    assert index_info(db, "chained_rows") == index_info(db, "unreachable_nodes") == 0


def test_scans_lose_no_row_while_duplicates_succeed_their_vertices(cluster, new_cluster, engine_db):
    db, data = engine_db, embed(3000, 16, queries=5)
    create_table(db, data.base)
    db.sql("ALTER TABLE items ADD state int DEFAULT 0")
    create_index(db, columns=["state"])
    standby = new_cluster(PATIENT_STANDBY, primary=cluster)
    readers = [cluster.connect(), standby.connect()]
    for reader in readers:
        reader.set("vamana_gpu.search_list_size", 10)
    db.sql("UPDATE items SET state = 1")
    flush(db)
    assert index_info(db, "chained_rows") == 3000
    standby.catch_up(cluster)
    query = f"SELECT id FROM items ORDER BY v <-> {literal(data.queries[0])} LIMIT 9999"
    paused = [cluster.connect(), standby.connect()]
    for reader in paused:
        reader.sql("SET enable_seqscan = off; SET vamana_gpu.strict_order = off")
        reader.sql(f"SET vamana_gpu.search_list_size = 10; BEGIN; DECLARE c CURSOR FOR {query}")
    first = [reader.column("FETCH 5 FROM c") for reader in paused]

    db.sql("SET vacuum_cost_delay = 1; SET vacuum_cost_limit = 100")
    db.start(VACUUM)
    while db.running():
        for reader in readers:
            assert recall(reader, data.queries) >= 0.8
            check_index(reader)
    db.finish()
    standby.catch_up(cluster)
    assert index_info(db, "chained_rows") == 0
    for reader, rows in zip(paused, first, strict=True):
        assert sorted(rows + reader.column("FETCH ALL FROM c")) == [*range(3000)]


def test_a_paused_search_finds_the_duplicates_that_succeed_their_vertices(cluster, engine_db):
    db, data = engine_db, embed(12000, 16, queries=8)
    create_table(db, data.base)
    db.sql("ALTER TABLE items ADD state int DEFAULT 0")
    create_index(db, columns=["state"])
    db.sql("UPDATE items SET state = 1 WHERE id % 2 = 0")
    flush(db)
    reader = cluster.connect()
    reader.sql("SET enable_seqscan = off; SET vamana_gpu.approximate_cursors = on")
    reader.sql("SET vamana_gpu.search_list_size = 50; BEGIN")
    for number, query in enumerate(data.queries):
        ordered = f"SELECT id FROM items ORDER BY v <-> {literal(query)}"
        reader.sql(f"DECLARE c{number} CURSOR FOR {ordered}; MOVE 1 IN c{number}")
    db.sql(VACUUM)
    assert index_info(db, "chained_rows") == 0
    found = 0
    for number, query in enumerate(data.queries):
        exact = np.argsort(np.linalg.norm(data.base - query, axis=1))[1:40]
        found += len(set(exact) & set(reader.column(f"FETCH 39 FROM c{number}")))
        assert not last_scan(reader, "swept")
    assert found >= 0.99 * 8 * 39


@pytest.mark.parametrize("metric", METRICS, ids=str)
@pytest.mark.parametrize("effort", [20, 10000], ids=["searched", "swept"])
def test_a_top_10_reads_few_of_a_vectors_copies(engine_db, metric, effort):
    db, data = engine_db, embed(3000, 48)
    copies = np.tile(data.base[0], (2000, 1))
    create_table(db, np.vstack([data.base, copies]))
    create_index(db, metric, columns=["(id % 50)"])
    db.copy("items", copies, 5000)
    db.set("vamana_gpu.search_list_size", effort)
    for where in ("true", "id % 50 = 3"):
        found = nearest(db, data.base[0] + 0.05 * data.queries[0], metric, where=where)
        assert len(set(found)) == 10
        assert all(row == 0 or row >= 3000 for row in found)
        assert last_scan(db, "reranked") <= 15
        assert where != "true" or last_scan(db, "swept") == (effort > 20)


def test_rows_that_share_a_code_but_differ_are_not_taken_for_copies(db):
    base = np.zeros((600, 64), np.float32)
    base[:, 0], base[:, 1] = 1e9, np.random.default_rng(1).permutation(600) // 3
    create_table(db, base[:0])
    create_index(db)
    db.copy("items", base)
    flush(db)
    assert index_info(db, "chained_rows") == 400
    assert recall(db, base[:60], may_sweep=True) == 1


def buffers_touched(db, statement):
    count = "SELECT idx_blks_read + idx_blks_hit FROM pg_statio_all_indexes"
    counts = []
    for step in ("SELECT", statement):
        db.sql(step)
        db.sql("SELECT pg_stat_force_next_flush()")
        counts.append(db.one(f"{count} WHERE indexrelname = 'items_v'"))
    return counts[1] - counts[0]


def test_vacuum_works_only_after_deletes_or_much_growth(engine_db):
    db, base = engine_db, embed(4000, 48).base
    create_table(db, base[:3000])
    create_index(db, columns=["id"])
    assert buffers_touched(db, VACUUM) < 20
    db.copy("items", base[3000:3010], 3000)
    flush(db)
    assert buffers_touched(db, VACUUM) < 20
    for change in (
        lambda: db.copy("items", base[3010:], 3010),
        lambda: db.sql("DELETE FROM items WHERE id = 5"),
    ):
        change()
        assert buffers_touched(db, VACUUM) > 3000
        assert buffers_touched(db, VACUUM) < 20
    db.sql("DELETE FROM items WHERE id = 6")  # so few that VACUUM leaves the dead item
    assert buffers_touched(db, "VACUUM items") > 3000
    assert buffers_touched(db, "VACUUM items") < 20


def cached_pages(db, relation):
    return db.one(
        "SELECT count(*) FROM pg_buffercache WHERE relforknumber = 0"
        f" AND relfilenode = pg_relation_filenode({relation})"
    )


def test_vacuum_keeps_to_its_ring(cluster, engine_db):
    db = engine_db
    create_table(db, embed(20000, 48).base)
    create_index(db, columns=["id"], degree=16)
    db.sql("CREATE EXTENSION pg_buffercache; DELETE FROM items WHERE id % 100 = 0")
    db.sql("UPDATE items SET id = -id WHERE id % 100 = 1")
    cluster.configure({"shared_buffers": "8MB"})  # a ring takes at most an eighth
    cluster.restart()
    db = cluster.connect()
    db.sql(VACUUM)
    assert cached_pages(db, "'items_v'") <= 130 < index_info(db, "bytes") / 8192 / 2
    check_index(db)


@pytest.mark.settings({"shared_buffers": "16MB", "max_parallel_maintenance_workers": 0})
def test_a_build_reads_toast_through_a_ring(cluster, db):
    create_table(db, np.random.default_rng(1).normal(size=(400, 16000)))
    db.sql("CREATE EXTENSION pg_buffercache")
    cluster.restart()
    db = cluster.connect()
    create_index(db, code_bits=2, degree=4)
    toast = "(SELECT reltoastrelid FROM pg_class WHERE relname = 'items')"
    assert cached_pages(db, toast) <= 300
