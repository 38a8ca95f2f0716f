"""Rows are found from the moment of their insert, in whichever segment they then come to be."""

import numpy as np
import pytest
from index_file import IndexFile, file_bytes

from harness import (
    METRICS,
    check_index,
    create_index,
    create_table,
    flush,
    host,
    index_info,
    last_scan,
    literal,
    nearest,
    recall,
)
from harness.datasets import embed
from harness.exact import Truth, distances

pytestmark = pytest.mark.settings({"vamana_gpu.search_list_size": 40, "enable_seqscan": "off"})

# The rows of the oldest segment, of a younger one, and those that stay pending.
OLD, YOUNG, PENDING = 9000, 1500, 500


def make_three_parts(db, base, metric=METRICS[0], **options):
    create_table(db, base[:OLD])
    create_index(db, metric, **options)
    db.copy("items", base[OLD : OLD + YOUNG], OLD)
    flush(db)
    db.copy("items", base[OLD + YOUNG :], OLD + YOUNG)
    assert (index_info(db, "segments"), index_info(db, "pending_rows")) == (2, PENDING)


@pytest.mark.parametrize("metric", METRICS, ids=str)
def test_a_search_finds_the_rows_of_every_part(engine_db, metric):
    db, data = engine_db, embed(OLD + YOUNG + PENDING, 48, queries=60)
    make_three_parts(db, data.base, metric)
    check_index(db, metric)
    assert recall(db, data.queries, metric) >= 0.95
    for row in range(OLD + YOUNG, len(data.base), 25):
        best = np.argmin(distances(data.base, data.base[row], metric))
        assert row in nearest(db, data.base[row], metric) or best != row
        assert not last_scan(db, "swept")


@pytest.mark.parametrize("part", [slice(OLD, OLD + YOUNG), slice(OLD + YOUNG, None)], ids=str)
def test_recall_holds_where_all_the_neighbours_are_new(engine_db, part):
    db, data = engine_db, embed(OLD + YOUNG + PENDING, 96, queries=60)
    data.base[part] += 3
    make_three_parts(db, data.base)
    assert recall(db, data.queries + 3) >= 0.98
    assert recall(db, data.queries + 3, k=30) >= 0.98


def test_filters_limits_batches_and_the_service_see_every_part(cluster, new_cluster, engine_db):
    data = embed(OLD + YOUNG + PENDING, 48, queries=20)
    make_three_parts(engine_db, data.base, columns=["(id % 3)", "(id % 500)"])
    standby = new_cluster(primary=cluster)
    standby.catch_up(cluster)
    rows = range(OLD + YOUNG + 7, len(data.base), 60)
    array = f"ARRAY[{', '.join(literal(data.base[row]) for row in rows)}]::vector[]"

    for db in (cluster.connect(), standby.connect()):
        db.set("vamana_gpu.emulate_gpu", bool(host.why_no_gpu()))
        for device in ("cpu", "gpu"):
            db.set("vamana_gpu.rerank_device", device)
            for row in rows:
                query = data.base[row]
                near = f"v <-> {literal(query)} < 1e-3"
                assert nearest(db, query, where=near) == [row]
                assert nearest(db, query, where=f"id % 500 = {row % 500}")[0] == row
                assert nearest(db, query, where=f"id % 3 = {row % 3}")[0] == row
                assert row not in nearest(db, query, where=f"id % 3 = {(row + 1) % 3}")
                assert (last_scan(db, "swept"), last_scan(db, "device")) == (False, device)
            for exact in ("false", "true"):
                found = f"vamana_gpu_search('items_v', {array}, 1, {exact}) s"
                ids = f"SELECT id FROM {found} JOIN items ON items.ctid = s.tid ORDER BY 1"
                assert db.column(ids) == [*rows]


def test_a_scan_that_began_before_a_merge_loses_and_repeats_no_row(cluster, engine_db):
    db, data = engine_db, embed(OLD + YOUNG + PENDING + 2000, 16, queries=4)
    data.base[::40] = data.base[OLD]
    make_three_parts(db, data.base[:-2000])
    reader = cluster.connect()
    reader.sql("SET vamana_gpu.strict_order = off; BEGIN")
    firsts = []
    for number, query in enumerate([*data.queries, data.base[OLD]]):
        ordered = f"SELECT id FROM items ORDER BY v <-> {literal(query)}"
        firsts.append(reader.column(f"DECLARE c{number} CURSOR FOR {ordered}; FETCH 5 c{number}"))
        assert not last_scan(reader, "swept")
    db.copy("items", data.base[-2000:], 20000)
    flush(db)
    assert index_info(db, "segments") == 1
    for number, first in enumerate(firsts):
        rest = reader.column(f"FETCH ALL c{number}")
        assert sorted(first + rest) == [*range(OLD + YOUNG + PENDING)]


@pytest.mark.parametrize("seed", range(3))
def test_batches_of_any_sizes_leave_few_segments_and_a_builds_recall(db, seed):
    rng, data = np.random.default_rng(seed), embed(20000, 48, seed, queries=100)
    create_table(db, data.base[:0])
    create_index(db, degree=16)
    ends = [*np.sort(20000 - rng.choice(11000, 7, replace=False)), 20000]
    for first, end in zip([0, *ends], ends, strict=False):
        db.copy("items", data.base[first:end], first)
        flush(db)
        assert index_info(db, "segments") <= 2
        assert index_info(db, "pending_rows") == index_info(db, "unreachable_nodes") == 0
    check_index(db)
    loaded = recall(db, data.queries)
    db.sql("REINDEX INDEX items_v")
    assert loaded >= recall(db, data.queries) - 0.015


@pytest.mark.parametrize("dims", [16, 48], ids=["exact", "coded"])
def test_copies_that_arrive_in_different_batches_end_in_one_list(engine_db, dims):
    db, base = engine_db, embed(14000, dims).base
    base[[5, 6, 7, 9005, 9006, 9007]] = base[5]
    base[[20, 9020]] = base[20]
    base[[30, 9030, 9031]] = base[30]
    create_table(db, base[:OLD])
    create_index(db)
    db.copy("items", base[OLD:10000], OLD)
    flush(db)
    assert (index_info(db, "segments"), index_info(db, "chained_rows")) == (2, 2 + 2 + 1)
    db.sql("DELETE FROM items WHERE id = 9005")
    db.sql("VACUUM (INDEX_CLEANUP on) items")
    db.copy("items", base[10000:], 10000)
    flush(db)
    assert (index_info(db, "segments"), index_info(db, "chained_rows")) == (1, 4 + 1 + 2)
    check_index(db)
    assert sorted(nearest(db, base[5], k=5)) == [5, 6, 7, 9006, 9007]
    assert not last_scan(db, "swept")


def test_rows_in_scattered_free_slots_are_found(cluster, engine_db):
    """The free slots are too far apart to share extents, and too many for the directory."""
    db, data = engine_db, embed(9000, 16, queries=30)
    create_table(db, data.base[:8000])
    create_index(db, degree=200, build_list_size=16)
    index = IndexFile(file_bytes(cluster, db))
    rows = [node for node in index.nodes.values() if node["row_offset"]]
    tids = {node.block: f'"({node["row_block"]},{node["row_offset"]})"' for node in rows}
    assert len(tids) > 800
    db.sql(f"DELETE FROM items WHERE ctid = ANY ('{{{','.join([*tids.values()][::4])}}}')")
    db.sql("VACUUM (INDEX_CLEANUP on) items")
    db.set("vamana_gpu.search_list_size", 10)
    db.copy("items", data.base[8000:], 8000)
    assert IndexFile(file_bytes(cluster, db)).meta["extent_count"] > 200
    check_index(db)
    for row in range(8000, 9000, 20):
        assert nearest(db, data.base[row], k=1) == [row]
        assert not last_scan(db, "swept")
    flush(db)
    assert IndexFile(file_bytes(cluster, db)).meta["extent_count"] == 0
    answers = [nearest(db, query) for query in data.base[8000:8030]]
    assert Truth(data.base, data.base[8000:8030], 1).recall([row[:1] for row in answers]) >= 0.95


def test_an_insert_writes_little_more_than_its_record(engine_db):
    db, base = engine_db, embed(4000, 768).base
    create_table(db, base[:3000])

    def wal_of_copy():
        before = db.one("SELECT pg_current_wal_insert_lsn()")
        db.copy("items", base[3000:], 3000)
        return db.one(f"SELECT pg_current_wal_insert_lsn() - '{before}'") / 1000

    bare = wal_of_copy()
    create_index(db)
    assert 400 < wal_of_copy() - bare < 1300
