"""The engine keeps within the server's cgroup, for which these tests make the files."""

import re
import tempfile
from pathlib import Path

import pytest
from sabotage import logged

from harness import create_index, create_table, host, index_info, nearest
from harness.datasets import embed

MB = 1 << 20
NO_V1_LIMIT = 9223372036854771712
V2_MOUNT = "29 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1_MOUNTS = (
    "42 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
    "39 36 0:35 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
    "37 36 0:33 {0} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "40 36 0:36 {0} /sys/fs/cgroup/our\\040memory rw master:9 - cgroup cgroup rw,memory\n"
    "44 36 0:40 {0} /sys/fs/cgroup/pids rw - cgroup cgroup rw,pids\n"
)
V1_GROUPS = "8:pids:/pod/db\n4:memory:/pod/db\n3:cpuset:/\n2:cpu,cpuacct:/pod/db\n0::/\n"

# /proc/self/cgroup, mountinfo, and the folder of the limits below each mount point.
LAYOUTS = {
    "v2": ("0::/pod/db\n", V2_MOUNT, "pod/db"),
    "v2 ancestor": ("0::/pod/db\n", V2_MOUNT, "pod"),
    "v2 container": ("0::/\n", V2_MOUNT, ""),
    "v1": (V1_GROUPS, V1_MOUNTS.format("/"), "pod/db"),
    "v1 ancestor": (V1_GROUPS, V1_MOUNTS.format("/"), "pod"),
    "v1 container": (V1_GROUPS, V1_MOUNTS.format("/pod/db"), ""),
}
EVERY_LAYOUT = pytest.mark.parametrize("group", LAYOUTS, indirect=True)


class Group:
    def __init__(self, root, layout):
        self.root, self.is_v2 = root, layout.startswith("v2")
        groups, mounts, self.folder = LAYOUTS[layout]
        self.write("proc/self/cgroup", groups)
        self.write("proc/self/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts)
        if "ancestor" in layout:
            self.put("our memory", "db/memory.max", "max")
            self.put("our memory", "db/memory.limit_in_bytes", NO_V1_LIMIT)
            self.put("cpu,cpuacct", "db/cpu.max", "max 100000")
            self.put("cpu,cpuacct", "db/cpu.cfs_quota_us", -1)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".new").write_text(f"{text}\n")
        path.with_suffix(".new").replace(path)

    def put(self, v1_mount, name, text):
        self.write(Path("sys/fs/cgroup", "" if self.is_v2 else v1_mount, self.folder, name), text)

    def set_memory(self, limit, private=0, shared=0, cache=0):
        """In MB."""
        used, half, file = (private + shared + cache) * MB, cache * MB // 2, (cache + shared) * MB
        if self.is_v2:
            stat = f"file {file}\nshmem {shared * MB}\ninactive_file {half}\nactive_file {half}"
            files = {"max": limit * MB, "current": used, "stat": stat}
        else:
            stat = f"active_file 0\ntotal_cache {file}\ntotal_inactive_file {half}\n"
            stat += f"total_active_file {half}"
            files = {"limit_in_bytes": limit * MB, "usage_in_bytes": used, "stat": stat}
        for name, text in files.items():
            self.put("our memory", f"memory.{name}", text)

    def set_cores(self, cores):
        quota = int(cores * 100000)
        files = {"cfs_quota_us": quota, "cfs_period_us": 100000}
        for name, text in ({"max": f"{quota} 100000"} if self.is_v2 else files).items():
            self.put("cpu,cpuacct", f"cpu.{name}", text)


@pytest.fixture
def group(request):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Group(Path(folder), getattr(request, "param", "v2"))


@pytest.fixture
def cluster(new_cluster, group):
    settings = {"vamana_gpu.emulate_gpu": "on", "vamana_gpu.build_device": "gpu"}
    return new_cluster(settings, environment={"VAMANA_GPU_TEST_ROOT": str(group.root)})


BUILD = "CREATE INDEX items_v ON items USING vamana_gpu (v vector_l2_ops) WITH (passes = 0)"


def check_refused(db, statement, limit):
    error = db.error(statement)
    assert error.sqlstate == "53200"
    assert f"limit of {limit} MB" in error.detail
    assert "memory limit" in error.hint


@EVERY_LAYOUT
def test_build_counts_shared_memory_as_used_and_page_cache_as_free(db, group):
    create_table(db, embed(500, 16).base)
    group.set_memory(1024, private=500, shared=500)
    check_refused(db, BUILD, 1024)
    group.set_memory(1024, private=100, shared=100, cache=824)
    db.sql(BUILD)
    assert index_info(db, "rows") == 500


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_build_is_refused_before_an_array_that_does_not_fit(cluster, db, group, device):
    create_table(db, embed(6000, 1000).base)
    db.set("vamana_gpu.build_device", device)
    db.set("vamana_gpu.build_working_type", "fp32")
    group.set_memory(256, private=225)
    check_refused(db, BUILD, 256)
    assert not any("vamana_gpu_engine" in command for command in cluster.processes().values())
    db.set("vamana_gpu.build_working_type", "int8")
    db.sql(BUILD)


def test_v1_limit_of_an_ancestor_that_cannot_be_seen_counts(new_cluster, group):
    group = Group(group.root, "v1 container")
    group.put("our memory", "memory.limit_in_bytes", NO_V1_LIMIT)
    group.put("our memory", "memory.usage_in_bytes", 60 * MB)
    group.put("our memory", "memory.stat", f"hierarchical_memory_limit {64 * MB}")
    db = new_cluster(environment={"VAMANA_GPU_TEST_ROOT": str(group.root)}).connect()
    create_table(db, embed(2500, 4).base)
    check_refused(db, BUILD, 64)


def test_unreadable_files_set_no_limit(db, group):
    create_table(db, embed(50, 4).base)
    for name in ("memory.max", "memory.stat", "cpu.max", "pids.max"):
        group.put("", name, "what?")
    create_index(db)
    group.write("proc/self/mountinfo", " - cgroup2\n1 2 - cgroup2 x\n - ")
    db.sql("REINDEX INDEX items_v")
    group.write("proc/self/cgroup", "0\n0:\n::")
    db.sql("REINDEX INDEX items_v")


def threads_planned(db):
    return int(re.search(r"with (\d+) threads", logged(db, f"{BUILD}; DROP INDEX items_v"))[1])


@pytest.mark.skipif(host.CORES < 2, reason="this host has one core")
@EVERY_LAYOUT
def test_threads_follow_the_quota_the_tasks_and_the_memory(db, group):
    create_table(db, embed(50, 4).base)
    group.set_cores(1.5)
    assert threads_planned(db) == 2
    group.set_cores(0.5)
    assert threads_planned(db) == 1
    db.set("vamana_gpu.build_threads", 3)
    assert threads_planned(db) == 3
    db.set("vamana_gpu.build_threads", 0)

    group.set_cores(2)
    group.put("pids", "pids.max", 100)
    group.put("pids", "pids.current", 98)
    assert threads_planned(db) == 1
    group.put("pids", "pids.max", "max")
    group.set_memory(256, private=200)
    assert threads_planned(db) == 1


def test_service_is_refused_sized_and_stops_growing(db, group):
    data = embed(600, 520, queries=1)
    create_table(db, data.base)
    create_index(db)
    expected = nearest(db, data.queries[0])
    prewarm = "SELECT vamana_gpu_prewarm('items_v')"
    group.set_memory(256, private=250)
    check_refused(db, prewarm, 256)
    assert nearest(db, data.queries[0]) == expected

    group.set_memory(256, private=40)
    assert db.one(prewarm) == 600
    assert db.one("SELECT memory_limit FROM vamana_gpu_status") == 100 * MB

    create_table(db, data.base, "more")
    create_index(db, table="more")
    group.set_memory(256, private=250)
    db.sql("SELECT pg_sleep(0.2)")  # until the engine reads the files again
    assert db.one("SELECT vamana_gpu_prewarm('more_v')") == 0
    assert "does not fit" in db.notices[-1].message
    db.set("vamana_gpu.rerank_device", "gpu")
    assert nearest(db, data.queries[0], table="more") == expected


@pytest.mark.gpu
def test_gpu_is_not_opened_without_room_for_its_context(db, group):
    db.set("vamana_gpu.emulate_gpu", False)
    group.set_memory(256, private=100)
    ((state, hint),) = db.sql("SELECT state, hint FROM vamana_gpu_device()")
    assert (state, "memory limit" in hint) == ("no memory", True)
    create_table(db, embed(2500, 4).base)
    check_refused(db, BUILD, 256)
    db.set("vamana_gpu.build_device", "auto")
    db.sql(BUILD)
    assert db.one("SELECT built_by FROM vamana_gpu_info('items_v')") == "cpu"
