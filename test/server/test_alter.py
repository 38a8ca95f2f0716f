"""After any ALTER that succeeds, the table can be written, searched, vacuumed and rebuilt."""

import pytest

from harness import uses_index
from harness.table import index_conditions

pytestmark = pytest.mark.settings({"enable_seqscan": "off"})

FILE = "SELECT pg_relation_filenode('items_v')"
OPTIONS = "SELECT reloptions FROM pg_class WHERE relname = 'items_v'"
REBUILDS = [
    "REINDEX INDEX items_v",
    "REINDEX INDEX CONCURRENTLY items_v",
    "VACUUM FULL items",
    "ALTER TABLE items ALTER id TYPE bigint",
    "ALTER TABLE items SET UNLOGGED",
    "TRUNCATE items",
]
VECTOR = "ARRAY[i, i % 7, 1]::vector"
BITS = "i::bit(12)"


def make_table(db, kind="vector(3)", value=VECTOR, opclass="vector_l2_ops", options=""):
    db.sql(f"CREATE TABLE items (id int, v {kind})")
    db.sql(f"INSERT INTO items SELECT i, {value} FROM generate_series(1, 100) i")
    db.sql(f"CREATE INDEX items_v ON items USING vamana_gpu (v {opclass}) {options}")


def check_works(db, value=VECTOR, operator="<->"):
    db.sql(f"INSERT INTO items SELECT i, {value} FROM generate_series(90, 130) i")
    db.sql("DELETE FROM items WHERE id % 5 = 0")
    db.sql("VACUUM (ANALYZE, INDEX_CLEANUP on) items")
    db.sql("SELECT vamana_gpu_verify('items_v', true)")
    point = db.one(f"SELECT {value} FROM (VALUES (99)) one (i)")
    distance = f"v {operator} '{point}'"
    ours, exact = (
        f"SELECT {distance} FROM items ORDER BY {key} LIMIT 9" for key in (1, f"({distance}) + 0")
    )
    assert uses_index(db, ours)
    assert db.column(ours) == db.column(exact)
    batch = f"SELECT distance FROM vamana_gpu_search('items_v', ARRAY[{value}], 9) ORDER BY rank"
    assert db.column(f"SELECT d.* FROM (VALUES (99)) one (i), LATERAL ({batch}) d") == db.column(
        exact
    )
    assert db.one("SELECT recall FROM vamana_gpu_recall('items_v', sample => 5)") > 0.9


@pytest.mark.parametrize(
    ("before", "after", "value", "opclass", "operator"),
    [
        ("vector(3)", "vector", VECTOR, "vector_l2_ops", "<->"),
        ("vector(3)", "three", VECTOR, "vector_l2_ops", "<->"),
        ("vector(3)", "any_size", VECTOR, "vector_ip_ops", "<#>"),
        ("three", "vector", VECTOR, "vector_l2_ops", "<->"),
        *(
            pytest.param(*case, marks=pytest.mark.pgvector_0_7)
            for case in [
                ("halfvec(3)", "halfvec", f"{VECTOR}::halfvec", "halfvec_l2_ops", "<->"),
                ("bit(12)", "varbit", BITS, "bit_hamming_ops", "<~>"),
                ("varbit(12)", "varbit(20)", BITS, "bit_hamming_ops", "<~>"),
            ]
        ),
    ],
)
def test_type_changed_with_no_rewrite(cluster, before, after, value, opclass, operator):
    db = cluster.connect()
    db.sql("CREATE DOMAIN three AS vector(3); CREATE DOMAIN any_size AS vector")
    make_table(db, before, value, opclass)
    file = db.one(FILE)

    db = cluster.connect()  # the ALTER is what loads the library
    db.sql(f"ALTER TABLE items ALTER v TYPE {after}")
    assert db.one(FILE) == file
    for statement in ["SELECT", *REBUILDS]:
        db.sql(statement)
        check_works(db, value, operator)


def test_a_domain_over_a_domain_is_indexed_and_left_again(db):
    db.sql("CREATE DOMAIN three AS vector(3); CREATE DOMAIN embedding AS three NOT NULL")
    make_table(db, "embedding")
    for kind in ("embedding", "three", "vector(3)"):
        db.sql(f"ALTER TABLE items ALTER v TYPE {kind}")
        check_works(db)
        assert db.one(OPTIONS) is None


def test_lost_dimensions_are_kept_by_a_dump_and_given_up_to_a_new_type(cluster, db):
    make_table(db, options="WITH (degree = 8)")
    db.sql("ALTER TABLE items ALTER v TYPE vector")
    assert db.one(OPTIONS) == "{degree=8,dimensions=3}"
    assert db.error("INSERT INTO items VALUES (0, '[1,2]')").hint

    server = [f"--host={cluster.directory}", "--username=postgres"]
    cluster.run("pg_dump", *server, "--format=custom", "--file=dump", "postgres")
    db.sql("CREATE DATABASE copy")
    cluster.run("pg_restore", *server, "--exit-on-error", "--dbname=copy", "dump")
    check_works(cluster.connect(database="copy"))

    wider = "ARRAY[{0}, {0} % 7, 1, 2]::vector".format
    db.sql(f"ALTER TABLE items ALTER v TYPE vector(4) USING {wider('id')}")
    assert db.one(OPTIONS) == "{degree=8}"
    check_works(db, wider("i"))


def test_option_gives_a_column_its_dimensions(db):
    make_table(db, "vector", options="WITH (dimensions = 3)")
    check_works(db)
    for change in ("RESET (dimensions)", "SET (dimensions = 4)", "SET (dimensions = 20000)"):
        assert db.error(f"ALTER INDEX items_v {change}").hint
    create = "CREATE INDEX ON items USING vamana_gpu ((v::vector(3)) vector_l2_ops)"
    assert "the column has 3" in db.error(f"{create} WITH (dimensions = 4)").message


def test_alter_that_must_rebuild_with_no_dimensions_is_refused(db):
    make_table(db)
    error = db.error("ALTER TABLE items ALTER v TYPE vector, ALTER id TYPE bigint")
    assert (error.message, bool(error.hint)) == ("column does not have dimensions", True)
    check_works(db)


def test_partitions_follow_their_parent_to_a_domain(db):
    db.sql("CREATE DOMAIN three AS vector(3)")
    db.sql("CREATE TABLE parent (id int, v vector(3)) PARTITION BY RANGE (id)")
    db.sql("CREATE TABLE items PARTITION OF parent DEFAULT")
    db.sql("CREATE INDEX ON parent USING vamana_gpu (v vector_l2_ops)")
    db.sql("ALTER TABLE parent ALTER v TYPE three")
    db.sql("ALTER INDEX items_v_idx RENAME TO items_v")
    check_works(db)


DAY = "timestamp '2020-01-01' + i % 4 * interval '1 day'"


@pytest.mark.parametrize(
    ("before", "after", "value", "condition"),
    [
        ("varchar(9)", "text", "'t' || i % 4", "= 't1'"),
        ("text", "varchar", "'t' || i % 4", "IN ('t1', 't2')"),
        ("text", 'text COLLATE "POSIX"', "'t' || i % 4", "= 't1'"),
        ("text", "label", "'t' || i % 4", "= 't1'"),
        ("label", "text", "'t' || i % 4", "= 't1'"),
        ("int", "number", "i % 4", "> 2::bigint"),
        ("timestamp", "timestamptz", DAY, "> '2020-01-02 23:00-02'"),
        ("timestamptz", "timestamp", DAY, "= date '2020-01-02'"),
        ("timestamp(0)", "timestamp(6)", DAY, "< timestamptz '2020-01-02 01:00'"),
        ("timestamp", "moment", DAY, "< timestamptz '2020-01-02 01:00'"),
    ],
)
def test_filter_column_changed_with_no_rewrite(db, before, after, value, condition):
    db.sql("CREATE DOMAIN label AS text; CREATE DOMAIN number AS int")
    db.sql("CREATE DOMAIN moment AS timestamp; SET timezone = UTC")
    db.sql(f"CREATE TABLE items (id int, v vector(3), tag {before})")
    insert = f"INSERT INTO items SELECT i, {VECTOR}, {value} FROM generate_series(1, 200) i"
    db.sql(insert)
    db.sql("CREATE INDEX items_v ON items USING vamana_gpu (v vector_l2_ops, tag)")
    table = db.one("SELECT pg_relation_filenode('items')")
    db.sql(f"ALTER TABLE items ALTER tag TYPE {after}")
    assert db.one("SELECT pg_relation_filenode('items')") == table

    db.set("timezone", "Asia/Tokyo")
    query = f"SELECT v <-> '[9,1,1]' FROM items WHERE tag {condition} ORDER BY {{}} LIMIT 20".format
    for statement in ("SELECT", "TRUNCATE items"):
        db.sql(statement)
        db.sql(insert)
        assert index_conditions(db, query(1))[0]
        assert db.column(query(1)) == db.column(query("(v <-> '[9,1,1]') + 0")) != []
        check_works(db)


@pytest.mark.parametrize(
    ("kind", "opclass", "options", "change"),
    [
        ("vector(3000)", "vector_l2_ops", "", "SET (code_bits = 32)"),
        ("vector(2000)", "vector_l2_ops", "WITH (code_bits = 32)", "SET (m = 100)"),
        ("vector(2020)", "vector_l2_ops", "WITH (code_bits = 32, degree = 8)", "RESET (degree)"),
        *(
            pytest.param(*case, marks=pytest.mark.pgvector_0_7)
            for case in [
                ("bit(48)", "bit_hamming_ops", "", "SET (code_bits = 4)"),
                ("bit(64000)", "bit_hamming_ops", "WITH (degree = 4)", "SET (degree = 200)"),
            ]
        ),
    ],
)
def test_options_that_would_fail_a_rebuild_are_refused(cluster, kind, opclass, options, change):
    db = cluster.connect()
    db.sql(f"CREATE TABLE items (v {kind})")
    db.sql(f"CREATE INDEX items_v ON items USING vamana_gpu (v {opclass}) {options}")
    before = db.one(OPTIONS)
    for session in (db, cluster.connect()):
        for command in ("ALTER INDEX", "ALTER TABLE"):
            assert session.error(f"{command} items_v {change}").hint
    assert db.one(OPTIONS) == before
    db.sql("ALTER INDEX items_v SET (alpha = 1.5); TRUNCATE items")
    db.sql("VACUUM FULL items")


def test_index_with_bad_options_already_can_be_renamed_and_mended(db):
    make_table(db)
    bad = "'{code_bits=32,dimensions=5000}'"
    db.sql(f"UPDATE pg_class SET reloptions = {bad} WHERE relname = 'items_v'")
    db.sql("ALTER INDEX items_v RENAME TO old; ALTER INDEX old RENAME TO items_v")
    db.sql("ALTER INDEX items_v RESET (code_bits, dimensions); TRUNCATE items")
    check_works(db)
