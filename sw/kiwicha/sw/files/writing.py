"""Write files so that a failure loses nothing."""

import contextlib
import contextvars
import errno
import mimetypes
import os
import secrets
import stat
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.config import InputError

from .record import forget, is_the_users, remember

PathLike = str | os.PathLike[str]

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_protected = contextvars.ContextVar[tuple[Path, ...]]("protected", default=())
_unnamed = contextvars.ContextVar[tuple[Path, ...]]("unnamed", default=())


@contextlib.contextmanager
def protecting(inputs: Iterable[PathLike]) -> Iterator[None]:
    """Within the block, refuse to write over these files, or over the images in these folders."""
    token = _protected.set(tuple(Path(each) for each in inputs if os.path.exists(each)))
    try:
        yield
    finally:
        _protected.reset(token)


@contextlib.contextmanager
def unnamed(*paths: Path) -> Iterator[None]:
    """Within the block, `atomic_write` knows that Kiwicha chose these names, and the user did not."""
    token = _unnamed.set((*_unnamed.get(), *(path.absolute() for path in paths)))
    try:
        yield
    finally:
        _unnamed.reset(token)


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
    if is_special(path):
        return
    check_replaceable(path)
    folder = next(parent for parent in target.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: {folder} is not a writable folder")


def is_special(path: PathLike) -> bool:
    """Whether this is a device or a pipe, such as /dev/null, which no file may replace."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _copy_access(source: Path, file: BinaryIO) -> None:
    """Give `file` the owner, group and mode of `source`, as far as this user may."""
    old = source.stat()
    mode = stat.S_IMODE(old.st_mode)
    with contextlib.suppress(OSError):
        os.fchown(file.fileno(), old.st_uid, -1)
    try:
        os.fchown(file.fileno(), -1, old.st_gid)
    except OSError:
        mode &= ~stat.S_IRWXG  # or another group would get these rights
    with contextlib.suppress(OSError):  # FAT has no modes
        os.fchmod(file.fileno(), mode)


def create_like(path: Path, target: Path, mode: int = 0o666) -> BinaryIO:
    """A new file that is to become `target`, and is as private as that from the start."""
    path.parent.mkdir(parents=True, exist_ok=True)
    replaces = target.is_file()
    file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if replaces else mode), "wb")
    if replaces:
        _copy_access(target, file)
    return file


@contextlib.contextmanager
def _replacing(target: Path, mode: int) -> Iterator[BinaryIO]:
    partial = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}")
    try:
        with create_like(partial, target, mode) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def _naming_a_full_disk(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # A full disk names no file. numpy then gives no number either, only the bytes that it wrote.
        if error.errno in _NO_ROOM or "requested and" in str(error):
            raise OSError(f"cannot write {path}: {error.strerror or 'there is no room for it'}") from None
        raise


@contextlib.contextmanager
def atomic_write(path: PathLike, *, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` only once the block has ended without an error.

    A file that was there keeps its mode. A new one gets `mode`, less the umask.
    """
    check_writable(path)
    is_unnamed = Path(path).absolute() in _unnamed.get()
    if is_unnamed and is_the_users(Path(path)):
        raise InputError(f"{path} changed during the run, and stays as it is; move it, and run again")
    with _naming_a_full_disk(path):
        with open(path, "wb") if is_special(path) else _replacing(Path(path).resolve(), mode) as file:
            yield file
            if is_unnamed:
                forget(Path(path))
    if is_unnamed:
        remember(Path(path))


@contextlib.contextmanager
def whole_record(path: PathLike) -> Iterator[None]:
    """If the block fails, take back what it appended to `path`. It must close the file itself."""
    size = os.path.getsize(path)
    with _naming_a_full_disk(path):
        try:
            yield
        except BaseException:
            if os.path.isfile(path):
                os.truncate(path, size)
            raise


def write_arrays(path: PathLike, arrays: Mapping[str, NDArray[Any]], *, compress: bool = False) -> None:
    """Write an `.npz` file. Unlike `numpy.savez`, this takes any names and gives the same bytes each time."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            member.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            with archive.open(member, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, np.asarray(array), allow_pickle=False)
