"""One run at a time for each output."""

import contextlib
import contextvars
import fcntl
import hashlib
import itertools
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from kiwicha.hw.config import InputError

from .writing import PathLike, check_writable, create_like, is_special

_claimed_by_caller = contextvars.ContextVar[frozenset[Path]]("claimed", default=frozenset())
_log = logging.getLogger("kiwicha")


class BusyError(InputError):
    """Another run is writing this file."""


def _lock(path: Path) -> int:
    """The descriptor of `path`, locked. The system frees the lock when a process is killed."""
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        except PermissionError:  # another user's run made it
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise
        except OSError:
            return descriptor  # some clusters' file systems have no locks
        # Its last holder may have deleted the file between our opening and locking it.
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)


@contextlib.contextmanager
def claim(path: PathLike) -> Iterator[None]:
    """Refuse `path` if it cannot be written or another run has it. Other runs are refused in the block."""
    check_writable(path)
    target = Path(path).resolve()
    if is_special(path) or target in _claimed_by_caller.get():
        yield
        return
    new_folders = [folder for folder in target.parents if not folder.exists()]
    lock = target.with_name(f".kiwicha-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}.lock")
    try:
        descriptor = _lock(lock)
    except BlockingIOError:
        raise BusyError(f"another run is writing {path}; wait for it, or choose another name") from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            lock.unlink()
            for folder in new_folders:
                folder.rmdir()  # only if nothing was written there
        os.close(descriptor)


@contextlib.contextmanager
def claimed_throughout(paths: Iterable[PathLike]) -> Iterator[None]:
    """Claim `paths` on behalf of all that the block calls, whose own claims of them then pass."""
    with contextlib.ExitStack() as claims:
        for path in paths:
            claims.enter_context(claim(path))
            token = _claimed_by_caller.set(_claimed_by_caller.get() | {Path(path).resolve()})
            claims.callback(_claimed_by_caller.reset, token)
        yield


def numbered_names(path: Path) -> Iterator[Path]:
    """`a.png`, `a-2.png`, `a-3.png`, and so on."""
    yield path
    for number in itertools.count(2):
        yield path.with_stem(f"{path.stem}-{number}")


@contextlib.contextmanager
def growing_file(path: PathLike) -> Iterator[Path]:
    """An empty file to append to, which becomes `path` once the block has ended without an error.

    For `run.xyz` it is `run.partial.xyz`, or `run.partial-2.xyz` if that exists: what an earlier run left
    may be its only state. After an error the file stays, unless it is empty.
    """
    with claim(path):
        if is_special(path):
            yield Path(path)
            return
        target = Path(path).resolve()
        first = target.with_suffix(f".partial{target.suffix}")
        partial = next(name for name in numbered_names(first) if not os.path.lexists(name))
        create_like(partial, target).close()
        if partial != first:
            _log.info("%s is kept; this run grows in %s", first, partial.name)
        try:
            with claim(partial):
                yield partial
        except BaseException:
            if partial.is_file() and not partial.stat().st_size:
                partial.unlink()
            raise
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(target)
