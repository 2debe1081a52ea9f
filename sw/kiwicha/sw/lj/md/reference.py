"""What `lj-md` computes, bit for bit: from a pair list and unwrapped positions, with no cell or program."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.lj import MdConfig, MdCore
from kiwicha.hw.lj.md.integrator import KINETIC_SHIFT, MOVE_FRACTION, NOISE_BITS, NOISE_SHIFT, SIZE_SHIFT
from kiwicha.hw.lj.md.layout import MOMENTUM_BITS
from kiwicha.hw.lj.md.noise import PARITY, ROTATIONS, ROUNDS
from kiwicha.hw.lj.md.registers import FRICTION_BITS
from kiwicha.hw.pipeline import round_half_up

from ..c import native
from ..c.native import pointer
from ..reference import upper_half
from .model import Model
from .reference_forces import ReferenceForces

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
    lost = np.where(momenta < 0, ~momenta, momenta) * friction >> FRICTION_BITS
    odd = 2 * (random & 2 ** (NOISE_BITS - 1) - 1).astype(np.int64) + 1
    kick = noise * odd >> NOISE_SHIFT
    return momenta - np.where(momenta < 0, -lost, lost) + np.where(random >> NOISE_BITS - 1 & 1, -kick, kick)


def drifted(twice_momenta: Array, drift: Array) -> tuple[Array, Array]:
    """Each atom's move in one step, and for each axis the sum that stands for the kinetic energy."""
    size = np.abs(twice_momenta) << SIZE_SHIFT
    move = upper_half(size, drift)
    kinetic = upper_half(size, move << KINETIC_SHIFT & 2**36 - 1)
    return np.where(twice_momenta < 0, -1, 1) * round_half_up(move, MOVE_FRACTION), kinetic.sum(axis=0)


class ReferenceRun:
    """Moves a model's atoms as the core does, and answers as `CoreRun` does."""

    def __init__(self, config: MdConfig, model: Model) -> None:
        self._state, self._model, self._pairs = model, model.native, ReferenceForces(config, model)
        self._errors = MdCore.register_table(config)["errors"]
        self._drift = native.view(self._model.drift)[model.species, None]
        self._counters = 4 * np.arange(len(model.species))[:, None] + np.arange(3)
        self._forces: tuple[Array, int] | None = None

    def run(self, steps: int, before: Any, after: Any, report: Any) -> int:
        model, state = self._model, self._state
        self._forces = _, faults = self._forces or self._forces_at(state.positions)
        if before:
            self._sample(before)
        faults |= self._faults(state.momenta, drifted(2 * state.momenta, self._drift)[0])
        for _ in range(0 if faults else steps):
            if faults := self._step(self._forces[0]):
                break
        self._sample(after)
        return native.library().kiwicha_lj_md_explain(model, faults, report) if faults else 0

    def set_temperature(self, kt: float) -> None:
        if native.library().kiwicha_lj_md_heat(self._model, kt, report := native.new_report()):
            raise native.refusal(report)

    def read(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        model, state = self._model, self._state
        return state.positions * model.length_unit, state.momenta * model.momentum_unit

    def close(self) -> None:
        """There is no device to release."""

    def _step(self, forces: Array) -> int:
        """Half a kick, the thermostat, a drift, and half a kick. A fault leaves the model as it was."""
        model, state = self._model, self._state
        momenta = kicked = state.momenta + forces
        if model.friction:
            random = threefry(self._counters, model.step, model.seed)
            heated = thermostatted(
                kicked, model.friction, native.view(model.noise)[state.species, None], random
            )
            momenta = np.where(model.still_axes >> np.arange(3) & 1, kicked, heated)
        move = drifted(kicked + momenta, self._drift)[0]
        if faults := self._faults(kicked, move) | self._faults(momenta, move):
            return faults
        found = forces, faults = self._forces_at(state.positions + move)
        momenta = momenta + forces
        if faults := faults | self._faults(momenta, drifted(2 * momenta, self._drift)[0]):
            return faults
        state.positions += move
        state.momenta[:], self._forces = momenta, found
        model.step += 1
        return 0

    def _forces_at(self, positions: Array) -> tuple[Array, int]:
        """Forces and flags."""
        forces, too_close = self._pairs.forces(positions)
        return forces, self._errors.pack(too_close=too_close)

    def _faults(self, momenta: Array, move: Array) -> int:
        overflow = np.abs(momenta).max() >= 2 ** (MOMENTUM_BITS - 1)
        return self._errors.pack(
            overflow=bool(overflow), too_fast=bool(np.abs(move).max() > self._model.move_limit)
        )

    def _sample(self, sample: Any) -> None:
        state = self._state
        totals = np.array([drifted(2 * state.momenta, self._drift)[1], *self._pairs.totals(state.positions)])
        native.library().kiwicha_lj_md_decode(self._model, pointer(totals), sample)
        sample.step = self._model.step
