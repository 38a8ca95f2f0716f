"""Resident vectors: loading, eviction, `auto`, the counters, and that none is ever stale."""

import pytest
from service import TOASTED_DIMS, check_devices_agree, indexed, normal, search, status

from harness import create_index, create_table, literal, nearest, wait_until

ROWS, DIMS = 300, 16
QUERY = normal(1, DIMS, 99)[0]
WIDE_QUERY = normal(1, TOASTED_DIMS, 99)[0]


def prewarm(db, index="items_v"):
    return db.one(f"SELECT vamana_gpu_prewarm('{index}')")


def vectors_sent(db, **options):
    """By a scan of every row, on which the devices must agree."""
    return check_devices_agree(db, QUERY, k=None, **options)[1]


@pytest.fixture
def warm(server):
    db = indexed(server.connect(), normal(ROWS, DIMS))
    assert prewarm(db) == ROWS
    assert vectors_sent(db) == 0
    return db


def test_status_counts_what_ran_where(server, device):
    db = indexed(server.connect(), normal(ROWS, DIMS))
    search(db, "cpu", QUERY, k=None)
    first = status(db)
    assert (first.state, first.device, first.engine_pid) == ("stopped", None, None)
    assert (first.cpu_rows, first.gpu_rows, first.starts) == (ROWS, 0, 0)

    search(db, "gpu", QUERY, k=None)
    search(db, "gpu", QUERY, k=None)
    then = status(db)
    assert (then.state, then.reason, then.starts, then.failures) == ("running", None, 1, 0)
    assert ("emulated" in then.device) == (device == "emulated")
    assert (then.cpu_rows, then.gpu_rows) == (ROWS, 2 * ROWS)
    assert then.sent_vectors == then.resident_vectors == ROWS
    assert then.launches == then.requests > 0
    assert 0 < then.memory_used <= then.memory_limit
    assert "rerank service" in server.processes()[then.worker_pid]
    assert "vamana_gpu_engine serve" in server.processes()[then.engine_pid]


def test_a_reused_slot_is_not_served_its_old_vector(warm):
    size = "SELECT pg_relation_size('items_v')"
    before = warm.one(size)
    warm.sql("DELETE FROM items WHERE id >= 100")
    warm.sql("VACUUM items")
    warm.copy("items", normal(150, DIMS, 1), 1000)
    assert warm.one(size) == before
    assert vectors_sent(warm) == 150


def test_an_update_is_sent_again_only_if_the_index_changed(warm):
    warm.sql("UPDATE items SET v = v + v WHERE id < 40")
    assert vectors_sent(warm) == 40
    warm.sql("UPDATE items SET id = -id WHERE id = 0")
    assert warm.one("SELECT vamana_gpu_stop_service()")
    assert vectors_sent(warm) == ROWS


@pytest.mark.parametrize(
    "statements",
    [
        ["TRUNCATE items"],
        ["DELETE FROM items", "REINDEX INDEX items_v"],
        ["DELETE FROM items", "REINDEX INDEX CONCURRENTLY items_v"],
        ["DELETE FROM items", "VACUUM FULL items"],
        [
            "DELETE FROM items",
            "DROP INDEX items_v",
            "CREATE INDEX items_v ON items USING vamana_gpu (v vector_l2_ops)",
        ],
    ],
    ids=["truncate", "reindex", "concurrently", "vacuum full", "drop"],
)
def test_a_new_build_is_not_served_the_vectors_of_the_last(warm, statements):
    for statement in statements:
        warm.sql(statement)
    warm.copy("items", normal(ROWS, DIMS, 1))
    assert vectors_sent(warm) == ROWS


def test_a_file_that_is_truncated_in_place_is_a_new_build(server):
    db = server.connect()
    db.sql("BEGIN")
    indexed(db, normal(ROWS, DIMS))
    file = db.one("SELECT pg_relation_filenode('items_v')")
    for seed in (1, 2):
        assert vectors_sent(db) == ROWS
        db.sql("TRUNCATE items")
        db.copy("items", normal(ROWS, DIMS, seed))
    assert db.one("SELECT pg_relation_filenode('items_v')") == file


def test_copies_of_a_database_do_not_share_vectors(server):
    admin = server.connect()
    admin.sql("CREATE DATABASE model")
    with server.connect(database="model") as db:
        db.sql("CREATE EXTENSION vamana_gpu CASCADE")
        indexed(db, normal(0, DIMS))
    for seed, oid in enumerate((50000, 50001, 50001)):
        admin.sql(f"CREATE DATABASE copy TEMPLATE model OID {oid}")
        with server.connect(database="copy") as db:
            db.copy("items", normal(ROWS, DIMS, seed))
            assert vectors_sent(db) == ROWS
        admin.sql("DROP DATABASE copy")


def test_a_standby_has_its_own_service_and_follows_slot_reuse(server, warm, new_cluster):
    standby = new_cluster(primary=server)
    reader = standby.connect()
    assert prewarm(reader) == ROWS
    assert status(reader).engine_pid != status(warm).engine_pid

    warm.sql("DELETE FROM items WHERE id >= 100")
    warm.sql("VACUUM items")
    warm.copy("items", normal(150, DIMS, 1), 1000)
    standby.catch_up(server)
    assert vectors_sent(reader) == 150
    reader.sql("SELECT pg_promote()")
    assert vectors_sent(reader) == 0


@pytest.mark.parametrize("kind", ["UNLOGGED", "TEMPORARY"])
def test_an_index_without_a_log_is_never_resident(server, kind):
    db = indexed(server.connect(), normal(ROWS, DIMS), kind=kind)
    assert vectors_sent(db) == vectors_sent(db) == ROWS
    assert status(db).resident_vectors == 0
    assert "never resident" in db.error("SELECT vamana_gpu_prewarm('items_v')").detail


def test_the_limit_holds_and_the_least_used_index_makes_room(server):
    db = server.connect()
    db.set("vamana_gpu.gpu_memory_limit", "512kB")
    for table in ("first", "second", "third"):
        indexed(db, normal(1000, 64), table=table)
    query = normal(1, 64, 1)[0]

    def sent(table):
        return check_devices_agree(db, query, k=None, table=table)[1]

    assert [sent(name) for name in ("first", "second", "first", "third")] == [1000, 1000, 0, 1000]
    assert [sent("first"), sent("second")] == [0, 1000]
    assert status(db).memory_used == status(db).memory_limit == 512 << 10
    assert status(db).evicted_vectors == 2000


@pytest.mark.parametrize(("limit", "fits"), [("1kB", 0), ("128kB", 512)])
def test_prewarm_says_when_an_index_does_not_fit(server, limit, fits):
    db = indexed(server.connect(), normal(1000, 64))
    db.set("vamana_gpu.gpu_memory_limit", limit)
    assert prewarm(db) == status(db).sent_vectors == fits
    assert db.notices[-1].detail == f"Of its 1000 rows, {fits} are resident."
    check_devices_agree(db, normal(1, 64, 1)[0], k=None)


def test_dead_rows_take_no_room_in_a_prewarm(server):
    db = indexed(server.connect(), normal(1000, 64))
    db.set("vamana_gpu.gpu_memory_limit", "128kB")
    assert prewarm(db) == 512
    db.notices.clear()
    for dead in ("id >= 512 AND id < 756 OR id % 2 = 0 AND id < 488", "id >= 756"):
        db.sql(f"DELETE FROM items WHERE {dead}")
        assert prewarm(db) == status(db).resident_vectors == db.one("SELECT count(*) FROM items")
        assert check_devices_agree(db, normal(1, 64, 1)[0], k=None)[1] == 0
    db.sql("TRUNCATE items")
    db.copy("items", normal(600, 64))
    db.sql("DELETE FROM items WHERE id >= 512")
    assert prewarm(db) == 512
    assert not db.notices


def test_a_prewarm_after_deletes_fits_by_putting_out_another_index(server):
    db = indexed(server.connect(), normal(2048, 64))
    indexed(db, normal(6144, 64), table="other")
    db.set("vamana_gpu.gpu_memory_limit", "2MB")
    assert (prewarm(db), prewarm(db, "other_v")) == (2048, 6144)
    db.sql("DELETE FROM items WHERE id % 8 > 0")
    db.copy("items", normal(2400, 64, 1), 3000)
    db.notices.clear()
    assert prewarm(db) == 256 + 2400
    assert not db.notices
    assert check_devices_agree(db, normal(1, 64, 2)[0], k=None)[1] == 0


def test_prewarm_uses_workers_and_leaves_out_dead_rows(server):
    db = server.connect()
    vectors = normal(2, 2000)[[0, 1] * 1100] * (1 + normal(2200, 1) / 100)
    create_table(db, vectors)
    create_index(db, degree=4, build_list_size=4, passes=0)
    db.sql("DELETE FROM items WHERE id < 100; SET client_min_messages = debug1")
    assert prewarm(db) == 2100
    assert "with 2 parallel workers" in str(db.notices)
    assert "WARNING" not in str(db.notices)
    assert check_devices_agree(db, vectors[0])[1] == 0


def test_prewarm_takes_several_rounds_in_little_memory(server):
    db = indexed(server.connect(), normal(50, 2)[list(range(50)) * 700])
    db.sql("SET maintenance_work_mem = '1MB'; SET client_min_messages = debug1")
    assert prewarm(db) == status(db).sent_vectors == 35000


def test_only_the_status_is_open_to_everyone(server, warm):
    warm.sql("CREATE ROLE guest LOGIN")
    guest = server.connect("guest")
    assert status(guest).state == "running"
    assert guest.error("SELECT vamana_gpu_stop_service()").sqlstate == "42501"
    assert "function" in guest.error("SELECT vamana_gpu_prewarm('items_v')").message
    warm.sql("GRANT EXECUTE ON FUNCTION vamana_gpu_prewarm TO guest")
    assert "table" in guest.error("SELECT vamana_gpu_prewarm('items_v')").message
    assert guest.error("SET vamana_gpu.service_timeout = 1").sqlstate == "42501"


def auto_asks(db, query=WIDE_QUERY, k=200, table="items"):
    expected = search(db, "cpu", query, k=k, table=table)
    before = status(db).requests
    db.sql("RESET vamana_gpu.rerank_device")
    assert nearest(db, query, k=k, table=table) == expected
    return status(db).requests > before


def test_auto_asks_only_for_deep_scans_of_resident_toasted_vectors(server):
    # The lengths differ, so that the codes tell the first few rows from the rest.
    db = indexed(server.connect(), normal(ROWS, TOASTED_DIMS) * (5 + normal(ROWS, 1, 1)))
    indexed(db, normal(ROWS, DIMS), table="narrow")
    assert not auto_asks(db)
    assert status(db).starts == 0

    prewarm(db, "narrow_v")
    assert not auto_asks(db, QUERY, table="narrow")
    assert not auto_asks(db)
    prewarm(db)
    assert auto_asks(db)
    assert not auto_asks(db, k=3)

    db.sql("REINDEX INDEX items_v")
    assert not auto_asks(db)
    prewarm(db)
    db.sql("SELECT vamana_gpu_stop_service()")
    assert not auto_asks(db)
    assert (status(db).state, status(db).starts) == ("stopped", 1)


def test_auto_asks_from_the_first_row_after_a_deep_scan(server):
    db = indexed(server.connect(), normal(ROWS, TOASTED_DIMS))
    prewarm(db)
    for read_locally in (True, False):
        before = status(db).cpu_rows
        nearest(db, WIDE_QUERY, k=200)
        assert (status(db).cpu_rows > before) == read_locally


def test_auto_gives_up_on_an_index_that_no_longer_fits(server):
    db = indexed(server.connect(), normal(25, TOASTED_DIMS))
    db.set("vamana_gpu.gpu_memory_limit", "64kB")
    assert prewarm(db) == 25
    db.copy("items", normal(ROWS, TOASTED_DIMS, 1), 25)
    asked = [auto_asks(db) for _ in range(12)]
    assert asked[0]
    assert not asked[-1]


def test_a_snapshot_older_than_the_index_makes_no_old_value_resident(server):
    db, old, query = server.connect(), server.connect(), normal(1, DIMS, 1)[0]
    create_table(db, normal(60, DIMS))
    db.sql("SELECT pg_advisory_lock(1)")
    old.start("SELECT pg_advisory_lock(1), vamana_gpu_prewarm('items_v'::text::regclass)")
    wait_until(lambda: db.one("SELECT count(*) FROM pg_locks WHERE NOT granted"), "the snapshot")
    db.sql(f"UPDATE items SET v = {literal(query)} WHERE id = 7")
    create_index(db)
    db.sql("SELECT pg_advisory_unlock(1)")
    old.finish()
    check_devices_agree(db, query, k=5)
