"""Write a run's frames."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from ase import Atoms
from ase.io.trajectory import TrajectoryWriter

from kiwicha.hw.config import InputError

from ...files import PathLike, check_writable
from .xyz import xyz_frame

_TRAJECTORY_FORMATS = {".traj": "traj", ".xyz": "extxyz", ".extxyz": "extxyz"}


@contextlib.contextmanager
def trajectory_writer(path: PathLike | None) -> Iterator[Callable[[Atoms], None]]:
    """A function that appends a frame. The file gets its name only when the run has ended."""
    if path is None:
        yield lambda atoms: None
        return
    target = Path(path).resolve()
    if (kind := _TRAJECTORY_FORMATS.get(Path(path).suffix.lower())) is None:
        raise InputError(
            f"cannot write {path}; end the trajectory's name in {', '.join(_TRAJECTORY_FORMATS)}"
        )
    check_writable(path)
    partial, frames = target.with_suffix(f".partial{target.suffix}"), 0
    check_writable(partial)

    def write(atoms: Atoms) -> None:
        nonlocal frames
        partial.parent.mkdir(parents=True, exist_ok=True)
        if kind == "traj":
            with TrajectoryWriter(partial, "a" if frames else "w") as file:
                file.write(atoms)
        else:
            with partial.open("a" if frames else "w", encoding="utf-8") as text:
                text.write(xyz_frame(atoms))
        frames += 1

    try:
        yield write
    except BaseException:
        if frames:
            logging.getLogger("kiwicha").warning("The %d frames so far are in %s", frames, partial)
        raise
    partial.replace(target)
