"""Every type and metric goes through a build, INSERT, VACUUM, reranking and batch search.

The exact answers are those of pgvector's own operator, with no index. Builds go to the GPU if there
is one, and to the engine's CPU device otherwise.
"""

from dataclasses import dataclass

import numpy as np
import pytest
from rerank.service import CLASSES

from harness import Session, create_table, host, index_info, last_scan, uses_index
from harness.datasets import embed

pytestmark = pytest.mark.pgvector_0_7
EVERY_CLASS = pytest.mark.parametrize(
    ("kind", "metric", "operator"), CLASSES, ids=[f"{kind}_{name}" for kind, name, _ in CLASSES]
)
QUERIES = 20


@dataclass
class Search:
    """Top tens from `items`, for each row of `queries`. The key is an expression of {}."""

    db: Session
    operator: str
    key: str = "{}"
    may_sweep: bool = False

    def statement(self, sort_key="distance"):
        distance = f"{self.key.format('items.v')} {self.operator} {self.key.format('q.v')}"
        return (
            "SELECT q.id, n.* FROM queries q, LATERAL (SELECT * FROM"
            f" (SELECT id, {distance} AS distance FROM items) d ORDER BY {sort_key} LIMIT 10) n"
        )

    def answers(self):
        self.db.set("enable_seqscan", "off")
        assert uses_index(self.db, self.statement())
        return self.db.sql(self.statement())

    def exact_answers(self):
        exact = self.statement("distance + 0")
        assert not uses_index(self.db, exact)
        return self.db.sql(exact)

    def recall(self):
        tenth = {query: distance for query, _, distance in self.exact_answers()}
        answers = self.answers()
        assert self.may_sweep or not last_scan(self.db, "swept")
        assert len(set(answers)) == 10 * len(tenth)
        assert answers == sorted(answers, key=lambda row: (row[0], row[2]))
        return np.mean([distance <= tenth[query] for query, _, distance in answers])

    def check(self, least_recall=0.95):
        self.db.sql("SELECT vamana_gpu_verify('items_v', heapallindexed => true)")
        assert self.recall() >= least_recall

    def check_service(self):
        self.db.set("vamana_gpu.rerank_device", "cpu")
        expected = self.answers()
        self.db.set("vamana_gpu.rerank_device", "gpu")
        assert self.answers() == expected
        assert self.db.one("SELECT device FROM vamana_gpu_last_scan()") == "gpu"
        self.db.sql("RESET vamana_gpu.rerank_device")

    def check_batch(self):
        truth = [(query, distance) for query, _, distance in self.exact_answers()]
        queries = f"(SELECT array_agg({self.key.format('v')} ORDER BY id) FROM queries)"
        call = f"SELECT query - 1, distance FROM vamana_gpu_search('items_v', {queries}, 10, {{}})"
        for device in ("gpu", "cpu"):
            self.db.set("vamana_gpu.rerank_device", device)
            assert self.db.sql(call.format("exact => true")) == truth
        tenth = dict(truth)
        found = self.db.sql(call.format("exact => false"))
        assert sum(distance <= tenth[query] for query, distance in found) >= 0.95 * len(truth)


def load(db, rows, dims, column, value):
    """Make `supply` and `queries`, whose column has this type and this value of a vector v."""
    data = embed(rows, dims, queries=QUERIES)
    lengths = np.random.default_rng(0).uniform(1, 2, (rows, 1)).astype(np.float32)
    mean = data.base.mean(axis=0)  # so that signs tell rows apart
    for table, vectors in (
        ("supply", (data.base - mean) * lengths),
        ("queries", data.queries - mean),
    ):
        create_table(db, vectors, table)
        db.sql(f"ALTER TABLE {table} ALTER v TYPE {column} USING {value}")


def live_a_life(search, rows, opclass):
    """Build on nine tenths of the supply, and insert the rest before and after a VACUUM."""
    db = search.db
    db.sql(f"CREATE TABLE items AS SELECT * FROM supply WHERE id < {rows * 0.9}")
    db.sql("INSERT INTO items SELECT -id, v FROM supply WHERE id BETWEEN 1 AND 5")
    db.sql("INSERT INTO items VALUES (-9, NULL)")
    db.sql(f"CREATE INDEX items_v ON items USING vamana_gpu (({search.key.format('v')}) {opclass})")
    built_by = db.one("SELECT built_by FROM vamana_gpu_info('items_v')")
    assert built_by == "gpu" or host.why_no_gpu()
    assert index_info(db, "chained_rows") >= 5
    search.check()

    db.sql(f"INSERT INTO items SELECT * FROM supply WHERE id >= {rows * 0.9} AND id % 2 = 0")
    db.sql("DELETE FROM items WHERE id % 8 = 2")
    db.sql("VACUUM items")
    db.sql(f"INSERT INTO items SELECT * FROM supply WHERE id >= {rows * 0.9} AND id % 2 = 1")
    assert index_info(db, "rows") == db.one("SELECT count(*) FROM items")
    assert index_info(db, "dead_slots") == 0
    search.check()
    search.check_batch()
    search.check_service()


@EVERY_CLASS
def test_class_finds_neighbours_through_the_graph(engine_db, kind, metric, operator):
    db, rows, dims = engine_db, 3000, 203 if kind == "bit" else 75
    load(db, rows, dims, f"{kind}({dims})", "binary_quantize(v)" if kind == "bit" else "v")
    db.set("vamana_gpu.search_list_size", 32)
    live_a_life(Search(db, operator), rows, f"{kind}_{metric}_ops")


@EVERY_CLASS
def test_class_takes_the_widest_column(engine_db, kind, metric, operator):
    db, rows = engine_db, 60
    if kind == "bit":
        load(db, rows, 16000, "bit(64000)", " || ".join(["binary_quantize(v)"] * 4))
    else:
        load(db, rows, 16000, f"{kind}(16000)", "v")
    db.sql("DELETE FROM queries WHERE id > 2")
    live_a_life(Search(db, operator, may_sweep=True), rows, f"{kind}_{metric}_ops")


@pytest.mark.parametrize(
    ("dims", "key", "opclass", "operator"),
    [
        (3072, "{}::halfvec(3072)", "halfvec_cosine_ops", "<=>"),
        (600, "subvector({}, 1, 64)::vector(64)", "vector_l2_ops", "<->"),
        (600, "binary_quantize({})::bit(600)", "bit_hamming_ops", "<~>"),
    ],
    ids=["halfvec_cast", "subvector", "binary_quantize"],
)
def test_expression_of_a_toasted_column_is_indexed(engine_db, dims, key, opclass, operator):
    rows = 200 if dims > 1000 else 3000
    load(engine_db, rows, dims, f"vector({dims})", "v")
    engine_db.set("vamana_gpu.search_list_size", 32)
    live_a_life(Search(engine_db, operator, key, may_sweep=rows < 3000), rows, opclass)


def test_what_cannot_be_indexed_is_refused_with_advice(db):
    db.sql("CREATE TABLE items (sparse sparsevec, half halfvec, bits bit(64001), loose varbit)")
    for column, said in [
        ("sparse sparsevec_ip_ops", "dimensions"),
        ("half halfvec_l2_ops", "dimensions"),
        ("bits bit_hamming_ops", "64000"),
        ("loose bit_jaccard_ops", "dimensions"),
    ]:
        error = db.error(f"CREATE INDEX ON items USING vamana_gpu ({column})")
        assert said in error.message
        assert error.hint


def test_every_operator_class_is_valid(db):
    ours = "FROM pg_opclass c JOIN pg_am a ON a.oid = opcmethod WHERE amname = 'vamana_gpu'"
    assert db.one(f"SELECT bool_and(amvalidate(c.oid)) {ours}")
    names = {f"{kind}_{metric}_ops" for kind, metric, _ in CLASSES}
    assert names <= set(db.column(f"SELECT opcname {ours}"))
