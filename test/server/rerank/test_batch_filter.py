"""A batch search with a filter, on partitions, and under row security."""

import pytest

from harness import COSINE, create_index, create_table, literal
from harness.datasets import embed

DATA = embed(4000, 24, queries=5)
QUERIES = f"ARRAY[{', '.join(map(literal, DATA.queries))}]::vector[]"


def expected(db, where, k=4, key="v", ties=""):
    return db.sql(f"""SELECT n::int, id, distance FROM unnest({QUERIES}) WITH ORDINALITY q (q, n),
        LATERAL (SELECT id, ({key} <=> q) + 0 AS distance FROM items WHERE {where}
                 ORDER BY 2, tableoid {ties}, ctid {ties} LIMIT {k}) s""")


def found(db, arguments, index="items_v", joined="ctid = tid AND tableoid = relid"):
    call = f"vamana_gpu_search('{index}', {QUERIES}, 4{arguments})"
    return db.sql(
        f"SELECT query, id, distance FROM {call} JOIN items ON {joined} ORDER BY query, rank"
    )


@pytest.fixture
def table(db):
    create_table(db, DATA.base)
    db.sql("INSERT INTO items SELECT id + 4000, v FROM items; ALTER TABLE items ADD name text")
    db.sql("UPDATE items SET name = 'o''' || id % 50")
    create_index(db, COSINE, degree=16)
    db.sql("ANALYZE")
    db.set("vamana_gpu.search_list_size", 200)
    return db


@pytest.mark.parametrize("exact", ["true", "false"])
@pytest.mark.parametrize(("ties", "order"), [("first", ""), ("last", "DESC")])
def test_filter_and_its_values_choose_the_rows(table, exact, ties, order):
    rest = f", exact => {exact}, ties => '{ties}'"
    for given, where in [
        ("'id % 2 = 0 -- even'", "id % 2 = 0"),
        (
            "'id < $2 AND items.name = $1', filter_values => '{o''7, 4500}'",
            "id < 4500 AND id % 50 = 7",
        ),
        (
            "'id = ANY ($1) OR $2 IS NOT NULL', filter_values => ARRAY['{1,2}', NULL]",
            "id IN (1, 2)",
        ),
        ("'name = $1', filter_values => ARRAY[$$' OR true --$$]", "false"),
    ]:
        assert found(table, f", filter => {given}{rest}") == expected(table, where, ties=order)


def test_filter_searches_the_index_of_an_expression_and_keeps_to_its_predicate(table):
    table.sql("""CREATE INDEX "Odd one" ON items USING vamana_gpu
        (((v + v)::vector(24)) vector_cosine_ops) WHERE id % 2 = 1""")
    answer = found(table, ", filter => 'id > 9'", '"Odd one"')
    assert answer == expected(table, "id % 2 = 1 AND id > 9", key="(v + v)")
    assert table.one("SELECT reranked FROM vamana_gpu_last_scan()") in range(4, 200)


def test_bad_filter_is_refused(table):
    for given, code in [
        ("'true) UNION SELECT (1'", "42601"),
        ("'true; DELETE FROM items'", "42601"),
        ("''", "42601"),
        ("'colour = 1'", "42703"),
        ("'id'", "42804"),
        ("'id = $1'", "22023"),
        ("'id = $1', filter_values => '{1, 2}'", "22023"),
        ("'id = $1', filter_values => '{one}'", "22P02"),
        ("'\"batch number\" = 1'", "42703"),
        ("NULL::text", "22004"),
    ]:
        error = table.error(f"SELECT vamana_gpu_search('items_v', {QUERIES}, 1, filter => {given})")
        assert error.sqlstate == code, given
    for arguments, code in [
        (f"{QUERIES}, 0", "22023"),
        ("ARRAY[1], 1", "42804"),
        ("'{NULL}'::vector[], 1", "22004"),
        ("'{\"[1]\"}'::vector[], 1", "22000"),
    ]:
        assert (
            table.error(
                f"SELECT vamana_gpu_search('items_v', {arguments}, filter => 'true')"
            ).sqlstate
            == code
        )
    assert table.one("SELECT count(*) FROM items") == 8000


def test_untyped_fourth_argument_is_still_exact(table):
    assert found(table, ", 'true'", joined="ctid = tid") == expected(table, "true")


def test_row_security_applies_with_a_filter_or_without(table):
    table.sql("""CREATE ROLE reader; GRANT SELECT ON items TO reader;
        ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON items USING (id % 9 = 0);
        SET ROLE reader""")
    for arguments in ("", ", exact => true"):
        assert found(table, arguments, joined="ctid = tid") == expected(table, "true")
    assert found(table, ", filter => 'id < 900'") == expected(table, "id < 900")
    table.sql("RESET ROLE; REVOKE SELECT ON items FROM reader; SET ROLE reader")
    assert table.error(f"SELECT vamana_gpu_search('items_v', {QUERIES}, 1)").sqlstate == "42501"


def test_partitioned_table_gives_each_rows_partition(db):
    db.sql("CREATE TABLE items (id int, v vector(24)) PARTITION BY HASH (id)")
    for part in range(3):
        db.sql(
            f"CREATE TABLE p{part} PARTITION OF items FOR VALUES WITH (modulus 3, remainder {part})"
        )
    db.copy("items", DATA.base)
    create_index(db, COSINE)
    assert found(db, ", filter => 'id % 5 = 0'") == expected(db, "id % 5 = 0")
    assert "filter => 'true'" in db.error(f"SELECT vamana_gpu_search('items_v', {QUERIES}, 1)").hint
