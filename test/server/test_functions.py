"""What the functions that take an index refuse."""

import pytest

from harness import check_index, create_index, create_table, index_info
from harness.datasets import embed

FUNCTIONS = pytest.mark.parametrize("function", ["vamana_gpu_verify", "vamana_gpu_info"])


@FUNCTIONS
def test_only_a_usable_index_of_ours_is_taken(cluster, db, function):
    create_table(db, embed(10, 4).base)
    db.sql("CREATE INDEX by_id ON items (id)")
    db.sql("CREATE TABLE parts (v vector(4)) PARTITION BY HASH ((v::text))")
    create_index(db, table="parts")
    create_index(db)
    db.sql("UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'items_v'::regclass")
    other = cluster.connect()
    create_table(other, embed(10, 4).base, "own", "TEMPORARY")
    create_index(other, table="own")

    for index, said in [
        ("'items'", "is not an index"),
        ("1", "does not exist"),
        ("'by_id'", "another access method"),
        ("'parts_v'", "partitioned"),
        ("'items_v'", "not valid"),
        (other.one("SELECT 'own_v'::regclass::oid"), "another session"),
    ]:
        error = db.error(f"SELECT {function}({index})")
        assert said in str(error)
        assert error.hint


@FUNCTIONS
def test_caller_needs_the_function_and_every_row(cluster, db, function):
    create_table(db, embed(10, 4).base)
    create_index(db)
    db.sql("CREATE ROLE reader LOGIN")
    reader, call = cluster.connect("reader"), f"SELECT {function}('items_v')"

    assert "permission denied for function" in reader.error(call).message
    db.sql(f"GRANT EXECUTE ON FUNCTION {function} TO reader")
    assert "permission denied for table" in reader.error(call).message
    db.sql("GRANT SELECT ON items TO reader")
    reader.sql(call)
    assert reader.one("SELECT current_user") == "reader"
    db.sql("ALTER TABLE items ENABLE ROW LEVEL SECURITY")
    assert "row-level security" in reader.error(call).message


def test_verify_evaluates_an_expression_as_the_tables_owner(db):
    db.sql("CREATE ROLE owner; GRANT CREATE ON SCHEMA public TO owner; SET ROLE owner")
    db.sql(
        "CREATE FUNCTION as_owner(v vector) RETURNS vector IMMUTABLE LANGUAGE plpgsql"
        " AS $$ BEGIN ASSERT current_user = 'owner'; RETURN v; END $$"
    )
    create_table(db, embed(10, 4).base)
    db.sql("CREATE INDEX own ON items USING vamana_gpu ((as_owner(v)::vector(4)) vector_l2_ops)")
    db.sql("RESET ROLE")
    db.sql("SELECT vamana_gpu_verify('own', heapallindexed => true)")
    assert db.error("SELECT as_owner(v) FROM items").sqlstate == "P0004"


@pytest.mark.postgres(17)  # earlier ones allow no less than 1 MB
def test_too_little_memory_for_a_bit_a_slot_still_frees_dead_nodes(db):
    create_table(db, embed(3000, 2).base)
    db.sql("INSERT INTO items SELECT -1, '[5, 5]' FROM generate_series(1, 300000)")
    create_index(db, degree=4)
    db.sql("DELETE FROM items WHERE id % 4 = 0")
    db.set("maintenance_work_mem", "64kB")
    db.sql("VACUUM (INDEX_CLEANUP on) items")
    assert "maintenance_work_mem" in db.notices[-1].hint
    assert db.one("SELECT unreachable_nodes FROM vamana_gpu_info('items_v')") is None
    assert index_info(db, "dead_slots") == 0
    assert index_info(db, "free_slots") >= 750
    db.sql("RESET maintenance_work_mem")
    check_index(db)


def test_nested_call_gives_the_session_back_as_it_was(db):
    db.sql("CREATE ROLE owner; GRANT CREATE ON SCHEMA public TO owner")
    db.sql("GRANT EXECUTE ON FUNCTION vamana_gpu_info TO owner; SET ROLE owner")
    create_table(db, embed(5, 4).base)
    create_index(db)
    create_table(db, embed(5, 4).base, "nest")
    db.sql(
        "CREATE FUNCTION nested(v vector) RETURNS vector IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN"
        " PERFORM set_config('work_mem', '77MB', false), public.vamana_gpu_info('public.items_v');"
        " RETURN v; END $$"
    )
    db.sql("CREATE INDEX own ON nest USING vamana_gpu ((nested(v)::vector(4)) vector_l2_ops)")
    db.sql("RESET ROLE")
    db.sql("SELECT vamana_gpu_verify('own', heapallindexed => true)")
    assert db.sql("SELECT current_user, current_setting('work_mem')") == [("postgres", "4MB")]


@FUNCTIONS
def test_tables_owner_needs_no_grant(cluster, db, function):
    create_table(db, embed(10, 4).base)
    create_index(db)
    db.sql("CREATE ROLE owner; CREATE USER member IN ROLE owner; CREATE USER reader")
    db.sql("ALTER TABLE items OWNER TO owner; GRANT SELECT ON items TO reader")
    call = f"SELECT {function}('items_v')"
    error = cluster.connect("reader").error(call)
    assert (error.sqlstate, "owner" in error.hint) == ("42501", True)
    cluster.connect("member").sql(call)
    db.sql("ALTER TABLE items ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    cluster.connect("member").sql(call)


@pytest.mark.settings({"allow_system_table_mods": "on", "vamana_gpu.emulate_gpu": "on"})
@pytest.mark.parametrize("method", ["h", "n"], ids=["distributed", "reference"])
def test_shell_of_a_citus_table_is_refused(db, method):
    """A table stands in for the catalog of Citus."""
    for table in ("items", "items_102008", "plain"):
        create_table(db, embed(30, 4).base[: 0 if table == "items" else 30], table)
        create_index(db, table=table)
    db.sql('CREATE TABLE pg_dist_partition (logicalrelid regclass, partmethod "char")')
    db.sql(f"INSERT INTO pg_dist_partition VALUES ('items', '{method}')")
    db.sql("CREATE INDEX pg_dist_partition_logical_relid_index ON pg_dist_partition (logicalrelid)")
    db.sql("SELECT vamana_gpu_verify('items_v')")  # only one in pg_catalog counts
    db.sql("ALTER TABLE pg_dist_partition SET SCHEMA pg_catalog")

    names = ("info", "verify", "recall", "prewarm", "flush")
    search = "vamana_gpu_search('{}_v', ARRAY['[1,2,3,4]'::vector], 3"
    calls = [f"vamana_gpu_{name}('{{}}_v')" for name in names]
    for call in [*calls, f"{search})", f"{search}, filter => 'true')"]:
        error = db.error(f"SELECT {call.format('items')}")
        assert ("Citus" in error.detail, "shard" in error.hint) == (True, True)
        assert db.sql(f"SELECT {call.format('items_102008')}")
        assert db.sql(f"SELECT {call.format('plain')}")


def test_a_scan_evaluates_no_filter_columns_expression(db):
    db.sql(
        "CREATE FUNCTION bucket(int) RETURNS int IMMUTABLE LANGUAGE plpgsql"
        " AS 'BEGIN RETURN $1 % 10; END'; REVOKE EXECUTE ON FUNCTION bucket FROM PUBLIC;"
        " CREATE TABLE rows AS SELECT i AS id, ARRAY[i, 0] AS a FROM generate_series(1, 99) i;"
        " CREATE INDEX ON rows USING vamana_gpu ((a::vector(2)) vector_l2_ops, bucket(id));"
        " CREATE ROLE plain; GRANT SELECT ON rows TO plain; SET ROLE plain;"
        " SET enable_seqscan = off"
    )
    assert db.column("SELECT id FROM rows ORDER BY a::vector(2) <-> '[7.1,0]' LIMIT 2") == [7, 8]
    assert db.one("SELECT reranked FROM vamana_gpu_last_scan()") >= 2
