"""Every row gets from the table to the index, by whichever path a build takes."""

import re
import struct
from pathlib import Path

import numpy as np
import pytest
from sabotage import (
    CREATE_INDEX,
    QUICKLY,
    assert_index_is_whole,
    assert_nothing_is_left,
    logged,
    progress,
    sabotage,
    struck,
)

from harness import COSINE, METRICS, SqlError, create_index, create_table, recall, wait_until
from harness.datasets import embed
from harness.host import CORES

BUILD = CREATE_INDEX + QUICKLY
EMULATED = {"vamana_gpu.emulate_gpu": "on", "vamana_gpu.build_device": "gpu"}

# As in src/wire/build.h and src/storage/page.h.
SLOT_BYTES, RING_SLOTS, TAG_BYTES = 2 << 20, 4, 16
PAGE, NODE_PAGE, CENTRE_PAGE = 8192, 2, 3


def graph_pages(cluster, db):
    """The index's node and centre pages by block, without their LSNs and checksums."""
    db.sql("CHECKPOINT")
    data = (cluster.data / db.one("SELECT pg_relation_filepath('items_v')")).read_bytes()
    return {
        at // PAGE: data[at + 10 : at + PAGE]
        for at in range(0, len(data), PAGE)
        if struct.unpack_from("H", data, at + PAGE - 4)[0] in (NODE_PAGE, CENTRE_PAGE)
    }


def workers(log):
    """Of the scan, and of writing pages."""
    return [int(count) for count in re.findall(r"(\d+) workers,", log)]


def add_rows_with_no_point(db, dims):
    """More than a page of each kind."""
    db.sql("INSERT INTO items SELECT -i, NULL FROM generate_series(1, 1500) i")
    zero = f"array_fill(0, ARRAY[{dims}])::vector"
    db.sql(f"INSERT INTO items SELECT -i, {zero} FROM generate_series(1501, 3000) i")


@pytest.mark.parametrize("device", ["auto", "gpu", "cpu"])
def test_table_with_no_points_starts_no_engine(db, device):
    db.set("vamana_gpu.build_device", device)
    db.set("vamana_gpu.engine_path", "/nonexistent")
    db.sql("CREATE TABLE items (id int, v vector(8)) WITH (parallel_workers = 2)")
    db.sql(BUILD)
    db.sql("INSERT INTO items VALUES (1, NULL); REINDEX INDEX items_v; TRUNCATE items")
    db.sql("INSERT INTO items VALUES (1, '[1,2,3,4,5,6,7,8]')")
    assert_index_is_whole(db)
    assert not db.notices


def test_engine_is_started_for_more_than_2000_rows(db):
    db.set("vamana_gpu.build_device", "cpu")
    vectors = embed(2001, 8).base
    create_table(db, vectors[:2000])
    assert "inserting rows took" in logged(db, BUILD)
    assert_index_is_whole(db)
    db.copy("items", vectors[2000:], first_id=2000)
    assert "building the graph on the CPU" in logged(db, "REINDEX INDEX items_v")
    assert_index_is_whole(db)


@pytest.mark.settings(EMULATED)
@pytest.mark.parametrize("dims", [3, 48, 2041])
def test_gpu_builds_the_smallest_tables(db, dims):
    for rows in [1, 2, 8, 9]:
        create_table(db, embed(rows, dims).base)
        assert "building the graph on the GPU" in logged(db, BUILD)
        assert_index_is_whole(db)
        db.sql("DROP TABLE items")


def test_setting_forces_the_working_type(db):
    create_table(db, embed(2100, 16).base)
    for name in ["int8", "fp16", "fp32"]:
        db.set("vamana_gpu.build_working_type", name)
        assert f"({name}, " in logged(db, f"{BUILD}; DROP INDEX items_v")


@pytest.mark.settings(EMULATED)
def test_no_row_is_lost_at_the_end_of_a_slot_or_ring(db):
    dims = 8000
    slot = SLOT_BYTES // (4 * dims + TAG_BYTES)
    vectors = embed(slot * RING_SLOTS + 1, dims).base
    for rows in [width + off for width in (slot, slot * RING_SLOTS) for off in (-1, 0, 1)]:
        create_table(db, vectors[:rows], kind="UNLOGGED")
        db.sql(BUILD)
        assert_index_is_whole(db)
        db.sql("DROP TABLE items")


@pytest.mark.settings(EMULATED)
def test_no_node_is_lost_at_the_end_of_a_batch(db):
    """Routers make the nodes more than the rows, so rows are added one by one across the edge."""
    dims = 2000
    batch = SLOT_BYTES // (32 + 4 * dims + 4 * 8)
    vectors = embed(batch + 1, dims).base
    create_table(db, vectors[: batch - 20], kind="UNLOGGED")
    counts = set()
    for row in range(batch - 20, batch + 1):
        db.copy("items", vectors[row : row + 1], first_id=row)
        log = logged(db, CREATE_INDEX + " WITH (degree = 8, code_bits = 32)")
        counts.add(int(re.search(r"(\d+) nodes", log)[1]))
        assert_index_is_whole(db)
        db.sql("DROP INDEX items_v")
    assert counts >= {batch - 1, batch, batch + 1}


@pytest.mark.settings(EMULATED)
@pytest.mark.parametrize("dims", [600, 2040, 2041, 4500])
def test_many_centres_keep_their_numbers(db, dims):
    rng = np.random.default_rng(1)
    places = rng.normal(0, 1000, (6, dims)).repeat(101, axis=0)
    vectors = (places + embed(len(places), dims).base).astype(np.float32)
    create_table(db, np.delete(vectors, np.s_[::101], axis=0))
    assert int(re.search(r"(\d+) centres", logged(db, CREATE_INDEX))[1]) >= 6
    assert_index_is_whole(db)
    assert recall(db, vectors[::101], may_sweep=True) >= 0.9
    db.copy("items", vectors[:60] - np.float32(5000), first_id=1000)
    assert_index_is_whole(db)


# With autovacuum off, a build leaves the table's row count alone.
@pytest.mark.settings({"autovacuum": "on", "autovacuum_naptime": "1d"})
@pytest.mark.parametrize("metric", METRICS, ids=str)
def test_parallel_and_serial_builds_write_the_same_pages(cluster, db, metric):
    dims = 1000
    vectors = embed(3000, dims).base
    vectors[100:200] = vectors[0]
    create_table(db, vectors)
    add_rows_with_no_point(db, dims)
    db.sql("ALTER TABLE items SET (parallel_workers = 2); ANALYZE items")
    build = f"CREATE INDEX items_v ON items USING vamana_gpu (v {metric.opclass})"
    pages = []
    for count in [0, 2]:
        db.set("max_parallel_maintenance_workers", count)
        db.sql("UPDATE pg_class SET reltuples = 5000 WHERE relname = 'items'")
        log = logged(db, build + " WITH (degree = 8, build_list_size = 16, code_bits = 8)")
        assert workers(log)[0] == count
        assert (workers(log)[1] > 0) == (count > 0)
        assert db.column("SELECT reltuples FROM pg_class WHERE relname ~ '^items'") == [6000] * 2
        assert_index_is_whole(db)
        pages.append(graph_pages(cluster, db))
        db.sql("DROP INDEX items_v")
    assert len(pages[0]) > 400
    assert pages[0] == pages[1]
    assert_nothing_is_left(cluster, db)


def test_values_are_read_right_however_they_are_stored(cluster, db):
    """An expression is detoasted by the server, so its index shows what the column's must hold."""
    dims = 1200
    vectors = embed(2400, dims).base
    vectors[:100, 10:] = 0  # these compress to fit in line,
    vectors[100:200, 700:] = 0  # and these do not
    db.sql(f"CREATE TABLE items (id int, padding text, v vector({dims}))")
    db.sql("ALTER TABLE items ALTER v SET STORAGE extended, ALTER padding SET STORAGE external")
    db.copy("items", vectors[:200])
    db.sql("ALTER TABLE items ALTER v SET STORAGE external")
    db.copy("items", vectors[200:1000], first_id=200)
    db.sql("ALTER TABLE items ALTER padding SET DEFAULT repeat('x', 3000)")
    db.copy("items", vectors[1000:], first_id=1000)
    db.sql("UPDATE items SET id = id WHERE id % 7 = 0; DELETE FROM items WHERE id % 400 > 350")
    db.sql("BEGIN; INSERT INTO items SELECT * FROM items LIMIT 50; ROLLBACK")
    db.sql("VACUUM items")
    db.sql("UPDATE items SET id = id WHERE id % 11 = 0")
    db.sql("VACUUM items")

    db.sql(BUILD)
    assert_index_is_whole(db)
    pages = graph_pages(cluster, db)
    db.sql("DROP INDEX items_v")
    db.sql(BUILD.replace("(v ", f"((v::real[]::vector({dims})) "))
    assert graph_pages(cluster, db) == pages


def test_missing_toast_chunk_is_the_servers_own_error(cluster, db):
    create_table(db, embed(2100, 600).base)
    toast = db.one("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'items'")
    db.sql(f"UPDATE pg_class SET relkind = 'r' WHERE oid = '{toast}'::regclass")
    last = db.one(f"SELECT max(chunk_id) FROM {toast}")
    db.sql(f"DELETE FROM {toast} WHERE chunk_id = {last} AND chunk_seq = 1")
    db.sql(f"VACUUM {toast}")
    assert "missing chunk number 1" in db.error(BUILD).message
    assert_nothing_is_left(cluster, db)


def test_workers_are_planned_by_toast_and_not_by_memory(db):
    create_table(db, embed(2200, 1000).base)
    db.set("maintenance_work_mem", "1MB")
    db.set("min_parallel_table_scan_size", "4MB")
    assert db.one("SELECT pg_relation_size('items')") < 1 << 20
    db.sql("ANALYZE items")
    assert workers(logged(db, BUILD))[0] == min(1, CORES - 1)
    db.sql("ALTER TABLE items SET (parallel_workers = 0)")
    assert workers(logged(db, "REINDEX INDEX items_v")) == [0, 0]


def test_build_says_which_setting_held_it_back(db):
    create_table(db, embed(3000, 48).base)
    db.sql("ALTER TABLE items SET (parallel_workers = 3); ANALYZE items")
    log = logged(db, BUILD)
    assert "had 2 of the 3 parallel workers" in log
    assert "Raise max_parallel_maintenance_workers" in log

    db.set("max_parallel_workers", 0)
    log = logged(db, "REINDEX INDEX items_v")
    assert "had 0 of the 3 parallel workers" in log
    assert "Raise max_parallel_workers" in log
    assert not [each for each in db.notices if "workers" in each.hint and each.severity != "DEBUG"]
    assert_index_is_whole(db)


@pytest.mark.settings(EMULATED)
def test_parallel_build_needs_next_to_nothing_of_dev_shm(cluster, db):
    create_table(db, embed(2100, 4000).base, kind="UNLOGGED")
    db.sql("ALTER TABLE items SET (parallel_workers = 2); ANALYZE items")
    db.set("maintenance_work_mem", "2GB")
    sabotage(cluster, db, "open", "drop")
    db.start(BUILD)

    def mapped(folder):
        maps = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in cluster.processes())
        spans = re.findall(rf"^(\w+)-(\w+) .* (\d+) +{folder}", maps, re.MULTILINE)
        return sum({file: int(end, 16) - int(start, 16) for start, end, file in spans}.values())

    wait_until(lambda: mapped("/memfd:") == 3 * RING_SLOTS * SLOT_BYTES, "three rings")
    assert 0 < mapped("/dev/shm/") < 4 << 20
    db.cancel()
    with pytest.raises(SqlError):
        db.finish()


def test_unsafe_expression_is_scanned_by_the_leader_alone(db):
    create_table(db, embed(3000, 48).base)
    db.sql("ALTER TABLE items SET (parallel_workers = 2); ANALYZE items")
    db.sql(
        "CREATE FUNCTION wanted(id int) RETURNS bool IMMUTABLE LANGUAGE plpgsql"
        " AS 'BEGIN RETURN id >= 100; END'"
    )
    assert workers(logged(db, BUILD + " WHERE wanted(id)"))[0] == 0
    db.sql("ALTER FUNCTION wanted PARALLEL SAFE")
    assert workers(logged(db, "REINDEX INDEX items_v"))[0] == 2
    assert db.one("SELECT reltuples FROM pg_class WHERE relname = 'items_v'") == 2900


def test_broken_hot_chain_that_a_worker_may_meet_marks_the_index(cluster, db):
    db.sql("CREATE TABLE items (id int, v vector(8)) WITH (parallel_workers = 2, fillfactor = 50)")
    db.copy("items", embed(5000, 8).base)
    db.sql("ANALYZE items")
    old = cluster.connect()
    old.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.sql("UPDATE items SET v = v + v WHERE id = 4000")
    db.sql(BUILD)
    assert db.one("SELECT indcheckxmin FROM pg_index WHERE indexrelid = 'items_v'::regclass")


@pytest.mark.parametrize("count", [0, 2])
def test_concurrent_build_takes_in_rows_that_change_meanwhile(cluster, db, count):
    vectors = embed(3200, 600).base
    create_table(db, vectors[:3000])
    add_rows_with_no_point(db, 600)
    db.sql(f"ALTER TABLE items SET (parallel_workers = {count}); ANALYZE items")

    # The predicate holds the scan up at one row, until the other session lets go.
    db.sql(
        "CREATE FUNCTION gate(id int) RETURNS bool IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS"
        " 'BEGIN PERFORM pg_advisory_xact_lock_shared(1) WHERE id = 1500; RETURN true; END'"
    )
    other = cluster.connect()
    other.sql("SELECT pg_advisory_lock(1)")
    db.start(
        "CREATE INDEX CONCURRENTLY items_v ON items USING vamana_gpu (v vector_cosine_ops)"
        f"{QUICKLY} WHERE gate(id)"
    )
    wait_until(lambda: other.one("SELECT count(*) FROM pg_locks WHERE NOT granted"), "the scan")
    other.copy("items", vectors[3000:], first_id=3000)
    other.sql("DELETE FROM items WHERE id % 100 = 1; UPDATE items SET v = v + v WHERE id % 100 = 2")
    other.sql("SELECT pg_advisory_unlock(1)")
    db.finish()

    db.sql("CREATE VIEW gated AS SELECT * FROM items WHERE gate(id)")
    db.sql("ALTER INDEX items_v RENAME TO gated_v")
    assert_index_is_whole(db, "gated")


@pytest.mark.parametrize("wal_level", ["minimal", "replica"])
def test_built_index_outlasts_a_crash(new_cluster, wal_level):
    cluster = new_cluster({"wal_level": wal_level, "max_wal_senders": 0, "shared_buffers": "2MB"})
    db = cluster.connect()
    create_table(db, embed(5000, 1000).base)
    add_rows_with_no_point(db, 1000)
    db.sql("ALTER TABLE items SET (parallel_workers = 2); ANALYZE items; CHECKPOINT")
    start = db.one("SELECT pg_current_wal_insert_lsn()")
    create_index(db, COSINE, degree=8, build_list_size=16)
    written = db.one(f"SELECT pg_current_wal_insert_lsn() - '{start}'")
    assert (written > db.one("SELECT pg_relation_size('items_v')") / 2) == (wal_level == "replica")
    cluster.crash()
    cluster.start()
    assert_index_is_whole(cluster.connect())


def test_unlogged_index_is_empty_and_usable_after_a_crash(cluster, db):
    vectors = embed(3000, 1000).base
    create_table(db, vectors, kind="UNLOGGED")
    db.sql("ALTER TABLE items SET (parallel_workers = 2); ANALYZE items")
    db.sql(BUILD)
    cluster.restart()
    assert_index_is_whole(cluster.connect())
    cluster.crash()
    cluster.start()
    db = cluster.connect()
    assert db.one("SELECT pg_relation_size('items_v')") == PAGE
    db.copy("items", vectors[:20])
    assert_index_is_whole(db)


def test_temporary_index_may_exceed_temp_buffers(db):
    db.set("temp_buffers", "800kB")
    create_table(db, embed(3000, 1000).base, kind="TEMPORARY")
    db.sql("ALTER TABLE items SET (parallel_workers = 2); ANALYZE items")
    assert workers(logged(db, BUILD)) == [0, 0]
    assert_index_is_whole(db)


@pytest.mark.settings(EMULATED | {"allow_in_place_tablespaces": "on"})
def test_build_shows_its_counts_and_uses_temp_tablespaces(cluster, db):
    create_table(db, embed(2500, 48).base)
    db.sql("CREATE TABLESPACE scratch LOCATION ''")
    db.set("temp_tablespaces", "scratch")
    watcher = cluster.connect()
    columns = "phase, tuples_done, tuples_total, blocks_done = blocks_total AND blocks_done > 0"
    for at, shown in [
        ("rows done", ("building index: scanning table", 2500, 0, True)),
        ("run", ("building index: preparing vectors", 0, 2500, False)),
    ]:
        sabotage(cluster, db, at, "drop")
        db.start(BUILD)
        wait_until(lambda: struck(cluster), at)
        assert progress(watcher, db, columns) == shown
        assert len(list(cluster.data.glob("pg_tblspc/*/*/pgsql_tmp/*"))) == 1
        db.cancel()
        with pytest.raises(SqlError):
            db.finish()
        assert not list(cluster.data.glob("pg_tblspc/*/*/pgsql_tmp/*"))


def test_without_a_gpu_auto_says_why_and_gpu_refuses(new_cluster):
    cluster = new_cluster(environment={"CUDA_VISIBLE_DEVICES": ""})
    db = cluster.connect()
    create_table(db, embed(2500, 48).base)
    db.set("vamana_gpu.build_device", "gpu")
    error = db.error(BUILD)
    assert error.message == 'could not build index "items_v" on the GPU'
    assert re.search("driver|CUDA", error.detail)
    assert 'set vamana_gpu.build_device to "cpu"' in error.hint

    db.set("vamana_gpu.build_device", "auto")
    log = logged(db, BUILD)
    assert f"on the CPU instead of the GPU\nDETAIL: {error.detail}" in log
    assert log.count("scanning table took") == 1
    assert_index_is_whole(db)

    db.set("vamana_gpu.build_device", "cpu")
    assert "NOTICE" not in logged(db, "REINDEX INDEX items_v")
    assert_nothing_is_left(cluster, db)


@pytest.mark.gpu
def test_too_little_gpu_memory_is_an_error_or_a_fallback(cluster, db):
    create_table(db, embed(20000, 256).base)
    db.set("vamana_gpu.gpu_memory_limit", "64kB")
    db.set("vamana_gpu.build_device", "gpu")
    error = db.error(BUILD)
    assert error.sqlstate == "53200"
    assert "vamana_gpu.gpu_memory_limit" in error.hint

    db.set("vamana_gpu.build_device", "auto")
    assert "building the graph on the CPU" in logged(db, BUILD)
    assert_index_is_whole(db)
    assert_nothing_is_left(cluster, db)


@pytest.mark.gpu
def test_build_in_shards_says_which_setting_held_it_back(db):
    data = embed(40000, 768)
    create_table(db, data.base)
    db.set("vamana_gpu.build_device", "gpu")
    db.set("vamana_gpu.gpu_memory_limit", "64MB")
    log = logged(db, CREATE_INDEX)
    assert int(re.search(r"(\d+) shards", log)[1]) > 3
    assert "Raise vamana_gpu.gpu_memory_limit" in log
    assert recall(db, data.queries[:50]) >= 0.95
