"""Whatever becomes of an engine, the server lives, nothing leaks and the next build works."""

import os
import signal
from pathlib import Path

import pytest
from sabotage import (
    CREATE_INDEX,
    QUICKLY,
    STATUS,
    assert_index_is_whole,
    assert_nothing_is_left,
    engines,
    logged,
    progress,
    sabotage,
    struck,
)

from harness import SqlError, create_table, wait_until
from harness.datasets import embed

pytestmark = pytest.mark.settings(
    {"vamana_gpu.emulate_gpu": "on", "vamana_gpu.build_device": "gpu"}
)

BUILD = CREATE_INDEX + QUICKLY

# A message of each stage, and the phase that shows while the backend waits for the next.
STAGES = {
    "opened": "scanning table",
    "rows done": "scanning table",
    "phase 0": "preparing vectors",
    "phase 1": "making start graph",
    "phase 2": "running nn-descent",
    "phase 3": "searching and pruning",
    "phase 5": "repairing graph",
    "phase 6": "arranging nodes",
    "centres done": "writing pages",
    "nodes done": "writing pages",
}
MOMENTS = ["open", "rows done", "run", "phase 3", "built", "nodes done"]


@pytest.fixture
def items(db):
    create_table(db, embed(2500, 48).base)
    db.sql("INSERT INTO items SELECT i, NULL FROM generate_series(2500, 2509) i")


@pytest.fixture
def wide_items(db):
    """More than the rings of two workers and the leader hold, so that all of them must wait."""
    db.sql("CREATE UNLOGGED TABLE items (id int, v vector(4000)) WITH (parallel_workers = 2)")
    db.copy("items", embed(2100, 4000).base)
    db.sql("ANALYZE items")


def outcome(db, statement):
    """The statement's error, or None."""
    try:
        db.sql(statement)
    except SqlError as error:
        return error
    return None


def assert_recovers(cluster, db):
    assert_nothing_is_left(cluster, db)
    assert db.one("SELECT to_regclass('items_v')") is None
    db.sql("RESET ALL")
    db.sql(BUILD)
    assert_index_is_whole(db)


def start_and_stall(cluster, db, watcher, at):
    """Leave a build waiting in the stage, for an engine that signals other than SIGKILL miss."""
    sabotage(cluster, db, at, "stop", at.startswith("phase"))
    db.start(BUILD)
    wait_until(lambda: struck(cluster), f"the build to reach {at}")
    phase = (f"building index: {STAGES[at]}",)
    wait_until(lambda: progress(watcher, db) == phase, f"the phase {phase}")


def test_cancel_ends_every_stage(cluster, db, items):
    watcher = cluster.connect()
    named = int(db.one("SHOW server_version_num")) >= 170000
    event = "VamanaGpuBuild" if named else "Extension"
    waiting = f"SELECT wait_event = '{event}' FROM pg_stat_activity WHERE pid = {db.pid}"
    for at in STAGES:
        start_and_stall(cluster, db, watcher, at)
        wait_until(lambda: watcher.one(waiting), "the wait event")
        db.cancel()
        with pytest.raises(SqlError, match="due to user request"):
            db.finish(timeout=10)
        assert_nothing_is_left(cluster, db)
    assert_recovers(cluster, db)


def test_terminate_ends_every_stage(cluster, db, items):
    for at in STAGES:
        doomed = cluster.connect()
        start_and_stall(cluster, doomed, db, at)
        (engine, *_) = engines(cluster)
        assert db.one(f"SELECT pg_terminate_backend({doomed.pid}, 10000)")
        assert not Path(f"/proc/{engine}").exists()
        assert_nothing_is_left(cluster)
    assert_recovers(cluster, db)


def test_timeout_at_any_moment_is_not_taken_for_a_failure(cluster, db, items):
    """It signals the engine too, which then dies first."""
    db.set("vamana_gpu.build_device", "auto")
    milliseconds = 1
    while error := outcome(db, f"SET LOCAL statement_timeout = {milliseconds}; {BUILD}"):
        assert "statement timeout" in error.message
        assert_nothing_is_left(cluster, db)
        milliseconds += 1 + milliseconds // 4
    assert milliseconds > 1
    assert not db.notices
    assert_index_is_whole(db)


def test_cancel_ends_inserting_rows(cluster, db):
    create_table(db, embed(2000, 2000).base)
    db.set("vamana_gpu.build_device", "auto")
    watcher = cluster.connect()
    db.start(CREATE_INDEX)
    inserting = ("building index: inserting rows", 2000)
    wait_until(lambda: progress(watcher, db, "phase, tuples_total") == inserting, "the inserts")
    db.cancel()
    with pytest.raises(SqlError, match="due to user request"):
        db.finish(timeout=10)
    assert_nothing_is_left(cluster, db)


def test_cancel_ends_a_parallel_scan(cluster, db, wide_items):
    watcher = cluster.connect()
    sabotage(cluster, db, "open", "stop", False)
    db.start(BUILD)
    workers = f"SELECT count(*) FROM pg_stat_activity WHERE leader_pid = {db.pid}"
    wait_until(lambda: struck(cluster) and watcher.one(workers) > 0, "a waiting worker")
    db.cancel()
    with pytest.raises(SqlError, match="due to user request"):
        db.finish(timeout=10)
    assert watcher.one(workers) == 0
    assert_nothing_is_left(cluster, db)


def test_engine_does_not_outlive_a_killed_backend(request, cluster, db, items):
    sabotage(cluster, db, "run", "drop")
    db.start(BUILD)
    wait_until(lambda: struck(cluster), "the graph to be asked for")
    engine = min(engines(cluster))
    assert Path(f"/proc/{engine}/oom_score_adj").read_text() == "1000\n"

    # The relay keeps the engine's socket open, so only the parent-death signal can end it.
    relay = max(engines(cluster))
    os.kill(relay, signal.SIGSTOP)
    request.node.servers.remove(cluster)
    os.kill(db.pid, signal.SIGKILL)

    def ended():
        try:
            return Path(f"/proc/{engine}/cmdline").read_text() == ""
        except (FileNotFoundError, ProcessLookupError):
            return True

    try:
        wait_until(ended, "the engine to end", timeout=10)
    finally:
        os.kill(relay, signal.SIGKILL)


@pytest.mark.parametrize("device", ["auto", "gpu", "cpu"])
def test_missing_engine_is_an_error(cluster, db, items, device):
    db.set("vamana_gpu.build_device", device)
    for path, detail in [
        (cluster.directory / "absent", "No such file"),
        (cluster.data / "PG_VERSION", "Permission denied"),
        ("relative", "not an absolute path"),
    ]:
        db.set("vamana_gpu.engine_path", path)
        error = db.error(BUILD)
        assert error.sqlstate == "55000"
        assert detail in error.detail
        assert "vamana_gpu.engine_path" in error.hint
    assert_recovers(cluster, db)


def test_program_that_is_no_engine_is_an_error(cluster, db, items):
    db.set("vamana_gpu.engine_path", "/bin/false")
    assert db.error(BUILD).detail == "The engine exited with status 1."
    assert_recovers(cluster, db)


FAULTS = {
    "killed": (("kill", signal.SIGKILL), "ended by signal 9"),
    "terminated": (("kill", signal.SIGTERM), "exited with status 1"),
    "stopped": (("stop", False), "did no work"),
    "failed": (("fail", STATUS["device_failed"], "The GPU fell off."), "The GPU fell off."),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_gpu_build_reports_a_lost_engine(cluster, db, items, fault):
    action, detail = FAULTS[fault]
    db.set("vamana_gpu.build_stall_timeout", "500ms")
    for at in MOMENTS:
        sabotage(cluster, db, at, *action)
        error = db.error(BUILD)
        assert error.message == 'could not build index "items_v" on the GPU'
        assert detail in error.detail, at
        assert error.hint
    assert_recovers(cluster, db)


@pytest.mark.parametrize("fault", ["killed", "failed"])
def test_auto_build_starts_again_on_the_cpu(cluster, db, items, fault):
    action, detail = FAULTS[fault]
    db.set("vamana_gpu.build_device", "auto")
    db.sql(BUILD)
    size = db.one("SELECT pg_relation_size('items_v')")
    for at in MOMENTS:
        db.sql("DROP INDEX items_v")
        sabotage(cluster, db, at, *action)
        assert "building the graph on the CPU" in logged(db, BUILD)
        (notice,) = [each for each in db.notices if each.severity == "NOTICE"]
        assert notice.message == 'building index "items_v" on the CPU instead of the GPU'
        assert detail in notice.detail, at
        assert db.one("SELECT pg_relation_size('items_v')") == size
        assert db.one("SELECT reltuples FROM pg_class WHERE relname = 'items_v'") == 2510
        assert_index_is_whole(db)
        assert_nothing_is_left(cluster, db)


def test_fallback_after_pages_were_written_is_replayed(cluster, db, items, new_cluster):
    standby = new_cluster(primary=cluster)
    db.set("vamana_gpu.build_device", "auto")
    sabotage(cluster, db, "nodes done", "overwrite", 0, [255, 255])  # only the sums can tell
    db.sql(BUILD.replace("INDEX", "INDEX CONCURRENTLY"))
    assert "other rows" in db.notices[0].detail
    standby.catch_up(cluster)
    assert_index_is_whole(standby.connect())
    cluster.crash()
    cluster.start()
    assert_index_is_whole(cluster.connect())


@pytest.mark.parametrize("columns", ["", ", id"], ids=["plain", "filtered"])
def test_concurrent_fallback_reuses_its_pages_and_never_truncates(cluster, db, items, columns):
    """The file keeps the page that first held the NULLs, which a truncation would give back."""
    build = BUILD.replace("INDEX", "INDEX CONCURRENTLY").replace("_ops", f"_ops{columns}")
    pages = "SELECT pg_relation_size('items_v') / 8192"
    db.set("vamana_gpu.build_device", "auto")
    db.sql(build)
    needed = db.one(pages)
    for at in ["run", "nodes done"]:
        db.sql("DROP INDEX items_v")
        sabotage(cluster, db, at, "kill", signal.SIGKILL)
        db.sql(build)
        assert struck(cluster)
        assert db.one(pages) == needed + 1, at
        assert_index_is_whole(db)
    db.sql("VACUUM items")
    db.copy("items", embed(100, 48, seed=2).base, 3000)
    assert_index_is_whole(db)


@pytest.mark.parametrize("fault", ["killed", "stopped"])
def test_parallel_build_survives_a_lost_engine(cluster, db, wide_items, fault):
    action, detail = FAULTS[fault]
    db.set("vamana_gpu.build_stall_timeout", "1s")
    for at in ["open", "built"]:
        sabotage(cluster, db, at, *action)
        assert detail in db.error(BUILD).detail, at
    db.set("vamana_gpu.build_device", "auto")
    sabotage(cluster, db, "opened", *action)
    db.sql(BUILD)
    assert detail in db.notices[0].detail
    assert_index_is_whole(db)
    assert_nothing_is_left(cluster, db)


def test_cpu_build_has_nothing_to_fall_back_to(cluster, db, items):
    db.set("vamana_gpu.build_device", "cpu")
    sabotage(cluster, db, "run", "kill", signal.SIGKILL)
    assert db.error(BUILD).message == 'could not build index "items_v"'
    assert not db.notices
    assert_recovers(cluster, db)


def test_busy_engine_is_given_up_only_on_the_gpu(cluster, db, items):
    db.set("vamana_gpu.build_stall_timeout", "300ms")
    sabotage(cluster, db, None, "spin")
    assert "The GPU made no progress for 3.0 s" in db.error(BUILD).detail

    db.set("vamana_gpu.build_device", "cpu")
    db.set("statement_timeout", "5s")
    sabotage(cluster, db, None, "spin")
    assert "statement timeout" in db.error(BUILD).message
    assert_recovers(cluster, db)


def test_each_gpu_fault_comes_with_its_remedy(cluster, db, items):
    for status, sqlstate, remedy in [
        ("no_cuda", "0A000", "nvcc"),
        ("no_driver", "55000", "Install the NVIDIA driver"),
        ("old_driver", "55000", "Upgrade the NVIDIA driver"),
        ("no_device", "55000", "vamana_gpu.gpu_id"),
        ("over_limit", "53200", "vamana_gpu.gpu_memory_limit"),
    ]:
        sabotage(cluster, db, "opened", "fail", STATUS[status], "100%s\n\u00e9")
        error = db.error(BUILD)
        assert (error.sqlstate, error.detail) == (sqlstate, "100%s???")
        assert remedy in error.hint
        assert 'set vamana_gpu.build_device to "cpu"' in error.hint


def test_engine_out_of_memory_is_an_error(cluster, db, wide_items):
    db.set("vamana_gpu.build_device", "auto")
    sabotage(cluster, db, "run", "limit", "engine", "RLIMIT_AS", 1 << 20)
    error = db.error(BUILD)
    assert (error.sqlstate, error.message) == ("53200", 'could not build index "items_v"')
    assert_nothing_is_left(cluster, db)


@pytest.mark.parametrize("workers", [0, 2])
def test_temp_file_limit_holds_for_the_scratch_file(cluster, db, wide_items, workers):
    db.set("max_parallel_maintenance_workers", workers)
    db.set("temp_file_limit", "4MB")
    for _ in range(20):  # a worker or the leader may be the first to notice
        error = db.error(BUILD)
        assert error.sqlstate == "53100"
        assert "temp_file_limit" in error.hint
    assert_nothing_is_left(cluster, db)


def test_scratch_file_holds_codes_and_not_vectors(cluster, db, wide_items):
    db.set("temp_file_limit", "5MB")  # the vectors take 32 MB
    db.sql(BUILD)
    assert_index_is_whole(db)
    assert_nothing_is_left(cluster, db)


def test_build_that_cannot_fit_its_scratch_file_is_refused_by_its_sample(cluster, db):
    create_table(db, embed(20000, 48).base)
    db.set("temp_file_limit", "1MB")
    error = db.error(BUILD)
    assert error.sqlstate == "53100"
    assert "needs at least 2 MB for its temporary file, but has room for 1 MB" in error.detail
    assert_nothing_is_left(cluster, db)


def test_repeated_vectors_that_fit_get_only_a_warning(db):
    db.sql("CREATE UNLOGGED TABLE items (id int, v vector(1))")
    db.sql("INSERT INTO items SELECT i, ARRAY[i % 5000] FROM generate_series(1, 1500000) i")
    db.set("temp_file_limit", "60MB")
    db.sql(f"{CREATE_INDEX} WITH (degree = 200)")
    assert "will not fit, unless many vectors are repeated" in db.notices[-1].message


def test_index_file_that_cannot_grow_is_an_error(cluster, db, wide_items):
    db.sql("CHECKPOINT")
    limited = cluster.connect()
    sabotage(cluster, limited, "built", "limit", "backend", "RLIMIT_FSIZE", 16 << 20)
    error = limited.error(CREATE_INDEX + " WITH (build_list_size = 8, code_bits = 8)")
    assert "could not extend file" in error.message
    assert_nothing_is_left(cluster, limited)


def test_error_in_a_workers_expression_ends_the_build(cluster, db, items):
    db.sql("ALTER TABLE items SET (parallel_workers = 2)")
    assert db.error(BUILD + " WHERE 1 / (id - 2400) < 2").sqlstate == "22012"
    db.sql(
        f"DO $$ BEGIN {BUILD} WHERE 1 / (id - 2400) < 2;"
        " EXCEPTION WHEN division_by_zero THEN NULL; END $$"
    )
    assert_recovers(cluster, db)


def test_damaged_batches_are_refused(cluster, db, items):
    not_a_number = [0, 0, 0xC0, 0x7F]
    for at, offset, data, detail in [
        ("centres done", 4, not_a_number, "centre from the engine is not finite"),
        ("nodes done", 6, [0], "invalid flags"),
        ("nodes done", 7, [255], "too many edges"),
        ("nodes done", 12, [0, 0, 0, 64], "an invalid next node"),
        ("nodes done", 16, [0, 0, 0, 64], "an invalid centre"),
        ("nodes done", 20, not_a_number, "an invalid radius"),
        ("nodes done", 96, [0, 0, 0, 64], "an edge to itself or to no node"),
    ]:
        sabotage(cluster, db, at, "overwrite", offset, data)
        assert detail in db.error(BUILD).detail
    assert_recovers(cluster, db)


def test_nonsense_gives_an_error_or_a_sound_index(cluster, db):
    create_table(db, embed(200, 48).base)
    replies = ["opened", "rows done", "phase 0", "built", "built", "centres done", "nodes done"]
    refused = 0
    for seed in range(70):
        sabotage(cluster, db, replies[seed % len(replies)], "mutate", seed)
        if error := outcome(db, BUILD):
            assert error.message.startswith("could not build index"), seed
            refused += 1
        else:
            assert_index_is_whole(db)
            db.sql("DROP INDEX items_v")
        assert struck(cluster)
    assert refused > 35
    assert_recovers(cluster, db)
