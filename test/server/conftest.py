"""Fixtures of the server tests. Each test has servers of its own, and fails if one crashes.

db           a session of a server that has the extension
cluster      that server; `@pytest.mark.settings({...})` configures it, where None is the default
engine_db    the same session, with even the smallest builds sent to the engine
make_index   makes the table `items` and its index; the test runs once for each way of doing so
new_cluster  makes further servers, and standbys: `new_cluster(primary=cluster)`

No worker links rows unless a test asks for that, so that an index changes only when it is told to.

`@pytest.mark.gpu` skips a test where there is no real GPU. A server started with
`environment={"CUDA_VISIBLE_DEVICES": ""}` sees none. `@pytest.mark.postgres(17)` and
`@pytest.mark.pgvector_0_7` skip it on older versions.
"""

from contextlib import ExitStack

import pytest

from harness import L2, Cluster, create_index, create_table, flush, host
from harness.cluster import TEST_SETTINGS


def pytest_addoption(parser):
    parser.addoption(
        "--build-device",
        choices=("auto", "gpu", "cpu"),
        help="vamana_gpu.build_device for the tests that do not set it",
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := host.why_no_gpu()):
        pytest.skip(reason)
    if item.get_closest_marker("pgvector_0_7") and host.pgvector_version() < (0, 7):
        pytest.skip("pgvector is older than 0.7")
    for marker in item.iter_markers("postgres"):
        if host.postgres_major() < marker.args[0]:
            pytest.skip(f"PostgreSQL is older than {marker.args[0]}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Look for crashes here and not in a fixture, so that they count as the test's failure."""
    try:
        return (yield)
    finally:
        for server in getattr(item, "servers", ()):
            item.add_report_section("call", "server log", server.log()[-3000:])
            if crashes := server.crashes():
                pytest.fail("the server crashed:\n" + "\n".join(crashes))


@pytest.fixture
def new_cluster(request):
    device = request.config.getoption("--build-device")
    defaults = TEST_SETTINGS | ({"vamana_gpu.build_device": device} if device else {})
    request.node.servers = []

    def start(settings=None, *, environment=None, primary=None, prefix=None, extension=True):
        chosen = ({} if primary else defaults) | (settings or {})
        chosen = {name: value for name, value in chosen.items() if value is not None}
        server = Cluster(chosen, environment=environment, primary=primary, prefix=prefix)
        stack.enter_context(server)
        request.node.servers.append(server)
        if extension and not primary:
            with server.connect() as db:
                db.sql("CREATE EXTENSION vamana_gpu CASCADE")
        return server

    with ExitStack() as stack:
        yield start


@pytest.fixture
def cluster(request, new_cluster):
    settings = {}
    for marker in reversed(list(request.node.iter_markers("settings"))):
        settings |= marker.args[0]
    return new_cluster(settings)


@pytest.fixture
def db(cluster):
    return cluster.connect()


@pytest.fixture
def engine_db(db):
    """A session whose builds all go to the engine: on the GPU, if there is one."""
    db.set("vamana_gpu.build_device", "gpu")
    db.set("vamana_gpu.emulate_gpu", bool(host.why_no_gpu()))
    return db


@pytest.fixture(params=["built", "loaded"])
def make_index(request, engine_db):
    def make(vectors, metric=L2, **options):
        built = request.param == "built"
        create_table(engine_db, vectors if built else vectors[:0])
        create_index(engine_db, metric, **options)
        if not built:
            engine_db.copy("items", vectors)
            flush(engine_db)

    return make
