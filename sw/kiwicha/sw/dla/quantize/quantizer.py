"""Turn float layers into the integers that the core computes with."""

import dataclasses
import math
from collections.abc import Collection

import numpy as np

from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaConfig
from kiwicha.hw.dla.xbar.widths import NORM_BITS, OFFSET_BITS, RESIDUAL_FRACTION, SLOPE_FRACTIONS, VALUE_BITS

from ...net.quantize import largest, quantize_weights
from ...net.quantize.ranges import Range
from ...net.quantize.units import is_power_of_two
from .. import windows
from ..lowering import FloatLayer, Lowered
from ..lowering.float_layer import head_channels
from ..lowering.staircase import power_of_two_staircase
from ..lowering.whole_layers import plain_layer
from ..network import Array, Feed, Geometry, Layer
from .coding import HEADROOM, Coding, Codings
from .plug_ins import UnfitError, plug_in_fields
from .ranges import Ranges
from .slopes import NORM, Slopes, Sums, linear_slopes
from .strips import LARGEST_ENTRY
from .table import TOLERANCE, Table, fit_power, fit_table

_VALUE = largest(VALUE_BITS)
_LOW_STEPS = 256
_MOST_SQUARED = math.isqrt(NORM << RESIDUAL_FRACTION)
"""The largest value whose square fits."""
_FINE_SLOPE = 1024
"""A slope of this many steps is off by 0.05% at most."""


class Quantizer:
    """`steps` and `tensors` are the network's. `too_steep` names functions that should go to the host.

    Layers that are `as_if_wide` keep weights of two bytes in one array. Only the reference can run those.
    """

    def __init__(
        self, lowered: Lowered, ranges: Ranges, config: DlaConfig, as_if_wide: Collection[FloatLayer] = ()
    ) -> None:
        self._completed = {layer.completes for layer in lowered.layers if layer.completes}
        self._wide = {*as_if_wide, *self._completed}
        self._as_if_wide, self._rounded, self._widened = as_if_wide, ranges.rounded, ranges.widened
        self._config, self._ranges, self._measured = config, ranges.of, ranges.measured
        # Weights as wide as the activations gain nothing from careful rounding.
        self._moments = ranges.moments if config.weight_bits < 16 else {}
        self._headroom = HEADROOM[16] if ranges.measured else 1
        self._codings = Codings(lowered, ranges, config.activation_bits)
        self.too_steep: set[str] = set()
        self.unfit: dict[str, str] = {}
        """Why a user's primitive cannot make some tensors after all."""
        for layer in lowered.layers:
            if not all(
                np.isfinite(ranges.of[layer, at].peak).all() for at in ("sum", "combined", "unpooled")
            ):
                raise InputError(
                    f"layer {layer.name!r} gives NaN or infinity on the calibration frames; check them"
                )
        self.steps = tuple(self._step(step) for step in lowered.steps)
        self.tensors, self.thinned = self._codings.tensors(), self._codings.thinned

    def _step(self, step: object) -> object:
        if isinstance(step, Feed):
            self._codings.for_feed(step)
        if not isinstance(step, FloatLayer):
            return step
        if step.exact:
            self._codings.replace(step, Coding(np.ones(1), np.zeros(1)))
            return step.exact
        return self._low_bytes(step, step.completes) if step.completes else self._layer(step)

    def _low_bytes(self, layer: FloatLayer, completed: FloatLayer) -> Layer:
        """Its sums are shifted so far that no input can saturate them."""
        weights, _, sums = self._sums(completed)
        if product := layer.geometry.product:
            low, largest_sum = weights, np.full(len(weights), product.inner * _LOW_STEPS / 2)
        else:
            low = ((weights - _high_bytes(weights)) * _LOW_STEPS).astype(np.int8)
            largest_sum = np.abs(low.reshape(len(low), -1), dtype=np.int32).sum(axis=1)
        shift = np.ceil(np.log2(largest_sum + 1))
        # Heads may share the target's channels, so the step is not the tensor's scale but its reader's gain.
        self._codings.replace(layer, Coding(np.ones(1), np.zeros(1)))
        completed.other_gain = sums.step / _LOW_STEPS * 2**shift
        most = largest(self._config.activation_bits)
        shifted = power_of_two_staircase(2**shift, True, 0, -most - 1, most)
        assert shifted
        return plain_layer(layer, low, shifted, np.zeros(len(low)))

    def _layer(self, layer: FloatLayer) -> Layer:
        weights, bias, sums = self._sums(layer)
        if layer in self._wide and layer not in self._as_if_wide and not layer.geometry.product:
            weights = _high_bytes(weights).astype(np.int8)
        result = self._codings.for_layer(layer, self._least_scale(layer, sums))
        output_shift, table = self._output_shift(layer, result), None
        if layer.function:
            fitted = self._table(layer, sums, result, output_shift)
            most = min(LARGEST_ENTRY, largest(self._config.activation_bits) << output_shift)
            slopes, table = fitted.slopes, np.clip(fitted.entries, -most, most).astype(np.int16)
        else:
            slopes = self._linear(layer, sums, result, output_shift)
            if (excess := _excess_bits(slopes, sums)) and output_shift:
                output_shift = max(output_shift - excess, 0)
                slopes = self._linear(layer, sums, result, output_shift)
        norm, slope_fraction = self._norm(layer, weights, bias, sums, slopes)
        settings = {
            "relu": slopes.relu,
            "add": layer.combine == "add",
            "multiply": layer.combine == "multiply",
            "slope_fraction": slope_fraction,
            "low": slopes.low,
            "high": slopes.high,
            "low_saturates": slopes.saturates[0],
            "high_saturates": slopes.saturates[1],
            "table": table is not None,
            "maximum": layer.pool == "max",
            "output_shift": output_shift,
            "ties_to_even": _has_ties(layer),
        }
        settings = {name: int(value) for name, value in settings.items()}
        if layer.combine == "square":
            settings["square"] = 1
        if layer.plug_in:
            own_settings, coefficients = self._plug_in(layer, self._unpooled(layer, result, output_shift))
            settings, norm = settings | own_settings, norm | coefficients
        geometry = self._geometry(layer)
        return Layer(layer.name, tuple(layer.ops), layer.macs, geometry, weights, norm, settings, table)

    def _geometry(self, layer: FloatLayer) -> Geometry:
        geometry, product = layer.geometry, layer.geometry.product
        if product and layer in self._as_if_wide and layer not in self._completed:
            return dataclasses.replace(geometry, product=dataclasses.replace(product, part="whole"))
        return geometry

    def _anchor(self, layer: FloatLayer) -> Array:
        """The inputs, as (group, input), at which the bias will cancel the weights' rounding.

        That is their mean. A layer with next to no bias keeps zero, so that faint frames stay right.
        """
        channels, source = layer.geometry.channels, self._codings[layer.geometry.source]
        anchor = np.where(abs(source.zero) > 256 * source.scale, source.zero, 0)[channels]
        moments, seen = self._moments.get(layer), self._codings.demand(layer.geometry.source).extent
        if moments is None or moments.samples < 2:
            return anchor
        mean = moments.mean[:, : layer.weights[0].size].reshape(*channels.shape, -1).mean(axis=2)
        biased = np.abs(layer.bias).sum() > self._ranges[layer, "sum"].half.sum() / 50
        steady = (abs(seen.middle) > 2 * seen.half)[channels]
        # A few samples give a mean only if the inputs hardly vary.
        if moments.samples < 8 and np.abs(seen.middle).sum() < 3 * seen.half.sum():
            return anchor
        return np.where(biased | steady, mean, anchor)

    def _sums(self, layer: FloatLayer) -> tuple[Array, Array, Sums]:
        """Integer weights and a real bias, which take in the codings of what the layer reads."""
        weights, bias, step = (self._matrix_sums if layer.geometry.product else self._weighted_sums)(layer)
        alone, combined = self._ranges[layer, "sum"], self._ranges[layer, "combined"]
        low, high = (np.maximum(end, 0) if layer.relu else end for end in (alone.low, alone.high))
        if layer.combine == "add":
            lift = layer.other_gain * self._other(layer).zero
            bias, low, high = bias + lift, low + lift, high + lift
        return weights, bias, Sums(step, Range(low, high, alone.count), combined, self._headroom)

    def _matrix_sums(self, layer: FloatLayer) -> tuple[Array, Array, Array]:
        """No weights, the bias and the step of the sums, for a product or a move."""
        geometry, gain = self._geometry(layer), layer.weights.ravel().astype(np.float64)
        product, source = geometry.product, self._codings[geometry.source]
        assert product
        plain = geometry.factor is None and not product.transposed
        channels = head_channels(product.source, product.columns) if plain else 0
        step = gain * source.scale[channels]
        if geometry.factor is not None:
            step *= self._codings[geometry.factor].scale[0] * (_LOW_STEPS if product.part == "high" else 1)
        return np.zeros((len(gain), 0, 1, 1, 1), np.int8), layer.bias + gain * source.zero[channels], step

    def _weighted_sums(self, layer: FloatLayer) -> tuple[Array, Array, Array]:
        """The weights, the bias and the step of the sums."""
        geometry, shape = layer.geometry, layer.weights.shape
        source = self._codings[geometry.source]
        channels, taps = geometry.channels, layer.weights[0, 0].size
        alone, combined = self._ranges[layer, "sum"], self._ranges[layer, "combined"]

        anchor = self._anchor(layer)
        coarsest = source.scale.max()
        share = (source.scale / coarsest)[channels]
        scaled = layer.weights
        if (share != 1).any():
            by_input = layer.weights.reshape(len(channels), -1, shape[1], taps)
            scaled = (by_input * share[:, None, :, None].astype(np.float32)).reshape(shape)

        reach = np.maximum(alone.peak, combined.peak * (not layer.multiplies)) * self._headroom
        whole = reach.max() or 1.0
        reach = np.where((reach == 0) | bool(layer.function and not layer.power), whole, reach)
        finest = np.maximum(reach, abs(layer.bias)) / 2.0 ** (self._config.accumulator_bits - 4) / coarsest
        weights, weight_scale = self._weights(layer, scaled, finest, anchor, share)
        step = coarsest * weight_scale

        def weighed(weights: Array, inputs: Array) -> Array | float:
            if not inputs.any():
                return 0.0
            totals = weights.reshape(len(channels), -1, shape[1], taps).sum(axis=3, dtype=np.float64)
            return np.einsum("goi,gi->go", totals, inputs).ravel()

        bias = layer.bias + weighed(layer.weights, anchor)
        bias += step * weighed(weights, (source.zero[channels] - anchor) / source.scale[channels])
        return weights, bias, step

    def _weights(
        self, layer: FloatLayer, scaled: Array, finest: Array, anchor: Array, share: Array
    ) -> tuple[Array, Array]:
        """The rounded weights and each output's scale. Wide ones have a fraction, which is their low byte."""
        bits, taps = self._config.weight_bits, layer.weights[0, 0].size
        if layer in self._wide and bits == 8:
            scale = quantize_weights(scaled, bits, finest)[1]
            return np.rint(
                scaled / scale.astype(np.float32).reshape(-1, 1, 1, 1, 1) * _LOW_STEPS
            ) / _LOW_STEPS, scale
        key = layer, b"".join(each.tobytes() for each in (np.array(bits), finest, anchor, share))
        if key not in self._rounded:
            moments = self._moments.get(layer)
            moments = moments and moments.restated(anchor.repeat(taps, axis=1), share.repeat(taps, axis=1))
            self._rounded[key] = quantize_weights(scaled, bits, finest, moments)
        return self._rounded[key]

    def _other(self, layer: FloatLayer) -> Coding:
        """The coding of what each output is added to or multiplied by."""
        geometry, product = layer.geometry, layer.geometry.product
        assert geometry.other is not None
        coding = self._codings[geometry.other]
        if not (product and product.other) or geometry.per_pixel:
            return coding
        channels = head_channels(product.other, product.columns)
        return Coding(coding.scale[channels], coding.zero[channels])

    def _other_step(self, layer: FloatLayer) -> Array:
        """The real value that the residual unit gives a coefficient of 1, for each channel."""
        bits = RESIDUAL_FRACTION + self._config.activation_bits - VALUE_BITS
        return self._other(layer).scale * 2.0**bits

    def _factor_reach(self, layer: FloatLayer, sums: Sums) -> Array:
        """What the norm must hold of the sums that another tensor multiplies."""
        channels, peak = layer.geometry.channels, sums.alone.peak
        source = self._codings[layer.geometry.source]
        if layer.geometry.product:
            return np.full(len(peak), peak.max() * sums.headroom)
        if layer.weights[0].size == 1 and channels.shape[0] == len(peak):
            # A copy can hold all that its source can.
            most = source.scale * largest(self._config.activation_bits)
            gain, picked = np.abs(layer.weights).ravel(), channels[:, 0]
            shift = layer.bias + layer.weights.ravel() * source.zero[picked]
            return np.minimum(gain * most[picked] + abs(shift), 32 * (peak.max() or np.inf))
        return np.minimum(peak.max(), 4 * peak if sums.alone.count >= 16 else np.inf) * sums.headroom

    def _square_step(self, layer: FloatLayer, sums: Sums) -> Array:
        """The step at which the sums are squared."""
        reach = self._factor_reach(layer, sums)
        return sums.step * 2 ** np.ceil(np.log2(np.maximum(reach / _MOST_SQUARED / sums.step, 1)))

    def _least_scale(self, layer: FloatLayer, sums: Sums) -> Array:
        """A quarter of the step in which each result will move, however fine its scale."""
        step = sums.step
        if layer.combine == "square":
            step = self._square_step(layer, sums) ** 2 * 2**RESIDUAL_FRACTION
        elif layer.combine == "multiply":
            step = np.maximum(step, self._factor_reach(layer, sums) / NORM) * self._other_step(layer)
            # A norm's channels share a scale, which must not be that of their coarsest operand.
            step = step / 64 if layer.room else step
        elif layer.combine:
            held = np.maximum(
                sums.alone.half * sums.headroom, abs(layer.other_gain) * self._other_step(layer)
            )
            step = np.maximum(step, held / NORM)
        least = step * np.maximum(abs(layer.positive), abs(layer.negative)) / 4
        if not layer.bias_reaches_slopes:
            least = np.maximum(least, abs(layer.offset) / largest(OFFSET_BITS - 1))
        least = np.maximum(least, self._plug_in_reach(layer) / _VALUE) / layer.divisor
        if layer.in_norm and not (layer.room or layer.combine or layer.pool == "max"):
            # A mean that was near zero on these frames may be anywhere on others.
            steps = self._codings[layer.geometry.source].scale[layer.geometry.channels].mean(axis=1)
            least = np.maximum(least, steps.repeat(len(least) // len(steps)) / 2)
        return least

    def _plug_in(self, layer: FloatLayer, unpooled: Coding) -> tuple[dict[str, int], dict[str, Array]]:
        reads_other = layer.geometry.other is not None and not layer.combine
        other_scale = self._other_step(layer) / 2**RESIDUAL_FRACTION if reads_other else None
        try:
            return plug_in_fields(layer, float(unpooled.scale[0]), other_scale)
        except UnfitError as error:
            self.unfit[layer.appended[-1]] = str(error)
            return {}, {}

    def _plug_in_reach(self, layer: FloatLayer) -> float:
        """What 16 bits must hold of the values that go into a user's primitive, which keeps their scale."""
        return float(self._ranges[layer, "sloped"].peak.max()) * self._headroom if layer.plug_in else 0.0

    def _unpooled(self, layer: FloatLayer, result: Coding, output_shift: int) -> Coding:
        """The coding of the values that go into the pool."""
        share = layer.divisor / windows.pool_size(layer.geometry) if layer.pool == "average" else 1
        return Coding(result.scale * layer.divisor / 2**output_shift, result.zero * share)

    def _output_shift(self, layer: FloatLayer, result: Coding) -> int:
        """The last block divides by a power of two. Take the largest at which its input still fits."""
        unshifted = self._unpooled(layer, result, 0)
        steps = float(largest(self._config.activation_bits))
        if layer.pool == "average" or layer.grid:
            seen = self._ranges[layer, "unpooled"].distance(unshifted.zero) / unshifted.scale
            headroom = (
                (layer.room.headroom if layer.room else self._headroom) if layer.pool == "average" else 1
            )
            if layer.grid and layer.pool != "average":
                seen = np.abs(np.subtract(layer.grid.bounds, unshifted.zero[0])) / unshifted.scale[0]
            steps = seen.max() * headroom or 1.0
        steps = max(steps, self._plug_in_reach(layer) / unshifted.scale[0])
        return int(np.clip(np.floor(np.log2(_VALUE / steps / (2 if layer.function else 1))), 0, 31))

    def _linear(self, layer: FloatLayer, sums: Sums, result: Coding, output_shift: int) -> Slopes:
        most = largest(self._config.activation_bits)
        low, high = max(-most - 1 << output_shift, -_VALUE - 1), min(most << output_shift, _VALUE)
        limits = (-_VALUE - 1, _VALUE) if layer.pool == "average" or layer.plug_in else (low, high)
        return linear_slopes(layer, sums, self._unpooled(layer, result, output_shift), limits)

    def _table(self, layer: FloatLayer, sums: Sums, result: Coding, output_shift: int) -> Table:
        seen, wide = self._ranges[layer, "sloped"], self._config.activation_bits > 8
        if layer.power and layer.room:
            margin = layer.room.margin if wide else 2
            fitted = fit_power(layer, seen, layer.room.headroom if wide else 1.1, margin)
        else:
            demand, size = self._codings.demand(layer.geometry.target), None
            shared = layer.grid or layer.room or layer.geometry.product
            shared = shared or self._codings.has_one_scale(layer.geometry.target)
            if self._measured and wide and not shared and seen.count >= 4:
                size = demand.size[self._codings.channels(layer)]
            unpooled = self._unpooled(layer, result, output_shift)
            headroom = HEADROOM[16] if layer in self._widened else 2
            fitted = fit_table(layer, sums, seen, unpooled, size, demand.may_offset, headroom)
        # At 8 bits the entries have seven more, and their largest must round to no more than 127.
        trim = LARGEST_ENTRY / min(LARGEST_ENTRY, largest(self._config.activation_bits) << output_shift)
        if layer.power:
            coding = Coding(fitted.coding.scale * trim, fitted.coding.zero)
            fitted = dataclasses.replace(fitted, entries=np.rint(fitted.entries / trim), coding=coding)
        self._codings.replace(layer, Coding(fitted.coding.scale * 2**output_shift, fitted.coding.zero))
        if fitted.error > TOLERANCE:
            self.too_steep.update(layer.appended)
        return fitted

    def _norm(
        self, layer: FloatLayer, weights: Array, bias: Array, sums: Sums, slopes: Slopes
    ) -> tuple[dict[str, Array], int]:
        """Each channel's coefficients, and the code of the slopes' fraction."""
        config, reach, gain, residual = self._config, slopes.reach, 1.0, 0.0
        if layer.combine == "square":
            step = self._square_step(layer, sums)
            gain, reach = step * 2**RESIDUAL_FRACTION, step * NORM
        elif layer.combine == "multiply":
            gain = self._other_step(layer)
            reach = np.maximum(reach / gain, self._factor_reach(layer, sums))
        elif layer.combine:
            residual = layer.other_gain * self._other_step(layer)
            reach = np.maximum(reach, abs(residual))
        shift = np.clip(np.ceil(np.log2(np.maximum(reach / NORM / sums.step, 1)) - 1e-9), 0, 31)
        both = np.array([slopes.positive, slopes.negative]) * sums.step * gain
        steepest = np.abs(both).max(axis=0) * 2**shift
        fitting = [code for code, bits in enumerate(SLOPE_FRACTIONS) if steepest.max() * 2**bits < NORM]
        code = min(fitting, default=len(SLOPE_FRACTIONS) - 1)
        unit = 2.0 ** -SLOPE_FRACTIONS[code]
        if code > 1 and layer.combine != "square":
            # One steep channel leaves the others' slopes few bits. Coarser sums cost them less than that.
            short = np.log2(_FINE_SLOPE * unit / np.where(steepest > 0, steepest, 1e9))
            shift = np.minimum(shift + np.maximum(np.ceil(short), 0), 31)
        shift = shift.astype(np.int64)
        # The shift rounds down, so the bias carries half a step.
        bias = np.rint((bias - slopes.pivot) / sums.step) + (1 << shift >> 1)

        magnitudes = np.abs(weights.reshape(len(weights), -1).astype(np.int32)).sum(axis=1, dtype=np.int64)
        if ((magnitudes << config.activation_bits - 1) + abs(bias)).max() > largest(config.accumulator_bits):
            raise InputError(
                f"layer {layer.name!r} sums {weights[0].size} products, which could overflow "
                f"{config.accumulator_bits} bits; split the layer, or set weight_bits=8"
            )
        positive, negative = _integers(both * 2.0**shift / unit, NORM_BITS)
        return {
            "bias": bias.astype(np.int64),
            "shift": shift,
            "residual_scale": _integers(residual / sums.step / 2.0**shift, NORM_BITS),
            "positive": positive,
            "negative": negative,
            "offset": _integers(slopes.offset, OFFSET_BITS),
        }, code


def _has_ties(layer: FloatLayer) -> bool:
    """Whether a result can lie just between two levels of a model's grid, and not only seem to in 16 bits."""
    if layer.grid is None:
        return False
    return not layer.macs or layer.pool == "average" or is_power_of_two(np.array(layer.grid.scale))


def _high_bytes(weights: Array) -> Array:
    """Of wide weights. What they leave is from -128 to 127 steps of the low byte."""
    return np.floor(weights + 0.5)


def _excess_bits(slopes: Slopes, sums: Sums) -> int:
    """By how many bits the offsets or the slopes would overflow their fields."""
    step = np.maximum(sums.step, 2 * slopes.reach / NORM)
    steepest = (np.maximum(abs(slopes.positive), abs(slopes.negative)) * step).max()
    excess = max(steepest * 2 ** SLOPE_FRACTIONS[-1] / NORM, abs(slopes.offset).max() / largest(OFFSET_BITS))
    return int(np.ceil(np.log2(max(excess, 1))))


def _integers(values: Array, bits: int) -> Array:
    return np.clip(np.rint(values), -largest(bits), largest(bits)).astype(np.int64)
