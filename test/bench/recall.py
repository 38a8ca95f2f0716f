"""Measure the recall that vamana_gpu.recall gives, and its time beside the best list of one length.

    make bench-recall ARGS="text:50000"

docs/tuning.md gives the method.
"""

import time
from pathlib import Path

import numpy as np

from bench import command
from bench.clients import Client, search_statement
from bench.report import Figures, Row, report
from bench.server import OURS, build_index, load_table, open_server
from harness import Session, binary
from harness.exact import Truth

RECALLS = (0.8, 0.9, 0.95, 0.99)
LIST_GROWTH, LONGEST_LIST = 1.4, 5000
ROUNDS = 5
ROWS = {
    "recall": Row("Mean recall"),
    "ms": Row("Milliseconds a query"),
    "best_list": Row("The shortest list that has the recall asked for"),
    "slowdown": Row("Time, over that list's"),
}


Effort = tuple[str, float]  # a setting, and its value


def choose(db: Session, effort: Effort) -> None:
    db.sql("RESET vamana_gpu.search_list_size")
    db.set(f"vamana_gpu.{effort[0]}", effort[1])


def least_seconds(db: Session, values: list[bytes], efforts: list[Effort]) -> dict[Effort, float]:
    """The mean of each query's least time. The efforts take turns, so as to meet the same noise."""
    seconds = np.empty((ROUNDS, len(efforts), len(values)))
    for turn in np.ndindex(ROUNDS, len(efforts)):
        choose(db, efforts[turn[1]])
        for number, value in enumerate(values):
            start = time.perf_counter()
            db.count("timed", value)
            seconds[*turn, number] = time.perf_counter() - start
    return dict(zip(efforts, seconds.min(axis=0).mean(axis=1), strict=True))


def measure(db: Session, truth: Truth) -> dict[str, Figures]:
    values = [*map(binary, truth.queries)]
    recalls: dict[Effort, float] = {}

    def note_recall(effort: Effort) -> float:
        choose(db, effort)
        answers = [[row[0] for row in db.execute("timed", each)] for each in values]
        return recalls.setdefault(effort, truth.recall(answers))

    size = 10
    while note_recall(("search_list_size", size)) < RECALLS[-1] and size < LONGEST_LIST:
        size = round(size * LIST_GROWTH)
    fixed = [*recalls]
    reached = np.maximum.accumulate([*recalls.values()])
    for wanted in RECALLS:
        note_recall(("recall", wanted))
    seconds = least_seconds(db, values, [*recalls])

    def at(wanted: float, figures: list[float]) -> float:
        return float(np.exp(np.interp(wanted, reached, np.log(figures))))

    return {
        str(wanted): {
            "recall": recalls["recall", wanted],
            "ms": 1000 * seconds["recall", wanted],
            "best_list": at(wanted, [each[1] for each in fixed]),
            "slowdown": seconds["recall", wanted] / at(wanted, [seconds[each] for each in fixed]),
        }
        for wanted in RECALLS
    }


def main() -> None:
    parser = command.new_parser(__doc__)
    command.add_data_options(parser, "embed:100000x768")
    parser.add_argument("--limit", type=command.positive, default=10)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures there")
    options = parser.parse_args()
    data, metric = command.load_data(options)

    with open_server(data.base, dict(options.set)) as cluster:
        load_table(cluster, data.base)
        build = build_index(cluster, OURS, metric)
        print(*(each for each in build.phases if " took " in each or "calibrat" in each), sep="\n")
        print(f"CREATE INDEX took {build.seconds:.2f} s")
        statement = search_statement(metric, options.limit)
        client = Client(cluster.parameters(), statement, {"enable_seqscan": "off"})
        with client.connect() as db:
            results = measure(db, Truth(data.base, data.queries, options.limit, metric))
    report(ROWS, results, options.json)


if __name__ == "__main__":
    command.run(main)
