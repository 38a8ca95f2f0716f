"""Time the plan that PostgreSQL chooses beside each plan that it could have chosen.

    make bench-plans ARGS="embed:50000x384 --storage inline"

The sweep covers filters that keep from all rows to a handful, with and without a B-tree or through
a join, and limits from 1 to 1,000. docs/benchmarks.md gives the method.
"""

import itertools
from pathlib import Path

from bench import command
from bench.server import open_server
from harness import Metric, Session, Vectors, create_index, literal
from harness.table import create_tagged_table

FILTERS = {
    "bare": "bare < {}",
    "indexed": "indexed < {}",
    "joined": "id IN (SELECT id FROM owners WHERE indexed < {})",
}
SHARES = (1, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0002)
# The queries for each limit. The rank of a filter's first row varies most, so it needs more.
LIMITS = {1: 16, 10: 4, 100: 2, 1000: 2}

# What leaves the planner one choice, but for the first: settings to turn off,
# and a sort key that no index has.
PLANS = {
    "chosen": ((), ""),
    "index": (("seqscan", "bitmapscan", "sort"), ""),
    "b-tree": (("seqscan",), " + 0"),
    "table": (("indexscan", "bitmapscan"), " + 0"),
}


def cpu_ms(db: Session) -> float:
    return int(Path(f"/proc/{db.pid}/schedstat").read_text().split()[0]) / 1e6


def kind_of_plan(db: Session, statement: str) -> str:
    plan = "\n".join(db.column(f"EXPLAIN {statement}"))
    return "index" if "Order By:" in plan else "table" if "Seq Scan on items" in plan else "b-tree"


def time_plan(db: Session, plan: str, templates: list[str]) -> float | None:
    """The backend's mean CPU time, or None if there is no such plan."""
    disabled, suffix = PLANS[plan]
    statements = [template.format(suffix) for template in templates]
    db.sql("BEGIN;" + "".join(f"SET LOCAL enable_{name} = off;" for name in disabled))
    spent = None
    if plan in ("chosen", kind_of_plan(db, statements[0])):
        start = cpu_ms(db)
        for statement in statements:
            db.sql(statement)
        spent = (cpu_ms(db) - start) / len(statements)
    db.sql("COMMIT")
    return spent


def sweep(db: Session, queries: Vectors, metric: Metric, filters: list[str]) -> None:
    orders = [f"ORDER BY (v {metric.operator} {literal(query)}){{}}" for query in queries]
    ratios = []
    print(
        f"{'filter':8} {'keeps':>6} {'limit':>5}",
        *(f"{plan + ', ms':>11}" for plan in PLANS),
        "  its kind",
    )
    for column, share, limit in itertools.product(filters, SHARES, LIMITS):
        select = f"SELECT id FROM items WHERE {FILTERS[column].format(share)}"
        templates = [f"{select} {order} LIMIT {limit}" for order in orders[: LIMITS[limit]]]
        times = {plan: ms for plan in PLANS if (ms := time_plan(db, plan, templates))}
        chosen = kind_of_plan(db, templates[0].format(""))
        ratios.append(times["chosen"] / min(times.values()))
        cells = (f"{times[plan]:11.2f}" if plan in times else f"{'-':>11}" for plan in PLANS)
        print(f"{column:8} {share:6} {limit:5}", *cells, f"  {chosen:8} {ratios[-1]:4.1f}x")
    print(f"At worst, the chosen plan took {max(ratios):.1f} times as long as the best")


def main() -> None:
    parser = command.new_parser(__doc__)
    command.add_data_options(parser, "embed:50000x384")
    parser.add_argument("--storage", choices=("inline", "toast"), default="inline")
    parser.add_argument("--filters", choices=FILTERS, nargs="+", default=[*FILTERS])
    options = parser.parse_args()
    data, metric = command.load_data(options)

    settings = {"shared_buffers": f"{256 + len(data.base) // 64}MB", "fsync": "off"}
    with open_server(data.base, settings | dict(options.set)) as cluster, cluster.connect() as db:
        create_tagged_table(db, data.base, toasted=options.storage == "toast")
        create_index(db, metric)
        db.sql("SELECT pg_prewarm('items_v'); SELECT sum(vector_norm(v)) FROM items")
        db.set("max_parallel_workers_per_gather", 0)
        sweep(db, data.queries[: max(LIMITS.values())], metric, options.filters)


if __name__ == "__main__":
    command.run(main)
