"""A per-user cache of build products, safe against parallel builds, interrupted ones and damage."""

import contextlib
import hashlib
import os
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock


def cache_folder() -> Path:
    """Where this user's build products are kept."""
    return Path(os.environ.get("KIWICHA_CACHE") or platformdirs.user_cache_path("kiwicha")).absolute()


def _checksums(folder: Path) -> bytes:
    files = sorted(filter(Path.is_file, folder.rglob("*")))
    return "".join(
        f"{zlib.crc32(file.read_bytes()):08x} {file.relative_to(folder)}\n" for file in files
    ).encode()


def _is_whole(folder: Path, record: Path) -> bool:
    # Loading a library that was cut short kills the process, so this must be known beforehand.
    with contextlib.suppress(OSError):
        return folder.is_dir() and record.read_bytes() == _checksums(folder)
    return False


def cached(kind: str, key: object, build: Callable[[Path], object]) -> Path:
    """The folder that `build` filled for this `key`, building it first if no one has.

    The folder gets its name only once it is complete. One whose files have changed since is built again.
    """
    root = cache_folder()
    folder = root / f"{kind}-{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}"
    record, scratch = Path(f"{folder}.checksums"), Path(f"{folder}.partial")
    if _is_whole(folder, record):
        return folder
    try:
        # A design may hold a user's weights.
        root.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not _is_whole(folder, record):
                for stale in folder, scratch:
                    shutil.rmtree(stale, ignore_errors=True)
                scratch.mkdir()
                try:
                    build(scratch)
                    record.write_bytes(_checksums(scratch))
                    scratch.rename(folder)
                finally:
                    shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        if error.errno is None:
            raise
        where = error.filename or folder
        raise OSError(
            f"cannot build {where}: {error.strerror}; KIWICHA_CACHE and TMPDIR say where builds go"
        ) from None
    return folder
