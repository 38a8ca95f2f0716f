"""A scan reads the pages that shared buffers lack many at a time. No answer may show that."""

import os
import re
from pathlib import Path

import pytest

from harness import create_index, create_table, last_scan, literal, nearest
from harness.datasets import embed

DATA = embed(6000, 600, queries=4)  # in TOAST
LIMIT = 60
FEW_BACKENDS = {"max_connections": 8, "max_wal_senders": 0, "max_worker_processes": 1}

pytestmark = pytest.mark.settings(
    {"vamana_gpu.build_device": "cpu", "vamana_gpu.search_list_size": 20, **FEW_BACKENDS}
)


def make_items(db):
    create_table(db, DATA.base)
    db.sql("CREATE EXTENSION pg_buffercache; CREATE INDEX ON items ((id % 40))")
    create_index(db, degree=16)
    db.sql("VACUUM (ANALYZE) items")


def answers(db):
    """Of deep searches, and of one that another index narrows."""
    found = [nearest(db, query, k=LIMIT) for query in DATA.queries]
    assert not last_scan(db, "swept")
    return [*found, nearest(db, DATA.queries[0], where="id % 40 = (SELECT 7)")]


def reopen(cluster, settings):
    """Restart the server, with none of its files in the kernel's cache."""
    cluster.stop()
    for path in cluster.data.glob("base/5/*"):
        if path.stat().st_size > 1 << 16:
            with path.open("rb") as file:
                os.fdatasync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    cluster.configure(settings)
    cluster.start()
    return cluster.connect()


def pinned_pages(db):
    return db.one(
        "SELECT count(*) FROM pg_buffercache WHERE pinning_backends > 0 AND relfilenode >= 16384"
    )


def assert_paused_scan_holds_no_pin(cluster, db):
    db.sql("BEGIN; SET LOCAL vamana_gpu.approximate_cursors = on; SET LOCAL enable_seqscan = off")
    db.sql(f"DECLARE c CURSOR FOR SELECT id FROM items ORDER BY v <-> {literal(DATA.base[0])}")
    assert len(db.sql("FETCH 5 FROM c")) == 5
    assert pinned_pages(cluster.connect()) == 1  # the executor's, on its row
    db.sql("ROLLBACK")


def test_answers_from_disk_are_those_from_memory(cluster, db):
    make_items(db)
    expected = answers(db)
    assert answers(reopen(cluster, {"shared_buffers": "128kB"})) == expected
    assert_paused_scan_holds_no_pin(cluster, reopen(cluster, {"shared_buffers": "32MB"}))


def pages_read_by(pid):
    return int(re.findall(r"rchar: (\d+)", Path(f"/proc/{pid}/io").read_text())[0]) // 8192


@pytest.mark.postgres(18)
def test_direct_io_leaves_nearly_all_reads_to_the_workers(cluster, db):
    try:
        os.close(os.open(cluster.data / "PG_VERSION", os.O_RDONLY | os.O_DIRECT))
        pages_read_by(db.pid)
    except OSError as error:
        pytest.skip(f"no direct I/O, or no count of it: {error}")
    make_items(db)
    expected = answers(db)

    db = reopen(cluster, {"debug_io_direct": "data", "io_method": "worker"})
    db.set("enable_seqscan", "off")
    statement = f"SELECT id FROM items ORDER BY v <-> {literal(DATA.queries[0])} LIMIT {{}}"
    db.sql(f"{statement.format(1)}; SELECT v::text FROM items LIMIT 1")  # reads the catalogs
    before = pages_read_by(db.pid)
    assert db.column(statement.format(LIMIT)) == expected[0]
    own_reads = pages_read_by(db.pid) - before
    assert own_reads < LIMIT // 4
    assert_paused_scan_holds_no_pin(cluster, db)
    assert answers(db) == expected

    for method in ("worker", "sync"):
        db = reopen(cluster, {"shared_buffers": "1MB", "io_method": method})
        assert answers(db) == expected
        for timeout in (1, 3, 9):
            db.set("enable_seqscan", "off")
            slow = f"SELECT (SELECT id FROM items ORDER BY v <-> q.v LIMIT {LIMIT}) FROM items q"
            assert db.error(f"SET statement_timeout = {timeout}; {slow}").sqlstate == "57014"
        assert nearest(db, DATA.queries[0], k=LIMIT) == expected[0]
        assert pinned_pages(db) == 0


def test_a_scan_keeps_its_pages_from_eviction_and_vacuum_does_not(cluster, db):
    create_table(db, embed(20000, 8).base)
    create_index(db)
    db.sql("CREATE EXTENSION pg_buffercache; CREATE EXTENSION pg_prewarm")
    cluster.restart()
    db = cluster.connect()
    db.sql("SELECT pg_prewarm('items_v')")
    used = (
        "SELECT relblocknumber FROM pg_buffercache WHERE relforknumber = 0"
        " AND relfilenode = pg_relation_filenode('items_v') AND usagecount >= {} ORDER BY 1"
    )
    query = embed(1, 8).queries[0]
    nearest(db, query)
    touched = db.column(used.format(2))
    assert len(touched) > last_scan(db, "hops")
    nearest(db, query)
    assert db.column(used.format(3)) == touched

    db.sql("DELETE FROM items WHERE id % 200 = 0")
    cluster.restart()
    db = cluster.connect()
    db.sql("VACUUM (INDEX_CLEANUP on) items")
    assert len(db.column(used.format(2))) < db.one("SELECT pg_relation_size('items_v') / 8192") / 4
