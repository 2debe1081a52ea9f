"""Runs of molecular dynamics: integrated by the host with a core's forces, or wholly on `lj-md`."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.md.verlet import VelocityVerlet
from ase.stress import full_3x3_to_voigt_6_stress
from numpy.typing import NDArray

from kiwicha.hw.config import InputError

from ..files import PathLike
from ..progress import Progress
from .calculator import LennardJonesCalculator
from .checks import check_heating, check_motion, still_axes
from .energy_log import EnergyLog
from .forces import Forces, checked_masses
from .formats.trajectory import trajectory_writer
from .md import MdSimulation, RunStopped, Sample
from .meter import Costs
from .potential import LennardJones
from .resolve import Complete, resolve
from .source import Source, record

MAX_STEPS = 100_000_000
DAMPING_STEPS = 100
_OF_VELOCITIES = {"velocities", "vectors"}


def run_nve(
    atoms: Atoms,
    calculator: LennardJonesCalculator,
    *,
    steps: int,
    dt: float | None = None,
    kt: float | None = None,
    seed: int = 0,
    trajectory: PathLike | None = None,
    interval: int = 10,
    progress: Progress | None = None,
) -> EnergyLog:
    """Move `atoms` in place, from their own velocities or else from random ones at the energy `kt`.

    The unit of `dt` follows from those of length, energy and mass: for ASE's, it is 10.18 fs. The default is
    0.005 of the shortest ``sigma * sqrt(mass / epsilon)``. `trajectory` (`.traj`, `.xyz` or `.extxyz`) gets
    every `interval`-th frame, and the last. A run that stops early leaves them in `NAME.partial.SUFFIX`.
    """
    resolved = calculator._resolve(atoms)
    dt = _prepare(atoms, resolved.potential, steps, interval, dt, kt, seed)
    atoms.calc, cycles, sums = calculator, 0, np.zeros((steps + 1, 3))
    with trajectory_writer(trajectory, atoms, resolved) as write:
        costs = Costs(calculator._open())
        verlet, watch = _verlet(atoms, calculator, dt), _Watch(resolved.potential, len(atoms))
        for step in range(steps + 1):
            try:
                with costs:
                    found, kinetic = next(verlet)
            except InputError as error:
                if not step:
                    raise
                raise InputError(f"step {step} failed, perhaps since dt is too long: {error}") from None
            watch.check(step, found.energy, kinetic)
            sums[step] = found.energy, kinetic, found.virial + found.tail_virial
            cycles += found.cycles or 0
            if step % interval == 0 or step == steps:
                calculator._adopt(atoms, found)
                atoms.info.update(step=step, time=step * dt)
                write(atoms)
            if progress:
                progress("Steps", step, steps)
    potential, kinetic, virial = sums.T
    pressure = (2 * kinetic + virial) / 3 / atoms.get_volume() if atoms.pbc.all() else None
    return EnergyLog(
        dt, potential / len(atoms), kinetic / len(atoms), cycles or None, None, pressure, costs.figures()
    )


def run_md(
    atoms: Atoms,
    potential: LennardJones,
    *,
    steps: int,
    dt: float | None = None,
    kt: float | None = None,
    seed: int = 0,
    thermostat: float | None = None,
    damping: float | None = None,
    trajectory: PathLike | None = None,
    interval: int = 10,
    progress: Progress | None = None,
    **options: Any,
) -> EnergyLog:
    """As `run_nve`, but on `lj-md`, which needs no host between frames. The log has an entry for each.

    `thermostat` is a kT to hold, with the `damping` time of 100 steps unless that is given. `options` go to
    `MdSimulation`. Steps count on from ``atoms.info["step"]``, so a run from a trajectory's last frame
    continues that run to the bit. A run that has to stop leaves its last good state in `atoms`, and as its
    last frame.
    """
    resolved = resolve(atoms, potential, options.get("species"), options.get("exclude", ()))
    potential, options["species"], options["exclude"], _ = resolved
    dt = _prepare(atoms, potential, steps, interval, dt, kt, seed)
    if thermostat is not None and damping is None:
        damping = DAMPING_STEPS * dt
    first = atoms.info.get("step")
    first = int(first) if isinstance(first, int | np.integer) and first > 0 else 0
    samples: list[Sample] = []
    settings = {"dt": dt, "kt": thermostat, "damping": damping, "seed": seed, "step": first}
    with (
        trajectory_writer(trajectory, atoms, resolved) as write,
        MdSimulation(atoms, potential, **settings, **options) as md,
    ):
        costs, watch = Costs(md._meter, from_the_start=True), _Watch(potential, len(atoms))

        def keep(state: Atoms, sample: Sample) -> None:
            if thermostat is None:
                watch.check(sample.step, sample.potential, sample.kinetic)
            samples.append(sample)
            _show(atoms, state, sample, dt)
            write(atoms)

        state = md.atoms()
        for done in range(0, steps, interval):
            try:
                with costs:
                    sample = md.run(min(interval, steps - done))
            except RunStopped as stop:
                if not done and stop.step > first:
                    keep(state, md.first_sample())
                if not samples or stop.step > samples[-1].step:
                    _keep_last_good(md, atoms, dt, write)
                raise
            if not done:
                keep(state, md.first_sample())
            with costs:
                # With no trajectory, only the last state crosses the link.
                state = md.atoms() if trajectory is not None or done + interval >= steps else state
            keep(state, sample)
            if progress:
                progress("Steps", sample.step - first, steps)
        figures = costs.figures() | ({} if md.rebinnings is None else {"rebinnings": md.rebinnings})

    def column(name: str) -> NDArray[Any]:
        return np.array([getattr(sample, name) for sample in samples])

    energies = (column("potential") / len(atoms), column("kinetic") / len(atoms))
    return EnergyLog(
        dt, *energies, md.cycles, column("step"), column("pressure") if atoms.pbc.all() else None, figures
    )


def _keep_last_good(md: MdSimulation, atoms: Atoms, dt: float, write: Callable[[Atoms], None]) -> None:
    """Nothing is known of the state's energies, so its frame has none."""
    state = md.atoms()
    atoms.positions, atoms.calc = state.positions, None
    atoms.set_momenta(state.get_momenta())
    atoms.info.pop("pressure", None)
    atoms.info.update(step=md.step, time=md.step * dt)
    write(atoms)


def _show(atoms: Atoms, state: Atoms, sample: Sample, dt: float) -> None:
    """Make `atoms` a frame of that state."""
    atoms.positions = state.positions
    atoms.set_momenta(state.get_momenta())
    atoms.info.update(step=sample.step, time=sample.step * dt)
    results: dict[str, Any] = {"energy": sample.potential, "free_energy": sample.potential}
    if sample.pressure is not None:
        atoms.info["pressure"] = sample.pressure
    if atoms.cell.rank == 3:
        virial = sample.virial_tensor + np.eye(3) * sample.tail_virial / 3
        results["stress"] = full_3x3_to_voigt_6_stress(-virial / atoms.get_volume())
    atoms.calc = SinglePointCalculator(atoms, **results)


def _verlet(atoms: Atoms, calculator: LennardJonesCalculator, dt: float) -> Iterator[tuple[Forces, float]]:
    """The forces and the kinetic energy, at the start and after each step."""
    if atoms.constraints:
        # ASE's integrator keeps them. Its bookkeeping takes longer than a core's step, so others go without.
        integrator = VelocityVerlet(atoms, timestep=dt)
        while True:
            atoms.get_forces()
            assert calculator.last is not None
            yield calculator.last, float(atoms.get_kinetic_energy())
            integrator.step()

    atoms.set_momenta(atoms.get_momenta())
    positions, momenta = atoms.positions, atoms.arrays["momenta"]
    slowness = np.repeat(1 / atoms.get_masses(), 3).reshape(-1, 3)
    kick, change, found = np.empty_like(momenta), np.empty_like(momenta), calculator._compute(atoms)
    np.multiply(found.forces, dt / 2, out=kick)
    while True:
        yield found, float(np.vdot(momenta, np.multiply(momenta, slowness, out=change))) / 2
        momenta += kick
        np.multiply(momenta, slowness, out=change)
        positions += np.multiply(change, dt, out=change)
        found = calculator._compute(atoms)
        momenta += np.multiply(found.forces, dt / 2, out=kick)


class _Watch:
    """Stops a run at constant energy once that has changed by more than all the energy that it had."""

    def __init__(self, potential: Complete, atoms: int) -> None:
        self._wells = atoms * max((curve.scales()[0] for curve in potential.curves()), default=0)
        self._atoms, self._first = atoms, None

    def check(self, step: int, potential: float, kinetic: float) -> None:
        self._first = total, limit = self._first or (
            potential + kinetic,
            abs(potential) + kinetic + self._wells,
        )
        if not abs(potential + kinetic - total) <= limit:
            raise InputError(
                f"step {step} exploded: the energy an atom went from {total / self._atoms:.4g} to "
                f"{(potential + kinetic) / self._atoms:.4g}; shorten dt, or relax the atoms first"
            )


def _prepare(
    atoms: Atoms,
    potential: Complete,
    steps: int,
    interval: int,
    dt: float | None,
    kt: float | None,
    seed: int,
) -> float:
    """Check a run's settings, and draw any velocities. Returns the time step."""
    for name, value in (("steps", steps), ("interval", interval)):
        if not 1 <= value <= MAX_STEPS:
            raise InputError(f"{name} must be from 1 to {MAX_STEPS:,}, not {value}")
    if seed < 0:
        raise InputError(f"seed must not be negative, not {seed}")
    masses = checked_masses(atoms)
    check_motion(atoms, potential, keeps_velocities=kt is None)
    dt = _natural_step(potential, masses) if dt is None else dt
    if not 0 < dt < math.inf:
        raise InputError(f"dt must be positive and finite, not {dt}")
    if kt is not None:
        _heat(atoms, kt, seed)
    return dt


def _natural_step(potential: Complete, masses: NDArray[np.float64]) -> float:
    given = [curve.scales() for curve in potential.curves()]
    times = [sigma * math.sqrt(masses.min() / epsilon) for epsilon, sigma in given if epsilon and sigma]
    return 0.005 * min(times, default=1.0)


def _heat(atoms: Atoms, kt: float, seed: int) -> None:
    """Maxwell's velocities with no net momentum, scaled to `kt` exactly, as LAMMPS does."""
    if not 0 <= kt < math.inf:
        raise InputError(f"the temperature must be finite and not negative, not {kt}")
    check_heating(atoms)
    if (doubts := set(Source.of(atoms).doubts)) & _OF_VELOCITIES:
        record(atoms, doubts=sorted(doubts - _OF_VELOCITIES))
    masses = atoms.get_masses()[:, None]
    momenta = np.random.default_rng(seed).standard_normal((len(atoms), 3)) * np.sqrt(masses)
    free = ~still_axes(atoms, keeps_velocities=False)
    momenta[:, ~free] = 0
    momenta -= masses * momenta.sum(axis=0) / masses.sum()
    twice_kinetic = float(np.sum(momenta**2 / masses))
    atoms.set_momenta(momenta * math.sqrt(free.sum() * (len(atoms) - 1) * kt / (twice_kinetic or 1)))
