"""Measure a top 10 beside its limit: SymphonyQG in process, plus a statement with no search.

    make bench-limit VAMANA_PYTHON=text ARGS="text:500000"

docs/benchmarks.md gives the method.
"""

import importlib
import time
from collections.abc import Callable, Sequence

import numpy as np

from bench import command
from bench.clients import Client, search_statement
from bench.report import Figures, Row, report
from bench.server import OURS, build_index, load_table, open_server
from harness import COSINE, L2, binary
from harness.datasets import DataError
from harness.exact import Truth
from harness.host import CORES

RECALLS = (0.95, 0.99)
EFFORTS = (10, 14, 20, 32, 50, 80, 128, 200, 320, 500)
ROUNDS = 5
BARE = "SELECT id FROM items WHERE $1::vector IS NOT NULL LIMIT 10"
ROWS = {
    "ours": Row("vamana_gpu, µs"),
    "peer": Row("SymphonyQG in process, µs"),
    "bare": Row("A statement with no search, µs"),
    "share": Row("Share of the limit"),
}

Search = Callable[[int], Sequence[int]]  # from a query's number to its answer


def microseconds(search: Search, count: int) -> float:
    """A query's mean time, in the quickest round."""
    rounds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        for number in range(count):
            search(number)
        rounds.append(time.perf_counter() - start)
    return 1e6 * min(rounds) / count


def times_at_recalls(truth: Truth, search_with: Callable[[int], Search]) -> list[float]:
    """NaN for a recall that no effort reaches."""
    recalls, times = [], []
    for effort in EFFORTS:
        search = search_with(effort)
        recalls.append(truth.recall([search(number) for number in range(len(truth.queries))]))
        times.append(microseconds(search, len(truth.queries)))
        print(f"  effort {effort}: recall {recalls[-1]:.4f}, {times[-1]:.0f} µs")
        if recalls[-1] >= RECALLS[-1]:
            break
    return [*np.exp(np.interp(RECALLS, recalls, np.log(times), right=np.nan))]


def measure_peer(truth: Truth) -> list[float]:
    try:
        library = importlib.import_module("rabitqlib")
    except ImportError as error:
        raise DataError(f"{error}. Give make VAMANA_PYTHON=text, which installs it.") from error
    if truth.metric not in (L2, COSINE):
        raise DataError("SymphonyQG is measured under L2 or cosine. Choose one with --metric.")
    print("Building SymphonyQG")
    index = library.SymqgIndex(truth.base.shape[1], metric=truth.metric.name, seed=1)
    index.add(truth.base, num_threads=CORES)
    queries = truth.queries[:, None]

    def search_with(effort: int) -> Search:
        return lambda at: index.search(queries[at], k=10, ef_search=effort, num_threads=1)[0][0]

    return times_at_recalls(truth, search_with)


def measure_ours(client: Client, truth: Truth) -> tuple[list[float], float]:
    """Also returns the time of a statement with no search."""
    values = [*map(binary, truth.queries)]
    with client.connect() as db:
        db.prepare("bare", BARE)

        def ask(statement: str) -> Search:
            return lambda at: [row[0] for row in db.execute(statement, values[at])]

        def search_with(effort: int) -> Search:
            db.set("vamana_gpu.search_list_size", effort)
            return ask("timed")

        return times_at_recalls(truth, search_with), microseconds(ask("bare"), len(values))


def main() -> None:
    parser = command.new_parser(__doc__)
    command.add_data_options(parser, "text:50000")
    options = parser.parse_args()
    data, metric = command.load_data(options)
    truth = Truth(data.base, data.queries, 10, metric)
    peers = measure_peer(truth)

    with open_server(data.base, dict(options.set)) as cluster:
        load_table(cluster, data.base)
        build_index(cluster, OURS, metric)
        statement = search_statement(metric, 10)
        client = Client(cluster.parameters(), statement, {"enable_seqscan": "off"})
        times, bare = measure_ours(client, truth)
    results: dict[str, Figures] = {
        str(recall): {"ours": ours, "peer": peer, "bare": bare, "share": (peer + bare) / ours}
        for recall, ours, peer in zip(RECALLS, times, peers, strict=True)
    }
    report(ROWS, results, None)


if __name__ == "__main__":
    command.run(main)
