"""Trajectories in GSD, which MDAnalysis, OVITO and freud open. Its `log` holds what a run needs to go on."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.io import jsonio
from numpy.typing import NDArray


def append_gsd(path: Path, atoms: Atoms, names: NDArray[np.str_], *, is_first: bool) -> None:
    import gsd.hoomd

    frame = gsd.hoomd.Frame()
    box, positions, rotation = _upright(atoms)
    (a, _, _), (xy, b, _), (xz, yz, c) = box
    if is_first and np.abs([xy / b, xz / c, yz / c]).max() > 1e-6:
        logging.getLogger("kiwicha").warning(
            "MDAnalysis 2.11 misreads the angles of a tilted cell in GSD; it reads those of a .pdb file"
        )
    images = np.floor(positions @ np.linalg.inv(box) + 0.5)
    types, numbers = np.unique(names, return_inverse=True)
    frame.configuration.step = atoms.info["step"]
    frame.configuration.box = [a, b, c, xy / b, xz / c, yz / c]
    particles: Any = frame.particles
    particles.N, particles.types, particles.typeid = len(atoms), types.tolist(), numbers
    particles.position, particles.image = positions - images @ box, images
    particles.velocity = atoms.get_velocities() @ rotation
    particles.mass, particles.charge = atoms.get_masses(), atoms.get_initial_charges()

    # GSD's own fields are wrapped, turned and in single precision.
    frame.log["kiwicha/positions"], frame.log["kiwicha/momenta"] = atoms.positions, atoms.get_momenta()
    frame.log["kiwicha/info"] = _encoded(atoms.info)
    if is_first:
        frame.log["kiwicha/atoms"] = _encoded(atoms)
    if atoms.calc is not None:
        frame.log["potential_energy"] = np.array([atoms.calc.results["energy"]])
    with gsd.hoomd.open(path, "w" if is_first else "r+") as file:
        file.append(frame)


def read_gsd(path: Path) -> Atoms:
    """The last frame of a run of ours."""
    import gsd.fl

    with gsd.fl.open(str(path), "r") as file:
        if not file.nframes or not file.chunk_exists(0, "log/kiwicha/atoms"):
            raise ValueError("of GSD files only Kiwicha's own are read; convert it to extended XYZ")
        last = file.nframes - 1
        atoms: Any = jsonio.decode(file.read_chunk(0, "log/kiwicha/atoms").tobytes().decode())
        atoms.positions = file.read_chunk(last, "log/kiwicha/positions")
        atoms.set_momenta(file.read_chunk(last, "log/kiwicha/momenta"), apply_constraint=False)
        info = file.read_chunk(last, "log/kiwicha/info").tobytes().decode()
    atoms.info = jsonio.decode(info, always_array=False)
    return atoms


def _encoded(value: Any) -> NDArray[np.uint8]:
    return np.frombuffer(jsonio.encode(value).encode(), np.uint8)


def _upright(atoms: Atoms) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The cell with its first vector along x and its second in the plane xy, the positions, and the rotation.

    GSD has no open axes, so those get a length that holds the atoms.
    """
    cell = atoms.cell.complete().array
    reach = 2.01 * np.abs(atoms.positions @ np.linalg.inv(cell)).max(axis=0)
    cell = cell * np.where(atoms.pbc, 1, np.maximum(reach, 1))[:, None]
    cell[2] *= np.sign(np.linalg.det(cell))
    rotation, upper = np.linalg.qr(cell.T)
    rotation = rotation * np.sign(np.diag(upper))
    return cell @ rotation, atoms.positions @ rotation, rotation
