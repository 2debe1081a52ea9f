"""A per-user cache of build products, safe against parallel and interrupted builds."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock


def _is_filled(folder: Path) -> bool:
    # Tools that clear out old files leave their folders.
    return folder.is_dir() and any(folder.iterdir())


def cached(kind: str, key: object, build: Callable[[Path], object]) -> Path:
    """The folder that `build` filled for this `key`, building it first if no one has.

    The folder gets its name only once it is complete and on disk. One that was emptied is built again.
    """
    root = Path(os.environ.get("KIWICHA_CACHE") or platformdirs.user_cache_path("kiwicha")).absolute()
    folder = root / f"{kind}-{hashlib.sha256(repr(key).encode()).hexdigest()[:20]}"
    if _is_filled(folder):
        return folder
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not _is_filled(folder):
            scratch = Path(f"{folder}.partial")
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            try:
                build(scratch)
                # Or a power cut could leave the name with empty files.
                for product in filter(Path.is_file, scratch.rglob("*")):
                    with product.open("rb") as file:
                        os.fsync(file.fileno())
                scratch.rename(folder)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    return folder
