"""A background worker links pending rows, and nothing depends on it or on its engine."""

import signal

import numpy as np
import pytest
from index_file import IndexFile, file_bytes
from sabotage import STATUS, assert_nothing_is_left, logged, sabotage, struck

from harness import (
    check_index,
    create_index,
    create_table,
    flush,
    index_info,
    nearest,
    recall,
    wait_until,
)
from harness.datasets import embed

pytestmark = pytest.mark.settings(
    {"vamana_gpu.background_linking": None, "vamana_gpu.search_list_size": 24}
)

# As in src/link/link.h and src/link/worker.c.
LEAST_BATCH, LEAST_OWN_BATCH, MOST_PENDING = 1024, 8192, 2**18
WORKERS = "FROM pg_stat_activity WHERE backend_type = 'vamana_gpu linker'"
FLUSH = "SELECT vamana_gpu_flush('items_v')"


def await_workers(db):
    """Until the backlog is too small for a worker, and none runs."""
    wait_until(
        lambda: (
            index_info(db, "pending_rows") < LEAST_BATCH and not db.sql(f"SELECT pid {WORKERS}")
        ),
        "the workers to catch up",
    )


def create_empty(db, dims, **options):
    create_table(db, np.empty((0, dims)))
    create_index(db, **options)


def load_unlinked(db, rows, first_id=0):
    """Leave the rows pending: whoever has the index alone lets more wait than a test has."""
    db.sql("BEGIN; REINDEX INDEX items_v")
    db.copy("items", rows, first_id)
    db.sql("COMMIT")


def sabotage_workers(cluster, db, *rule, times=1):
    """Workers take the engine's path from the database's settings."""
    sabotage(cluster, db, *rule, times=times)
    name = db.one("SELECT current_database()")
    db.sql(f"ALTER DATABASE {name} SET vamana_gpu.engine_path FROM CURRENT")
    db.sql("RESET vamana_gpu.engine_path")


def stall_a_worker(cluster, db, rows):
    sabotage_workers(cluster, db, "built", "drop")
    db.copy("items", rows)
    wait_until(lambda: struck(cluster), "a worker's engine to stall")


def test_a_load_is_linked_with_no_setting(cluster, db):
    data = embed(6000, 48, queries=50)
    create_empty(db, 48)
    db.copy("items", data.base)
    await_workers(db)
    check_index(db)
    assert recall(db, data.queries) >= 0.95
    assert_nothing_is_left(cluster)
    assert "ERROR" not in cluster.log()


def test_a_worker_shows_its_progress_and_holds_back_no_vacuum(cluster, db):
    create_empty(db, 16)
    stall_a_worker(cluster, db, embed(1500, 16).base)
    progress = (
        "SELECT index_relid::regclass, phase, tuples_total FROM pg_stat_progress_create_index"
    )
    index, phase, total = db.sql(f"{progress} WHERE pid IN (SELECT pid {WORKERS})")[0]
    assert (index, phase.startswith("building index: "), total > 900) == ("items_v", True, True)
    event = "VamanaGpuBuild" if int(db.one("SHOW server_version_num")) >= 170000 else "Extension"
    expected = [(event, None, "linking rows of index items_v")]
    activity = f"SELECT wait_event, backend_xmin, query {WORKERS}"
    wait_until(lambda: db.sql(activity) == expected, "the worker to wait with no snapshot")


@pytest.mark.parametrize(
    "statement",
    [
        "DROP INDEX items_v",
        "DROP INDEX CONCURRENTLY items_v",
        "DROP TABLE items",
        "TRUNCATE items",
        "REINDEX INDEX items_v",
        "REINDEX INDEX CONCURRENTLY items_v",
        "ALTER INDEX items_v SET (alpha = 1.3)",
        "VACUUM FULL items",
        FLUSH,
    ],
)
def test_a_worker_gives_way(cluster, db, statement):
    create_empty(db, 16)
    stall_a_worker(cluster, db, embed(1500, 16).base)
    db.set("statement_timeout", "20s")
    db.sql(statement)
    wait_until(lambda: not db.sql(f"SELECT pid {WORKERS}"), "the worker to exit", timeout=10)
    assert_nothing_is_left(cluster)
    if "DROP" not in statement:
        check_index(db)


def test_a_worker_holds_up_nothing_that_leaves_its_index_alone(cluster, db):
    create_empty(db, 16)
    stall_a_worker(cluster, db, embed(1500, 16).base)
    db.set("statement_timeout", "20s")
    db.sql("ALTER TABLE items ADD note text")
    db.sql("CREATE INDEX CONCURRENTLY ids ON items (id)")
    db.sql("DROP INDEX CONCURRENTLY ids")
    assert db.sql(f"SELECT pid {WORKERS}")


def test_a_worker_gives_way_to_drop_database(cluster, db):
    db.sql("CREATE DATABASE other")
    with cluster.connect(database="other") as other:
        other.sql("CREATE EXTENSION vamana_gpu CASCADE")
        create_empty(other, 16)
        stall_a_worker(cluster, other, embed(1500, 16).base)
    db.sql("DROP DATABASE other")
    assert_nothing_is_left(cluster)


@pytest.mark.parametrize("by", ["scan", "insert"])
def test_after_a_crash_a_worker_is_started(cluster, db, by):
    data = embed(3000, 16, queries=30)
    create_empty(db, 16)
    load_unlinked(db, data.base)
    cluster.crash()
    cluster.start()
    db = cluster.connect()
    assert index_info(db, "pending_rows") == 3000
    if by == "scan":
        assert nearest(db, data.base[7], k=1) == [7]
    else:
        db.copy("items", data.base[:3] + 1, 3000)
    await_workers(db)
    assert recall(db, data.queries) >= 0.95


@pytest.mark.parametrize("lack", ["worker", "engine", "both", "temporary"])
def test_inserts_keep_the_backlog_bounded_alone(new_cluster, lack):
    settings = {"vamana_gpu.background_linking": "on", "vamana_gpu.search_list_size": 24}
    settings |= {"max_worker_processes": 0} if lack in ("worker", "both") else {}
    settings |= {"vamana_gpu.engine_path": "/absent"} if lack in ("engine", "both") else {}
    db, data = new_cluster(settings).connect(), embed(11000, 16, queries=50)
    data.base[::100] = data.base[0]
    create_table(db, data.base[:0], kind="TEMPORARY" if lack == "temporary" else "")
    create_index(db, degree=16)
    db.copy("items", data.base)
    if lack == "engine":
        await_workers(db)
    assert index_info(db, "pending_rows") < LEAST_OWN_BATCH
    assert index_info(db, "chained_rows") >= 75
    check_index(db)
    assert recall(db, data.queries) >= 0.95


def test_inserts_wait_for_a_worker_that_falls_behind_and_then_do_its_work(cluster, db):
    base = np.random.default_rng(1).normal(size=(MOST_PENDING + 5000, 2)).astype(np.float32)
    create_empty(db, 2, degree=4, build_list_size=8, passes=0)
    stall_a_worker(cluster, db, base[:1500])
    create_table(db, base[1500:], "source")
    writer = cluster.connect()
    writer.sql("SET lock_timeout = '1s'; SET vamana_gpu.build_device = cpu")
    writer.start("INSERT INTO items SELECT id + 1500, v FROM source")
    waits = f"SELECT pid FROM pg_locks WHERE pid = {writer.pid} AND NOT granted"
    waits += " AND waitstart < clock_timestamp() - interval '1.5 s'"
    wait_until(lambda: db.sql(waits), "the insert to wait past its lock_timeout")
    assert 0.9 * MOST_PENDING < index_info(db, "pending_rows") <= MOST_PENDING
    db.sql(f"SELECT pg_terminate_backend(pid) {WORKERS}")
    writer.finish()
    await_workers(db)
    assert index_info(db, "rows") == len(base)


@pytest.mark.parametrize(
    "rule",
    [
        ("open", "kill", signal.SIGKILL),
        ("rows done", "kill", signal.SIGSEGV),
        ("built", "fail", STATUS["device_failed"], "It broke."),
        ("nodes done", "overwrite", 0, [1, 1]),
        ("nodes done", "overwrite", 96, [0xF8, 0x07, 0, 0]),
        ("centres done", "overwrite", 0, [0xFF] * 4),
    ],
    ids=lambda rule: f"{rule[0]}-{rule[1]}",
)
@pytest.mark.parametrize("times", [1, 2], ids=["on the CPU", "one by one"])
def test_a_faulty_engine_only_slows_linking(cluster, engine_db, rule, times):
    db, data = engine_db, embed(2000, 96, queries=30)
    create_empty(db, 96, code_bits=4, degree=16)
    load_unlinked(db, data.base)
    sabotage(cluster, db, *rule, times=times)
    report = logged(db, FLUSH)
    assert struck(cluster)
    assert report.count("could not link rows") == times
    assert ("vertices on the CPU" in report) == (times == 1)
    assert index_info(db, "pending_rows") == 0
    check_index(db)
    assert recall(db, data.queries) >= 0.93
    assert_nothing_is_left(cluster, db)


@pytest.mark.settings({"wal_consistency_checking": "generic", "wal_keep_size": "1GB"})
@pytest.mark.parametrize("built", [2500, 6000], ids=["among the new", "among the old"])
@pytest.mark.parametrize("ending", ["flush", "flush with no engine", "vacuum"])
def test_a_crash_in_the_midst_of_new_edges_loses_nothing(cluster, new_cluster, db, built, ending):
    """The engine stops after its first 2 MB of records, which are three quarters of them."""
    data = embed(12500, 16, queries=40)
    data.base[::50] = data.base[0]
    db.set("vamana_gpu.background_linking", "off")
    db.set("vamana_gpu.build_device", "cpu")
    create_table(db, data.base[:built])
    create_index(db)
    load_unlinked(db, data.base[built:], built)
    standby = new_cluster({"wal_retrieve_retry_interval": "50ms"}, primary=cluster)
    sabotage(cluster, db, "nodes done", "stop", True)
    db.start(FLUSH)
    watcher = cluster.connect()
    written = "SELECT pid FROM pg_stat_progress_create_index WHERE phase LIKE '%writing%'"
    wait_until(lambda: watcher.sql(written), "the first records to be written")
    meta = IndexFile(file_bytes(cluster, watcher)).meta
    assert meta["claimed_to"] > meta["linked_generation"]
    cluster.configure({"vamana_gpu.background_linking": "off"})
    cluster.crash()
    cluster.start()

    def check():
        standby.catch_up(cluster)
        for server in (cluster, standby):
            with server.connect() as reader:
                check_index(reader)
                assert recall(reader, data.queries, may_sweep=True) >= 0.95

    check()
    db = cluster.connect()
    db.sql("DELETE FROM items WHERE id % 30 = 3")
    if ending == "flush with no engine":
        db.set("vamana_gpu.engine_path", "/absent")
    db.sql("VACUUM (INDEX_CLEANUP on) items" if ending == "vacuum" else FLUSH)
    assert (index_info(db, "pending_rows"), index_info(db, "segments")) == (0, 1)
    check()
    assert recall(db, data.queries) >= 0.95


def test_new_rows_are_linked_while_vacuum_has_the_older_ones(cluster, db):
    data = embed(9000, 16, queries=40)
    create_table(db, data.base[:6000])
    create_index(db)
    db.sql("DELETE FROM items WHERE id % 3 = 0")
    vacuum = cluster.connect()
    vacuum.set("vamana_gpu.build_device", "cpu")
    vacuum.set("vamana_gpu.build_stall_timeout", 0)
    sabotage(cluster, vacuum, "built", "drop")
    vacuum.start("VACUUM items")
    wait_until(lambda: struck(cluster), "VACUUM's engine to stall")

    db.copy("items", data.base[6000:], 6000)
    flush(db)
    assert (index_info(db, "pending_rows"), index_info(db, "segments")) == (0, 2)
    assert recall(db, data.queries) >= 0.95
    vacuum.cancel()
    db.sql("VACUUM items")
    assert (index_info(db, "dead_slots"), index_info(db, "segments")) == (0, 1)
    check_index(db)
    assert recall(db, data.queries) >= 0.95


@pytest.mark.parametrize(("share", "rebuilds"), [(100, False), (4, True)])
def test_vacuum_uses_the_engine_after_a_large_change(engine_db, share, rebuilds):
    db, data = engine_db, embed(6000, 48, queries=50)
    create_table(db, data.base)
    create_index(db)
    db.sql(f"DELETE FROM items WHERE id % {share} = 0")
    report = logged(db, "VACUUM (INDEX_CLEANUP on) items")
    assert ("linked 4500 vertices on the GPU" in report) == rebuilds
    assert index_info(db, "dead_slots") == index_info(db, "unreachable_nodes") == 0
    check_index(db)
    assert recall(db, data.queries) >= 0.95


@pytest.mark.parametrize(
    ("expression", "is_read"), [("(v + v)::vector(48)", True), ("doubled(v)::vector(48)", False)]
)
def test_linking_evaluates_only_an_expression_that_cannot_fail(cluster, db, expression, is_read):
    """The function finds its operator by the session's search_path."""
    db.sql(
        "CREATE FUNCTION doubled(v vector) RETURNS vector IMMUTABLE LANGUAGE plpgsql"
        " AS 'BEGIN RETURN v + v; END'; SET vamana_gpu.background_linking = off"
    )
    base = embed(LEAST_OWN_BATCH + 2000, 48).base
    create_table(db, base[:0])
    db.sql(f"CREATE INDEX items_v ON items USING vamana_gpu (({expression}) vector_l2_ops)")
    db.copy("items", base)
    db.sql("VACUUM items")
    assert (index_info(db, "pending_rows"), index_info(db, "centres")) == (0, 1)
    nodes = IndexFile(file_bytes(cluster, db)).nodes.values()
    at_origin = sum(node["centre"] == 0 for node in nodes if node["row_offset"])
    assert at_origin == 0 if is_read else 0.9 * LEAST_OWN_BATCH < at_origin < len(base) - 1000


def test_rows_that_are_to_join_their_equals_are_found_throughout(cluster, db):
    base = np.random.default_rng(1).normal(size=(12000, 8)).astype(np.float32)
    db.set("vamana_gpu.background_linking", "off")
    create_table(db, base)
    create_index(db, degree=12)
    db.copy("items", base[:2800], 20000)
    flush(db)
    db.copy("items", base[:400] + 9, 30000)
    linker = cluster.connect()
    linker.start(FLUSH)
    wait_until(lambda: index_info(db, "chained_rows") > 0, "the first rows to join")
    linker.cancel()

    def found():
        return sum(20000 + row in nearest(db, base[row], k=2) for row in range(2600, 2800))

    assert found() >= 198
    db.sql("SELECT vamana_gpu_verify('items_v', true)")
    flush(db)
    assert (index_info(db, "chained_rows"), index_info(db, "unreachable_nodes")) == (2800, 0)
    assert found() >= 198
    check_index(db)


def test_a_dead_engine_adds_no_segments_beside_a_long_vacuum(cluster, db):
    base = np.random.default_rng(1).normal(size=(4000, 2)).astype(np.float32)
    create_table(db, base)
    create_index(db, degree=4, build_list_size=8)
    db.sql("DELETE FROM items WHERE id % 3 = 0")
    vacuum = cluster.connect()
    vacuum.sql("SET vamana_gpu.build_device = cpu; SET vamana_gpu.build_stall_timeout = 0")
    sabotage(cluster, vacuum, "built", "drop")
    vacuum.start("VACUUM items")
    wait_until(lambda: struck(cluster), "VACUUM's engine to stall")
    db.set("vamana_gpu.engine_path", "/absent")
    for batch in range(1, 40):
        db.copy("items", base[:50] + batch, 4000 * batch)
        flush(db)
    assert index_info(db, "segments") == 2
    vacuum.cancel()
    check_index(db)


def test_a_worker_takes_the_rows_that_came_while_a_session_was_linking(cluster, db):
    data, linking = embed(1700, 16), cluster.connect()
    create_empty(db, 16)
    db.copy("items", data.base[:200])
    linking.sql("SET vamana_gpu.build_device = cpu; SET vamana_gpu.build_stall_timeout = '1s'")
    sabotage(cluster, linking, "built", "drop")
    linking.start(FLUSH)
    wait_until(lambda: struck(cluster), "the engine to stall")
    db.copy("items", data.base[200:], 200)
    linking.finish()
    await_workers(db)


def test_a_worker_exits_when_a_merge_fails(new_cluster):
    cluster = new_cluster({"vamana_gpu.search_list_size": 24})
    db, base = cluster.connect(), embed(12500, 4).base
    create_table(db, base[:9000])
    create_index(db, degree=8)
    db.copy("items", base[9000:11000], 9000)
    flush(db)
    db.sql("ALTER DATABASE postgres SET vamana_gpu.engine_path = '/absent'")
    db.set("vamana_gpu.background_linking", "on")
    db.copy("items", base[11000:], 11000)
    await_workers(db)
    assert index_info(db, "segments") == 2
    assert cluster.log().count("could not link rows") >= 2


def test_workers_leave_room_for_others(cluster, db):
    db.sql("CREATE TABLE items (id int, v vector(4)) PARTITION BY HASH (id)")
    for part in range(8):
        bound = f"FOR VALUES WITH (MODULUS 8, REMAINDER {part})"
        db.sql(f"CREATE TABLE part_{part} PARTITION OF items {bound}")
    create_index(db)
    sabotage_workers(cluster, db, "built", "drop", times=100)
    db.copy("items", embed(20000, 4).base)
    busy = f"SELECT count(*), count(*) FILTER (WHERE query LIKE 'linking%') {WORKERS}"
    wait_until(lambda: db.sql(busy) == [(4, 4)], "four workers to be left")


def test_under_a_timeout_an_insert_merges_nothing(db):
    base = embed(3 * LEAST_OWN_BATCH, 4).base
    db.set("vamana_gpu.background_linking", "off")
    create_empty(db, 4, degree=8)
    db.copy("items", base[:17000])
    assert index_info(db, "segments") == 2
    db.set("statement_timeout", 0)
    db.copy("items", base[17000:], 17000)
    assert index_info(db, "segments") == 1


def test_flush_is_for_the_owner_on_a_primary(cluster, new_cluster, db):
    create_empty(db, 4)
    db.sql("CREATE USER owner; CREATE USER writer; ALTER TABLE items OWNER TO owner")
    db.sql("GRANT ALL ON items TO writer")
    db.copy("items", embed(100, 4).base)
    assert cluster.connect("writer").error(FLUSH).message == "must be owner of table items"
    assert new_cluster(primary=cluster).connect().error(FLUSH).sqlstate == "25006"
    assert index_info(db, "pending_rows") == 100
    cluster.connect("owner").sql(FLUSH)
    assert index_info(db, "pending_rows") == 0


@pytest.mark.gpu
def test_a_large_batch_is_linked_on_the_gpu_by_default(db):
    data = embed(40000, 96, queries=100)
    create_empty(db, 96)
    load_unlinked(db, data.base)
    db.sql("SET vamana_gpu.build_threads = 2; SET vamana_gpu.search_list_size = 100")
    assert "linked 40000 vertices on the GPU" in logged(db, FLUSH)
    check_index(db)
    loaded = recall(db, data.queries)
    db.sql("REINDEX INDEX items_v")
    assert loaded >= recall(db, data.queries) - 0.01
