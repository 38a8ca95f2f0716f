"""A server that is set up for measuring, its table, and the building of an index on it."""

import re
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from bench.memory import build_memory, temporary_bytes
from harness import Cluster, Metric, Session, Vectors
from harness.cluster import Settings
from harness.host import CORES, gpu_name

OURS, PEER = "vamana_gpu", "hnsw"
SAMPLE_SECONDS = 0.05
PROGRESS_SECONDS = 2


@contextmanager
def open_server(base: Vectors, settings: Settings, tuned: bool = True) -> Iterator[Cluster]:
    """A server whose buffers hold the table. A tuned one gives a build all cores, and memory."""
    memory = f"{256 + 3 * (base.nbytes + 400 * len(base)) // 2**20}MB"
    with open_sized_server(memory, settings, tuned) as cluster:
        yield cluster


@contextmanager
def open_sized_server(memory: str, settings: Settings, tuned: bool = True) -> Iterator[Cluster]:
    chosen: dict[str, object] = {
        "shared_buffers": memory,
        "max_wal_size": "40GB",
        "autovacuum": "off",
        "max_connections": 100 + CORES,
    }
    if tuned:
        chosen["maintenance_work_mem"] = memory
        chosen["max_worker_processes"] = CORES + 8
        chosen["max_parallel_workers"] = CORES
        chosen["max_parallel_maintenance_workers"] = CORES - 1
    with Cluster({**chosen, **settings}) as cluster:
        with cluster.connect() as db:
            db.sql("CREATE EXTENSION vamana_gpu CASCADE; CREATE EXTENSION pg_prewarm")
            pgvector = db.one("SELECT extversion FROM pg_extension WHERE extname = 'vector'")
            versions = f"PostgreSQL {db.one('SHOW server_version')}, pgvector {pgvector}"
        print(f"{versions}, {CORES} cores, {gpu_name() or 'no GPU'}")
        yield cluster


def load_table(cluster: Cluster, base: Vectors, table: str = "items", tuned: bool = True) -> None:
    def load(first: int) -> None:
        with cluster.connect() as own:
            own.copy(table, base[first : first + share], first)

    print(f"Loading {len(base):,} rows of {base.shape[1]} dimensions")
    share = -(-len(base) // CORES)
    workers = f"WITH (parallel_workers = {CORES - 1})" if tuned else ""
    with cluster.connect() as db, ThreadPoolExecutor(CORES) as pool:
        db.sql(f"CREATE TABLE {table} (id int, v vector({base.shape[1]})) {workers}")
        list(pool.map(load, range(0, len(base), share)))
        db.sql(f"VACUUM (FREEZE, ANALYZE) {table}")
        db.sql("CHECKPOINT")


@dataclass
class Build:
    seconds: float
    size_mb: float
    memory_mb: float
    temporary_mb: float
    device: str
    phases: list[str]  # as the extension reports them


def _show_progress(watcher: Session, pid: int, elapsed: float) -> None:
    query = "SELECT phase, 100 * tuples_done / nullif(tuples_total, 0)"
    for phase, percent in watcher.sql(
        f"{query} FROM pg_stat_progress_create_index WHERE pid = {pid}"
    ):
        share = "" if percent is None else f", {percent}%"
        print(
            f"  {elapsed:4.0f} s  {phase.removeprefix('building index: ')}{share}", file=sys.stderr
        )


def build_index(
    cluster: Cluster, method: str, metric: Metric, options: str = "", column_type: str = "vector"
) -> Build:
    """Make the index items_v, timed from start to commit."""
    statement = f"CREATE INDEX items_v ON items USING {method} (v {column_type}_{metric}_ops)"
    statement += f" WITH ({options})" if options else ""
    print(statement)
    with cluster.connect() as db, cluster.connect() as watcher:
        db.set("client_min_messages", "debug1" if method == OURS else "notice")
        memory, temporary, due = 0, 0, float(PROGRESS_SECONDS)
        start = time.perf_counter()
        db.start(statement)
        while not db.wait(SAMPLE_SECONDS):
            memory = max(memory, build_memory(cluster, db.pid))
            temporary = max(temporary, temporary_bytes(cluster))
            if (elapsed := time.perf_counter() - start) > due:
                _show_progress(watcher, db.pid, elapsed)
                due = max(elapsed + PROGRESS_SECONDS, elapsed * 1.25)
        db.finish()
        seconds = time.perf_counter() - start
        size = watcher.one("SELECT pg_relation_size('items_v')")
        watcher.sql("SELECT pg_prewarm('items_v')")

    for notice in db.notices:
        if notice.severity != "DEBUG":
            print(notice)
    debug = [each for each in db.notices if each.severity == "DEBUG"]
    phases = [text for each in debug for text in (each.message, each.detail) if text]
    devices = ["CPU", *re.findall(r"building the graph on the (\w+)", "\n".join(phases))]
    return Build(seconds, size / 1e6, memory / 1e6, temporary / 1e6, devices[-1], phases)
