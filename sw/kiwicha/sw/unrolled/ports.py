"""The format of an unrolled network's streams, in terms of the model's own tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..net import ops
from ..net.arithmetic import Array, Step
from ..net.net import Net


@dataclass(frozen=True)
class PortTensor:
    """Where a tensor's values are in a stream. Each stands for `scale * number + zero`, which broadcast."""

    places: Array
    """In the tensor's shape: `beat * lanes + lane`, or -1 for a value that is not sent."""
    scale: Array
    zero: Array


@dataclass(frozen=True)
class Port:
    """A stream with `beats` for a frame. Each has `lanes` whole numbers of `bits`, the first lowest."""

    beats: int
    lanes: int
    bits: int
    signed: bool
    """Whether they are in two's complement."""
    tensors: Mapping[str, PortTensor]

    def pack(self, numbers: Array) -> Array:
        """From (frame, beat, lane) to the bytes of each beat."""
        bits = np.asarray(numbers, np.int64).reshape(-1, self.lanes, 1) >> np.arange(self.bits) & 1
        return np.packbits(bits.astype(np.uint8).reshape(len(bits), -1), 1, "little")

    def unpack(self, beats: Array) -> Array:
        """The reverse of `pack`."""
        worth = 1 << np.arange(self.bits)
        worth[-1] *= -1 if self.signed else 1
        bits = np.unpackbits(beats, 1, self.lanes * self.bits, "little")
        return bits.reshape(-1, self.beats, self.lanes, self.bits) @ worth


def as_json(port: Port) -> dict[str, Any]:
    tensors = {
        name: {key: array.tolist() for key, array in vars(each).items()}
        for name, each in port.tensors.items()
    }
    return vars(port) | {"tensors": tensors}


def _line(steps: Sequence[Step]) -> tuple[Array, Array]:
    """The gain and the offset of `steps`, apart from their rounding and clipping."""
    gain, offset = np.ones(()), np.zeros(())
    for step in steps:
        if step.op in ("mul", "div"):
            factor = step.constant.astype(float) ** (1 if step.op == "mul" else -1)
            gain, offset = gain * factor, offset * factor
        elif step.op in ("add", "not_negative"):
            offset = offset + (step.constant if step.op == "add" else 0.5)
    return gain, offset


def _tensor(places: Array, scale: Array, zero: Array) -> PortTensor:
    sent = places >= 0
    return PortTensor(places, *(each if np.ptp(each[sent]) else each[sent][0] for each in (scale, zero)))


def port_tensors(
    net: Net, places: Mapping[str, Array], coding: tuple[Array, Array], host: Sequence[ops.Op]
) -> dict[str, PortTensor]:
    """The tensors at `places`, or those of the model that the `host` only scales to or from them."""
    tensors = {}
    for name, where in places.items():
        scale, zero = (each[where % len(each)] for each in coding)
        maker = next((op for op in host if op.output == name), None)
        readers = [op for op in host if name in op.inputs]
        if (
            isinstance(maker, ops.Steps)
            and maker.inputs[0] not in tensors
            and len(np.unique(maker.index)) == where.size
        ):
            (gain, offset), name = _line(maker.steps), maker.inputs[0]
            spread = np.full((3, np.prod(net.shapes[name], dtype=int)), -1.0)
            with np.errstate(all="ignore"):
                spread[:, maker.index] = np.nan_to_num(
                    [where, scale / gain, (zero - offset) / gain], posinf=0, neginf=0
                )
            where, scale, zero = spread.reshape(3, *net.shapes[name])
        elif (
            len(readers) == 1
            and isinstance(scaling := readers[0], ops.Affine)
            and net.shapes[scaling.output] == where.shape
        ):
            name, scale, zero = scaling.output, scale * scaling.gain, zero * scaling.gain + scaling.shift
        tensors[name] = _tensor(where.astype(int), scale, zero)
    return tensors
