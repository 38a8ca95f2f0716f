"""Builds share a GPU, and one that finds too little memory there waits to have it alone."""

import pytest
from sabotage import (
    CREATE_INDEX,
    QUICKLY,
    STATUS,
    assert_index_is_whole,
    assert_nothing_is_left,
    logged,
    sabotage,
    struck,
)

from harness import SqlError, create_table, wait_until
from harness.datasets import embed
from harness.host import pg_config, postgres_major

EMULATED = {"vamana_gpu.emulate_gpu": "on", "vamana_gpu.build_device": "gpu"}
NO_MEMORY = ("fail", STATUS["device_memory"], "Others have the memory.")
GPU_LOCKS = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"


def build(table, options=QUICKLY):
    return CREATE_INDEX.replace("items", table) + options


def start_stalled_build(cluster, table):
    db = cluster.connect()
    sabotage(cluster, db, "run", "drop")
    db.start(build(table))
    wait_until(lambda: struck(cluster), "the build to stall")
    return db


def wait_until_queued(watcher, db):
    event = "VamanaGpuQueue" if postgres_major() >= 17 else "Extension"
    shown = f"SELECT wait_event = '{event}' FROM pg_stat_activity WHERE pid = {db.pid}"
    wait_until(lambda: watcher.one(shown), "the wait event")


def cancel(db):
    db.cancel()
    with pytest.raises(SqlError, match="due to user request"):
        db.finish(timeout=10)


@pytest.fixture
def tables(db):
    for table in "abc":
        create_table(db, embed(2100, 16).base, table)


@pytest.mark.settings(EMULATED)
@pytest.mark.parametrize(("device", "at"), [("gpu", "opened"), ("auto", "built")])
def test_build_without_memory_waits_for_the_others(cluster, db, tables, device, at):
    first = start_stalled_build(cluster, "a")
    db.sql(f"{build('c')}; DROP INDEX c_v")  # it shares the GPU

    second = cluster.connect()
    second.set("vamana_gpu.build_device", device)
    second.set("lock_timeout", "1ms")
    sabotage(cluster, second, at, *NO_MEMORY)
    second.start(build("b"))
    wait_until(
        lambda: db.one(f"{GPU_LOCKS} AND mode = 'ExclusiveLock'") and struck(cluster),
        "its GPU lock",
    )
    wait_until_queued(db, second)

    third = cluster.connect()
    third.start(build("c"))
    wait_until_queued(db, third)
    cancel(third)
    idle = f"SELECT wait_event = 'ClientRead' FROM pg_stat_activity WHERE pid = {third.pid}"
    wait_until(lambda: db.one(idle), "its own wait events to show again")
    third.start(build("c"))
    db.sql("SET vamana_gpu.build_device = cpu; CREATE TABLE d AS TABLE a; " + build("d"))

    cancel(first)
    for table, session in [("b", second), ("c", third)]:
        session.finish(timeout=60)
        assert not session.notices
        assert_index_is_whole(db, table)
    assert second.one("SHOW lock_timeout") == "1ms"
    second.sql("RESET lock_timeout")
    assert_nothing_is_left(cluster, second)


@pytest.mark.settings(EMULATED)
def test_builds_under_citus_queue_on_a_lock_that_it_takes_for_no_deadlock(cluster, tables):
    """Another library stands in for Citus."""
    library = cluster.directory / "citus.so"
    library.symlink_to(pg_config("pkglibdir") / "vector.so")
    cluster.configure({"shared_preload_libraries": library})
    cluster.restart()
    first = start_stalled_build(cluster, "a")
    second, db = cluster.connect(), cluster.connect()
    sabotage(cluster, second, "opened", *NO_MEMORY)
    second.start(build("b"))
    waits = "SELECT locktype FROM pg_locks WHERE NOT granted"
    assert wait_until(lambda: db.column(waits), "its wait") == ["page"]
    cancel(first)
    second.finish(timeout=60)
    assert_index_is_whole(db, "b")


@pytest.mark.settings(EMULATED | {"deadlock_timeout": "100ms"})
def test_deadlock_through_the_queue_is_detected(cluster, db, tables):
    db.sql("CREATE TABLE lookup ()")
    db.sql(
        "CREATE FUNCTION is_wanted(id int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS"
        " 'BEGIN IF id > 2050 THEN PERFORM FROM public.lookup; END IF; RETURN true; END'"
    )
    queued, holder = cluster.connect(), cluster.connect()
    queued.sql("BEGIN; LOCK TABLE lookup")
    holder.set("deadlock_timeout", "1h")  # so that it is not the one to give way
    holder.start(build("a") + " WHERE is_wanted(id)")
    wait_until(lambda: db.one(f"SELECT pg_blocking_pids({holder.pid}) <> '{{}}'"), "the lock")

    sabotage(cluster, queued, "opened", *NO_MEMORY)
    queued.start(build("b"))
    with pytest.raises(SqlError, match="deadlock detected"):
        queued.finish(timeout=20)
    holder.finish(timeout=60)
    db.sql("SELECT vamana_gpu_verify('a_v')")


@pytest.mark.settings(EMULATED)
def test_gpu_lock_ends_with_the_build_and_not_the_transaction(db, tables):
    db.sql("BEGIN")
    db.sql(build("a"))
    assert db.one(GPU_LOCKS) == 0
    db.sql("SAVEPOINT before")
    assert db.error(build("b") + " WHERE 1 / (id - 2050) < 2").sqlstate == "22012"
    db.sql("ROLLBACK TO before")
    assert db.one(GPU_LOCKS) == 0


@pytest.mark.settings(EMULATED)
def test_own_limit_is_refused_without_waiting(cluster, db, tables):
    first = start_stalled_build(cluster, "a")
    sabotage(cluster, db, "rows done", "fail", STATUS["over_limit"], "It needs more.")
    error = db.error(build("b"))
    assert error.sqlstate == "53200"
    assert error.hint.startswith("Raise vamana_gpu.gpu_memory_limit")
    cancel(first)


@pytest.mark.settings(EMULATED)
def test_lack_of_memory_is_final_for_a_build_that_is_alone(cluster, db, tables):
    sabotage(cluster, db, "opened", *NO_MEMORY, times=2)
    assert db.error(build("a")).detail == NO_MEMORY[-1]
    db.set("vamana_gpu.build_device", "auto")
    sabotage(cluster, db, "opened", *NO_MEMORY, times=2)
    assert "building the graph on the CPU" in logged(db, build("a"))


@pytest.mark.gpu
def test_builds_that_start_together_all_use_the_gpu(cluster, db):
    sessions = {f"t{number}": cluster.connect() for number in range(6)}
    for table, session in sessions.items():
        create_table(db, embed(30000, 256).base, table)
        session.set("vamana_gpu.build_device", "gpu")
    for table, session in sessions.items():
        session.start(build(table, ""))
    for table, session in sessions.items():
        session.finish(timeout=120)
        db.sql(f"SELECT vamana_gpu_verify('{table}_v', true)")
