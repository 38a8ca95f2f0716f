"""Times cuda/topk beside torch.topk and CUB on this host's GPU. Give it the topk program's path."""

import importlib
import math
import statistics
import subprocess
import sys

WARM_UPS, REPEATS = 3, 21

# Segments, length, k, and the steps a deviation that keys are rounded to (0 for none).
CASES = [
    (10_000, 128, 10, 0),
    (10_000, 1024, 100, 0),
    (1000, 16_384, 100, 0),
    (100, 1 << 20, 10, 0),
    (100, 1 << 20, 2048, 0),
    (1, 1 << 27, 100, 0),
    (1, 1 << 27, 100_000, 0),
    (65_536, 256, 8, 0),  # expert routing
    (512, 131_072, 2048, 0),  # sparse attention
    (1000, 16_384, 100, 1),
    (100, 1 << 20, 2048, 1),
    (1, 1 << 27, 100_000, 1),
]


def torch_microseconds(segments: int, length: int, k: int, levels: int) -> float:
    torch = importlib.import_module("torch")
    torch.manual_seed(1)
    keys = torch.randn(segments, length, device="cuda")
    if levels:
        keys = (keys * levels).floor()
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    times: list[float] = []
    for _ in range(WARM_UPS + REPEATS):
        start.record()
        torch.topk(keys, k)
        stop.record()
        stop.synchronize()
        times.append(1000 * start.elapsed_time(stop))
    return statistics.median(times[WARM_UPS:])


def main() -> None:
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    numbers = [str(number) for case in CASES for number in case]
    times = [*map(float, subprocess.check_output([sys.argv[1], *numbers], text=True).split())]
    print(
        "| Segments | Length | k | Keys | Ours, µs | `torch.topk`, µs | Ratio"
        " | Ours unordered, µs | CUB, µs |"
    )
    print("|---:|---:|---:|---|---:|---:|---:|---:|---:|")
    for (segments, length, k, levels), ours, unordered, cub in zip(
        CASES, times[::3], times[1::3], times[2::3], strict=True
    ):
        theirs = torch_microseconds(segments, length, k, levels)
        print(
            f"| {segments:,} | {length:,} | {k:,} | {'ties' if levels else 'normal'}"
            f" | {ours:,.0f} | {theirs:,.0f} | {theirs / ours:.1f} | {unordered:,.0f} |"
            + (" |" if math.isnan(cub) else f" {cub:,.0f} |")
        )


if __name__ == "__main__":
    main()
