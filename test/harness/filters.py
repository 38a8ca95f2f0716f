"""Columns to filter on, which stand in different relations to the vectors.

Each ranks the rows from 0, so that `column < n` keeps n of them:

independent  at random
following    in clusters, each being the rows nearest to one row, as a tenant's subjects are
opposing     by their distance from the nearest query, the farthest first
"""

import numpy as np

from harness.datasets import Dataset
from harness.session import Session
from harness.vectors import Ids

KINDS = ("independent", "following", "opposing")
CLUSTERS = 200
CHUNK = 65536


def _nearest_distances(data: Dataset, points: np.ndarray) -> tuple[Ids, np.ndarray]:
    """For each row, the nearest of the points and the squared distance to it."""
    nearest, squared = [], []
    for start in range(0, len(data.base), CHUNK):
        rows = data.base[start : start + CHUNK]
        scores = np.einsum("ij,ij->i", points, points) - 2 * rows @ points.T
        nearest.append(scores.argmin(axis=1))
        squared.append(scores.min(axis=1) + np.einsum("ij,ij->i", rows, rows))
    return np.concatenate(nearest), np.concatenate(squared)


def ranks(data: Dataset, kind: str, seed: int = 1) -> Ids:
    rng = np.random.default_rng(seed)
    if kind == "following":
        keys = _nearest_distances(data, rng.choice(data.base, CLUSTERS))[0]
    elif kind == "opposing":
        keys = -_nearest_distances(data, data.queries)[1]
    else:
        keys = rng.permutation(len(data.base))
    return np.argsort(np.argsort(keys, kind="stable"))


def add_column(db: Session, name: str, values: Ids, table: str = "items") -> None:
    """Give each row the integer at its id. The table is rewritten, so it has no dead rows."""
    listed = ",".join(map(str, values.tolist()))
    db.sql(
        f"ALTER TABLE {table} ADD {name} int;"
        f"ALTER TABLE {table} ALTER {name} TYPE int USING ('{{{listed}}}'::int[])[id + 1]"
    )
