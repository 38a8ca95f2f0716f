"""The host memory that a build holds, beyond shared buffers, and its temporary files."""

import re
from contextlib import suppress
from pathlib import Path

from harness import Cluster

# A memfd, or one of PostgreSQL's dynamic segments. Both are allocated in full when they are made.
SEGMENT = re.compile(r"^(\w+)-(\w+) \S+ \S+ (\S+ \d+) +(?:/memfd:|/dev/shm/)", re.MULTILINE)


def _status_bytes(pid: int, field: str) -> int:
    found = re.search(rf"^{field}:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text(), re.M)
    return int(found[1]) * 1024 if found else 0


def build_memory(cluster: Cluster, backend: int) -> int:
    """Bytes now held by a backend, the parallel workers and the engine; shared ones count once."""
    private = engine_shared = 0
    segments: dict[str, int] = {}
    for pid, command in cluster.processes().items():
        is_engine = "vamana_gpu_engine build" in command
        if not (pid == backend or is_engine or "parallel worker" in command):
            continue
        with suppress(OSError):
            private += _status_bytes(pid, "RssAnon")
            if is_engine:
                engine_shared += _status_bytes(pid, "RssShmem")
            for start, end, file in SEGMENT.findall(Path(f"/proc/{pid}/maps").read_text()):
                segments[file] = max(segments.get(file, 0), int(end, 16) - int(start, 16))
    # The engine's shared memory is the memfds, and whatever CUDA has pinned.
    return private + max(sum(segments.values()), engine_shared)


def temporary_bytes(cluster: Cluster) -> int:
    with suppress(OSError):
        return sum(file.stat().st_size for file in cluster.data.glob("base/pgsql_tmp/*"))
    return 0
