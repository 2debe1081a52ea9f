"""Choose every scale, and turn float layers into the integers that the core computes with."""

import math

import numpy as np

from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaConfig
from kiwicha.hw.dla.config import NORM_BITS, OFFSET_BITS, RESIDUAL_FRACTION, SLOPE_FRACTIONS, VALUE_BITS

from ...quantize import largest, quantize_weights
from ..lowering import FloatLayer, Lowered
from ..network import Array, Feed, Grid, Layer, Tensor
from .calibration import Ranges
from .table import LARGEST_ENTRY, SEGMENTS, TOLERANCE, Table, fit_table

HEADROOM = {8: 1, 16: 3}
"""For each width of activations, how many times the calibrated peak still fits."""
_VALUE, _NORM = largest(VALUE_BITS), largest(NORM_BITS)


class Quantizer:
    """`steps` and `tensors` are the network's. `too_steep` names functions that should go to the host."""

    def __init__(self, lowered: Lowered, ranges: Ranges, config: DlaConfig) -> None:
        self._config, self._ranges, self._shapes = config, ranges.of, lowered.tensors
        self._headroom = HEADROOM[config.activation_bits] if ranges.measured else 1
        self._measured, self._moments = ranges.measured, ranges.moments
        self.tensors = [Tensor(shape, 0.0) for shape in lowered.tensors]
        self.too_steep: set[str] = set()
        layers = [step for step in lowered.steps if isinstance(step, FloatLayer)]
        self._writers = {layer.geometry.target: list[FloatLayer]() for layer in layers}
        for layer in layers:
            self._writers[layer.geometry.target].append(layer)
        self.steps = [self._step(step) for step in lowered.steps]

    def _step(self, step: object) -> object:
        if isinstance(step, Feed):
            self._choose_scale(step.target, step.view.grid, self._ranges[step.target].peak)
        if not isinstance(step, FloatLayer):
            return step
        if not all(
            math.isfinite(self._ranges[step, stage].peak) for stage in ("sum", "combined", "unpooled")
        ):
            raise InputError(
                f"layer {step.name!r} gives NaN or infinity on the calibration frames; check them"
            )
        return self._layer(step)

    def _choose_scale(self, tensor: int, grid: Grid | None, peak: float, least: float = 0.0) -> None:
        most = largest(self._config.activation_bits)
        if grid:
            # Without its zero point, a grid may need a bit more than the core has.
            need = max(grid.high - grid.zero, (grid.zero - grid.low) * most / (most + 1)) / most
            scale, peak = grid.scale * max(need, 1), 0.0
            if least > 1.001 * scale:
                scale *= 2 ** math.ceil(math.log2(least / scale))
        else:
            scale = max((peak or 1.0) * self._headroom / most, least)
            if self._config.activation_bits > 8:
                # A short binary fraction for its inverse keeps whole numbers, halves and so on exact.
                mantissa, exponent = math.frexp(1 / scale)
                scale = 1 / math.ldexp(math.floor(mantissa * 16) / 16, exponent)
        self.tensors[tensor] = Tensor(self._shapes[tensor], scale, peak if self._measured else 0.0)

    def _unpooled_range(self, layer: FloatLayer) -> float:
        """What the values before the pool must be able to reach."""
        bounded = layer.grid and layer.pool != "average"
        peak = self._ranges[layer, "unpooled"].peak * (1 if bounded else self._headroom)
        return peak * (2 if layer.function else 1)

    def _target_scale(self, layer: FloatLayer, sum_scale: Array) -> float:
        target = layer.geometry.target
        if not self.tensors[target].scale:
            writers = self._writers[target]
            peak = max(
                self._ranges[target].peak,
                *(self._ranges[each, "unpooled"].peak * (each.pool == "max") for each in writers),
            )
            least = max(self._unpooled_range(each) / _VALUE / each.divisor for each in writers)
            if not (layer.function or layer.grid):
                # However little calibration saw, the slopes and the offset must fit their fields.
                slopes = np.maximum(abs(layer.positive), abs(layer.negative)) * sum_scale
                least = max(least, slopes.max() / 256, abs(layer.offset).max() / largest(OFFSET_BITS - 1))
            self._choose_scale(
                target,
                layer.grid if len(writers) == 1 else None,
                peak or self._ranges[layer, "sum"].peak,
                least,
            )
        return self.tensors[target].scale

    def _layer(self, layer: FloatLayer) -> Layer:
        config, ranges, geometry = self._config, self._ranges, layer.geometry
        source_scale, room = self.tensors[geometry.source].scale, HEADROOM[16] if self._measured else 1
        reach = (
            max(ranges[layer, "sum"].peak, ranges[layer, "combined"].peak * (layer.combine != "multiply"))
            * room
        )
        reach = np.full(len(layer.weights), reach or 1.0)
        finest = np.maximum(reach, abs(layer.bias)) / 2.0 ** (config.accumulator_bits - 4) / source_scale
        weights, weight_scale = quantize_weights(
            layer.weights, config.weight_bits, finest, self._moments.get(layer)
        )
        sum_scale = source_scale * weight_scale

        # The last block divides by a power of two. Take the largest at which its input still fits.
        pooled_scale = self._target_scale(layer, sum_scale) * layer.divisor
        needed = self._unpooled_range(layer)
        if layer.pool != "average" and not layer.grid:
            needed = pooled_scale * largest(config.activation_bits) * (2 if layer.function else 1)
        output_shift = int(
            np.clip(np.floor(np.log2(pooled_scale * _VALUE / (needed or pooled_scale))), 0, 31)
        )
        scale, centre, table = pooled_scale / 2**output_shift, 0.0, None
        most = (
            min(_VALUE, largest(config.activation_bits) << output_shift)
            if layer.pool != "average"
            else _VALUE
        )
        flat = False, False
        if layer.function:
            fitted = self._table(layer, scale)
            table = np.clip(
                np.rint(fitted.values / scale), -min(LARGEST_ENTRY, most), min(LARGEST_ENTRY, most)
            ).astype(np.int16)
            scale, most, flat = fitted.step * SEGMENTS / (1 << VALUE_BITS), _VALUE, fitted.flat
            centre = fitted.start + fitted.step * SEGMENTS / 2
        low, high = ((bound - centre) / scale for bound in (layer.low, layer.high))
        settings = {
            "relu": layer.relu,
            "add": layer.combine == "add",
            "multiply": layer.combine == "multiply",
            "low": np.rint(np.clip(low, -most - 1, most)),
            "high": np.rint(np.clip(high, -most - 1, most)),
            "low_saturates": low < -most - 2 and not flat[0],
            "high_saturates": high > most + 2 and not flat[1],
            "table": table is not None,
            "maximum": layer.pool == "max",
            "output_shift": output_shift,
        }

        offset = (layer.offset - centre) / scale
        if not layer.combine:
            # Sums beyond those that reach a bound need no range of their own.
            slopes = np.abs([layer.positive, layer.negative * (not layer.relu)])
            gentlest = np.where(slopes > 0, slopes, np.inf).min(axis=0)
            farthest = max(abs(settings["low"]), abs(settings["high"])) + abs(offset)
            reach = np.minimum(reach, np.maximum(1.01 * farthest * scale / gentlest, sum_scale))
        norm, norm_scale = self._norm(layer, weights, sum_scale, reach)
        slopes = np.array([layer.positive, layer.negative]) * norm_scale / scale
        fractions = [code for code, bits in enumerate(SLOPE_FRACTIONS) if abs(slopes).max() * 2**bits < _NORM]
        settings["slope_fraction"] = code = min(fractions, default=len(SLOPE_FRACTIONS) - 1)
        norm["positive"], norm["negative"] = _integers(slopes * 2 ** SLOPE_FRACTIONS[code], NORM_BITS)
        norm["offset"] = _integers(offset, OFFSET_BITS)
        settings = {name: int(value) for name, value in settings.items()}
        return Layer(layer.name, tuple(layer.ops), layer.macs, geometry, weights, norm, settings, table)

    def _table(self, layer: FloatLayer, scale: float) -> Table:
        fitted = fit_table(layer, self._ranges[layer, "sloped"], scale)
        if fitted.error > TOLERANCE:
            self.too_steep.update(layer.appended)
        return fitted

    def _norm(
        self, layer: FloatLayer, weights: Array, sum_scale: Array, reach: Array
    ) -> tuple[dict[str, Array], Array]:
        """The bias, shift and residual scale, and the scale of the values that reach the slopes."""
        config, other_scale = self._config, 0.0
        least = reach / _NORM
        if layer.geometry.other is not None:
            other_scale = self.tensors[layer.geometry.other].scale * 2.0 ** (
                RESIDUAL_FRACTION + config.activation_bits - VALUE_BITS
            )
            if layer.combine == "multiply":
                least = np.maximum(
                    least, self._ranges[layer, "combined"].peak * HEADROOM[16] / _NORM / other_scale
                )
            else:
                least = np.maximum(least, abs(layer.other_gain) * other_scale / _NORM)
        shift = np.clip(np.ceil(np.log2(least / sum_scale)), 0, 31).astype(np.int64)
        norm_scale = sum_scale * 2.0**shift
        # The shift rounds down, so the bias carries half a step.
        bias = np.rint(layer.bias / sum_scale).astype(np.int64) + (1 << shift >> 1)

        worst = (
            np.abs(weights.reshape(len(weights), -1)).sum(axis=1, dtype=np.int64)
            << config.activation_bits - 1
        )
        if (worst + abs(bias)).max() > largest(config.accumulator_bits):
            raise InputError(
                f"layer {layer.name!r} sums {weights[0].size} products, "
                f"which could overflow {config.accumulator_bits} "
                "bits; split the layer, or set weight_bits=8"
            )
        residual_scale = _integers(
            layer.other_gain * other_scale / norm_scale * (layer.combine == "add"), NORM_BITS
        )
        norm = {"bias": bias, "shift": shift, "residual_scale": residual_scale}
        return norm, norm_scale * other_scale if layer.combine == "multiply" else norm_scale


def _integers(values: Array, bits: int) -> Array:
    return np.clip(np.rint(values), -largest(bits), largest(bits)).astype(np.int64)
