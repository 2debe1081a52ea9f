"""Choose the integers that make the actor follow a floating-point policy.

The hardware only shifts between layers. Every value still has a step and an origin of its own,
`real = origin + step * integer`, because the next layer's weights and bias absorb both.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from kiwicha.hw.actor import ActorConfig
from kiwicha.hw.actor.activation import INPUT_FRACTION, OUTPUT_FRACTION, TANH_CODE
from kiwicha.hw.actor.layout import MAX_SHIFT, VALUE_BITS, WORD_BITS
from kiwicha.hw.config import InputError

from ..net.quantize import largest, round_together
from .curve import TANH, Curve
from .policy import Floats, Layer, Policy, as_states, per_value
from .quantized import Integers, QuantizedPolicy, Stage
from .tables import Table, Tables

# How far each range reaches past the calibration's, by the bits of an activation.
_HEADROOM = {8: 1.0, 16: 3.0}
_HALF = 1 << VALUE_BITS - 1
_MAX_GAIN = (1 << VALUE_BITS) - 1
_MAX_ROWS = 4096
_MAX_SPARE_BITS = 3
_JITTER = 0.04  # of each state value's range
_DAMPING = 3e-4
_EXTRA_ROWS = 512
_FEWEST_STEPS = 256  # of a word, in the range of an input that never varied
_LOSS_TO_WARN, _LOSS_TO_REFUSE = 0.01, 0.1  # of an action's range


@dataclass(frozen=True)
class _Coding:
    """`real = origin + step * integer`"""

    step: Floats
    origin: Floats


def quantize_policy(
    policy: Policy,
    calibration: ArrayLike,
    config: ActorConfig,
    *,
    state_step: ArrayLike | None = None,
    action_step: ArrayLike | None = None,
) -> QuantizedPolicy:
    """`policy` in the arithmetic of `config`, for states like the rows of `calibration`.

    The steps are the real values of one unit of a state word and of an action word. Give them where
    other hardware fixes them; otherwise they are chosen for precision.
    """
    if not policy.layers:
        raise InputError("the policy has no layer")
    config.latency(policy.sizes)
    policy = policy.unscaled()
    states = as_states(calibration, policy.sizes[0], "the calibration")
    if not len(states):
        raise InputError("the calibration holds no state; give at least one")
    states = np.clip(states, policy.state_low, policy.state_high)
    headroom = _HEADROOM[config.activation_bits]
    # Activations of 8 bits are cut from the top of 16, which rounds them if half a step is added first.
    half_step = (1 << VALUE_BITS - config.activation_bits) >> 1

    centre, reach = _extent(states)
    # A value that never varied gets a range of its own size, unless far less would swamp the first layer.
    guess = 1 / np.maximum(1 / np.maximum(abs(centre), 1), abs(policy.layers[0].weights).max(axis=0) / 8)
    varied = reach > 1e-9 * abs(centre)
    reach = np.where(varied, reach, guess)
    low, high = _span(centre, headroom * reach, policy.state_low, policy.state_high)
    if state_step is None:
        # Words go far past the calibrated range, so that it is the actor which saturates, and counts.
        exact = np.maximum(high - low, 1e-9 * reach) / (2 * _HALF - 257)
        state_step = exact * _power_of_two((abs(centre) + 32 * reach) / largest(WORD_BITS) / exact)
    word_step = _steps(state_step, len(centre), "state_step")
    shift = _shift_to_hold(high - low, word_step)
    coding = _place(word_step * 2.0**shift, low, high, policy.state_low, policy.state_high)
    bias = np.rint(-coding.origin / word_step) + (half_step << shift)
    if (abs(bias) >= 2.0 ** (config.accumulator_bits - 2) - 2.0**shift).any():
        raise InputError("the calibration does not fit 32-bit words of state_step; give a larger step")
    stages = [
        Stage(None, bias.astype(np.int64), shift, *_limits(coding, policy.state_low, policy.state_high))
    ]

    if (stuck := ~varied & (word_step > reach / _FEWEST_STEPS)).any():
        policy = _freeze(policy, stages[0], stuck, centre, word_step)

    real = _samples(states, centre, reach).clip(policy.state_low, policy.state_high)
    values = stages[0](np.rint(real / word_step).astype(np.int64), config.activation_bits)[0]
    tables = Tables(_curve_inputs(policy, real), headroom, config.tables)
    for number, layer in enumerate(policy.layers[:-1]):
        plan = _LayerPlan(layer, number, coding, real, values, config)
        if layer.is_curved:
            stage, results = plan.curved_stage(tables)
            coding = _Coding(results.step, results.origin + results.step * half_step)
        else:
            coding = plan.free_coding(policy.layers[number + 1])
            stage = plan.stage(coding, half_step)
        stages.append(stage)
        real, values = layer(real), stage(values, config.activation_bits)[0]
        if stage.codes is not None:
            real, values = _off_the_edge(real, values, coding)

    plan = _LayerPlan(policy.layers[-1], len(policy.layers) - 1, coding, real, values, config)
    last, gain, offset, words = _output(plan, policy, tables, action_step)
    bits = config.weight_bits, config.activation_bits
    return QuantizedPolicy(*bits, (*stages, last), gain, offset, word_step, words.step, words.origin)


def _off_the_edge(real: Floats, values: Integers, coding: _Coding) -> tuple[Floats, Integers]:
    """Drop the few samples that rounding put on the wrong side of a steep curve. They would skew the fit."""
    errors = abs(coding.origin + coding.step * values - real)
    kept = (errors <= np.maximum(np.ptp(real, axis=0) / 4, 512 * coding.step)).all(axis=1)
    return (real[kept], values[kept]) if kept.mean() > 0.9 else (real, values)


def _freeze(policy: Policy, entry: Stage, stuck: np.ndarray, values: Floats, word_step: Floats) -> Policy:
    """Move constant inputs into the first layer's bias, and make `entry` count any change as a saturation.

    A normaliser gives such an input a huge weight, against which one step of its word would swamp the others.
    """
    integers = (np.rint(values / word_step).astype(np.int64) + entry.rounding_bias) >> entry.shift
    entry.low[stuck] = entry.high[stuck] = integers[stuck].clip(-_HALF, _HALF - 1)
    entry.count_low[stuck] = entry.count_high[stuck] = True
    first, *others = policy.layers
    first = replace(first, weights=first.weights * ~stuck, bias=first.bias + first.weights @ (values * stuck))
    return replace(policy, layers=(first, *others))


def _steps(given: ArrayLike, size: int, name: str) -> Floats:
    steps = per_value(given, size, name)
    if (steps <= 0).any():
        raise InputError(f"{name} must be positive, not {steps.min()}")
    return steps


def _power_of_two(at_least: Floats) -> Floats:
    return 2.0 ** np.ceil(np.log2(np.where(at_least > 0, at_least, 1)))


def _extent(rows: Floats) -> tuple[Floats, Floats]:
    """The middle of each column's range, and half its width."""
    low, high = rows.min(axis=0), rows.max(axis=0)
    return (high + low) / 2, (high - low) / 2


def _span(centre: Floats, reach: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """The range to provide for, within a clip. A neuron that never fired keeps some room to."""
    bottom = np.maximum(low, np.minimum(centre - reach, high - reach / 2))
    return bottom, np.minimum(high, np.maximum(centre + reach, low + reach / 2))


def _shift_to_hold(width: Floats, step: Floats) -> Integers:
    """The least shift after which 16 bits span `width`, with room for rounding to 8."""
    needed = np.maximum(width / step / (2 * _HALF - 256), 1)
    return np.minimum(np.ceil(np.log2(needed)), MAX_SHIFT).astype(np.int64)


def _place(step: Floats, bottom: Floats, top: Floats, low: Floats, high: Floats) -> _Coding:
    """Put a clip that is reached, such as ReLU's zero, at an end of the integers, to use the sign bit."""
    at_high = np.where(top >= high, top - step * (_HALF - 256), (bottom + top) / 2)
    return _Coding(step, np.where(bottom <= low, bottom + step * _HALF, at_high))


def _limits(coding: _Coding, low: Floats, high: Floats) -> tuple[Integers, Integers, np.ndarray, np.ndarray]:
    """A clip's bounds as integers that lie inside it, and whether the integers end before they do."""
    bottom = np.ceil((low - coding.origin) / coding.step - 1e-3)
    top = np.maximum(np.floor((high - coding.origin) / coding.step + 1e-3), bottom)
    limits = np.clip([bottom, top], -_HALF, _HALF - 1).astype(np.int64)
    return limits[0], limits[1], bottom < -_HALF, top >= _HALF


def _curve_inputs(policy: Policy, states: Floats) -> Iterator[tuple[Curve, Floats]]:
    for layer in policy.layers if any(layer.is_curved for layer in policy.layers) else ():
        sums = np.clip(layer.sums(states), layer.low, layer.high)
        yield from ((curve, sums[:, n]) for n, curve in enumerate(layer.curves_of_neurons) if curve)
        states = layer(states)


def _samples(states: Floats, centre: Floats, reach: Floats) -> Floats:
    """The calibration and states around it, so that a few rows leave none of their range unseen."""
    generator = np.random.default_rng(0)
    if len(states) > _MAX_ROWS:
        chosen = [generator.choice(len(states), _MAX_ROWS), states.argmin(axis=0), states.argmax(axis=0)]
        states = states[np.concatenate(chosen)]
    near = (
        generator.choice(states, _EXTRA_ROWS)
        + generator.normal(0, _JITTER, (_EXTRA_ROWS, len(reach))) * reach
    )
    anywhere = generator.uniform(centre - reach, centre + reach, (_EXTRA_ROWS // 8, len(reach)))
    return np.concatenate([states, near.clip(centre - reach, centre + reach), anywhere])


def _fit_weights(weights: Floats, inputs: Floats, sums: Floats, bits: int) -> Integers:
    """Integer weights, first moved towards the true `sums` to make up for the errors of earlier layers."""
    centred = inputs - inputs.mean(axis=0)
    covariance = centred.T @ centred / len(inputs)
    covariance += (_DAMPING * np.diag(covariance).mean() + 1) * np.eye(len(covariance))
    missed = centred.T @ (sums - inputs @ weights.T) / len(inputs)
    wanted = weights.T + np.linalg.solve(covariance, missed)
    # The inputs that vary most are rounded first, when most others are left to make up for them.
    order = np.argsort(-np.diag(covariance), kind="stable")
    rounded = round_together(wanted[order], covariance[np.ix_(order, order)], -largest(bits), largest(bits))
    return rounded[np.argsort(order)].T.astype(np.int64)


def _spare_bits(weights: Floats) -> Floats:
    """How many bits each column could grow by and still be no row's largest.

    An input that is made coarser by as much gives those bits to its weights, which need them more.
    """
    shares = abs(weights) / np.maximum(abs(weights).max(axis=1, keepdims=True), 1e-300)
    return np.floor(-np.log2(np.clip(shares.max(axis=0), 2.0**-_MAX_SPARE_BITS, 1)))


class _LayerPlan:
    """One layer, restated for the integers of the layer before."""

    def __init__(
        self, layer: Layer, number: int, inputs: _Coding, real: Floats, values: Integers, config: ActorConfig
    ) -> None:
        self.layer, self._number, self._config = layer, number, config
        dropped = VALUE_BITS - config.activation_bits
        self._inputs = (values >> dropped << dropped).astype(np.float64)
        self._weights, self._bias = layer.weights * inputs.step, layer.bias + layer.weights @ inputs.origin
        self._sums = layer.sums(real)
        centre, reach = _extent(self._sums)
        reach = np.maximum(reach, 1e-6 * abs(centre) + 1e-30)
        self.span = _span(centre, _HEADROOM[config.activation_bits] * reach, layer.low, layer.high)

    def _finest(self, origin: Floats, width: Floats) -> Floats:
        """The least step of the accumulator at which the weights and the bias fit."""
        for_weights = abs(self._weights).max(axis=1) / largest(self._config.weight_bits)
        for_bias = (abs(self._bias - origin) + width) / 2.0 ** (self._config.accumulator_bits - 2) * 1.05
        return np.maximum(np.maximum(for_weights, for_bias), 1e-300)

    def free_coding(self, following: Layer | None = None) -> _Coding:
        """The coding of the results that costs the weights no precision."""
        bottom, top = self.span
        finest = self._finest(bottom, 1.01 * (top - bottom))
        step = np.maximum(
            finest * 2.0 ** _shift_to_hold(top - bottom, finest), (top - bottom) / (2 * _HALF - 256)
        )
        if following is not None and self._config.weight_bits < self._config.activation_bits:
            step = step * 2.0 ** _spare_bits(following.weights * step)
        coding = _place(step, bottom, top, self.layer.low, self.layer.high)
        # A bias that the origin has pushed out of range makes every step coarser.
        step = np.maximum(step, self._finest(coding.origin, 256 * step))
        return _place(step, bottom, top, self.layer.low, self.layer.high)

    def curved_stage(self, tables: Tables) -> tuple[Stage, _Coding]:
        """The stage of a layer with a tanh or other curves, and the coding of its results."""
        curves, free = self.layer.curves_of_neurons, self.free_coding()
        # The hardware cannot shift left, so sums that are too coarse for its own tanh get a table too.
        tanh = np.array([curve == TANH for curve in curves])
        tanh &= self._finest(np.zeros(1), np.full(1, 2.0**-INPUT_FRACTION)) <= 2.0**-INPUT_FRACTION
        sums, results = (
            _Coding(np.where(tanh, 2.0**-fraction, free.step), np.where(tanh, 0, free.origin))
            for fraction in (INPUT_FRACTION, OUTPUT_FRACTION)
        )
        bends = np.zeros(len(curves), bool)
        chosen: list[tuple[Table, np.ndarray]] = []
        for curve in filter(None, dict.fromkeys(curves)):
            if (neurons := np.array([own == curve for own in curves]) & ~tanh).any():
                finest = self._finest(np.full(1, tables.domain(curve).origin), np.zeros(1))
                table = tables.table(curve, 1.01 * finest[neurons].max())
                sums.step[neurons], sums.origin[neurons] = table.step, table.domain.origin
                results.step[neurons], results.origin[neurons] = table.result_step, table.result_origin
                bends[neurons] = table.domain.level_below and table.domain.level_above
                chosen.append((table, neurons))

        stage, codes = replace(self.stage(sums, 0, bends), tanh=True), np.where(tanh, TANH_CODE, 0)
        stage.count_low[tanh] = stage.count_high[tanh] = False  # it is level past the ends of its table
        for table, neurons in chosen:
            domain, codes[neurons] = table.domain, table.code
            low, high = ((end - domain.origin) / table.step for end in (domain.low, domain.high))
            stage.count_low[neurons] = (stage.low[neurons] < low) & (not domain.level_below)
            stage.count_high[neurons] = (stage.high[neurons] >= high) & (not domain.level_above)
            for limits in stage.low, stage.high:
                limits[neurons] = np.clip(
                    limits[neurons], max(np.floor(low), -_HALF), min(np.ceil(high), _HALF - 1)
                )
        if not tanh.all():
            stage = replace(stage, codes=codes, tables=tables.rows)
        return stage, results

    def stage(self, coding: _Coding, lift: int, exact_at_origin: np.ndarray | bool = False) -> Stage:
        """The stage whose results have `coding`, plus `lift`.

        The bias makes a sum right on average, or where its curve is level but for the origin, right there.
        """
        layer, config = self.layer, self._config
        shift = np.floor(np.log2(coding.step / self._finest(coding.origin, (lift + 1) * coding.step)) + 1e-9)
        if (shift < 0).any():
            raise InputError(
                f"neuron {int(shift.argmin())} of layer {self._number} has weights or a bias too large for "
                "its output's range; normalise the states, or set weight_bits=16"
            )
        shift = np.minimum(shift, MAX_SHIFT).astype(np.int64)
        step = coding.step / 2.0**shift
        ideal = self._weights / step[:, None]
        sums = (self._sums - coding.origin) / step
        weights = _fit_weights(ideal, self._inputs, sums, config.weight_bits)
        bias = sums.mean(axis=0) - weights @ self._inputs.mean(axis=0)
        if np.any(exact_at_origin):
            centred, missed = sums - sums.mean(axis=0), sums - self._inputs @ weights.T
            slope = (centred * missed).sum(axis=0) / np.maximum((centred**2).sum(axis=0), 1e-300)
            bias -= exact_at_origin * (abs(slope) < 0.1) * slope * sums.mean(axis=0)
        low, high, count_low, count_high = _limits(coding, layer.low, layer.high)
        high = np.minimum(high + lift, _HALF - 1)
        bias = np.rint(bias).astype(np.int64) + (lift << shift)
        return Stage(weights, bias, shift, low, high, count_low, count_high)


def _whole_gain(wanted: Floats) -> Floats:
    """The words for one step of a curve's result. Rounding down keeps each action inside its range."""
    gain = np.minimum(np.floor(wanted), _MAX_GAIN)
    lost = 1 - np.divide(gain, wanted, out=np.ones(len(gain)), where=wanted > 0)
    if lost.max() > _LOSS_TO_WARN:
        at = int(lost.argmax())
        message = (
            f"action {at} would lose {lost[at]:.0%} of its range, which spans {wanted[at] * 2 * _HALF:.3g} "
            "words of action_step; choose a step or a range that makes that from 2**23 to 2**32"
        )
        if lost[at] > _LOSS_TO_REFUSE:
            raise InputError(message)
        warnings.warn(message, stacklevel=4)
    return gain


def _output(
    plan: _LayerPlan, policy: Policy, tables: Tables, action_step: ArrayLike | None
) -> tuple[Stage, Integers, Integers, _Coding]:
    """The last stage, the gain and offset that rescale its results, and the coding of the action words."""
    layer = plan.layer
    if layer.is_curved:
        curved, results = plan.curved_stage(tables)
        unit, centre = policy.gain * results.step, policy.offset + policy.gain * results.origin
        bottom, top = centre - unit * _HALF, centre + unit * _HALF
    else:
        curved, unit, (bottom, top) = None, plan.free_coding().step, plan.span
        centre = (bottom + top) / 2
    if action_step is None:
        # A narrow range far from zero would leave the gain few bits, so the host adds its middle back.
        middle, reach = (top + bottom) / 2, unit * _HALF
        origin = np.where(abs(middle) > 8 * reach, middle, 0)
        step = _power_of_two((abs(middle - origin) + 2 * reach) / largest(WORD_BITS))
    else:
        step, origin = _steps(action_step, len(unit), "action_step"), np.zeros(len(unit))
    limit = step * 2.0 ** (WORD_BITS - 1)

    if curved is not None:
        if (np.maximum(top - origin, origin - bottom) > limit).any():
            raise InputError("the action range does not fit 32-bit words of action_step; narrow it")
        gain = _whole_gain(unit / step)
        stage, offset = curved, np.ceil((centre - origin) / step)
    else:
        gain = np.clip(np.ceil(unit / step), 1, _MAX_GAIN)
        bottom, top = np.clip([bottom, top], origin - limit, origin + limit)
        wanted = _place(gain * step, bottom, top, layer.low, layer.high).origin
        room = 2.0 ** (WORD_BITS - 1) - gain * _HALF
        offset = np.clip(np.ceil((wanted - origin) / step), -room, room)
        stage = plan.stage(_Coding(gain * step, origin + offset * step), 0)
    return stage, gain.astype(np.int64), offset.astype(np.int64), _Coding(step, origin)
