"""Files whose names Kiwicha chose. They replace only what it wrote, unchanged, under the same name."""

import contextlib
import logging
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from kiwicha.hw.config import InputError

from .claims import BusyError, claimed_throughout, numbered_names
from .record import is_the_users, remember
from .writing import PathLike, atomic_write, check_replaceable, check_writable, unnamed

_log = logging.getLogger("kiwicha")


def _is_free(path: Path) -> bool:
    try:
        check_replaceable(path)
    except InputError:
        return False
    return not is_the_users(path)


@contextlib.contextmanager
def side_file(wanted: PathLike, *, precious: bool = False) -> Iterator[Path]:
    """The name for a file that the block writes and the user did not name, claimed against other runs.

    That is `wanted`, or with the user's `a.png` in the way, `a-2.png`. Write it with `atomic_write`.
    A `precious` file cannot be made again, so it does not replace an earlier run's either.
    """
    with contextlib.ExitStack() as held:
        path = Path(wanted)
        for path in filter(_is_free, numbered_names(Path(wanted))):
            if precious and path.exists():
                continue
            with contextlib.suppress(BusyError):
                held.enter_context(claimed_throughout([path]))
                break
        if path != Path(wanted):
            _log.info("%s is not this run's to replace, so it writes %s", wanted, path)
        with unnamed(path):
            yield path


def named_or_side_file(named: PathLike | None, wanted: PathLike) -> contextlib.AbstractContextManager[Path]:
    """The file that the user `named`, or else a `side_file`."""
    return side_file(wanted) if named is None else contextlib.nullcontext(Path(named))


def write_generated(folder: PathLike, files: Mapping[str, bytes]) -> list[Path]:
    """Write files that need just these names, or none if one of the user's is in the way. Returns the paths.

    Those that are right already stay untouched, so that `make` rebuilds no more than it must.
    """
    contents = {Path(folder) / name: content for name, content in files.items()}
    stale = [path for path in contents if not (path.is_file() and path.read_bytes() == contents[path])]
    for path in stale:
        check_writable(path)
    if theirs := [str(path) for path in stale if not _is_free(path)]:
        raise InputError(
            f"this would replace {', '.join(theirs)}, which Kiwicha did not write or which changed since; "
            "move or delete what is in the way, or choose another folder"
        )
    for path in contents:
        if path in stale:
            with atomic_write(path) as file:
                file.write(contents[path])
        remember(path)
    return list(contents)


@contextlib.contextmanager
def kept_folder(folder: PathLike) -> Iterator[Path]:
    """An empty folder for tools to work in. However the block ends, its files move into `folder`."""
    check_writable(Path(folder) / "kiwicha-running")
    Path(folder).mkdir(parents=True, exist_ok=True)
    work = Path(tempfile.mkdtemp(prefix="kiwicha-running-", dir=folder)).absolute()
    try:
        yield work
    finally:
        for made in sorted(filter(Path.is_file, work.rglob("*"))):
            with side_file(Path(folder) / made.relative_to(work)) as path:
                if path.exists():
                    shutil.copymode(path, made)
                made.replace(path)
                remember(path)
        shutil.rmtree(work)
