"""Tables of the form (id int, v vector[]): generating, loading and searching them exactly."""

import struct
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from harness.exact import Metric
from harness.session import Session
from harness.vectors import COPY_END, COPY_START, Vectors

MAXSIM = Metric("maxsim", "<##>")
WORDS_PER_TOPIC = 60


class Passages:
    """Seeded rows and queries. A vector is a word's, moved by its context, at unit length.

    A topic's words lie around its centre. A row has two topics, and some words of any topic.
    """

    def __init__(self, dims: int, topics: int = 40, seed: int = 1) -> None:
        self.rng = np.random.default_rng(seed)
        centres = self.rng.standard_normal((topics, 1, dims), np.float32)
        words = self.rng.standard_normal((topics, WORDS_PER_TOPIC, dims), np.float32)
        self.words = 0.5 * centres[0] + 0.7 * centres + words

    def one(self, count: int) -> Vectors:
        topics = self.rng.choice(self.rng.integers(len(self.words), size=2), count)
        stray = self.rng.random(count) < 0.2
        topics[stray] = self.rng.integers(len(self.words), size=stray.sum())
        vectors = self.words[topics, self.rng.integers(WORDS_PER_TOPIC, size=count)]
        vectors = vectors + 0.5 * self.rng.standard_normal(vectors.shape, np.float32)
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), np.float32)

    def many(self, rows: int, least: int, most: int) -> list[Vectors]:
        return [self.one(count) for count in self.rng.integers(least, most + 1, rows)]


class ArrayFormat:
    """The binary form of vector[] or halfvec[], which names the element type's OID."""

    def __init__(self, db: Session, kind: str = "vector") -> None:
        self.oid = db.one(f"SELECT '{kind}'::regtype::oid")
        self.value = np.dtype(">f2" if kind == "halfvec" else ">f4")

    def binary(self, vectors: Vectors) -> bytes:
        count, dims = vectors.shape
        header = [("size", ">i4"), ("dims", ">i2"), ("unused", ">i2")]
        elements = np.zeros(count, [*header, ("v", self.value, (dims,))])
        elements["size"], elements["dims"] = 4 + dims * self.value.itemsize, dims
        elements["v"] = vectors
        return struct.pack(">iiIii", 1, 0, self.oid, count, 1) + elements.tobytes()

    def copy_stream(self, rows: Sequence[Vectors], first_id: int) -> Iterator[bytes]:
        yield COPY_START
        for number, vectors in enumerate(rows, first_id):
            value = self.binary(vectors)
            yield struct.pack(">hiii", 2, 4, number, len(value)) + value
        yield COPY_END


def copy_rows(
    db: Session,
    rows: Sequence[Vectors],
    first_id: int = 0,
    kind: str = "vector",
    table: str = "items",
) -> None:
    db.copy_binary(table, ArrayFormat(db, kind).copy_stream(rows, first_id))


def maxsim_distances(rows: Sequence[Vectors], query: Vectors) -> NDArray[np.float64]:
    """The operator's value for each row, none of which is empty, in double precision."""
    products = np.concatenate(rows).astype(np.float64) @ query.astype(np.float64).T
    starts = np.cumsum([0, *map(len, rows[:-1])])
    return np.asarray(-np.maximum.reduceat(products, starts).sum(axis=1))
