"""An index that an earlier release stored opens whole, answers rightly and can be changed."""

import lzma

import pytest
from index_file import IndexFile
from stored import CASES, COLUMNS, FOLDER, FORMAT_2_CASES

from harness import flush, index_info, uses_index

VERIFY = "SELECT vamana_gpu_verify('items_v', true)"
FILES = [
    pytest.param(
        case,
        version / f"{case.name}.xz",
        id=f"{version.name}-{case.name}",
        marks=[pytest.mark.pgvector_0_7] * case.needs_pgvector_0_7,
    )
    for version in sorted(FOLDER.iterdir())
    for case in CASES + FORMAT_2_CASES * (version.name != "1")
]

pytestmark = pytest.mark.settings({"enable_seqscan": "off", "vamana_gpu.search_list_size": 14})


def distances(db, case, row, where="true", limit=10):
    """From a row to its nearest, by the index and by a sort."""
    distance = f"v {case.operator} '{db.one(f'SELECT v FROM items WHERE id = {row}')}'"
    statement = f"SELECT {distance} FROM items WHERE {where} AND v IS NOT NULL ORDER BY"
    assert uses_index(db, f"{statement} 1 LIMIT {limit}")
    return [db.column(f"{statement} {key} LIMIT {limit}") for key in (1, f"({distance}) + 0")]


@pytest.mark.parametrize(("case", "file"), FILES)
def test_a_stored_index_works(cluster, case, file):
    path = case.make(cluster)
    assert (FOLDER / str(IndexFile(path.read_bytes()).meta["format_version"])).is_dir()
    path.write_bytes(lzma.decompress(file.read_bytes()))
    cluster.start()
    db = cluster.connect()
    db.sql(VERIFY)

    found, swept = 0, 0
    for row in range(10, 810, 20):
        ours, exact = distances(db, case, row)
        found += sum(each <= exact[-1] for each in ours)
        swept += db.one("SELECT swept FROM vamana_gpu_last_scan()")
    assert found >= 360
    assert swept <= 4

    for column in [f"a_{kind}" for kind in COLUMNS if case.has_columns]:
        same = f"{column} = (SELECT {column} FROM items WHERE id = 20)"
        ours, exact = distances(db, case, 20, same, limit=900)
        assert ours == exact

    # A copy joins its original only if it gets the very bytes that were stored. That takes the
    # same centre, and format 1 does not say which that is.
    chained = index_info(db, "chained_rows")
    db.sql(f"INSERT INTO items {case.rows('generate_series(1710, 2510, 20)')}")
    db.sql(VERIFY)
    flush(db)
    assert file.parent.name == "1" or index_info(db, "chained_rows") >= chained + 20
    db.sql("DELETE FROM items WHERE id % 4 = 0")
    db.sql("VACUUM items")
    db.sql(VERIFY)


def test_room_for_edge_codes_is_wiped_and_survives_a_merge(cluster):
    """Those codes tell where deleted rows lay."""
    case = next(each for each in CASES if "edge_codes" in each.options)
    path = case.make(cluster)
    path.write_bytes(lzma.decompress((FOLDER / "1" / f"{case.name}.xz").read_bytes()))

    def has_codes():
        index = IndexFile(path.read_bytes())
        slots = [index.data[each.start :][: index.slot_size] for each in index.nodes.values()]
        return any(any(slot[index.node_size :]) for slot in slots)

    assert has_codes()
    cluster.start()
    db = cluster.connect()
    assert index_info(db, "edge_bits") == 64
    assert "format 1" in db.one("SELECT reindex_reason FROM vamana_gpu_info('items_v')")
    db.sql(f"INSERT INTO items {case.rows('generate_series(1001, 3000)')}")
    db.sql("DELETE FROM items WHERE id % 4 = 0")
    db.sql("VACUUM items")
    db.sql(VERIFY)
    ours, exact = distances(db, case, 21)
    assert ours == exact
    cluster.stop()
    assert not has_codes()
