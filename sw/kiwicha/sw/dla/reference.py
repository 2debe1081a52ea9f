"""The accelerator's integer arithmetic in numpy. The Verilog equals it bit for bit.

A layer's sums are made here. What follows them is each primitive's own `reference`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kiwicha.hw.dla.xbar.chain import Kind, chain
from kiwicha.hw.dla.xbar.lane import apply_reference
from kiwicha.hw.dla.xbar.primitive import Sample
from kiwicha.hw.dla.xbar.reference import acting, own_fields, run_chain
from kiwicha.hw.dla.xbar.widths import VALUE_BITS

from . import matrices, windows
from .loops import Step, step_sums, with_steps_taken
from .network import Array, Layer, Network


def _fields(layer: Layer) -> dict[str, Any]:
    return {**layer.settings, **layer.norm, "ends": layer.table}


def added_primitives(layer: Layer) -> list[str]:
    """The layer's primitives that are not ours, each as `+name`."""
    return list(dict.fromkeys(f"+{key.partition('.')[0]}" for key in layer.settings if "." in key))


def layer_primitives(layer: Layer) -> tuple[Kind, ...]:
    """The primitives that act in this layer, in their order."""
    return tuple(acting(chain(added_primitives(layer)), _fields(layer)))


def pools_early(layer: Layer) -> bool:
    """Whether the maximum of the raw sums gives the same values and flags as that of their results."""
    if not layer.settings["maximum"] or layer.geometry.other is not None:
        return False
    fields = _fields(layer)
    if layer.settings["relu"]:
        fields["negative"] = 0  # no value meets that slope
    *before_pool, _ = layer_primitives(layer)
    return all(kind().never_decreases(own_fields(kind, fields)) for kind in before_pool)


def run_layer(layer: Layer, tensors: Mapping[int, Array], bits: int) -> tuple[Array, Array]:
    """The layer's results, and which saturated, for tensors of `bits`-bit integers with frames first."""
    geometry, source = layer.geometry, tensors[layer.geometry.source]
    fields = _fields(layer) | {"ordered": pools_early(layer)}
    fields["gather"] = lambda members, combine: windows.pool(members, geometry, combine)
    fields["padding"] = geometry.pool_padding and ~windows.inside(geometry, source.shape[1:4])
    if geometry.other is not None:
        other = windows.operand(tensors[geometry.other], geometry)
        fields["other"] = other.astype(np.int64) << VALUE_BITS - bits
    result = run_chain(layer_primitives(layer), totals(layer, tensors), fields, bits)
    return result.value, result.saturated


def totals(layer: Layer, tensors: Mapping[int, Array]) -> Array:
    """The layer's sums, with their biases."""
    # Sums stay below 2**48, so float64 holds them exactly.
    geometry, source = layer.geometry, tensors[layer.geometry.source].astype(np.float64)
    if product := geometry.product:
        factor = None if geometry.factor is None else matrices.part_of(tensors[geometry.factor], product.part)
        sums = matrices.multiply(source, factor, product)
    else:
        sums = windows.convolve(source, layer.weights, geometry)
    return sums.astype(np.int64) + layer.norm["bias"]


def _stepper(layer: Layer, bits: int) -> Step:
    """As `run_layer` for one step of a loop. There may be thousands, so the primitives are set up once."""
    fields = _fields(layer) | {"ordered": False, "padding": False, "gather": lambda members, _: members}
    stages = [(kind(activation_bits=bits), own_fields(kind, fields)) for kind in layer_primitives(layer)]
    sums = step_sums(layer, np.float64)

    def step(source: Array, other: Array | None) -> Array:
        totals = sums(source).astype(np.int64) + layer.norm["bias"]
        x = Sample(totals, *np.zeros((2, *totals.shape), bool))
        operand = {} if other is None else {"other": other.astype(np.int64) << VALUE_BITS - bits}
        for primitive, own in stages:
            x = apply_reference(primitive, x, own | operand)
        return x.value

    return step


class Reference:
    """Runs a network's layers on many frames at once, in the place of a device."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self.tensors: dict[int, Array] = {}
        self.saturated: list[int] = []
        """For each layer run so far."""

    def write(self, tensor: int, values: Array) -> None:
        self.tensors[tensor] = values

    def read(self, tensor: int) -> Array:
        return self.tensors[tensor]

    def run(self, layers: list[Layer]) -> None:
        bits, shapes = self._network.activation_bits, [tensor.shape for tensor in self._network.tensors]
        for layer in with_steps_taken(layers, self.tensors, shapes, lambda layer: _stepper(layer, bits)):
            values, flags = run_layer(layer, self.tensors, bits)
            target = layer.geometry.target
            if target not in self.tensors:
                self.tensors[target] = np.zeros((len(values), *self._network.tensors[target].shape), np.int16)
            windows.write(self.tensors[target], layer.geometry, values)
            self.saturated.append(int(np.count_nonzero(flags)))
