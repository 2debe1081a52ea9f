"""Activations, norms and arithmetic, which fuse into the layer before them where they can."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..network import Array, Axis, Geometry
from .arrange import image_of, is_gapless, take, whole
from .builder import Builder
from .float_layer import FloatLayer, PlugIn
from .values import Image, UnsupportedError, Value


def _per_output(b: Builder, layer: FloatLayer | None, value: Value, constant: Array) -> Array | None:
    """A constant that broadcasts over a whole value, as one number for each of a layer's outputs."""
    assert isinstance(value.source, int)
    outputs = b.tensors[value.source][3] if layer is None else len(layer.weights)
    vector = np.full(outputs, constant.flat[0], np.float64)
    if (constant == vector[0]).all():
        return vector
    output = value.index % outputs
    vector[output] = constant
    return vector if (vector[output] == constant).all() else None


def laid_out_for(b: Builder, at: int, constant: Any) -> Value:
    """The input as a whole tensor of the output's shape. The host lays it out to suit `constant`."""
    value, shape = b.input(at), b.output_shape
    if not np.isfinite(constant).all():
        raise UnsupportedError("its constant is not finite")
    if value.index.size != math.prod(shape):
        value = _broadcast(b, value)
    varying = [
        axis - np.ndim(constant) + len(shape) for axis, size in enumerate(np.shape(constant)) if size > 1
    ]
    value = dataclasses.replace(value, index=value.index.reshape(shape))
    return whole(b, value, varying[0] if len(varying) == 1 else None)


def _broadcast(b: Builder, value: Value) -> Value:
    shape = b.output_shape
    value = dataclasses.replace(
        value, index=value.index.reshape((1,) * (len(shape) - value.index.ndim) + value.shape)
    )
    return take(
        b, value, {axis: np.zeros(size, int) for axis, size in enumerate(shape) if size != value.shape[axis]}
    )


def _with_constants(b: Builder, value: Value, fuse: Callable[..., bool], *constants: Any) -> Value:
    def attempt(layer: FloatLayer, written: Value) -> bool:
        vectors = [_per_output(b, layer, written, np.asarray(constant, np.float64)) for constant in constants]
        return all(vector is not None for vector in vectors) and fuse(layer, *vectors)

    return b.append(value, attempt)


def affine(b: Builder, value: Value, gain: Any, shift: Any) -> Value:
    return _with_constants(b, value, FloatLayer.fuse_affine, gain, shift)


def _in_channel_order(b: Builder, value: Value, model: Image) -> Value:
    """A copy of `value` whose channels lie in memory as those of `model` do."""
    if 3 not in model.axes:
        image = image_of(b, value)
        return b.result(image, b.copy(image).geometry.target)
    image = image_of(b, value, model.axes.index(3))
    copy = b.copy(dataclasses.replace(image, channels=image.channels[np.argsort(model.channels)]))
    return b.in_place(dataclasses.replace(image, tensor=copy.geometry.target, channels=model.channels))


def _like(b: Builder, value: Value, model: Value) -> int:
    """A tensor that holds `value`, broadcast, in the order that `model` has in its own."""
    assert isinstance(model.source, int)
    shape = b.tensors[model.source]
    if isinstance(value.source, str):
        index = np.empty(math.prod(shape), np.int32)
        index[model.index] = value.index
        return b.feed(value, index.reshape(shape))
    value = _broadcast(b, value)
    for moved in (False, True):
        assert isinstance(value.source, int)
        alike = b.tensors[value.source] == shape and np.array_equal(value.index, model.index)
        if alike and is_gapless(b, value.source):
            return value.source
        if not moved:
            value = _in_channel_order(b, value, image_of(b, model))
    raise UnsupportedError("its operands' axes are in different orders")


def _gate(b: Builder, value: Value, model: Value) -> int | None:
    """A tensor of one pixel that holds `value`, if that is the same at every pixel of `model`."""
    assert isinstance(model.source, int)
    *sizes, count = b.tensors[model.source]
    if value.index.size > count or math.prod(sizes) == 1:
        return None
    places, channels = np.zeros(count, np.int32), model.index % count
    places[channels] = value.index
    if not (places[channels] == value.index).all():
        return None
    if isinstance(value.source, str):
        return b.feed(value, places.reshape(1, 1, 1, count))
    *sizes, own = b.tensors[value.source]
    if math.prod(sizes) > 1:
        return None
    if np.array_equal(places, np.arange(own)) and is_gapless(b, value.source):
        return value.source
    return b.copy(Image(value.source, (1, 1, 1), places.astype(np.int64), ())).geometry.target


def _operand(b: Builder, value: Value, model: Value) -> int:
    """A tensor that a layer which makes `model` can add or multiply, to broadcast `value`."""
    gate = _gate(b, value, model)
    return _like(b, value, model) if gate is None else gate


def _combine(b: Builder, value: Value, other: int, how: str, gain: float = 1) -> Value:
    """`value * other`, or `value + gain * other`. `value` is a whole tensor."""
    result = b.append(value, lambda layer, _: layer.fuse_combine(how, other, gain))
    assert isinstance(result.source, int)
    b.move_to_end(b.writers[result.source][0])
    return result


def _constant_like(b: Builder, constant: Array, model: Value, role: str) -> int:
    """A constant in a tensor of its own, in the order that `model` has."""
    name = f"{b.node.outputs[0]}:{role}"
    b.constants[name], b.shapes[name] = constant.astype(np.float32), constant.shape
    return _like(b, b.value(name), model)


def affine_everywhere(b: Builder, value: Value, gain: Array, shift: Array) -> Value:
    """Like `affine`, for constants that may also differ within a channel."""
    if _per_output(b, None, value, gain) is None:
        value, gain = _combine(b, value, _constant_like(b, gain, value, "gain"), "multiply"), np.ones(1)
    if _per_output(b, None, value, shift) is not None:
        return affine(b, value, gain, shift)
    return _combine(b, affine(b, value, gain, 0), _constant_like(b, shift, value, "shift"), "add")


def arithmetic(b: Builder) -> None:
    node = b.node
    if b.dtypes[node.outputs[0]].kind != "f":
        raise UnsupportedError(f"it computes in {b.dtypes[node.outputs[0]]}")
    how, names = "multiply" if node.op in ("Mul", "Div") else "add", node.inputs
    variables = [at for at, name in enumerate(names) if name not in b.constants]
    if node.op == "Div" and variables != [0]:
        raise UnsupportedError("it divides by a tensor")

    def cost(at: int) -> tuple[bool, bool, int]:
        """Work in the operand's own layer if possible, and then in the later one's."""
        value = b.value(names[at])
        layer = b.open_layer(value)
        return (
            value.index.size != math.prod(b.output_shape),
            layer is None,
            -b.steps.index(layer) if layer else 0,
        )

    first = min(variables, key=cost)
    others = [at for at in range(len(names)) if at != first]
    constants = [b.constant(at) for at in others if at not in variables]
    value = laid_out_for(b, first, constants[0] if constants else 0)
    signs = [1, -1] if node.op == "Sub" else [1] * len(names)
    # Fusing changes a layer for good, so all that can still be refused comes first.
    operands: list[tuple[int, Any]] = []
    for at in others:
        constant = None if at in variables else np.asarray(b.constant(at), np.float64)
        if constant is not None and node.op == "Div":
            if not constant.all():
                raise UnsupportedError("it divides by zero")
            constant = 1 / constant
        if constant is None:
            operands.append((at, _operand(b, b.value(names[at]), value)))
        elif _per_output(b, None, value, constant) is None:
            operands.append((at, _constant_like(b, constant, value, f"constant{at}")))
        else:
            operands.append((at, constant))

    if signs[first] < 0:
        value = affine(b, value, -1, 0)
    for at, operand in operands:
        if isinstance(operand, int):
            value = _combine(b, value, operand, how, signs[at])
        else:
            value = (
                affine(b, value, operand, 0)
                if how == "multiply"
                else affine(b, value, 1, signs[at] * operand)
            )
    b.bind(affine(b, value, 1 / len(names), 0) if node.op == "Mean" else value)


def batch_norm(b: Builder) -> None:
    if b.node.attributes.get("training_mode") or any(b.node.outputs[1:]):
        raise UnsupportedError("it is in training mode")
    scale, shift, mean, variance = (np.asarray(b.constant(at), np.float64) for at in range(1, 5))
    with np.errstate(all="ignore"):
        gain = scale / np.sqrt(variance + b.node.attributes.get("epsilon", 1e-5))
        shift = shift - mean * gain
    shape = gain.shape + (1,) * (len(b.output_shape) - 1 - gain.ndim)
    b.bind(
        affine(
            b, laid_out_for(b, 0, (gain * shift).reshape(shape)), gain.reshape(shape), shift.reshape(shape)
        )
    )


def negate(b: Builder) -> None:
    b.bind(affine(b, laid_out_for(b, 0, 0), -1, 0))


def leaky(b: Builder) -> None:
    if b.dtypes[b.node.outputs[0]].kind != "f":
        raise UnsupportedError("it acts on integers")
    op = b.node.op
    slope = (
        b.constant(1) if op == "PRelu" else b.node.attributes.get("alpha", 0.01) if op == "LeakyRelu" else 0
    )
    b.bind(_with_constants(b, laid_out_for(b, 0, slope), FloatLayer.fuse_leaky, slope))


def clip(b: Builder) -> None:
    node, at = b.node, 0
    if b.dtypes[node.outputs[0]].kind != "f":
        raise UnsupportedError("it acts on integers")
    if node.op == "Clip":
        bounds = [
            node.attributes.get(name, b.constant(1 + side, default))
            for side, (name, default) in enumerate((("min", -math.inf), ("max", math.inf)))
        ]
    elif len(node.inputs) == 2:
        at = int(node.inputs[0] in b.constants)
        bounds = [b.constant(1 - at), math.inf] if node.op == "Max" else [-math.inf, b.constant(1 - at)]
    else:
        raise UnsupportedError("it does not have two inputs")
    if any(np.size(bound) != 1 for bound in bounds):
        raise UnsupportedError("its bound is not one number")
    low, high = (float(np.ravel(bound)[0]) for bound in bounds)
    b.bind(b.append(laid_out_for(b, at, 0), lambda layer, _: layer.fuse_clip(low, high)))


def _bind_gathered(b: Builder, value: Value) -> FloatLayer:
    """The layer that has taken a node which stands for several lists those in its place."""
    assert isinstance(value.source, int)
    layer, body = b.writers[value.source][0], b.node.attributes["body"]
    layer.ops[-1:], layer.appended[-1:] = [part.op for part in body], [part.outputs[0] for part in body]
    layer.nodes += layer.appended
    b.bind(value)
    return layer


def function(b: Builder) -> None:
    evaluate = b.node.attributes["evaluate"]
    _bind_gathered(b, b.append(laid_out_for(b, 0, 0), lambda layer, _: layer.fuse_function(evaluate)))


def plug_in(b: Builder) -> None:
    found: PlugIn = b.node.attributes["plug_in"]
    constants = [np.asarray(constant, np.float64) for constant in found.constants.values()]
    value = laid_out_for(b, 0, sum(constants))
    other = _like(b, b.input(1), value) if len(b.node.inputs) > 1 else None

    def fuse(layer: FloatLayer, *per_output: Array) -> bool:
        own = dict(zip(found.constants, per_output, strict=True))
        return layer.fuse_plug_in(dataclasses.replace(found, constants=own), other)

    layer = _bind_gathered(b, _with_constants(b, value, fuse, *constants))
    if other is not None:
        b.move_to_end(layer)


def lrn(b: Builder) -> None:
    """Three passes: square; sum over neighbouring channels, through the table; multiply."""
    get, size = b.node.attributes.get, b.node.attributes["size"]
    alpha, beta, bias = get("alpha", 1e-4), get("beta", 0.75), get("bias", 1.0)
    value = dataclasses.replace(whole(b, b.input(), 1), sole=False)
    image = image_of(b, _combine(b, value, _like(b, value, value), "multiply"), 1)
    distance = np.arange(len(image.channels)) - np.arange(len(image.channels))[:, None]
    band = (distance >= -((size - 1) // 2)) & (distance <= size // 2)
    target = b.tensor((*image.sizes, len(band)))
    geometry = Geometry(image.tensor, target, tuple(map(Axis, image.sizes)), image.channels[None])
    layer = b.layer(geometry, band[..., None, None, None])
    layer.fuse_clip(0, math.inf)
    layer.fuse_function(lambda sums: (bias + alpha / size * sums) ** -beta)
    layer.appended.append(b.node.outputs[0])
    factors = b.result(image, target)
    b.bind(_combine(b, factors, _like(b, value, factors), "multiply"))


OPS = dict.fromkeys(("Add", "Sub", "Mul", "Div", "Sum", "Mean"), arithmetic)
OPS |= dict.fromkeys(("Relu", "LeakyRelu", "PRelu"), leaky) | dict.fromkeys(("Clip", "Min", "Max"), clip)
OPS |= {"BatchNormalization": batch_norm, "Neg": negate, "LRN": lrn, "kiwicha.Function": function}
OPS |= {"kiwicha.PlugIn": plug_in}
