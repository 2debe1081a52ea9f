"""Which files are Kiwicha's own.

It keeps a digest of each one's name and contents among the user's state. Without that record a file counts
as the user's, so losing it loses nothing else.
"""

import contextlib
import hashlib
import os
from pathlib import Path

import platformdirs


def _record(path: Path) -> Path:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.sha256(os.fsencode(path.name) + b"/"))
    return platformdirs.user_state_path("kiwicha") / "written" / digest.hexdigest()[:32]


def remember(path: Path) -> None:
    """Record that Kiwicha wrote this file, under a name of its own choice."""
    with contextlib.suppress(OSError):
        record = _record(path)
        record.parent.mkdir(0o700, parents=True, exist_ok=True)
        record.touch()


def forget(path: Path) -> None:
    """Drop the record of a file that is about to go."""
    with contextlib.suppress(OSError):
        _record(path).unlink()


def is_the_users(path: Path) -> bool:
    """Whether anything is there but a file that Kiwicha wrote, unchanged."""
    with contextlib.suppress(OSError):
        if path.is_file() and not path.is_symlink():
            return not _record(path).exists()
    return os.path.lexists(path)
