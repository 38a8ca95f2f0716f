"""The queries of docs/rag.md take the index, and give the rows of an exact plan."""

from harness import literal, uses_index
from harness.datasets import embed
from harness.manual import ROOT, examples

DATA = embed(5000, 384, queries=1)


def test_each_query_of_the_guide(db):
    schema, *recipes = examples(ROOT / "docs/rag.md", "sql")
    db.sql(schema)
    db.sql("CREATE TABLE given (id int, v vector(384))")
    db.copy("given", DATA.base)
    db.sql("""
        INSERT INTO documents SELECT i,
            jsonb_build_object('state', (ARRAY['published', 'draft'])[1 + i % 2])
        FROM generate_series(0, 999) i;
        INSERT INTO chunks SELECT id, id / 5, id % 3,
            jsonb_build_object('lang', (ARRAY['en', 'de'])[1 + id % 2],
                'kind', CASE id % 7 WHEN 0 THEN 'rare' END),
            CASE id % 90 WHEN 0 THEN 'our refund policy' ELSE 'other words' END, v FROM given;
        INSERT INTO members VALUES ('ann', 1), ('ann', 2);
        CREATE ROLE web; GRANT SELECT ON ALL TABLES IN SCHEMA public TO web; ANALYZE;
        SET "app.user" = ann; SET vamana_gpu.search_list_size = 200""")
    query = literal(DATA.base[1] + DATA.queries[0] / 10)
    searches = 0
    for statement in "".join(recipes).split(";\n")[:-1]:
        if "$1" not in statement:
            db.sql(statement)
            continue
        exact = statement.replace("embedding <=> $1", "(embedding <=> $1) + 0")
        db.sql("SET ROLE web")
        assert uses_index(db, statement.replace("$1", query)), statement
        found, expected = (db.sql(each.replace("$1", query)) for each in (statement, exact))
        assert sorted(found) == sorted(expected) != [], statement
        db.sql("RESET ROLE")
        searches += 1
    assert searches == 9
