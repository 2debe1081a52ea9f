"""Read the frames or states that a user gives a model: from numpy's files, HDF5, or a table of text."""

import logging
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.config import InputError

from .files import MAX_ARRAY_FILE_BYTES, PathLike, first_bytes, read_arrays
from .tables import read_table

FrameShape = tuple[int | None, ...] | None
"""The sizes of one frame. None stands for any size, or any shape."""

_TABLES = {".csv", ".tsv", ".txt", ".dat"}
_HDF5 = {".h5", ".hdf5", ".hdf", ".he5", ".nxs"}
_STARTS = {b"\x93NUM": ".npy", b"PK\3\4": ".npz", b"\x89HDF": ".h5"}
_ANSWERS = re.compile(
    r"(?<![a-z])(y|labels?|targets?|class(es)?|truth|outputs?|expected|logits|predictions?|actions?)(?![a-z])",
    re.I,
)
"""Names of what a model should give, which is never what it takes."""
_log = logging.getLogger("kiwicha")


def _only_frames(path: PathLike, arrays: Mapping[str, Any]) -> list[str]:
    """The arrays that may be a lone input's frames.

    Fitting the input's shape is no sign: where the frames are misshapen, their labels might fit.
    """
    if "x" in arrays or len(arrays) == 1:
        return ["x"] if "x" in arrays else list(arrays)
    widths = {
        key: math.prod(array.shape[1:])
        for key, array in arrays.items()
        if array.dtype.kind in "biuf" and array.shape and not _ANSWERS.search(key)
    }
    # Beside frames, an array of less than half their width holds times, weights or the like.
    found = [key for key, width in widths.items() if 2 * width > max(widths.values())]
    if len(found) == 1:
        _log.info("the frames of %s are its array %r", path, found[0])
    return found


def _choose(path: PathLike, arrays: Mapping[str, Any], wanted: Mapping[str, FrameShape]) -> dict[str, str]:
    """For each input, the name of its array. This looks only at the arrays' names, shapes and types."""
    chosen = {}
    for name in wanted:
        found = [key for key in arrays if key == name] or [key for key in arrays if key.endswith(f"/{name}")]
        if not found and len(wanted) == 1:
            found = _only_frames(path, arrays)
        if len(found) != 1:
            held = ", ".join(map(repr, list(arrays)[:12])) if any(arrays) else "none with a name"
            raise InputError(
                f"{path} has no array for the input {name!r}, among {held}; give an .npz or HDF5 file "
                f"with arrays named {', '.join(map(repr, wanted))}"
            )
        chosen[name] = found[0]
    return chosen


def _read_hdf5(path: PathLike, wanted: Mapping[str, FrameShape]) -> dict[str, NDArray[Any]]:
    """Only the datasets that are wanted are read."""
    import h5py

    datasets: dict[str, h5py.Dataset] = {}

    def note(name: str | bytes, item: object) -> None:
        if isinstance(item, h5py.Dataset) and isinstance(name, str) and item.shape is not None:
            datasets[name] = item

    try:
        with h5py.File(path, "r", locking=False) as file:
            file.visititems(note)
            chosen = {name: datasets[key] for name, key in _choose(path, datasets, wanted).items()}
            if sum(dataset.nbytes for dataset in chosen.values()) > MAX_ARRAY_FILE_BYTES:
                raise InputError(f"the frames in {path} take more than 8 GiB; split it")
            return {name: np.asarray(dataset[()]) for name, dataset in chosen.items()}
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise InputError(f"{path} is not a whole HDF5 file ({error}); save it again") from None


def _table_as_frames(path: PathLike, table: NDArray[Any], name: str, frame: FrameShape) -> NDArray[Any]:
    """A row for each frame, or else the whole table as one frame."""
    if frame is None or None in frame:
        return table
    sizes = [size or 1 for size in frame]
    if table.shape[1] == math.prod(sizes):
        return table.reshape(-1, *sizes)
    if [size for size in table.shape if size > 1] == [size for size in sizes if size > 1]:
        return table.reshape(1, *sizes)
    raise InputError(
        f"{path} has {table.shape[1]} columns, and the input {name!r} takes {math.prod(sizes)} values; "
        "give one row for each frame, with no column of labels or times"
    )


def read_input(path: PathLike, wanted: Mapping[str, FrameShape]) -> dict[str, NDArray[Any]]:
    """An array for each of a model's inputs, which `wanted` gives by name. Other arrays are ignored.

    A lone input may also be called `x`, or be the file's only array but for labels and narrow ones.
    """
    # A file's own signature counts before its name.
    suffix = _STARTS.get(first_bytes(path, 4), Path(path).suffix.lower())
    if suffix in _HDF5:
        return _read_hdf5(path, wanted)
    if suffix in _TABLES:
        (name,) = _choose(path, {"": (table := read_table(path))}, wanted)
        return {name: _table_as_frames(path, table, name, wanted[name])}
    arrays = read_arrays(path, skip_objects=True)
    return {name: arrays[key] for name, key in _choose(path, arrays, wanted).items()}
