"""Read arrays and text as users save them, and write files so that a failure loses nothing."""

import contextlib
import contextvars
import errno
import mimetypes
import os
import re
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
import webencodings
from numpy.typing import NDArray

from kiwicha.hw.config import InputError

PathLike = str | os.PathLike[str]

MAX_ARRAY_FILE_BYTES = 8 << 30
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_protected = contextvars.ContextVar[tuple[Path, ...]]("protected", default=())


@contextlib.contextmanager
def protecting(inputs: Iterable[PathLike]) -> Iterator[None]:
    """Within the block, refuse to write over these files, or over the images in these folders."""
    token = _protected.set(tuple(Path(each) for each in inputs if os.path.exists(each)))
    try:
        yield
    finally:
        _protected.reset(token)


def check_replaceable(path: PathLike) -> None:
    """Refuse to replace a file that is an input, under any of its names, or is write-protected."""
    if not os.path.isfile(path):
        return
    target = Path(path)
    is_image = (mimetypes.guess_type(target.name)[0] or "").startswith("image/")
    for given in _protected.get():
        if given.exists() and (given.samefile(target) or (is_image and given.samefile(target.parent))):
            raise InputError(f"{path} is also an input; give the output another name")
    # Renaming would replace it all the same, and the superuser has access to everything.
    if not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
        raise InputError(f"{path} is write-protected; give the output another name")


def check_writable(path: PathLike) -> None:
    """Refuse an output path now, rather than after the work."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{path} is a folder; give the name of a file to write")
    check_replaceable(path)
    folder = next(parent for parent in target.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: {folder} is not a writable folder")


@contextlib.contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` only once the block has ended without an error."""
    check_writable(path)
    # A device or a pipe, such as /dev/null, must not be replaced by a file.
    is_special = Path(path).exists() and not Path(path).is_file()
    try:
        with open(path, "wb") if is_special else _replacing(Path(path).resolve()) as file:
            yield file
    except OSError as error:
        # A full disk names no file. numpy then gives no number either, only the bytes that it wrote.
        if error.errno in _NO_ROOM or "requested and" in str(error):
            raise OSError(f"cannot write {path}: {error.strerror or 'there is no room for it'}") from None
        raise


def decode_text(raw: bytes) -> str:
    """Text as editors and spreadsheets save it: UTF-8, or what a byte-order mark says. Lines end in `\\n`.

    A byte that is not UTF-8, as in an accent of an older code page, becomes U+FFFD.
    """
    text, _ = webencodings.decode(raw, webencodings.UTF8, errors="replace")
    return re.sub(r"\r*\n|\r", "\n", text).replace("\x1a", "")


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
