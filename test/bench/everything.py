"""Run the benchmarks that share a table, with one build of pgvector's index, which takes minutes.

    make bench-all ARGS="embed:1010000x768 --charts docs/embed"

The last 10,000 rows are held out. The parts are those of `make bench`, and of
bench-filters, bench-resident, bench-builds (whole) and bench-cold.
"""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import builds, cold, command, filters, resident, search
from bench.report import report
from bench.server import OURS, PEER, build_index, load_table, open_server
from harness import host
from harness.exact import Truth

PARTS = ("filters", "resident", "builds", "cold")
SEARCH_OPTIONS = ["--skip", "inserts", "--rerank-device", "cpu"]


def main() -> None:
    parser = command.new_parser(__doc__)
    command.add_data_options(parser, "embed:110000x768")
    parser.add_argument("--skip", nargs="+", choices=PARTS, default=[], help="leave parts out")
    parser.add_argument("--charts", type=Path, metavar="STEM", help="draw STEM-*.svg")
    options = parser.parse_args()
    parts = set(PARTS) - set(options.skip) - (set() if host.gpu_name() else {"resident"})
    data, metric = command.load_data(options)
    base, spare = resident.hold_out(data.base)

    with open_server(base, dict(options.set)) as cluster:
        with ThreadPoolExecutor() as pool:
            truth = pool.submit(Truth, base, data.queries, 10, metric)
            prepared = pool.submit(filters.FilterBenchmark, cluster, base, data.queries, metric)
            load_table(cluster, base)
        searches = search.Benchmark(
            cluster, truth.result(), spare, search.parse_options(SEARCH_OPTIONS)
        )
        filtered = prepared.result()

        results = searches.measure(PEER, "")
        if "filters" in parts:
            filtered.measure_peers()
        searches.restore_table()

        results |= searches.measure(OURS, "")
        if "resident" in parts:
            with cluster.connect() as db:
                figures = resident.measure(resident.Table(cluster, db, base, spare, metric))
            report(resident.ROWS, {OURS: figures}, None)
        if "filters" in parts:
            filtered.measure_plain(["auto", "cpu"] if "resident" in parts else ["cpu"])
            filtered.measure_ours()
            filters.print_tables(filtered.figures)
            if options.charts:
                filters.draw_chart(filtered.figures, Path(f"{options.charts}-filters.svg"))
        searches.restore_table()

        if "builds" in parts:
            builds.print_table(builds.time_builds(cluster, base, metric))

        report(search.ROWS, results, None)
        if options.charts:
            curves = {key.removesuffix(" rerank=cpu"): own for key, own in searches.curves.items()}
            title = f"A top 10 of {len(base):,} x {base.shape[1]}"
            search.draw_charts(curves, title, options.charts)

        # These come last, since they empty the server's buffers.
        if "cold" in parts:
            searches.restore_table()
            build_index(cluster, OURS, metric)
            report(cold.ROWS, cold.measure(cluster, truth.result()), None)


if __name__ == "__main__":
    command.run(main)
