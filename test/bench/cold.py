"""Measure searches of an index that is four times the size of shared_buffers.

    make bench-cold ARGS="embed:1000000x768"

docs/benchmarks.md gives the method.
"""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bench import command
from bench.clients import Client, search_statement
from bench.report import Figures, Row, report
from bench.server import OURS, build_index, load_table, open_server
from harness import Cluster, Session, Vectors, binary
from harness.cluster import Settings
from harness.exact import Truth
from harness.host import postgres_major

SHARE = 4
SETTINGS: Settings = {"enable_seqscan": "off", "vamana_gpu.rerank_device": "cpu"}
ROWS = {
    "recall": Row("Recall"),
    "index_pages": Row("Index pages read into shared buffers, a query"),
    "table_pages": Row("The same of the table, its TOAST and TOAST's index"),
    "cached_ms": Row("Mean ms, from the kernel's cache"),
    "disk_ms": Row("Mean ms, from the disk"),
    "waits": Row("Times that the backend then sleeps, a query"),
    "rate": Row("Queries a second from the disk"),
}


@dataclass(frozen=True)
class Workload:
    """A search of the table items, and the share of the true rows in a query's answer."""

    statement: str
    queries: Vectors
    share_found: Callable[[int, Sequence[int]], float]


@dataclass
class _Column:
    """A connection, and the figures of each query that it has run."""

    db: Session
    samples: dict[str, list[float]] = field(default_factory=dict)

    def add(self, **figures: float) -> None:
        for name, figure in figures.items():
            self.samples.setdefault(name, []).append(figure)


def _pages_read(db: Session) -> tuple[int, int]:
    """Of the index, and of the table."""
    db.sql("SELECT pg_stat_force_next_flush()")
    [(index, table)] = db.sql(
        "SELECT idx_blks_read, heap_blks_read + coalesce(toast_blks_read + tidx_blks_read, 0)"
        " FROM pg_statio_user_tables WHERE relname = 'items'"
    )
    return index, table


def _sleeps(db: Session) -> int:
    status = Path(f"/proc/{db.pid}/status").read_text()
    return sum(map(int, re.findall(r"^voluntary_ctxt_switches:\s*(\d+)", status, re.MULTILINE)))


def _files(cluster: Cluster, db: Session) -> list[Path]:
    """Those of the table, its TOAST and their indexes."""
    firsts = db.column(
        "SELECT pg_relation_filepath(each) FROM pg_class, unnest(ARRAY[oid, reltoastrelid]) own,"
        " unnest(own || ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = own)) each"
        " WHERE oid = 'items'::regclass AND own <> 0"
    )
    return [
        path for first in firsts for end in ("", ".*") for path in cluster.data.glob(first + end)
    ]


def _drop_from_cache(files: list[Path]) -> None:
    for path in files:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def restarted(cluster: Cluster, settings: Settings) -> Iterator[None]:
    with cluster.connect() as db:
        usual = {name: db.one(f"SHOW {name}") for name in settings}
    cluster.configure(settings)
    cluster.restart()
    try:
        yield
    finally:
        cluster.configure(usual)
        cluster.restart()


def _timed(column: _Column, workload: Workload, number: int) -> float:
    """Run a query, note its recall, and return its milliseconds."""
    value = binary(workload.queries[number])
    start = time.perf_counter()
    rows = column.db.execute("timed", value)
    ms = 1000 * (time.perf_counter() - start)
    column.add(recall=workload.share_found(number, [row[0] for row in rows]))
    return ms


def cold_figures(
    cluster: Cluster, workload: Workload, shared_buffers: str, columns: Mapping[str, Settings]
) -> dict[str, Figures]:
    """Restart the server with these buffers, measure, and restart it as it was.

    Each column is a connection with settings of its own, and they take turns. No query runs twice,
    since its pages might still be in the buffers. Two fifths of the queries fill those, a fifth is
    timed with the kernel's cache as it is, and the rest with the files dropped from it each time.
    """
    count = len(workload.queries)
    with restarted(cluster, {"shared_buffers": shared_buffers}), ExitStack() as stack:
        opened = []
        for settings in columns.values():
            client = Client(cluster.parameters(), workload.statement, {**SETTINGS, **settings})
            opened.append(_Column(stack.enter_context(client.connect())))
        files = _files(cluster, opened[0].db)
        for number in range(count):
            column = opened[number % len(opened)]
            if number < count * 2 // 5:
                _timed(column, workload, number)
            elif number < count * 3 // 5:
                column.add(cached_ms=_timed(column, workload, number))
            else:
                _drop_from_cache(files)
                index, table = _pages_read(column.db)
                sleeps = _sleeps(column.db)
                column.add(disk_ms=_timed(column, workload, number))
                column.add(waits=_sleeps(column.db) - sleeps)
                after = _pages_read(column.db)
                column.add(index_pages=after[0] - index, table_pages=after[1] - table)

    figures: dict[str, Figures] = {}
    for name, column in zip(columns, opened, strict=True):
        means = {figure: float(np.mean(each)) for figure, each in column.samples.items()}
        figures[name] = {**means, "rate": 1000 / means["disk_ms"]}
    return figures


def measure_workload(
    cluster: Cluster, workload: Workload, other_library: Path | None
) -> dict[str, Figures]:
    """The figures of items_v, and of the same index under the library in another folder."""
    with cluster.connect() as db:
        megabytes = max(1, db.one("SELECT pg_relation_size('items_v')") // SHARE >> 20)
    print(f"shared_buffers = {megabytes}MB")
    columns: dict[str, Settings] = {OURS: {}}
    if other_library:
        columns["other"] = {"dynamic_library_path": f"{other_library.resolve()}:$libdir"}
    return cold_figures(cluster, workload, f"{megabytes}MB", columns)


def measure(
    cluster: Cluster, truth: Truth, other_library: Path | None = None
) -> dict[str, Figures]:
    workload = Workload(search_statement(truth.metric, truth.k), truth.queries, truth.share_found)
    return measure_workload(cluster, workload, other_library)


def main() -> None:
    parser = command.new_parser(__doc__)
    command.add_data_options(parser, "embed:100000x768")
    parser.add_argument(
        "--beside",
        type=Path,
        metavar="FOLDER",
        help="holds another build of vamana_gpu.so, to take turns with; needs PostgreSQL 18",
    )
    options = parser.parse_args()
    if options.beside and not (options.beside / "vamana_gpu.so").exists():
        parser.error(f"{options.beside} holds no vamana_gpu.so")
    if options.beside and postgres_major() < 18:
        parser.error("--beside needs PostgreSQL 18")
    data, metric = command.load_data(options)
    truth = Truth(data.base, data.queries, 10, metric)
    with open_server(data.base, dict(options.set)) as cluster:
        load_table(cluster, data.base)
        build_index(cluster, OURS, metric)
        report(ROWS, measure(cluster, truth, options.beside), None)


if __name__ == "__main__":
    command.run(main)
