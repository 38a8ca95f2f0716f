"""Change a table at random and crash its server, checking the index and a standby's all along.

It runs until both the minutes and the crashes are reached, or a check fails.
"""

import sys
import time

from bench import command
from harness import METRICS, Cluster
from harness.model import PRIMARY_SETTINGS, ROWS_FOR_DEFAULT_LIST, STANDBY_SETTINGS, Model

REPORT_SECONDS = 30


def soak(model: Model, seconds: float, crashes: int) -> None:
    start = reported = time.monotonic()
    rounds = 0
    while (elapsed := time.monotonic() - start) < seconds or model.counts["crashes"] < crashes:
        behind = model.counts["crashes"] < crashes * elapsed / seconds
        model.run_round(crash=behind and rounds % 4 != 0)  # only the other rounds measure recall
        rounds += 1
        if time.monotonic() > reported + REPORT_SECONDS:
            reported = time.monotonic()
            print(f"  {elapsed:.0f} s, {describe(model)}")


def describe(model: Model) -> str:
    counts = model.counts
    vacuums, builds = (
        sum(counts[name] for name in counts if name.startswith(verb))
        for verb in ("VACUUM", "REINDEX")
    )
    return (
        f"{model.metric}: {counts['changes']:,} changes, {vacuums} VACUUMs, {builds} rebuilds,"
        f" {counts['crashes']} crashes, {counts['crashes in linking']} of them in linking;"
        f" lowest recall@10 {model.lowest_recall:.3f}"
    )


def main() -> None:
    parser = command.new_parser(__doc__)
    parser.add_argument("--minutes", type=command.positive, default=20)
    parser.add_argument("--crashes", type=command.positive, default=200)
    parser.add_argument("--rows", type=command.positive, default=ROWS_FOR_DEFAULT_LIST)
    parser.add_argument("--dims", type=command.positive, default=96)
    parser.add_argument("--filtered", action="store_true", help="give the index filter columns")
    options = parser.parse_args()

    for metric in METRICS:
        print(f"Soaking {metric.opclass} with seed {options.seed}")
        with (
            Cluster(PRIMARY_SETTINGS | dict(options.set)) as primary,
            Cluster(STANDBY_SETTINGS, primary=primary) as standby,
        ):
            primary.connect().sql("CREATE EXTENSION vamana_gpu CASCADE")
            model = Model(
                primary,
                standby,
                metric,
                options.seed,
                options.rows,
                options.dims,
                filtered=options.filtered,
            )
            try:
                soak(
                    model, 60 * options.minutes / len(METRICS), -(-options.crashes // len(METRICS))
                )
            except Exception:
                print(primary.log()[-2000:], standby.log()[-2000:], sep="\n", file=sys.stderr)
                raise
            finally:
                print(describe(model))
    print("Every check held.")


if __name__ == "__main__":
    command.run(main)
