"""What `lj-md` computes, bit for bit: from a pair list and unwrapped positions, with no cell or program."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.lj import MdConfig, MdCore
from kiwicha.hw.lj.md.integrator import DROPPED_BITS, KINETIC_SHIFT, MOVE_FRACTION, NOISE_BITS, NOISE_SHIFT
from kiwicha.hw.lj.md.layout import MOMENTUM_BITS
from kiwicha.hw.lj.md.noise import PARITY, ROTATIONS, ROUNDS
from kiwicha.hw.lj.md.registers import FRICTION_BITS
from kiwicha.hw.pipeline import round_half_up

from ..c import native
from ..c.native import pointer
from ..engine.grid import Grid
from ..engine.reference import near_pairs, summed
from ..reference import upper_half
from .model import Model

Array = NDArray[np.int64]


def threefry(counter: NDArray[Any], step: int, seed: int) -> NDArray[np.uint32]:
    """The first word of Threefry 2x32, for the counter ``(counter, step)`` and the key ``(seed, 0)``."""
    keys = np.array([seed, 0, seed ^ PARITY], np.uint32)
    left, right = counter.astype(np.uint32) + keys[0], np.full(counter.shape, step, np.uint32)
    for done in range(1, ROUNDS + 1):
        left, turn = left + right, ROTATIONS[(done - 1) % len(ROTATIONS)]
        right = (right << turn | right >> 32 - turn) ^ left
        if done % 4 == 0:
            left, right = left + keys[done // 4 % 3], right + keys[(done // 4 + 1) % 3] + np.uint32(done // 4)
    return left


def thermostatted(momenta: Array, friction: int, noise: Array, random: NDArray[np.uint32]) -> Array:
    """Momenta less their friction, and plus uniform noise of the size `noise`."""
    lost = (
        np.where(momenta < 0, ~momenta, momenta) >> DROPPED_BITS
    ) * friction >> FRICTION_BITS - DROPPED_BITS
    odd = 2 * (random & 2 ** (NOISE_BITS - 1) - 1).astype(np.int64) + 1
    kick = noise * odd >> NOISE_SHIFT
    return momenta - np.where(momenta < 0, -lost, lost) + np.where(random >> NOISE_BITS - 1 & 1, -kick, kick)


def drifted(twice_momenta: Array, drift: Array) -> tuple[Array, int]:
    """Each atom's move in one step, and the sum that stands for the kinetic energy."""
    size = np.abs(twice_momenta) >> DROPPED_BITS
    move = upper_half(size, drift)
    kinetic = upper_half(size, move << KINETIC_SHIFT & 2**36 - 1)
    return np.where(twice_momenta < 0, -1, 1) * round_half_up(move, MOVE_FRACTION), int(kinetic.sum())


class ReferenceRun:
    """Moves a model's atoms as the core does, and answers as `CoreRun` does."""

    def __init__(self, config: MdConfig, model: Model) -> None:
        self._config, self._state, self._model = config, model, model.native
        self._errors = MdCore.register_table(config)["errors"]
        self._drift, self._noise = (
            native.view(each)[model.species, None] for each in (self._model.drift, self._model.noise)
        )
        self._counters = 4 * np.arange(len(model.species))[:, None] + np.arange(3)
        self._forces: tuple[Array, list[int], int] | None = None

    def run(self, steps: int, before: Any, after: Any, report: Any) -> int:
        model, state = self._model, self._state
        self._forces = forces, totals, faults = self._forces or self._forces_at(state.positions)
        if before:
            self._sample(totals, before)
        faults |= self._faults(state.momenta, drifted(2 * state.momenta, self._drift)[0])
        for _ in range(0 if faults else steps):
            if faults := self._step(forces):
                break
            forces, totals, _ = self._forces
        self._sample(totals, after)
        return native.library().kiwicha_lj_md_explain(model, faults, report) if faults else 0

    def read(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        model, state = self._model, self._state
        return state.positions * model.potential.length_unit, state.momenta * model.momentum_unit

    def close(self) -> None:
        """There is no device to release."""

    def _step(self, forces: Array) -> int:
        """Half a kick, the thermostat, a drift, and half a kick. A fault leaves the model as it was."""
        model, state = self._model, self._state
        momenta = kicked = state.momenta + forces
        if model.friction:
            random = threefry(self._counters, model.step, model.seed)
            heated = thermostatted(kicked, model.friction, self._noise, random)
            momenta = np.where(model.still_axes >> np.arange(3) & 1, kicked, heated)
        move = drifted(kicked + momenta, self._drift)[0]
        if faults := self._faults(kicked, move) | self._faults(momenta, move):
            return faults
        found = forces, _, faults = self._forces_at(state.positions + move)
        momenta = momenta + forces
        if faults := faults | self._faults(momenta, drifted(2 * momenta, self._drift)[0]):
            return faults
        state.positions += move
        state.momenta[:], self._forces = momenta, found
        model.step += 1
        return 0

    def _forces_at(self, positions: Array) -> tuple[Array, list[int], int]:
        """Forces, totals and flags."""
        model, engine = self._model, self._config.engine
        parameters, lattice = native.parameters(model.potential), native.view(model.lattice).reshape(3, 3)
        grid = Grid(positions - positions.min(axis=0), self._state.species, lattice, parameters)
        sums = summed(engine, grid, near_pairs(engine, grid))
        return sums.forces, sums.totals[:7], self._errors.pack(too_close=sums.close_pairs > 0)

    def _faults(self, momenta: Array, move: Array) -> int:
        overflow = np.abs(momenta).max() >= 2 ** (MOMENTUM_BITS - 1)
        return self._errors.pack(
            overflow=bool(overflow), too_fast=bool(np.abs(move).max() > self._model.move_limit)
        )

    def _sample(self, totals: list[int], sample: Any) -> None:
        totals = [*totals, drifted(2 * self._state.momenta, self._drift)[1]]
        words = np.array([(total % 2**32, (total >> 32) % 2**32, total >> 64) for total in totals], np.int64)
        native.library().kiwicha_lj_md_decode(self._model, pointer(words), sample)
        sample.step = self._model.step
