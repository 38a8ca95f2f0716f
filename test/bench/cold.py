"""Measure searches of an index that is ten times the size of shared_buffers.

    make bench-cold ARGS="embed:1000000x768"

docs/benchmarks.md gives the method.
"""

import os
import time
from pathlib import Path

import numpy as np

from bench import command
from bench.clients import Client, search_statement
from bench.report import Figures, Row, report
from bench.server import OURS, build_index, load_table, open_server
from harness import Cluster, Session, binary
from harness.exact import Truth

SHARE = 10
ROWS = {
    "buffers_mb": Row("shared_buffers, MB"),
    "recall": Row("Recall at the default settings"),
    "pages": Row("Index pages read into shared buffers, a query"),
    "cached_ms": Row("Median ms, with the index in the kernel's cache"),
    "disk_ms": Row("Median ms, with the index dropped from it before each query"),
}


def _pages_read(db: Session) -> int:
    db.sql("SELECT pg_stat_force_next_flush()")
    return int(db.one("SELECT pg_stat_get_blocks_fetched(i) - pg_stat_get_blocks_hit(i)"
                      " FROM CAST('items_v' AS regclass) AS i"))  # fmt: skip


def _drop_from_cache(files: list[Path]) -> None:
    for path in files:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(cluster: Cluster, truth: Truth) -> Figures:
    """Restart the server with small buffers, search items_v, and restart it as it was."""
    with cluster.connect() as db:
        usual = db.one("SHOW shared_buffers")
        megabytes = max(1, db.one("SELECT pg_relation_size('items_v')") // SHARE >> 20)
        first = cluster.data / db.one("SELECT pg_relation_filepath('items_v')")
    files = [first, *first.parent.glob(f"{first.name}.*")]
    cluster.configure({"shared_buffers": f"{megabytes}MB"})
    cluster.restart()

    settings = {"enable_seqscan": "off", "vamana_gpu.rerank_device": "cpu"}
    client = Client(cluster.parameters(), search_statement(truth.metric, truth.k), settings)
    values = [binary(query) for query in truth.queries]
    answers: list[list[int]] = []
    with client.connect() as db:

        def median_ms(some: list[bytes], dropped: list[Path]) -> float:
            seconds = []
            for value in some:
                _drop_from_cache(dropped)
                start = time.perf_counter()
                rows = db.execute("timed", value)
                seconds.append(time.perf_counter() - start)
                answers.append([row[0] for row in rows])
            return 1000 * float(np.median(seconds))

        # No query runs twice, since its pages might still be in the buffers.
        warm, cached = len(values) // 2, len(values) * 9 // 10
        db.sql("SELECT pg_prewarm('items_v', 'read')")
        median_ms(values[:warm], [])
        before = _pages_read(db)
        figures: Figures = {"cached_ms": median_ms(values[warm:cached], [])}
        figures["pages"] = (_pages_read(db) - before) / (cached - warm)
        figures["disk_ms"] = median_ms(values[cached:], files)
    figures |= {"buffers_mb": float(megabytes), "recall": truth.recall(answers)}
    cluster.configure({"shared_buffers": usual})
    cluster.restart()
    return figures


def main() -> None:
    parser = command.new_parser(__doc__)
    command.add_data_options(parser, "embed:100000x768")
    options = parser.parse_args()
    data, metric = command.load_data(options)
    truth = Truth(data.base, data.queries, 10, metric)
    with open_server(data.base, dict(options.set)) as cluster:
        load_table(cluster, data.base)
        build_index(cluster, OURS, metric)
        report(ROWS, {OURS: measure(cluster, truth)}, None)


if __name__ == "__main__":
    command.run(main)
