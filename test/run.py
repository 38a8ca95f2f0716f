"""Run the tests that `make test` has built, and count them.

unit       the programs of test/unit
asan       the same under AddressSanitizer and UndefinedBehaviorSanitizer
kernels    the programs of test/gpu
regress    the pg_regress suites of sql/
isolation  the specs of test/specs
server     the pytest files of test/server; PYTEST_ADDOPTS passes options
sanitizer  the programs of test/gpu under compute-sanitizer; run only when named
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

from harness import Cluster, host
from harness.cluster import TEST_SETTINGS

Tally = Counter[str]
PROGRAM_SECONDS = 900


def run_program(program: str, wrapper: Sequence[str]) -> Tally:
    """Count the lines that test/check.h prints. Dying, or testing nothing, is a failure too."""
    command = ["timeout", str(PROGRAM_SECONDS), *wrapper, program]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    tally = Counter(map(str.lower, re.findall(r"^(passed|FAILED|skipped) ", done.stdout, re.M)))
    if not tally["failed"] and (done.returncode or not tally.total()):
        tally["failed"] = 1
    if tally["failed"]:
        print(f"{done.stdout}{program} ended with status {done.returncode}")
    reason = re.search(r"^skipped \S+ (.*)", done.stdout, re.M)
    print(f"{program}: {summary(tally)}" + (f" ({reason[1]})" if reason else ""))
    return tally


def run_programs(folder: str, build: str = "build", wrapper: Sequence[str] = ()) -> Tally:
    built = Path("build/programs").read_text().split()
    sources = [path for path in Path(folder).iterdir() if path.suffix in (".c", ".cu")]
    wanted = sorted(f"{build}/{folder}/{path.stem}" for path in sources)
    missing = [program for program in wanted if program not in built]
    for program in missing:
        print(f"{program}: skipped (the compiler for it was missing, or it was not packed)")
    with ThreadPoolExecutor(host.CORES) as pool:
        tallies = pool.map(lambda path: run_program(path, wrapper), sorted({*wanted} - {*missing}))
        return sum(tallies, Counter(skipped=len(missing)))


def run_sanitizer(tools: Sequence[str]) -> Tally:
    if not host.gpu_name():
        print("skipped: this host has no GPU")
        return Counter(skipped=len(tools))
    tally: Tally = Counter()
    for tool in tools:
        print(f"compute-sanitizer --tool {tool}")
        wrapper = ["env", "VAMANA_TEST_QUICK=1"]
        wrapper += ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
        tally += run_programs("test/gpu", wrapper=[*wrapper, "--report-api-errors", "no"])
    return tally


def run_suite(driver: str, inputs: str, files: str, device: str | None) -> Tally:
    """Run pg_regress or its isolation twin against a scratch server."""
    names = sorted(path.stem for path in Path(inputs).glob(files) if "--" not in path.name)
    if not names:
        return Counter()
    program = host.pg_config("pgxs").parents[1] / "test" / driver
    output = Path("build", program.parent.name).resolve()
    settings = TEST_SETTINGS | ({"vamana_gpu.build_device": device} if device else {})
    with Cluster(settings) as cluster:
        options: dict[str, object] = {"bindir": host.pg_config("bindir"), "outputdir": output}
        options |= {"host": cluster.directory, "user": "postgres"}
        command = [str(program), *(f"--{name}={value}" for name, value in options.items())]
        command += ["--load-extension=vector", "--load-extension=vamana_gpu", *names]
        done = subprocess.run(
            command, cwd=inputs, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        crashes = cluster.crashes()
    print(done.stdout, *crashes, sep="\n", end="")
    if (differences := output / "regression.diffs").exists():
        print(differences.read_text()[:20000])
    passed = len(re.findall(r"^ok |\.\.\. ok ", done.stdout, re.M))
    return Counter(passed=passed, failed=max(len(names) - passed, bool(done.returncode or crashes)))


def run_pytest(device: str | None) -> Tally:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        command = [sys.executable, "-m", "pytest", "-q", "test/server", f"--junit-xml={report}"]
        command += [f"--build-device={device}"] if device else []
        command += [f"--numprocesses={min(host.CORES, 8)}"] if find_spec("xdist") else []
        # The tests keep every core busy, so numpy's own threads would only spin.
        status = subprocess.run(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}).returncode
        cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    tally: Tally = Counter()
    for case in cases:
        marks = {child.tag for child in case}
        good = "skipped" if "skipped" in marks else "passed"
        tally["failed" if marks & {"failure", "error"} else good] += 1
    tally["failed"] = max(tally["failed"], bool(status))
    return tally


def summary(tally: Tally) -> str:
    return ", ".join(f"{tally[kind]:d} {kind}" for kind in ("passed", "failed", "skipped"))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--build-device", choices=("auto", "gpu", "cpu"), dest="device")
    parser.add_argument("--tools", default="memcheck,racecheck", help="compute-sanitizer's")
    options = parser.parse_args()
    parts: dict[str, Callable[[], Tally]] = {
        "unit": lambda: run_programs("test/unit"),
        "asan": lambda: run_programs("test/unit", "build/asan"),
        "kernels": lambda: run_programs("test/gpu"),
        "regress": lambda: run_suite("regress/pg_regress", ".", "sql/*.sql", options.device),
        "isolation": lambda: run_suite(
            "isolation/pg_isolation_regress", "test", "specs/*.spec", options.device
        ),
        "server": lambda: run_pytest(options.device),
        "sanitizer": lambda: run_sanitizer(options.tools.split(",")),
    }
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no part is called {unknown.pop()}: choose from {', '.join(parts)}")

    os.chdir(Path(__file__).parents[1])
    total: Tally = Counter()
    for name in options.parts or [name for name in parts if name != "sanitizer"]:
        print(f"== {name}")
        start = time.monotonic()
        tally = parts[name]()
        print(f"== {name} took {time.monotonic() - start:.0f} s, and {tally['failed']:d} failed\n")
        total += tally
    print(summary(total))
    sys.exit(bool(total["failed"]))


if __name__ == "__main__":
    main()
