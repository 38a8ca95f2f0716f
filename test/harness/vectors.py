"""pgvector's values, as text and in their binary forms."""

import struct
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

Vectors = NDArray[np.float32]
Ids = NDArray[np.int64]

COPY_CHUNK_BYTES = 1 << 20
COPY_START, COPY_END = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"


def literal(vector: ArrayLike) -> str:
    """A quoted SQL constant that reads back as exactly these values."""
    return "'[" + ",".join(map(str, np.asarray(vector, np.float32))) + "]'"


def binary(vector: ArrayLike) -> bytes:
    """A vector as a binary parameter."""
    values = np.asarray(vector, ">f4")
    return struct.pack(">hh", len(values), 0) + values.tobytes()


def from_binary(value: bytes) -> Vectors:
    return np.frombuffer(value, ">f4", offset=4).astype(np.float32)


def copy_stream(vectors: Vectors, first_id: int, column_type: str) -> Iterator[bytes]:
    """Rows (id int, v) in the binary format of COPY, with ids counting up from first_id."""
    dims = vectors.shape[1]
    element = np.dtype(">f2" if column_type == "halfvec" else ">f4")
    header = [("fields", ">i2"), ("id_size", ">i4"), ("id", ">i4"), ("size", ">i4")]
    row = np.dtype([*header, ("dims", ">i2"), ("unused", ">i2"), ("v", element, (dims,))])
    step = COPY_CHUNK_BYTES // row.itemsize
    rows = np.zeros(min(step, len(vectors)), row)
    rows["fields"], rows["id_size"], rows["dims"] = 2, 4, dims
    rows["size"] = 4 + dims * element.itemsize

    yield COPY_START
    for start in range(0, len(vectors), step):
        chunk = vectors[start : start + step]
        filled = rows[: len(chunk)]
        filled["id"], filled["v"] = first_id + start + np.arange(len(chunk)), chunk
        yield filled.tobytes()
    yield COPY_END
