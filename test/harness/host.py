"""What this machine has: a PostgreSQL installation, cores, and perhaps a GPU."""

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

CORES = len(os.sched_getaffinity(0))


@cache
def pg_config(option: str, prefix: str | None = None) -> Path:
    """A folder of an installation, such as "bindir". The default installation is PG_PREFIX."""
    program = Path(prefix or os.environ.get("PG_PREFIX", "")) / "bin/pg_config"
    if not program.exists():
        raise SystemExit("PG_PREFIX must name a PostgreSQL installation; tools/with-env sets it.")
    return Path(subprocess.check_output([program, f"--{option}"], text=True).strip())


def postgres_major() -> int:
    return int(re.findall(r"\d+", str(pg_config("version")))[0])


def pgvector_version() -> tuple[int, ...]:
    control = (pg_config("sharedir") / "extension/vector.control").read_text()
    return tuple(map(int, re.findall(r"default_version = '(.*)'", control)[0].split(".")))


@cache
def gpu_name() -> str | None:
    """The first GPU that the driver shows, if there is one."""
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return None
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    listing = subprocess.run(command, capture_output=True, text=True, check=False)
    return listing.stdout.partition("\n")[0] if listing.returncode == 0 else None


def engine_has_cuda() -> bool:
    return b"libcuda.so" in (pg_config("pkglibdir") / "vamana_gpu_engine").read_bytes()


@cache
def why_no_gpu() -> str | None:
    """Why the installed engine cannot use a GPU here; None if it should be able to."""
    if not gpu_name():
        return "this host has no GPU"
    return None if engine_has_cuda() else "the engine was built without nvcc"
