"""Damage gives an error that names its block, and never a crash or an endless loop."""

import math
import random

import numpy as np
import pytest
from index_file import (
    BLOCK,
    CENTRE_PAGE,
    DEAD,
    DUPLICATE,
    FREE,
    FREE_CENTRE,
    HEADER,
    LIVE,
    META_PAGE,
    NODE_PAGE,
    NONE,
    NULL_PAGE,
    ROUTER,
    TREE_PAGE,
    UNLINKED,
    IndexFile,
)

from harness import COSINE, SqlError, create_index, create_table, literal
from harness.datasets import embed

CORRUPTED = "XX002"
ROWS = embed(400, 48).base
VERIFY = "SELECT vamana_gpu_verify('items_v', heapallindexed => true)"
SCAN = f"SELECT count(*) FROM (SELECT FROM items ORDER BY v <=> {literal(ROWS[0])}) AS ordered"

pytestmark = pytest.mark.settings(
    {
        "ignore_checksum_failure": "on",
        "enable_seqscan": "off",
        "statement_timeout": "30s",
        "vamana_gpu.search_list_size": 4,
        "vamana_gpu.build_device": "cpu",
    }
)


class Sample:
    """An index with every kind of page and record, whose files can be put back or replaced."""

    def __init__(self, cluster, copies=3, **options):
        self.cluster = cluster
        db = cluster.connect()
        create_table(db, np.vstack([ROWS, ROWS[[0] * copies], 0 * ROWS[:2]]))
        db.sql("INSERT INTO items SELECT -i, NULL FROM generate_series(1, 1500) i")
        create_index(db, COSINE, degree=8, **options)
        db.sql("DELETE FROM items WHERE id BETWEEN 100 AND 110")
        db.sql("VACUUM items")
        db.copy("items", -ROWS[:2], 500)
        db.sql(VERIFY)
        self.path, table = (
            cluster.data / db.one(f"SELECT pg_relation_filepath('{name}')")
            for name in ("items_v", "items")
        )
        cluster.stop()
        forks = [fork for path in (self.path, table) for fork in path.parent.glob(f"{path.name}*")]
        self.files = {path: path.read_bytes() for path in forks}

    def fresh(self):
        return IndexFile(self.files[self.path])

    def open(self, index):
        self.cluster.stop()
        for path, content in (self.files | {self.path: index.data}).items():
            path.write_bytes(content)
        self.cluster.start()
        return self.cluster.connect()


def put(fields, **values):
    """Returns the block that the error should name."""
    for name, value in values.items():
        fields[name] = value
    return fields.block


def edge_to(index, target):
    return put(index.node(LIVE), edge0=target)


def edge_to_centre_page(index):
    block = index.page(CENTRE_PAGE).number
    edge_to(index, block * index.per_page)
    return block


def cut_duplicate_list(index):
    *_, before, last = index.duplicate_list()
    put(before, next=NONE)
    return last.block


def put_stranger_in_duplicate_list(index):
    put(index.duplicate_list()[0], next=index.node(LIVE).number)
    return index.node(LIVE).block


def loop_duplicate_list(index):
    duplicate = index.duplicate_list()[-1]
    return put(duplicate, next=duplicate.number)


def lose_centre(index):
    page = index.page(CENTRE_PAGE)
    put(index.node(LIVE), centre=index.node(LIVE)["centre"] + 1)
    return page.block


def free_centre(index):
    put(index.page(CENTRE_PAGE), first_word=FREE_CENTRE)
    return index.page(NODE_PAGE).block


def kill_vertex_with_duplicates(index):
    vertex, *duplicates = index.duplicate_list()
    put(vertex, flags=DEAD, row_block=0, row_offset=0)
    return min(duplicate.block for duplicate in duplicates)


def hide_pending_row(index):
    put(index.meta, extent_first=1, extent_end=2)
    return index.node(LIVE | UNLINKED).block


def repeat_row(index):
    *_, one, other = index.duplicate_list()
    one, other = sorted((one, other), key=lambda node: (node["row_block"], node["row_offset"]))
    put(other, row_block=one["row_block"], row_offset=one["row_offset"])


# What is done to the file, and what the error then says.
DAMAGE = [
    (lambda f: put(f.meta, magic=1), "wrong magic number"),
    (lambda f: put(f.pages[0], kind=CENTRE_PAGE), "not a metapage"),
    (lambda f: put(f.meta, dims=47), "layout does not suit"),
    (lambda f: put(f.meta, metric=1), "layout does not suit"),
    (lambda f: put(f.meta, code_bits=3), "layout does not suit"),
    (lambda f: put(f.meta, entry_level=8), "entry has level 8"),
    (lambda f: put(f.meta, entry=f.node(FREE).number), "entry is not a node"),
    (lambda f: put(f.meta, segment_count=33), "counts of segments"),
    (lambda f: put(f.meta, extent_count=9), "counts of segments"),
    (lambda f: put(f.meta, generation=1), "counts of segments"),
    (lambda f: put(f.meta, last_generation=0), "out of order"),
    (lambda f: put(f.meta, extent_end=10**6), "extent of pending rows"),
    (lambda f: put(f.node(LIVE | UNLINKED), version=1), "neither linked nor listed"),
    (lambda f: put(f.node(LIVE), version=NONE), "neither linked nor listed"),
    (hide_pending_row, "neither linked nor listed"),
    (lambda f: put(f.meta, last_centre_block=0), "kind 3 was expected"),
    (lambda f: put(f.meta, null_with_room=NONE), "lost a page"),
    (lambda f: put(f.meta, null_first=f.page(NULL_PAGE)["next"]), "lost a page"),
    (lambda f: put(f.meta, null_first=0), "starts at the metapage"),
    (lambda f: put(f.page(NODE_PAGE), page_id=1), "frame is not valid"),
    (lambda f: put(f.page(NODE_PAGE), kind=9), "frame is not valid"),
    (lambda f: put(f.page(NODE_PAGE), lower=100), "frame is not valid"),
    (lambda f: put(f.page(NULL_PAGE), kind=META_PAGE, lower=HEADER + 88), "second metapage"),
    (lambda f: put(page := f.page(NULL_PAGE), next=page.number), "leads backwards"),
    (lambda f: put(f.page(NULL_PAGE), first_tid_offset=0), "invalid TID"),
    (lambda f: put(f.page(NULL_PAGE), first_tid_block=9), "outside the table"),
    (lambda f: put(f.page(CENTRE_PAGE), first_float=math.nan), "is not finite"),
    (free_centre, "is free"),
    (lose_centre, "missing from its page"),
    (lambda f: put(f.node(LIVE), centre=NONE), "centre of node"),
    (lambda f: put(f.node(LIVE), edge_count=9), "record of node"),
    (lambda f: put(f.node(LIVE), flags=3), "record of node"),
    (lambda f: put(f.node(LIVE), flags=DEAD), "record of node"),
    (lambda f: put(f.node(LIVE), radius=math.nan), "record of node"),
    (lambda f: put(f.node(LIVE), scale=-1), "record of node"),
    (lambda f: put(f.node(LIVE), length=0), "record of node"),
    (lambda f: put(f.node(FREE), row_offset=1), "record of node"),
    (lambda f: put(f.node(LIVE), row_block=10**6), "outside the table"),
    (lambda f: put(f.node(LIVE), row_block=0, row_offset=0), "live, but has no row"),
    (lambda f: edge_to(f, 10**7), "out of range"),
    (lambda f: edge_to(f, f.node(LIVE).number), "edge to itself"),
    (lambda f: edge_to(f, f.node(LIVE)["edge1"]), "two edges"),
    (lambda f: edge_to(f, f.node(FREE).number), "leads to free slot"),
    (lambda f: edge_to(f, f.duplicate_list()[1].number), "not to a node of level 0"),
    (lambda f: edge_to(f, f.node(LIVE | ROUTER).number), "not to a node of level 0"),
    (edge_to_centre_page, "kind 2 was expected"),
    (lambda f: put(f.node(LIVE | ROUTER), next=f.node(FREE).number), "leads to free slot"),
    (kill_vertex_with_duplicates, "not in the duplicate list"),
    (lambda f: put(f.node(LIVE | DUPLICATE), row_block=0, row_offset=0), "live, but has no row"),
    (lambda f: put(f.duplicate_list()[1], vertex_version=7), "not its duplicate"),
    (put_stranger_in_duplicate_list, "not its duplicate"),
    (cut_duplicate_list, "not in the duplicate list"),
    (loop_duplicate_list, "is a loop"),
]


def leaf(index, number):
    """Of the tree of ids, whose root is block 1."""
    return index.tree_page(index.tree_page(1)[f"word{3 * number + 2}"])


def lower_separator(index):
    put(index.tree_page(1), word3=index.tree_page(1)["word3"] - 5)
    return leaf(index, 0).block


def raise_separator(index):
    put(index.tree_page(1), word3=index.tree_page(1)["word3"] + 1)
    return leaf(index, 1).block


def change_key(index):
    put(index.nodes[leaf(index, 0)["word1"]], value1=1)
    return leaf(index, 0).block


def orphan_leaf(index):
    index.data += index.data[leaf(index, 0).start :][:BLOCK]
    return len(index.pages)


TREE_DAMAGE = [
    (lambda f: put(f.meta, filter_bytes=12), "layout does not suit"),
    (lambda f: put(f.tree_page(2), kind=CENTRE_PAGE), "kind 6 was expected"),
    (lambda f: put(f.tree_page(2), level=1), "does not suit its place"),
    (lambda f: put(f.tree_page(1), level=9), "does not suit its place"),
    (lambda f: put(f.tree_page(1), word2=1), "does not suit its place"),
    (lambda f: put(leaf(f, 1), tree=1), "does not suit its place"),
    (lambda f: put(leaf(f, 1), level=1), "does not suit its place"),
    (lambda f: put(leaf(f, 0), lower=HEADER + 28), "does not suit its place"),
    (lambda f: put(leaf(f, 0), word2=0), "entries are out of order"),
    (lambda f: put(leaf(f, 1), word0=0), "entries are out of order"),
    (lower_separator, "not below its page's bound"),
    (raise_separator, "entries are out of order"),
    (lambda f: put(leaf(f, 0), word1=10**7), "out of range"),
    (lambda f: put(leaf(f, 0), word1=f.node(FREE).number), "no row with that key"),
    (change_key, "no row with that key"),
    (orphan_leaf, "tree has lost a page"),
]
FILTERED = {"copies": 2000, "columns": ["id"]}


@pytest.mark.parametrize(("options", "cases"), [({}, DAMAGE), (FILTERED, TREE_DAMAGE)])
def test_each_check_of_verify_can_fire(cluster, options, cases):
    sample = Sample(cluster, **options)
    for number, (damage, said) in enumerate(cases):
        index = sample.fresh()
        block = damage(index)
        error = sample.open(index).error("SELECT vamana_gpu_verify('items_v')")
        assert (error.sqlstate, said in error.detail) == (CORRUPTED, True), (number, error)
        assert error.message == f'index "items_v" is damaged at block {block}', (number, error)
        assert "REINDEX" in error.hint


def test_verify_finds_an_exact_point_that_is_not_finite(cluster):
    sample = Sample(cluster, code_bits=32)
    index = sample.fresh()
    put(index.node(LIVE), first_float=math.inf)
    assert "is not finite" in sample.open(index).error(VERIFY).detail


def test_only_the_check_against_the_table_finds_lost_and_repeated_rows(cluster):
    sample = Sample(cluster)

    def lose_row(index):
        put(index.node(LIVE), flags=DEAD, row_block=0, row_offset=0)

    for damage, said in [(lose_row, "lacks row"), (repeat_row, "indexed more than once")]:
        index = sample.fresh()
        damage(index)
        db = sample.open(index)
        db.sql("SELECT vamana_gpu_verify('items_v')")
        error = db.error(VERIFY)
        assert error.sqlstate == CORRUPTED
        assert said in str(error)


def test_only_the_check_against_the_table_finds_lost_entries_and_wrong_values(cluster):
    sample = Sample(cluster, **FILTERED)

    def lose_entry(index):
        put(leaf(index, 0), lower=leaf(index, 0)["lower"] - 8)

    def change_value(index):
        index.data[index.page(NULL_PAGE).start + HEADER + 12] ^= 1

    for damage, said in [(lose_entry, "missing from a column's tree"), (change_value, "other val")]:
        index = sample.fresh()
        damage(index)
        db = sample.open(index)
        db.sql("SELECT vamana_gpu_verify('items_v')")
        error = db.error(VERIFY)
        assert (error.sqlstate, said in error.detail) == (CORRUPTED, True), error


def test_a_split_takes_no_page_that_a_damaged_free_list_names(cluster):
    sample = Sample(cluster, **FILTERED)
    for block in (1, leaf(sample.fresh(), 1).number, sample.fresh().page(NODE_PAGE).number):
        index = sample.fresh()
        put(index.meta, free_tree_page=block)
        error = sample.open(index).error("UPDATE items SET id = 1200 WHERE id BETWEEN 0 AND 50")
        assert "list of free pages" in error.detail


def test_unknown_format_version_advises_reindex_which_works(cluster):
    sample = Sample(cluster)
    index = sample.fresh()
    put(index.meta, format_version=99)
    db = sample.open(index)
    for statement in (SCAN, VERIFY, "INSERT INTO items VALUES (0, NULL)", "VACUUM items"):
        error = db.error(statement)
        assert error.message == 'index "items_v" has unknown format version 99'
        assert "REINDEX" in error.hint
    db.sql("REINDEX INDEX items_v")
    db.sql(VERIFY)


def test_what_a_crash_leaves_is_counted_and_mended_but_is_no_damage(cluster):
    sample = Sample(cluster)
    index = sample.fresh()
    put(index.meta, needs_cleanup=1)  # as a VACUUM that was cut short would cause
    index.data += bytes(2 * BLOCK)
    lonely = index.node(LIVE).number
    for node in index.nodes.values():
        edges = [node[f"edge{i}"] for i in range(node["edge_count"])]
        if lonely in edges:
            put(node, **{f"edge{edges.index(lonely)}": edges[-1]}, edge_count=len(edges) - 1)
    db = sample.open(index)

    db.sql(VERIFY)
    assert db.one("SELECT unreachable_nodes FROM vamana_gpu_info('items_v')") >= 1
    db.sql("VACUUM items")
    unreachable, free, size = db.sql(
        "SELECT unreachable_nodes, free_slots, bytes FROM vamana_gpu_info('items_v')"
    )[0]
    assert unreachable == 0

    # The free slots and the two empty pages take these, and their few routers.
    db.copy("items", ROWS[[5] * (free + index.per_page)], 1000)
    assert db.one("SELECT bytes FROM vamana_gpu_info('items_v')") == size
    db.sql(VERIFY)


def scramble(index, rng):
    """Most bytes are in codes, where any value is valid, so aim at the other fields too."""
    trees = [index.tree_page(page.number) for page in index.pages if page["kind"] == TREE_PAGE]
    kinds = [[index.meta], index.pages, *[[*index.nodes.values()]] * 8]
    for _ in range(rng.choice([1, 5] if trees else [1, 5, 100])):
        fields = rng.choice(trees or rng.choice(kinds))
        name = rng.choice([*fields.places])
        offset, kind = fields.places[name]
        if kind == "I" and rng.random() < 0.6:
            fields[name] = rng.choice([*index.nodes, fields.number, 0, NONE])
        else:
            index.data[fields.start + offset + rng.randrange(2)] ^= 1 << rng.randrange(8)
        index.data[rng.randrange(BLOCK, len(index.data))] = rng.randrange(256)


@pytest.mark.parametrize(
    "options",
    [{"code_bits": 4}, {"code_bits": 32}, FILTERED],
    ids=str,
)
def test_random_damage_gives_only_errors_about_damage(cluster, options):
    sample = Sample(cluster, **options)
    statements = [
        SCAN,
        SCAN.replace("ORDER BY", "WHERE id IN (1, 1100, 2300) ORDER BY"),
        f"INSERT INTO items SELECT id, v + {literal(ROWS[1])} FROM items WHERE id % 40 = 0",
        "UPDATE items SET id = id WHERE id < 30 AND id % 5 = 0",
        "DELETE FROM items WHERE id % 3 = 0",
        "VACUUM items",
        "SELECT * FROM vamana_gpu_info('items_v')",
        SCAN,
        VERIFY,
    ]
    errors = []
    for seed in range(40):
        index = sample.fresh()
        scramble(index, random.Random(seed))
        db = sample.open(index)
        for statement in statements:
            try:
                db.sql(statement)
            except SqlError as error:
                errors.append((seed, error))

    # XX001 is the buffer manager's word for a damaged page header.
    others = [(seed, e) for seed, e in errors if e.sqlstate not in (CORRUPTED, "XX001")]
    assert [(seed, e) for seed, e in others if "format version" not in e.message] == []
    assert len(errors) > 40
