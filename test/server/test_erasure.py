"""After DELETE and VACUUM, an index's file holds nothing of the deleted rows."""

import lzma

import numpy as np
import pytest
from index_file import BLOCK, CENTRE_PAGE, FREE, HEADER, NULL_PAGE, IndexFile, file_bytes
from stored import CASES, FOLDER

from harness import check_index, create_index, create_table, index_info
from harness.datasets import embed

VACUUM = "VACUUM (INDEX_CLEANUP on) items"
ACCOUNT = "md5(id::text)::uuid"


def stopped_file(cluster, db):
    """An unlogged index reaches its file only at a shutdown."""
    path = cluster.data / db.one("SELECT pg_relation_filepath('items_v')")
    cluster.restart()
    return path.read_bytes()


def words_of(content):
    return np.frombuffer(content, np.uint32)


def keys_left(content, accounts):
    """How many of these uuids have their first two words side by side in the file."""
    words = words_of(content).astype(np.uint64)
    pairs = words[:-1] << np.uint64(32) | words[1:]
    wanted = np.array([int(each.replace("-", "")[:16], 16) for each in accounts], np.uint64)
    return int(np.isin(wanted, pairs).sum())


def codes_of(index, ids_by_tid):
    """The radius, scale and code of each of these rows."""
    return [
        bytes(index.data[node.start + 20 : node.start + node.places["value0"][0]])
        for node in index.nodes.values()
        if f"({node['row_block']},{node['row_offset']})" in ids_by_tid
    ]


@pytest.mark.parametrize("kind", ["", "UNLOGGED"])
@pytest.mark.parametrize("dims", [8, 48])
@pytest.mark.parametrize("built", [True, False])
def test_no_code_or_filter_value_of_a_deleted_row_stays(cluster, engine_db, kind, dims, built):
    """The rows that go include the first, vertices with duplicates, NULLs and most separators."""
    db, base = engine_db, embed(5000, dims).base
    base[4000:] = base[np.arange(1000) % 50]
    create_table(db, base if built else base[:0], kind=kind)
    create_index(db, columns=[f"({ACCOUNT})"], degree=8)
    if not built:
        db.copy("items", base)
    db.sql("INSERT INTO items SELECT -i, NULL FROM generate_series(1, 900) i")
    doomed = "id % 10 <> 9 AND id < 4000"
    accounts = db.column(f"SELECT {ACCOUNT} FROM items WHERE {doomed}")
    tids = set(db.column(f"SELECT ctid FROM items WHERE {doomed} AND id >= 50"))

    before = stopped_file(cluster, db)
    codes = codes_of(IndexFile(before), tids)
    assert (keys_left(before, accounts), len(codes)) == (len(accounts), len(tids))
    db = cluster.connect()
    db.sql(f"DELETE FROM items WHERE {doomed}")
    db.sql(VACUUM)
    check_index(db)
    after = stopped_file(cluster, db)
    assert keys_left(after, accounts) == 0
    assert not any(code in after for code in codes[::7])


def test_separators_at_every_level_lose_their_deleted_keys(cluster, engine_db):
    """So few rows go that no page is merged."""
    db = engine_db
    create_table(db, np.ones((150000, 2), np.float32))
    create_index(db, columns=[f"({ACCOUNT})"], degree=4)
    ranked = f"SELECT id, row_number() OVER (ORDER BY {ACCOUNT}) AS n FROM items"
    first_on_leaf = f"id IN (SELECT id FROM ({ranked}) r WHERE n % 406 = 1)"
    accounts = db.column(f"DELETE FROM items WHERE {first_on_leaf} RETURNING {ACCOUNT}")
    db.sql(VACUUM)
    assert keys_left(file_bytes(cluster, db), accounts) == 0
    db.sql("SELECT vamana_gpu_verify('items_v', true)")


def centres_of(index):
    dims = index.meta["dims"]
    pages = [page for page in index.pages if page["kind"] == CENTRE_PAGE]
    floats = b"".join(index.data[page.start :][HEADER : page["lower"]] for page in pages)
    return np.frombuffer(floats, np.float32).reshape(-1, dims)


def clusters(rng):
    return rng.normal(0, 100, (10, 48))[np.arange(1000) % 10] + rng.normal(size=(1000, 48))


def grid(rng):
    return np.outer(np.arange(1, 1002), np.ones(48))


def one_vector(rng):
    return np.tile(rng.normal(size=48), (1000, 1))


@pytest.mark.parametrize("make", [clusters, grid, one_vector])
def test_no_centre_is_a_rows_vector(cluster, engine_db, make_index, make):
    base = make(np.random.default_rng(1)).astype(np.float32)
    make_index(base)
    centres = centres_of(IndexFile(file_bytes(cluster, engine_db)))
    assert len(centres) > 0 or make is one_vector
    assert not {row.tobytes() for row in base} & {centre.tobytes() for centre in centres}


@pytest.mark.parametrize("dims", [48, 4100])
def test_an_emptied_index_holds_no_centre_and_no_record(cluster, engine_db, make_index, dims):
    db, rng = engine_db, np.random.default_rng(1)
    make_index(rng.normal(0, 100, (3, dims))[np.arange(150) % 3] + rng.normal(size=(150, dims)))
    before = centres_of(IndexFile(file_bytes(cluster, db)))
    db.sql("DELETE FROM items")
    db.sql(VACUUM)
    content = file_bytes(cluster, db)
    assert len(before) >= 3
    assert index_info(db, "centres") == 0
    assert not np.isin(before.view(np.uint32), words_of(content[BLOCK:])).any()
    assert_free_slots_are_blank(IndexFile(content))


def assert_free_slots_are_blank(index):
    free = [node for node in index.nodes.values() if node["flags"] == FREE]
    assert free
    assert not any(any(index.data[node.start + 12 :][: index.node_size - 12]) for node in free)


def open_format_1(cluster, case):
    case.make(cluster).write_bytes(lzma.decompress((FOLDER / f"1/{case.name}.xz").read_bytes()))
    cluster.start()
    return cluster.connect()


def test_the_first_vacuum_of_format_1_wipes_what_earlier_ones_left(cluster):
    db = open_format_1(cluster, CASES[0])
    with pytest.raises(AssertionError):
        assert_free_slots_are_blank(IndexFile(file_bytes(cluster, db)))
    db.sql("VACUUM items")
    db.sql("SELECT vamana_gpu_verify('items_v', true)")
    index = IndexFile(stopped_file(cluster, db))
    assert index.meta["format_version"] == 2
    assert_free_slots_are_blank(index)


@pytest.mark.parametrize("cure", ["REINDEX INDEX items_v", "DELETE FROM items"])
def test_format_1_centres_that_are_rows_are_a_reason_to_reindex(cluster, cure):
    db = open_format_1(cluster, CASES[1])
    reason = "SELECT reindex_reason FROM vamana_gpu_info('items_v')"
    for step in ("SELECT", VACUUM):
        db.sql(step)
        assert "centres that are rows' vectors" in db.one(reason)
    db.sql(cure)
    db.sql(VACUUM)
    assert db.one(reason) is None


@pytest.mark.settings({"ignore_checksum_failure": "on"})
def test_the_first_vacuum_of_format_1_wipes_the_end_of_an_unlogged_list(cluster):
    path = CASES[0].make(cluster)
    index = IndexFile(lzma.decompress((FOLDER / f"1/{CASES[0].name}.xz").read_bytes()))
    page = index.page(NULL_PAGE)
    index.data[page.start + page["lower"] : page.start + page["lower"] + 9] = b"left over"
    path.write_bytes(index.data)
    cluster.start()
    db = cluster.connect()
    db.sql("VACUUM items")
    assert b"left over" not in stopped_file(cluster, db)


def test_one_row_goes_although_vacuum_bypasses_the_indexes(cluster, engine_db):
    db, base = engine_db, embed(8000, 32).base
    create_table(db, base)
    create_index(db)
    for row in (7, 5000):
        db.sql(f"DELETE FROM items WHERE id = {row}")
        assert base[row].tobytes() in file_bytes(cluster, db)
        db.notices.clear()
        db.sql("VACUUM (VERBOSE) items")
        assert any("index scan bypassed" in notice.message for notice in db.notices)
        assert base[row].tobytes() not in file_bytes(cluster, db)
    db.sql(VACUUM)
    db.copy("items", -base[:5], 8000)  # these take the dead rows' TIDs
    check_index(db)


@pytest.mark.parametrize("scale", [300, 1e6])
def test_no_centre_points_the_way_of_an_outlier(cluster, engine_db, make_index, scale):
    base = np.random.default_rng(1).normal(size=(1000, 64)).astype(np.float32)
    base[3] *= scale
    make_index(base)
    centres = centres_of(IndexFile(file_bytes(cluster, engine_db)))
    cosines = centres @ base[3] / np.linalg.norm(centres, axis=1) / np.linalg.norm(base[3])
    assert cosines.max() < 0.5
