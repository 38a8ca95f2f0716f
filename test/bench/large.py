"""Loading a table of embed that is too large to keep, with PyTorch making its rows on the GPU."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness import Cluster, Vectors
from harness.datasets import DataError, embed_model
from harness.host import CORES
from harness.vectors import Ids

K = 10
CHUNK_VALUES = 1 << 25
CHUNK_ROWS = 1 << 17
TOAST_BYTES, TOAST_STREAMS = 2000, 6  # more streams only wait for each other in TOAST's index


@dataclass
class Loaded:
    queries: Vectors
    truth: Ids  # the ids of the K nearest rows, for the first queries

    def share_found(self, number: int, answer: Any) -> float:
        return len(set(answer) & set(self.truth[number].tolist())) / K


class _Maker:
    def __init__(self, dims: int, seed: int, column_type: str) -> None:
        try:
            import torch
        except ImportError as error:
            raise DataError("This measurement needs PyTorch.") from error
        self.torch = torch
        self.is_half = column_type == "halfvec"
        torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
        torch.manual_seed(seed)
        arrays = vars(embed_model(dims, seed)).items()
        self.model = {name: torch.tensor(value, dtype=torch.float32) for name, value in arrays}

    def rows(self, count: int) -> Any:
        torch, model = self.torch, self.model
        centres = model["centres"][torch.multinomial(model["popularity"], count, True)]
        point = (centres + torch.randn_like(centres)) * model["spectrum"]
        rows = torch.tanh(point @ model["first"]) @ model["second"] + model["offset"]
        rows = torch.nn.functional.normalize(rows + torch.randn_like(rows) * model["noise"])
        return rows.half().float() if self.is_half else rows

    def keep_nearest(self, best: Any, queries: Any, rows: Any, first: int) -> Any:
        """Add some rows to each query's best (scores, ids) so far."""
        top = (2 * queries @ rows.T - (rows * rows).sum(1)).topk(min(K, len(rows)))
        if best is None:
            return top.values, top.indices
        scores, places = self.torch.cat([best[0], top.values], 1).topk(K)
        return scores, self.torch.cat([best[1], top.indices + first], 1).gather(1, places)


def load(
    cluster: Cluster, shape: tuple[int, int], column_type: str, seed: int, asked: tuple[int, int]
) -> Loaded:
    """Make the table items. `asked` is the number of queries, and of those with true answers."""

    def copy(rows: Vectors, first: int) -> None:
        with cluster.connect() as own:
            own.copy("items", rows, first, column_type)

    count, dims = shape
    print(f"Loading {count:,} rows of {dims} dimensions")
    maker = _Maker(dims, seed, column_type)
    queries, best = maker.rows(asked[0]), None
    step = min(CHUNK_VALUES // dims, CHUNK_ROWS)
    is_toasted = dims * (2 if maker.is_half else 4) > TOAST_BYTES
    streams = min(CORES, TOAST_STREAMS) if is_toasted else CORES
    with cluster.connect() as db, ThreadPoolExecutor(streams) as pool:
        db.sql(f"CREATE UNLOGGED TABLE items (id int, v {column_type}({dims}))")
        waiting: deque[Future[None]] = deque()
        for first in range(0, count, step):
            rows = maker.rows(min(step, count - first))
            best = maker.keep_nearest(best, queries[: asked[1]], rows, first)
            narrow = rows.half() if maker.is_half else rows
            waiting.append(pool.submit(copy, narrow.cpu().numpy(), first))
            if len(waiting) > streams + 2:
                waiting.popleft().result()
        for each in waiting:
            each.result()

        # Logging the load, and its hint bits, would take most of the run. The index is logged.
        db.sql(f"ALTER TABLE items SET (parallel_workers = {CORES - 1})")
        db.sql(f"SET max_parallel_workers_per_gather = {CORES}; SELECT count(*) FROM items")
        db.sql("UPDATE pg_class SET relpersistence = 'p' WHERE relpersistence = 'u'")
        db.sql("ANALYZE items (id)")
    assert best is not None
    loaded = Loaded(queries.cpu().numpy(), best[1].cpu().numpy().astype(np.int64))
    maker.torch.cuda.empty_cache()
    return loaded
