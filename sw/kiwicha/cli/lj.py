"""`kiwicha lj`."""

import argparse
import contextlib
import dataclasses
import os
from typing import Any

import numpy as np

from kiwicha.hw.config import InputError
from kiwicha.hw.lj import EngineConfig, PairConfig
from kiwicha.hw.lj.config import FORMATS
from kiwicha.sw.files import atomic_write, check_writable
from kiwicha.sw.plots import check_plot

from .common import add_command, config_from, device_options, progress, report


def _config(arguments: argparse.Namespace) -> EngineConfig | PairConfig:
    config = config_from(arguments, EngineConfig if arguments.core == "engine" else PairConfig)
    return dataclasses.replace(config, format=arguments.format or config.format)


def _pairs(given: list[list[str]]) -> dict[tuple[str, str], Any]:
    pairs: dict[tuple[str, str], Any] = {}
    for words in given:
        try:
            a, b, *texts = words
            values = [float(text) for text in texts]
        except ValueError:
            a, b, values = "", "", []
        if len(values) not in (2, 3):
            raise InputError(f"--pair takes A B EPSILON SIGMA [RC], not {' '.join(words)}")
        if pairs.setdefault((a, b), values) is not values and pairs[a, b] != values:
            raise InputError(f"the pair {a} {b} is given twice, with different values; keep one")
    return pairs


def _inputs(arguments: argparse.Namespace) -> tuple[Any, Any, dict[str, Any]]:
    """The atoms, the potential, and the species and exclusions as keywords."""
    from kiwicha.sw.lj import LennardJones, read_atoms
    from kiwicha.sw.lj.atoms import read_exclusions

    pairs = _pairs(arguments.pair)
    fields = {
        name: getattr(arguments, name) for name in ("cutoff", "epsilon", "sigma", "mix", "shift", "tail")
    }
    potential = LennardJones(pairs=pairs, **fields)
    if arguments.output is not None:
        check_writable(arguments.output)
    atoms = read_atoms(arguments.atoms)
    exclude = () if arguments.exclude is None else read_exclusions(arguments.exclude)
    # LAMMPS's files number their species, and ASE only guesses the elements.
    by_type = pairs and all(a.isdigit() and b.isdigit() for a, b in pairs)
    return atoms, potential, {"species": atoms.arrays.get("type") if by_type else None, "exclude": exclude}


def _forces(arguments: argparse.Namespace) -> None:
    from kiwicha.sw.lj import open_forces

    config = _config(arguments)
    atoms, potential, topology = _inputs(arguments)
    with open_forces(config, arguments.device, **device_options(arguments)) as core, progress() as bar:
        found = core.compute(atoms, potential, **topology, progress=bar)
    if arguments.output is not None:
        with atomic_write(arguments.output) as file:
            np.save(file, found.forces)

    figures: dict[str, Any] = {"energy": found.energy, "virial": found.virial}
    if potential.tail:
        figures |= {"tail_energy": found.tail_energy, "tail_virial": found.tail_virial}
    figures |= {
        "atoms": len(atoms),
        "pairs": found.pairs,
        "core": arguments.core,
        "format": config.format,
        "pipelines": config.pipelines,
    }
    report(arguments, figures if found.cycles is None else figures | {"cycles": found.cycles})


def _run(arguments: argparse.Namespace) -> None:
    from ase import units

    from kiwicha.sw.lj import LennardJonesCalculator, run_nve

    config = _config(arguments)
    plot = arguments.plot or f"{os.path.splitext(arguments.output)[0]}-energy.png"
    check_plot(plot)
    atoms, potential, topology = _inputs(arguments)
    if arguments.mass is not None:
        velocities = atoms.get_velocities()
        atoms.set_masses(np.full(len(atoms), arguments.mass))
        atoms.set_velocities(velocities)
    calculator = LennardJonesCalculator(
        config=config,
        device=arguments.device,
        device_options=device_options(arguments),
        **topology,
        **vars(potential),
    )
    with contextlib.closing(calculator), progress() as bar:
        log = run_nve(
            atoms,
            calculator,
            steps=arguments.steps,
            dt=arguments.dt if arguments.dt_fs is None else arguments.dt_fs * units.fs,
            kt=arguments.kt if arguments.kelvin is None else arguments.kelvin * units.kB,
            seed=arguments.seed,
            trajectory=arguments.output,
            interval=arguments.interval,
            progress=bar,
        )
    log.plot(plot)
    figures = {"atoms": len(atoms), "steps": arguments.steps, "dt": log.dt, "energy_per_atom": log.total[-1]}
    figures |= {
        "drift": log.drift,
        "fluctuation": log.fluctuation,
        "trajectory": arguments.output,
        "plot": plot,
    }
    report(arguments, figures if log.cycles is None else figures | {"cycles": log.cycles})


def _library(arguments: argparse.Namespace) -> None:
    from kiwicha.sw.lj.c import write_lj_engine_library, write_lj_pair_library

    config: Any = _config(arguments)
    write = write_lj_engine_library if arguments.core == "engine" else write_lj_pair_library
    files = write(arguments.output, config, virtual_device=not arguments.no_device)
    report(arguments, {"folder": arguments.output, "files": [file.name for file in files]})


def _add_inputs(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("atoms", metavar="ATOMS", help="any file that ASE reads; of several frames, the last")
    add("--cutoff", type=float, required=True, metavar="RC", help="pairs with r < RC count")
    add("--epsilon", type=float, default=1.0, metavar="E", help="of all species, without --pair (default: 1)")
    add("--sigma", type=float, default=1.0, metavar="S", help="of all species, without --pair (default: 1)")
    add(
        "--pair",
        nargs="+",
        action="append",
        default=[],
        metavar="X",
        help="A B EPSILON SIGMA [RC]; repeatable",
    )
    add("--mix", choices=("geometric", "arithmetic"), default="geometric", help="for unlike pairs not given")
    add("--shift", action="store_true", help="shift each pair's energy to zero at the cutoff")
    add("--tail", action="store_true", help="add the long-range correction to the energy")
    add("--exclude", metavar="FILE", help="pairs to leave out: two atom indices a line, from 0")


def _add_dynamics(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("-o", "--output", required=True, metavar="TRAJECTORY", help="a .traj, .xyz or .extxyz file to write")
    add("--plot", metavar="FILE.png", help="of the energy (default: beside the trajectory, NAME-energy.png)")
    add("--steps", type=int, default=1000, metavar="N", help="(default: 1000)")
    add("--interval", type=int, default=10, metavar="N", help="steps between frames (default: 10)")
    add("--mass", type=float, metavar="M", help="of every atom; 1 for reduced units (default: the file's)")
    add("--seed", type=int, default=0, help="of the velocities (default: 0)")
    add = command.add_mutually_exclusive_group().add_argument
    add("--dt", type=float, help="the step, in the input's units (default: 0.005 sigma sqrt(mass/epsilon))")
    add("--dt-fs", type=float, metavar="FS", help="the step in femtoseconds, for eV, angstrom and amu")
    add = command.add_mutually_exclusive_group().add_argument
    add("--kt", type=float, metavar="E", help="draw velocities at this kT (default: keep the file's)")
    add("--kelvin", type=float, metavar="T", help="the same, for energies in eV")


def register(subparsers: Any) -> None:
    summary = "Lennard-Jones energies and forces"
    group = subparsers.add_parser("lj", help=summary, description=summary)
    commands = group.add_subparsers(title="commands", metavar="COMMAND", required=True)

    forces = add_command(
        commands, "forces", _forces, "compute a configuration's energy and forces", device=True
    )
    _add_inputs(forces)
    forces.add_argument("--output", metavar="F.npy", help="write the forces, N x 3 float64")

    run = add_command(commands, "run", _run, "run molecular dynamics at constant energy", device=True)
    _add_inputs(run)
    _add_dynamics(run)

    library = add_command(
        commands, "library", _library, "write the C library, Fortran module and virtual device"
    )
    library.add_argument("-o", "--output", default=".", metavar="DIR", help="the folder (default: this one)")
    library.add_argument("--no-device", action="store_true", help="leave out the virtual device")

    for command in (forces, run, library):
        command.add_argument("--core", choices=("engine", "pair"), default="engine", help="(default: engine)")
        command.add_argument(
            "--format", choices=FORMATS, help="of numbers (default: fixed, or on the pair core binary32)"
        )
