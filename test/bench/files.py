"""Vectors from a user's file. Only the rows that are asked for are read."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness import COSINE, INNER_PRODUCT, L2, Metric, Vectors
from harness.datasets import DataError

MAX_DIMS = 16000
HDF5_SUFFIXES = (".hdf5", ".h5")
HDF5_METRICS = {"euclidean": L2, "angular": COSINE, "cosine": COSINE, "dot": INNER_PRODUCT}


def _check_dims(dims: int) -> None:
    if not 1 <= dims <= MAX_DIMS:
        raise ValueError(
            f"it gives {dims} dimensions, and a vector has 1 to {MAX_DIMS}."
            " Check that the suffix names the file's format"
        )


def _header(path: Path, words: int) -> list[int]:
    header = np.fromfile(path, "<u4", words)
    if len(header) < words:
        raise ValueError(f"it has only {path.stat().st_size} bytes")
    return [int(word) for word in header]


def _vecs(element: str, path: Path, rows: int | None) -> NDArray[Any]:
    """TEXMEX's format: each row is its number of dimensions, then its values."""
    (dims,) = _header(path, 1)
    _check_dims(dims)
    row = np.dtype([("dims", "<u4"), ("values", element, (dims,))])
    whole, rest = divmod(path.stat().st_size, row.itemsize)
    if rest and (rows is None or rows > whole):
        raise ValueError(
            f"{rest} bytes follow its {whole} rows of {dims} dimensions."
            f" If it was cut short on purpose, pass --rows {whole}"
        )
    records = np.fromfile(path, row, min(rows or whole, whole))
    if len(odd := np.flatnonzero(records["dims"] != dims)):
        raise ValueError(f"row {odd[0]} has {records['dims'][odd[0]]} dimensions, and not {dims}")
    return np.asarray(records["values"])


def _bin(element: str, path: Path, rows: int | None) -> NDArray[Any]:
    """The format of DiskANN and big-ann-benchmarks: rows, dimensions, then all the values."""
    stated, dims = _header(path, 2)
    _check_dims(dims)
    wanted = min(rows or stated, stated)
    present = (path.stat().st_size - 8) / (dims * np.dtype(element).itemsize)
    if not wanted <= present <= stated:
        cut = f", or if it was cut short on purpose, pass --rows {int(present)}"
        raise ValueError(
            f"its header gives {stated} rows of {dims} dimensions, but it holds {present:.10g}."
            f" Check that the suffix names the type of its values{cut * (present < stated)}"
        )
    return np.fromfile(path, element, wanted * dims, offset=8).reshape(wanted, dims)


def _matrix(array: Any, rows: int | None) -> NDArray[Any]:
    if len(array.shape) != 2 or array.dtype.kind not in "fiu":
        raise ValueError(
            f"it holds {array.dtype} in the shape {array.shape}, and not a matrix of real numbers"
        )
    _check_dims(array.shape[1])
    return np.asarray(array[:rows])


def _npy(path: Path, rows: int | None) -> NDArray[Any]:
    return _matrix(np.lib.format.open_memmap(path, "r"), rows)


def _hdf5(name: str, path: Path, rows: int | None) -> NDArray[Any]:
    import h5py

    with h5py.File(path, "r") as file:
        if not isinstance(file.get(name), h5py.Dataset):
            raise ValueError(f"it has no matrix called {name!r}, as those of ann-benchmarks do")
        return _matrix(file[name], rows)


def stated_metric(path: Path) -> Metric | None:
    """The metric that an ann-benchmarks file names."""
    if path.suffix.lower() not in HDF5_SUFFIXES:
        return None
    import h5py

    with h5py.File(path, "r") as file:
        name = str(np.asarray(file.attrs.get("distance", "euclidean")).astype(str))
    if name not in HDF5_METRICS:
        raise DataError(f"{path} is for the distance {name!r}. Choose another with --metric.")
    return HDF5_METRICS[name]


def read(path: Path, rows: int | None = None, hdf5_name: str = "train") -> Vectors:
    """The first rows of a file, or all, in the format that its suffix names."""
    readers: dict[str, Callable[[Path, int | None], NDArray[Any]]] = {
        ".fvecs": partial(_vecs, "<f4"),
        ".bvecs": partial(_vecs, "u1"),
        ".fbin": partial(_bin, "<f4"),
        ".u8bin": partial(_bin, "u1"),
        ".i8bin": partial(_bin, "i1"),
        ".npy": _npy,
        **dict.fromkeys(HDF5_SUFFIXES, partial(_hdf5, hdf5_name)),
    }
    try:
        path.stat()
        if not (reader := readers.get(path.suffix.lower())):
            raise ValueError(f"its suffix is none of {', '.join(readers)}")
        with np.errstate(over="ignore"):
            vectors = np.ascontiguousarray(reader(path, rows), np.float32)
        if not len(vectors):
            raise ValueError("it has no rows")
        if len(bad := np.flatnonzero(~np.isfinite(vectors).all(axis=1))):
            raise ValueError(f"row {bad[0]} has a value that is NaN, infinite or beyond float32")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"Cannot read {path}: {reason}.") from error
    return vectors
