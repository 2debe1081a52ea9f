"""Read arrays as users save them, and write files so that a failure loses nothing."""

import contextlib
import os
import secrets
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
import platformdirs
from numpy.typing import NDArray

from kiwicha.hw.config import InputError

PathLike = str | os.PathLike[str]

MAX_ARRAY_FILE_BYTES = 8 << 30


def cache_folder() -> Path:
    """Where this user's build products are kept."""
    return Path(os.environ.get("KIWICHA_CACHE") or platformdirs.user_cache_path("kiwicha")).absolute()


def check_writable(path: PathLike) -> None:
    """Refuse an output path now, rather than after the work."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{path} is a folder; give the name of a file to write")
    folder = next(parent for parent in target.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: {folder} is not a writable folder")


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` only once the block has ended without an error."""
    check_writable(path)
    if Path(path).exists() and not Path(path).is_file():
        # A device or a pipe, such as /dev/null, must not be replaced by a file.
        with open(path, "wb") as file:
            yield file
        return
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _member(archive: Any, name: str, skip_objects: bool) -> NDArray[Any]:
    try:
        return np.asarray(archive[name])
    except ValueError as error:
        if skip_objects and "allow_pickle" in str(error):
            return np.empty(0, object)
        raise


def read_arrays(path: PathLike, *, skip_objects: bool = False) -> dict[str, NDArray[Any]]:
    """The arrays of an `.npz` file by name, or that of an `.npy` file under the name ``""``.

    Nothing is unpickled. With `skip_objects`, an archive's arrays of objects come back empty.
    """
    try:
        if not zipfile.is_zipfile(path):
            # Mapping checks the header against the file's size before anything is allocated.
            return {"": np.array(np.lib.format.open_memmap(path, mode="r"))}
        with np.load(path, allow_pickle=False) as archive:
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_ARRAY_FILE_BYTES:
                raise InputError(f"{path} unpacks to more than 8 GiB; split it")
            return {name: _member(archive, name, skip_objects) for name in archive.files}
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is not a whole .npy or .npz file of numbers ({error}); save it again with numpy.save"
        ) from None


def write_arrays(path: PathLike, arrays: Mapping[str, NDArray[Any]], *, compress: bool = False) -> None:
    """Write an `.npz` file. Unlike `numpy.savez`, this takes any names and gives the same bytes each time."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            member.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            with archive.open(member, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, np.asarray(array), allow_pickle=False)
