"""vamana_gpu_search() by an index's resident graph is as right as by scans, whatever changes."""

import lzma
import os
import re
import signal

import numpy as np
import pytest
from service import CLASSES, ODD, ODD_CLASS, normal, status
from stored import CASES, FOLDER

from harness import INNER_PRODUCT, L2, SqlError, create_index, create_table, literal, wait_until
from harness.datasets import embed
from harness.table import flush, index_info

ROWS, DIMS = 4000, 48
SMALL = {"degree": 12, "build_list_size": 24}
DATA = embed(ROWS + 1000, DIMS, queries=40)
QUERIES = "(SELECT array_agg(v ORDER BY id) FROM asked)"
PREWARM = "SELECT vamana_gpu_prewarm_graph('items_v'), vamana_gpu_prewarm('items_v')"


def loaded(server, rows=DATA.base[:ROWS], metric=L2, queries=DATA.queries, columns=()):
    db = server.connect()
    db.sql(ODD_CLASS)
    create_table(db, rows)
    db.sql("ALTER TABLE items SET (autovacuum_enabled = off)")
    create_index(db, metric, columns=columns, **SMALL)
    create_table(db, queries, "asked")
    return settled(db)


def settled(db):
    db.sql("SET vamana_gpu.recall = 0.9; SET client_min_messages = debug1")
    return db


def call(k=10, exact=False, ties="first"):
    return f"vamana_gpu_search('items_v', {QUERIES}, {k}, {exact}, '{ties}')"


def batch(db, device="gpu", **options):
    """The rows, how many queries the resident graph answered, and how many pages it was sent."""
    db.set("vamana_gpu.rerank_device", device)
    db.notices.clear()
    rows = db.sql(f"SELECT * FROM {call(**options)}")
    answered = re.findall(r"answered (\d+) queries by the graph that is resident", str(db.notices))
    sent = re.findall(r"sent (\d+) of the graph's", str(db.notices))
    return rows, sum(map(int, answered)), sum(map(int, sent))


def recall(rows, exact):
    last = {query: distance for query, _, _, distance in exact}
    return sum(distance <= last[query] for query, _, _, distance in rows) / len(exact)


def check(db, operator="<->", least=36, device="gpu", **options):
    """Rows are visible, distinct, in order and at their distances, with about a scan's recall."""
    rows, answered, sent = batch(db, device, **options)
    exact = batch(db, "cpu", **options, exact=True)[0]
    assert answered >= least
    assert [row[:2] for row in rows] == [row[:2] for row in exact]
    assert len({(query, tid) for query, _, tid, _ in rows}) == len(rows)
    assert rows == sorted(rows, key=lambda row: (row[0], row[3]))
    given = ", ".join(
        f"({query}, '{tid}'::tid, {at})" for at, (query, _, tid, _) in enumerate(rows)
    )
    assert [row[3] for row in rows] == db.column(
        f"SELECT (SELECT items.v {operator} asked.v FROM items, asked"
        f" WHERE items.ctid = tid AND asked.id = query - 1)"
        f" FROM (VALUES {given}) AS given (query, tid, place) ORDER BY place"
    )
    assert recall(rows, exact) >= recall(batch(db, "cpu", **options)[0], exact) - 0.03
    return sent


def first_ids(db):
    db.set("vamana_gpu.rerank_device", "gpu")
    found = f"{call()} JOIN items ON ctid = tid"
    return db.column(f"SELECT id FROM {found} WHERE rank = 1 ORDER BY query")


def pages_of_update(db):
    """How many pages it takes to bring the resident graph up to date."""
    fetched = "SELECT pg_stat_get_xact_blocks_fetched('items_v'::regclass)"
    db.sql("BEGIN")
    before = db.one(fetched)
    assert db.one("SELECT vamana_gpu_prewarm_graph('items_v')")
    pages = db.one(fetched) - before
    db.sql("COMMIT")
    return pages


@pytest.mark.pgvector_0_7
def test_each_type_is_searched_with_its_vectors_resident_or_not(server):
    db = settled(server.connect())
    create_table(db, DATA.base[:3000])
    create_table(db, DATA.queries, "asked")
    for turn, (kind, name, operator) in enumerate(CLASSES[i] for i in (1, 7, 9)):
        cast = "binary_quantize(v - mean)" if kind == "bit" else "v"
        for table in ("items", "asked") if turn > 0 else ():
            cast = cast.replace("mean", f"{literal(DATA.base.mean(0))}::halfvec")
            db.sql(f"ALTER TABLE {table} ALTER v TYPE {kind}({DIMS}) USING {cast}")
        db.sql(
            f"CREATE INDEX items_v ON items USING vamana_gpu (v {kind}_{name}_ops)"
            " WITH (degree = 12, build_list_size = 24)"
        )
        db.set("vamana_gpu.search_list_size", 40)
        check(db, operator, least=30)
        from_the_table = batch(db)[0]
        db.sql(PREWARM)
        assert batch(db)[0] == from_the_table
        db.sql("DROP INDEX items_v")


def test_the_effort_follows_the_settings(server):
    db = loaded(server, metric=ODD, columns=["id"])
    exact = batch(db, "cpu", exact=True)[0]

    def recall_at(name, value):
        db.set(f"vamana_gpu.{name}", value)
        check(db, ODD.operator, least=30)
        return recall(batch(db)[0], exact)

    check(db, ODD.operator, k=40, least=30)
    assert recall_at("recall", 0.6) < 0.95 <= recall_at("recall", 0.97)
    assert recall_at("search_list_size", 10) < 0.95 <= recall_at("search_list_size", 100)


def test_new_rows_are_found_while_they_wait_and_once_they_are_linked(server):
    db = loaded(server)
    pages = check(db)
    assert check(db) == 0
    db.copy("items", DATA.queries, 10000)
    assert index_info(db, "pending_rows") == 40
    assert 0 < check(db) < pages / 10
    assert first_ids(db) == list(range(10000, 10040))

    db.copy("items", DATA.base[ROWS:], 20000)
    flush(db)
    check(db)
    db.copy("items", DATA.queries + 1, 30000)
    db.sql("UPDATE asked SET v = items.v FROM items WHERE items.id = asked.id + 30000")
    assert first_ids(db) == list(range(30000, 30040))

    db.sql("REINDEX INDEX items_v")
    assert check(db, least=0) > pages
    db.sql("TRUNCATE items")
    assert batch(db) == ([], 0, 0)


def test_each_segment_and_duplicate_list_is_searched(server):
    rows = embed(9000, 8, queries=40)
    db = loaded(server, rows.base, queries=rows.queries)
    db.sql(PREWARM)
    db.copy("items", np.concatenate([rows.queries[:20]] * 13 + [rows.base[:900] * 1.1]), 10000)
    flush(db)
    assert index_info(db, "segments") == 2
    assert index_info(db, "chained_rows") == 240
    check(db)
    for ties in ("first", "last"):
        found = batch(db, ties=ties)[0]
        assert found[:200] == batch(db, "cpu", ties=ties, exact=True)[0][:200]


def test_after_linking_an_update_reads_few_pages_and_misses_none(server):
    """New rows fill freed slots and new pages, and each job takes the segment of the last."""
    rows = embed(9600, 8, queries=40)
    db = loaded(server, rows.base[:9000], queries=rows.queries)
    db.sql("DELETE FROM items WHERE id % 1500 = 0")
    db.sql("VACUUM (INDEX_CLEANUP on) items")
    pages = pages_of_update(db)
    for turn in range(2):
        db.copy("items", rows.queries[20 * turn :][:20], 10000 + 20 * turn)
        db.copy("items", rows.base[9000 + 300 * turn :][:300], 20000)
        flush(db)
        assert index_info(db, "segments") == 2
        assert pages_of_update(db) < pages / 5
    assert first_ids(db) == list(range(10000, 10040))
    updated = batch(db, k=30)[0]
    db.sql("SELECT vamana_gpu_stop_service()")
    assert batch(db, k=30)[0] == updated


def test_deleted_rows_lower_no_recall_and_their_tids_bring_no_old_distance(server):
    db = loaded(server)
    db.sql(PREWARM)
    old = settled(server.connect())
    old.sql("BEGIN ISOLATION LEVEL REPEATABLE READ")
    old.sql("SELECT FROM asked")
    db.sql("DELETE FROM items WHERE id % 3 = 0; UPDATE items SET id = -id WHERE id % 50 = 1")
    check(db, least=30)
    check(old)
    old.sql("COMMIT")
    db.sql("VACUUM items")
    check(db)

    # The loss of a duplicate changes no segment, and a NULL is in no directory.
    db.copy("items", DATA.queries[[0] * 3], 10000)
    db.sql(f"REINDEX INDEX items_v; {PREWARM}")
    (tid,) = db.column("DELETE FROM items WHERE id = 10001 RETURNING ctid")
    db.sql("VACUUM (INDEX_CLEANUP on) items")
    assert tid in db.column(
        "INSERT INTO items SELECT -1, NULL FROM generate_series(1, 10000) RETURNING ctid"
    )
    check(db)


def test_a_vacuum_that_fails_before_its_cleanup_leaves_no_old_distance(server):
    """The cleanup of the older index comes first, and summarises the new rows."""
    db = settled(server.connect())
    create_table(db, DATA.base[:ROWS])
    create_table(db, DATA.queries, "asked")
    db.sql("""
        ALTER TABLE items SET (autovacuum_enabled = off);
        CREATE FUNCTION divided(id bigint) RETURNS bigint IMMUTABLE LANGUAGE plpgsql
            AS $$BEGIN RETURN id / current_setting('test.divisor')::int; END$$;
        SET test.divisor = 1;
        CREATE INDEX ON items USING brin (divided(id)) WITH (pages_per_range = 1)""")
    db.copy("items", DATA.base[ROWS:][:200], ROWS)
    create_index(db, L2, **SMALL)
    db.sql(PREWARM)
    tids = db.column(f"DELETE FROM items WHERE id = ANY (ARRAY{first_ids(db)}) RETURNING ctid")
    db.sql("SET test.divisor = 0")
    with pytest.raises(SqlError, match="division by zero"):
        db.sql("VACUUM (INDEX_CLEANUP on, PARALLEL 0) items")
    db.sql("SET test.divisor = 1")
    moved = db.column("UPDATE items SET id = -id, v = NULL WHERE id % 10 = 0 RETURNING ctid")
    assert set(tids) & set(moved)
    check(db, least=30)


def test_an_unchanged_index_of_format_1_is_read_only_once(server):
    case = CASES[0]
    path = case.make(server, "TABLE")
    path.write_bytes(lzma.decompress((FOLDER / f"1/{case.name}.xz").read_bytes()))
    server.start()
    db = settled(server.connect())
    db.sql("CREATE TABLE asked AS SELECT id / 20 AS id, v FROM items WHERE id % 20 = 10")
    db.set("vamana_gpu.search_list_size", 10)
    pages = check(db, case.operator)
    assert pages_of_update(db) < pages / 2


def test_inner_products_that_overflow_are_not_passed_over(server):
    rows = (normal(2530, DIMS) * np.geomspace(1e17, 1e20, 2530)[:, None]).astype(np.float32)
    db = loaded(server, rows[np.arange(2530) % 80 > 0], INNER_PRODUCT, rows[::80])
    db.set("vamana_gpu.search_list_size", 30)
    exact = batch(db, "cpu", exact=True)[0]
    assert recall(batch(db)[0], exact) >= recall(batch(db, "cpu")[0], exact) - 0.03


def test_zero_vectors_come_where_a_sort_puts_them(server):
    queries = np.concatenate([-DATA.queries[:3], DATA.queries[:5], np.zeros((1, DIMS), np.float32)])
    rows = DATA.base[:ROWS] + DATA.base.mean(0) * 3
    db = loaded(server, rows, INNER_PRODUCT, queries)
    db.set("vamana_gpu.search_list_size", 30)
    db.copy("items", np.zeros((2, DIMS), np.float32), 10000)
    check(db, INNER_PRODUCT.operator, least=5)
    assert first_ids(db)[:3] == [10000] * 3


def test_a_graph_counts_towards_the_limit_and_comes_before_vectors(server):
    db = loaded(server)
    db.set("vamana_gpu.gpu_memory_limit", "384kB")
    assert not db.one("SELECT vamana_gpu_prewarm_graph('items_v')")
    assert "could not load the graph" in str(db.notices)
    assert check(db, least=0) == 0

    db.sql("SELECT vamana_gpu_stop_service(); SET vamana_gpu.gpu_memory_limit = '1MB'")
    alone = db.one("SELECT vamana_gpu_prewarm('items_v')")
    assert check(db) > 0
    assert 0 < db.one("SELECT vamana_gpu_prewarm('items_v')") < 0.6 * alone
    assert check(db) == 0
    assert status(db).memory_used <= 1 << 20

    db.sql("CREATE INDEX other ON items USING vamana_gpu (v vector_cosine_ops) WITH (degree = 8)")
    assert db.one("SELECT vamana_gpu_prewarm('other')") == ROWS
    assert check(db) > 0


def test_a_standby_searches_what_it_has_replayed(server, new_cluster):
    db = loaded(server)
    standby = new_cluster(primary=server)
    standby.catch_up(server)
    reader = settled(standby.connect())
    pages = check(reader)
    db.copy("items", DATA.queries, 10000)
    for change in ("SELECT 1", "DELETE FROM items WHERE id % 100 = 50", "VACUUM items"):
        db.sql(change)
        standby.catch_up(server)
        assert check(reader) < pages or change == "VACUUM items"
        assert first_ids(reader) == list(range(10000, 10040))


def test_batches_beside_linking_and_vacuum_lose_no_row(server):
    db, writer = loaded(server), server.connect()
    db.copy("items", DATA.queries, 10000)
    db.set("vamana_gpu.search_list_size", 60)
    for turn in range(1, 3):
        writer.copy("items", DATA.base[ROWS + 300 * turn :][:300], 20000)
        writer.sql(f"DELETE FROM items WHERE id < {ROWS} AND id % 20 = {turn}")
        writer.start("VACUUM items")
        while True:
            assert first_ids(db) == list(range(10000, 10040))
            if not writer.running():
                break
        writer.finish()
        check(db)


def test_a_batch_outlives_the_service_unless_it_asked_for_the_gpu(server):
    """There are more queries than one launch takes."""
    rows = embed(3300, 8).base
    db = loaded(server, rows, queries=np.tile(rows, (4, 1)))
    db.set("vamana_gpu.search_list_size", 10)
    expected = batch(db, "cpu", k=1)[0]
    found, answered, _ = batch(db, k=1)
    assert answered > 2**20 // 80
    assert sum(row[3] == 0 for row in found) > 0.98 * len(found)
    for device in ("auto", "gpu"):
        db.sql(PREWARM)
        db.set("vamana_gpu.rerank_device", device)
        engine, watcher = status(db).engine_pid, server.connect()
        os.kill(engine, signal.SIGSTOP)
        db.start(f"SELECT * FROM {call(k=1)}")
        waits = f"SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = {db.pid}"
        wait_until(lambda: watcher.one(waits), "a request")  # noqa: B023
        os.kill(engine, signal.SIGKILL)
        if device == "auto":
            assert db.finish() == expected
        else:
            with pytest.raises(SqlError, match="could not search on the GPU"):
                db.finish()
        wait_until(lambda: status(db).state == "stopped", "the service to stop")
