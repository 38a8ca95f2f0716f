"""vamana_gpu_unpack() gives the vectors that pgvector would read from the same floats."""

import numpy as np

from harness import literal


def unpack(values, dims):
    return f"vamana_gpu_unpack('\\x{np.asarray(values, '<f4').tobytes().hex()}', {dims})"


def test_any_finite_floats_come_back_as_their_vectors(db):
    random = np.random.default_rng(0)
    for count, dims in ((1, 1), (5, 3), (40, 130), (2, 16000)):
        values = random.integers(0, 1 << 32, (count, dims), np.uint32).view(np.float32)
        values[~np.isfinite(values)] = np.finfo(np.float32).max
        expected = f"ARRAY[{', '.join(map(literal, values))}]::vector[]"
        assert db.one(f"SELECT array_send({unpack(values, dims)}) = array_send({expected})")
    assert db.one(f"SELECT {unpack([], 3)}") == "{}"

    # A short value in a table has a header of one byte, so its floats are not aligned.
    db.sql("CREATE TABLE stored AS SELECT '\\x0000803f00000040'::bytea AS packed")
    assert db.one("SELECT vamana_gpu_unpack(packed, 1) FROM stored") == "{[1],[2]}"


def test_bad_input_is_refused_with_a_hint(db):
    for call, message in (
        (unpack([1, 2, 3], 2), "not a whole number"),
        (unpack([1], 0), "between 1 and 16000"),
        (unpack([1], 16001), "between 1 and 16000"),
        (unpack([1, 2, 3, np.nan], 2), "vector 2 has a value that is not finite"),
        (unpack([-np.inf], 1), "vector 1 has a value that is not finite"),
    ):
        error = db.error(f"SELECT {call}")
        assert message in error.message
        assert error.hint
