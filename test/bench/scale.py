"""Measure a table of tens of millions of rows, from one load. It needs PyTorch.

    make bench-scale ARGS="10000000x768 --gpu-memory 22GB 14GB"

docs/scaling.md gives the method. TMPDIR=/dev/shm keeps the server's files off the disk.
"""

import argparse
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from bench import cold, command, resident
from bench.clients import Client
from bench.large import K, Loaded, load
from bench.report import Figures, Row, report
from bench.server import OURS, Build, build_index, open_sized_server
from harness import L2, Cluster, binary
from harness.cluster import Settings
from harness.datasets import DataError

TIMED_QUERIES = 1000
ROWS = {
    "seconds": Row("CREATE INDEX, s"),
    "stages": Row("Its scan, graph and pages, s"),
    "parts": Row("Windows, shards"),
    "gpu_mb": Row("Peak GPU memory, MiB"),
    "memory_mb": Row("Peak host memory, MB"),
    "temporary_mb": Row("Peak temporary files, MB"),
    "size_mb": Row("Index size, MB"),
    "recall": Row("Recall@10 at the defaults"),
    "list": Row("Mean list size"),
    "rate": Row("Queries a second, in a new connection"),
    "warm_rate": Row("The same queries again"),
}


def shape(text: str) -> tuple[int, int]:
    rows, _, dims = text.partition("x")
    return command.positive(rows), command.positive(dims)


def statement(column_type: str) -> str:
    return f"SELECT id FROM items ORDER BY v <-> $1::vector::{column_type} LIMIT {K}"


def build_figures(build: Build) -> Figures:
    print(log := "\n".join(build.phases))

    def found(*patterns: str) -> str:
        return ", ".join(match[1] if (match := re.search(each, log)) else "-" for each in patterns)

    stages = ("scanning table", r"building the graph on the \w+", "writing pages")
    return {
        "seconds": build.seconds,
        "stages": found(*(rf"{stage} took (\d+\.\d)" for stage in stages)),
        "parts": found(r"(\d+) windows", r"(\d+) shards"),
        "gpu_mb": found(r"(\d+) MB of GPU memory"),
        "memory_mb": build.memory_mb,
        "temporary_mb": build.temporary_mb,
        "size_mb": build.size_mb,
    }


def search_figures(cluster: Cluster, loaded: Loaded, column_type: str) -> Figures:
    values = [binary(query) for query in loaded.queries[: len(loaded.truth)]]
    figures: Figures = {}
    with Client(cluster.parameters(), statement(column_type), cold.SETTINGS).connect() as db:
        for name in ("rate", "warm_rate"):
            start = time.perf_counter()
            answers = [db.execute("timed", value) for value in values]
            figures[name] = len(values) / (time.perf_counter() - start)
        lists = []
        for value in values[:100]:
            db.execute("timed", value)
            lists += db.column("SELECT list_size FROM vamana_gpu_last_scan() WHERE NOT swept")
    if len(lists) < 100:
        raise DataError("Some scans read the whole index, so its graph was not measured.")
    shares = [loaded.share_found(at, [row[0] for row in rows]) for at, rows in enumerate(answers)]
    return {**figures, "recall": float(np.mean(shares)), "list": float(np.mean(lists))}


@contextmanager
def role_settings(cluster: Cluster, settings: Settings) -> Iterator[None]:
    with cluster.connect() as db:
        for name, value in settings.items():
            quoted = str(value).replace("'", "''")
            db.sql(f"ALTER ROLE postgres SET {name} = '{quoted}'")
        yield
        db.sql("ALTER ROLE postgres RESET ALL")


def measure(cluster: Cluster, loaded: Loaded, column_type: str, settings: Settings) -> Figures:
    """Make items_v afresh, and search it."""
    with cluster.connect() as db:
        db.sql("DROP INDEX IF EXISTS items_v; CHECKPOINT")
    with role_settings(cluster, settings):
        figures = build_figures(build_index(cluster, OURS, L2, column_type=column_type))
        figures |= search_figures(cluster, loaded, column_type)
    print(figures)
    return figures


def search_with_huge_pages(cluster: Cluster, loaded: Loaded, column_type: str) -> Figures:
    """The host must have reserved enough of them. The server is left without."""
    with cold.restarted(cluster, {"huge_pages": "on"}):
        with cluster.connect() as db:
            db.sql("SELECT pg_prewarm('items_v')")
        return search_figures(cluster, loaded, column_type)


def report_batches(cluster: Cluster, loaded: Loaded) -> None:
    with cluster.connect() as db:
        figures = resident.graph_batches(db, "items_v", loaded.queries, loaded.truth)
        db.sql("SELECT vamana_gpu_stop_service()")
    report(resident.ROWS, {OURS: figures}, None)


def report_cold(cluster: Cluster, loaded: Loaded, options: argparse.Namespace) -> None:
    queries = loaded.queries[: len(loaded.truth)]
    workload = cold.Workload(statement(options.type), queries, loaded.share_found)
    report(cold.ROWS, cold.measure_workload(cluster, workload, options.beside), None)


def parse() -> argparse.Namespace:
    parser = command.new_parser(__doc__)
    parser.add_argument("shape", type=shape, metavar="ROWSxDIMS")
    parser.add_argument("--type", choices=("vector", "halfvec"), default="vector")
    parser.add_argument("--buffers", default="24GB", help="shared_buffers (default: %(default)s)")
    parser.add_argument(
        "--gpu-memory", nargs="+", default=[], metavar="LIMIT", help="also build within each limit"
    )
    parser.add_argument(
        "--beside", type=Path, metavar="FOLDER", help="holds another build's library and engine"
    )
    parser.add_argument("--also", nargs="+", default=[], choices=("batches", "huge", "cold"))
    return parser.parse_args()


def main() -> None:
    options = parse()
    columns: dict[str, Settings] = {
        limit: {"vamana_gpu.gpu_memory_limit": limit} for limit in options.gpu_memory
    }
    if options.beside:
        columns["other"] = {"dynamic_library_path": f"{options.beside.resolve()}:$libdir"}
    columns[OURS] = {}
    settings = {"max_wal_size": "6GB", "maintenance_work_mem": "64MB", "huge_pages": "off"}
    settings |= dict(options.set)
    with open_sized_server("1GB", settings) as cluster:
        start = time.perf_counter()
        asked = resident.BATCH_QUERIES, TIMED_QUERIES
        loaded = load(cluster, options.shape, options.type, options.seed, asked)
        cluster.configure({"shared_buffers": options.buffers})
        cluster.restart()
        os.sync()
        print(f"The load took {time.perf_counter() - start:.0f} s")
        results = {
            name: measure(cluster, loaded, options.type, each) for name, each in columns.items()
        }
        report(ROWS, results, None)
        if "batches" in options.also:
            report_batches(cluster, loaded)
        if "huge" in options.also:
            report(
                ROWS, {"huge pages": search_with_huge_pages(cluster, loaded, options.type)}, None
            )
        if "cold" in options.also:
            report_cold(cluster, loaded, options)


if __name__ == "__main__":
    command.run(main)
