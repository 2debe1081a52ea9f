"""Where a run keeps its state when the user has not said."""

import contextlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from kiwicha.hw.config import InputError

from ..actor.stored import read_archive
from ..files import PathLike, claimed_throughout, is_special
from ..files.claims import numbered_names
from ..files.record import forget, is_the_users
from ..files.writing import unnamed

_log = logging.getLogger("kiwicha")


def _holds(path: Path, kind: str) -> bool:
    with contextlib.suppress(InputError):
        if path.is_file():
            with read_archive(path, kind):
                return True
    return False


def _name_for(wanted: str, kind: str) -> Path:
    """`wanted`, or a numbered name if another kind of file is in the way."""
    names = numbered_names(Path(wanted))
    return next(path for path in names if not os.path.lexists(path) or _holds(path, kind))


def search_checkpoint(checkpoint: PathLike) -> Path:
    """For a search that comes before DDPG."""
    return _name_for(f"{checkpoint}.search", "search checkpoint")


@contextlib.contextmanager
def passing_checkpoint(output: PathLike) -> Iterator[Path | None]:
    """A checkpoint beside `output`. Once the block has ended well, it goes, and that of its search too.

    One that an earlier run was asked to keep under this name is resumed from, and stays.
    """
    if is_special(output):
        yield None
        return
    path = _name_for(f"{output}.checkpoint", "checkpoint")
    files = [file for file in (path, search_checkpoint(path)) if not is_the_users(file)]
    with claimed_throughout([path]), unnamed(*files):
        try:
            yield path
        except KeyboardInterrupt:
            if any(file.exists() for file in files):
                _log.info("Interrupted; the same command resumes from %s", path)
            raise
        for file in files:
            if file.exists() and not is_the_users(file):
                forget(file)
                file.unlink()
