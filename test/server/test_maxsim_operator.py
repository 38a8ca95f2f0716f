"""The operator <##>."""

import math

import numpy as np
import pytest

from harness import uses_index
from harness.tokens import tokens_literal

EACH_KIND = pytest.mark.parametrize(
    "kind", ["vector", pytest.param("halfvec", marks=pytest.mark.pgvector_0_7)]
)


@EACH_KIND
def test_distances_are_numpys_however_the_operands_are_stored(db, kind):
    random = np.random.default_rng(1)
    db.sql(f"CREATE TABLE items (id int, v {kind}[])")
    for dims in (1, 7, 128):
        values = [
            random.normal(size=(count, dims)).astype(np.float16).astype(float)
            for count in (1, 2, 2, 17, 33, 33, 100)
        ]
        values += [np.ones((300, dims)), -np.ones((300, dims))]  # these are compressed
        db.sql("TRUNCATE items")
        for number, value in enumerate(values):
            db.sql(f"INSERT INTO items VALUES ({number}, {tokens_literal(value, kind)})")
        found = db.sql("SELECT a.id, b.id, a.v <##> b.v FROM items a, items b")
        assert len(found) == len(values) ** 2
        for row, query, distance in found:
            exact = -(values[query] @ values[row].T).max(axis=1).sum()
            assert distance == pytest.approx(exact, abs=1e-5 * dims * len(values[query]))


def test_query_that_changes_in_place_is_prepared_again(db):
    db.sql(
        "CREATE FUNCTION distances() RETURNS SETOF float8 LANGUAGE plpgsql AS $$"
        " DECLARE query vector[] = '{[0]}'; BEGIN FOR i IN 1..3 LOOP"
        " query[1] = ARRAY[i]::vector; RETURN NEXT '{[2]}' <##> query; END LOOP; END $$"
    )
    assert db.column("SELECT distances()") == [-2, -4, -6]


@EACH_KIND
def test_odd_operands_have_stated_results_or_errors(db, kind):
    def select(row, query):
        return f"SELECT '{row}'::{kind}[] <##> '{query}'::{kind}[]"

    assert db.one(select("{[1],[2]}", "{[3]}")) == -6
    assert db.one(select("{[3]}", "{[1],[2]}")) == -9
    assert db.one(select("[5:6]={[1],[2]}", "{[-3]}")) == 3
    assert db.one(select("{}", "{[1]}")) == math.inf
    assert str(db.one(select("{[1]}", "{}"))) == "0.0"
    assert db.one(select("{}", "{}")) == 0
    assert db.one(f"SELECT NULL <##> '{{[1]}}'::{kind}[]") is None
    assert db.one(f"SELECT array_remove('{{NULL,[2]}}'::{kind}[], NULL) <##> '{{[3]}}'") == -6
    for bad, message in [
        ("{[1],NULL}", "must not contain nulls"),
        ("{{[1]},{[2]}}", "must be one-dimensional"),
        ('{[1],"[1,2]",[1]}', f"different {kind} dimensions"),
        ('{"[1,2,3]",[1],[1]}', f"different {kind} dimensions"),
        ('{"[1,2]"}', f"different {kind} dimensions"),
    ]:
        for error in (db.error(select(bad, "{[1]}")), db.error(select("{[1]}", bad))):
            assert message in error.message
            assert error.hint


def test_overflow_is_ieees_and_huge_operands_can_be_cancelled(db):
    assert db.one("SELECT '{[3e38]}'::vector[] <##> '{[2]}'") == -math.inf
    assert db.one("SELECT '{[3e38]}'::vector[] <##> '{[-2]}'") == math.inf
    assert math.isnan(db.one("SELECT '{[3e38]}'::vector[] <##> '{[2],[-2]}'"))
    db.set("statement_timeout", "300ms")
    huge = "array_fill('[1,2,3,4]'::vector, ARRAY[2000000])"
    assert "statement timeout" in db.error(f"SELECT {huge} <##> {huge}").message


def test_scans_of_a_join_keep_no_prepared_query(db):
    db.sql(
        "CREATE TABLE items AS SELECT id, array_fill(array_fill(id, '{128}')::vector, '{32}')"
        "::vector(128)[] AS v FROM generate_series(1, 5) id;"
        " CREATE INDEX ON items USING vamana_gpu (v vector_maxsim_ops); SET enable_seqscan = off"
    )
    join = (
        "SELECT (SELECT id FROM items WHERE turn > 0 ORDER BY v <##> q.v LIMIT 1)"
        " FROM items q, generate_series(1, 100) turn"
    )
    assert uses_index(db, join)
    db.sql(f"BEGIN; DECLARE found CURSOR FOR {join}; MOVE 10 IN found")
    used = "SELECT sum(total_bytes)::int FROM pg_backend_memory_contexts"
    before = db.one(used)
    assert db.column("FETCH 400 FROM found") == [5] * 400
    assert db.one(used) < before + 2**20
