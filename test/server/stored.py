"""The index files in test/server/stored/VERSION/, which each format version left, and their tables.

    tools/with-env python3 test/server/stored.py    # write those that the installed version lacks

Once a version is released, neither its files nor the rows of their tables may change.
The tables are unlogged, so that a page names no place in another server's WAL.
"""

import lzma
from dataclasses import dataclass
from pathlib import Path

from index_file import IndexFile

from harness import Cluster

FOLDER = Path(__file__).with_name("stored")
ROWS = 900

# Each is a filter column's value in row `id`.
COLUMNS = {
    "boolean": "id % 3 = 0",
    "smallint": "id % 7 - 3",
    "integer": "nullif(id % 9, 8) * -1000",
    "bigint": "id % 5 * 3e9",
    "real": "id % 6 / -4.0",
    "float8": "id % 8 * 1e100",
    "date": "date '1999-12-28' + id % 10",
    "timestamp": "timestamp '2000-01-01' - id % 4 * interval '1 s'",
    "timestamptz": "timestamptz '2020-01-01 00:00+00' + id % 11 * interval '1 h'",
    "uuid": "md5((id % 12)::text)",
    "text": "'tag ' || id % 13",
}


@dataclass(frozen=True)
class Case:
    kind: str
    dims: int
    metric: str
    operator: str
    options: str = ""
    has_columns: bool = False

    @property
    def name(self):
        return f"{self.kind}_{self.metric}_{self.dims}"

    @property
    def needs_pgvector_0_7(self):
        return self.kind != "vector" or self.metric in ("l1", "maxsim")

    def rows(self, ids):
        """Three numbers from the id's hash fix a point. Some rows are NULL, zero or copies."""
        byte = "(get_byte(sha256(int4send(id % 850)), {}) - 128)".format
        terms = [f"{byte(at)} * (d * {at + 2} % {7 + 4 * at} - {3 + 2 * at})" for at in range(3)]
        value = f"ARRAY(SELECT ({' + '.join(terms)} + 40) * (id % 200 <> 7)::int"
        value += f" FROM generate_series(1, {self.dims}) d)::vector"
        if self.kind == "bit":
            value = f"binary_quantize({value})"
        if self.kind == "sparsevec":
            value = f"{value} * ARRAY(SELECT ((d + id % 850) % 80 = 0)::int"
            value += f" FROM generate_series(1, {self.dims}) d)::vector"
        column = f"{self.kind}({self.dims})"
        if self.metric == "maxsim":
            tokens = f"l2_normalize({value} + array_fill(20 * t, ARRAY[{self.dims}])::vector)"
            value, column = (
                f"ARRAY(SELECT {tokens} FROM generate_series(0, id % 850 % 6) t)",
                f"{column}[]",
            )
        values = [f"CASE WHEN id % 200 <> 5 THEN {value} END::{column} AS v"]
        values += [f"({each})::{kind} AS a_{kind}" for kind, each in COLUMNS.items()]
        return f"SELECT id, {', '.join(values)} FROM {ids} id"

    def make(self, cluster, kind="UNLOGGED TABLE"):
        """Make `items` and its index, stop the server, and return the index's path."""
        keys = [f"v {self.kind}_{self.metric}_ops"]
        keys += [f"a_{kind}" for kind in COLUMNS if self.has_columns]
        with cluster.connect() as db:
            db.sql(f"CREATE {kind} items AS {self.rows(f'generate_series(1, {ROWS})')}")
            db.set("vamana_gpu.build_device", "cpu")
            db.sql(
                f"CREATE INDEX items_v ON items USING vamana_gpu ({', '.join(keys)})"
                f" WITH (degree = 8{self.options})"
            )
            db.sql("DELETE FROM items WHERE id % 40 = 1")
            db.sql("VACUUM (INDEX_CLEANUP on) items")
            path = cluster.data / db.one("SELECT pg_relation_filepath('items_v')")
        cluster.stop()
        return path


CASES = [
    Case("vector", 8, "l2", "<->", has_columns=True),
    Case("vector", 48, "ip", "<#>"),
    Case("vector", 60, "cosine", "<=>", ", code_bits = 4, edge_codes = on"),
    Case("vector", 100, "l2", "<->", ", code_bits = 2"),
    Case("halfvec", 48, "l1", "<+>"),
    Case("bit", 200, "hamming", "<~>"),
    Case("bit", 200, "jaccard", "<%>"),
]
FORMAT_2_CASES = [
    Case("vector", 20, "maxsim", "<##>", ", code_tokens = 4"),
    Case("sparsevec", 400, "cosine", "<=>", ", code_terms = 4"),
    Case("sparsevec", 320, "ip", "<#>", ", code_terms = 8"),
]

if __name__ == "__main__":
    for case in CASES + FORMAT_2_CASES:
        with Cluster() as server:
            server.connect().sql("CREATE EXTENSION vamana_gpu CASCADE")
            content = case.make(server).read_bytes()
        file = FOLDER / str(IndexFile(content).meta["format_version"]) / f"{case.name}.xz"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(lzma.compress(content))
