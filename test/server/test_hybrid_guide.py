"""The statements of docs/hybrid.md take all three indexes, and fuse the exact lists."""

from collections import Counter

import numpy as np
import pytest

from harness import literal
from harness.datasets import embed
from harness.manual import ROOT, examples
from harness.maxsim import Passages, copy_rows, maxsim_distances
from harness.sparse import learnt
from harness.table import plan_of
from harness.tokens import tokens_literal

ROWS = 1500


@pytest.mark.pgvector_0_7
def test_each_statement_of_the_guide(db):
    schema, function, fused, reranked = examples(ROOT / "docs/hybrid.md", "sql")
    dense, sparse, text = embed(ROWS, 384, queries=1), learnt(ROWS, 20, 30522), Passages(128)
    tokens, asked = text.many(ROWS, 2, 4), text.one(4)
    db.sql(schema + function)
    for name, kind in [("a", "vector"), ("b", "sparsevec"), ("c", "vector[]")]:
        db.sql(f"CREATE TABLE {name} (id int, v {kind})")
    db.copy("a", dense.base)
    db.copy_binary("b", sparse.copy_stream())
    copy_rows(db, tokens, table="c")
    db.sql("""
        INSERT INTO passages SELECT id,
            CASE id % 90 WHEN 7 THEN repeat('refund policy ', 1 + id / 90) ELSE 'other words' END,
            a.v, b.v, c.v::text::halfvec[] FROM a JOIN b USING (id) JOIN c USING (id);
        ANALYZE; SET vamana_gpu.search_list_size = 200""")
    values = [literal(dense.base[7]), sparse.literal(97), "'refund policy'"]
    values.append(tokens_literal(asked, "halfvec"))

    def bound(statement):
        for number, value in enumerate(values, 1):
            statement = statement.replace(f"${number}", value)
        return statement

    plan = plan_of(db, bound(fused))
    assert all(f"passages_{column}_idx" in plan for column in ("dense", "sparse", "to_tsvector"))
    scores = Counter()
    for ids in [
        db.column(bound("SELECT id FROM a ORDER BY v <=> $1 LIMIT 40")),
        db.column(bound("SELECT id FROM b WHERE v <#> $2 < 0 ORDER BY v <#> $2 LIMIT 40")),
        range(7, ROWS, 90)[::-1],
    ]:
        scores.update({row: 1 / (60 + rank) for rank, row in enumerate(ids, 1)})
    best = sorted(scores, key=lambda row: (-scores[row], row))[:10]
    assert db.sql(bound(fused)) == [(row, pytest.approx(scores[row])) for row in best]

    ids = np.array([*scores])
    halves = [tokens[row].astype(np.float16) for row in ids]
    order = np.argsort(maxsim_distances(halves, asked.astype(np.float16)))
    assert db.column(bound(reranked)) == ids[order[:10]].tolist()
