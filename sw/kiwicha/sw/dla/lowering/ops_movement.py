"""Operators that move values without changing them."""

import dataclasses
import itertools

import numpy as np
import onnx

from ...net.onnx import FloatModel
from ...net.onnx.runtime import submodel
from ..network import Array, Axis, Grid
from .arrange import from_depth, image_of, rearranged, take
from .builder import Builder
from .values import UnsupportedError, Value


def _view(b: Builder, value: Value, index: Array) -> None:
    b.bind(dataclasses.replace(value, index=index))


def reshape(b: Builder) -> None:
    node = b.node
    if node.op == "Dropout" and (
        b.constant(2, False) or any(b.uses[name] for name in node.outputs[1:] if name)
    ):
        raise UnsupportedError("it is in training mode, or its mask is used")
    b.bind(b.value(node.inputs[0]))


def transpose(b: Builder) -> None:
    value = b.value(b.node.inputs[0])
    _view(b, value, value.index.transpose(b.node.attributes.get("perm")))


def cast(b: Builder) -> None:
    before, after = b.dtypes[b.node.inputs[0]], b.dtypes[b.node.outputs[0]]
    value = b.value(b.node.inputs[0])
    if after.kind == "f" and before.kind in "iu" and value.grid is None:
        integers = Grid(1.0, 0, int(np.iinfo(before).min), int(np.iinfo(before).max))
        # Bytes fit the core as they are. Wider integers get a calibrated scale.
        return b.bind(
            dataclasses.replace(value, decode=integers, grid=integers if before.itemsize == 1 else None)
        )
    if before != after and not before.kind == after.kind == "f":
        raise UnsupportedError(f"it turns {before} into {after}")
    b.bind(value)


def depth_and_space(b: Builder) -> None:
    value, size = b.input(), b.node.attributes["blocksize"]
    frames, _, height, width = value.shape
    value = b.on_core(value, 1)
    if b.node.op == "SpaceToDepth":
        blocks = value.index.reshape(frames, -1, height // size, size, width // size, size)
        index = blocks.transpose(
            (0, 1, 3, 5, 2, 4) if b.node.attributes.get("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
        )
    elif b.node.attributes.get("mode", "DCR") == "DCR":
        index = value.index.reshape(frames, size, size, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        index = value.index.reshape(frames, -1, size, size, height, width).transpose(0, 1, 4, 2, 5, 3)
    image = image_of(b, dataclasses.replace(value, index=index.reshape(b.output_shape)), 1)
    b.bind(b.in_place(image, grid=value.grid, sole=value.sole or image.tensor != value.source))


def _probe(b: Builder, shape: tuple[int, ...]) -> list[dict[int, Array]]:
    """For each output and axis, the input's entry that it takes, or -1.

    onnxruntime runs the node on coordinates, so every mode and rounding rule is its own.
    """
    node, proto, source = b.node, onnx.NodeProto(), b.node.inputs[0]
    proto.CopyFrom(node.proto)
    constants = {name: b.constant(at) for at, name in enumerate(node.inputs) if at and name}
    for attribute in proto.attribute:
        if attribute.name == "value":
            attribute.f = 0
    if node.op == "Pad" and len(node.inputs) > 2:
        proto.input[2] = ""
    outputs = [name for name in node.outputs if name]
    model = FloatModel(submodel(b.graph.model, [proto], {source: np.dtype("f4")}, outputs, constants))
    maps: list[dict[int, Array]] = [{} for _ in outputs]
    for axis, size in enumerate(shape):
        coordinates = np.arange(1, size + 1, dtype=np.float32).reshape(-1, *[1] * (len(shape) - axis - 1))
        for found, result in zip(
            maps, model({source: np.broadcast_to(coordinates, shape).copy()}).values(), strict=True
        ):
            if result.ndim != len(shape) or not result.size or size >> 24:
                raise UnsupportedError("it changes the number of axes, or gives nothing")
            found[axis] = result.max(axis=tuple(at for at in range(len(shape)) if at != axis)).astype(int) - 1
    return maps


def pick(b: Builder) -> None:
    """Slice, Split, Pad, nearest Resize and their kin: each axis takes some entries of the input's."""
    node, value, get = b.node, b.input(), b.node.attributes.get
    real = b.dtypes[node.inputs[0]].kind == "f"
    fill = float(np.ravel(get("value", b.constant(2, 0)))[0]) if node.op == "Pad" else 0.0
    if node.op == "Pad" and value.grid and not real:
        fill = (fill - value.grid.zero) * value.grid.scale
    if not np.isfinite(fill):
        raise UnsupportedError("it pads with infinity")
    maps = _probe(b, value.shape)
    if node.op == "Pad" and fill == 0 and (pads := _pads_for_conv(b, value, maps[0])):
        image = image_of(b, value, 1)  # if the Conv could not read it, this node must go to the host too
        return b.bind(b.in_place(image, pads=pads))
    value = dataclasses.replace(b.on_core(value), sole=value.sole and len(maps) == 1)
    reader = b.readers.get(node.outputs[0])
    if node.op in ("Tile", "Expand") and reader is not None and reader.op == "Reshape":
        # Keras spells upsampling this way, with more axes in between than a tensor has.
        index = value.index[np.ix_(*maps[0].values())].reshape(b.shapes[reader.outputs[0]])
        if image := rearranged(b, dataclasses.replace(value, index=index), None, [from_depth]):
            return b.bind(b.in_place(image, grid=value.grid, sole=True))
    results = [take(b, value, each, fill) for each in maps]
    for at, result in zip((at for at, name in enumerate(node.outputs) if name), results, strict=True):
        b.bind(
            dataclasses.replace(result, grid=None) if fill and real else result,
            at,
        )


def gather(b: Builder) -> None:
    value = b.input()
    axis = b.node.attributes.get("axis", 0) % len(value.shape)
    b.bind(take(b, b.on_core(value), {axis: np.ravel(b.constant(1)) % value.shape[axis]}))


def _pads_for_conv(b: Builder, value: Value, maps: dict[int, Array]) -> tuple[tuple[int, int], ...]:
    """The zeros around each axis, if a Conv that can run on the core is all that follows."""
    name = b.node.outputs[0]
    reader = b.readers.get(name)
    if (
        b.uses[name] > 1
        or reader is None
        or reader.op != "Conv"
        or len(value.shape) > 5
        or value.shape[:1] != (1,)
    ):
        return ()
    if not all(
        other in b.constants and np.isfinite(b.constants[other]).all() for other in reader.inputs[1:] if other
    ):
        return ()
    pads = []
    for axis, size in enumerate(value.shape):
        before = int(np.argmax(maps[axis] >= 0))
        after = len(maps[axis]) - size - before
        if after < 0 or maps[axis].tolist() != [-1] * before + list(range(size)) + [-1] * after:
            return ()
        pads.append((before, after))
    return () if any(pads[0] + pads[1]) else tuple(pads)


def concat(b: Builder) -> None:
    values = [b.input(at) for at, name in enumerate(b.node.inputs) if 0 not in b.shapes[name]]
    if len(values) == 1:
        return b.bind(values[0])
    axis = b.node.attributes["axis"] % len(b.output_shape)
    first = image_of(b, next((value for value in values if isinstance(value.source, int)), values[0]))
    if len(b.output_shape) == 2 and b.output_shape[0] == 1:
        channel_axis = 1
    elif 3 in first.axes:
        channel_axis = first.axes.index(3)
    else:
        raise UnsupportedError("its inputs have no channel axis")
    images = [image_of(b, value, channel_axis) for value in values]
    along = images[0].axes[axis]
    if along is None or any(image.axes != images[0].axes for image in images):
        raise UnsupportedError("its inputs' axes are in different orders")

    shape = [*images[0].sizes, len(images[0].channels)]
    shape[along] = b.output_shape[axis]
    target = b.tensor(tuple(shape))
    if along != 3:
        b.joins[target] = b.node.outputs[0]
    starts = itertools.accumulate((value.shape[axis] for value in values), initial=0)
    for value, image, start in zip(values, images, starts, strict=False):
        layer = b.open_layer(value)
        in_order = image.tensor == value.source and np.array_equal(image.channels, range(len(image.channels)))
        if (
            along == 3
            and layer
            and in_order
            and not (layer.combine or layer.plug_in or layer.grid or layer.geometry.flat)
        ):
            # The layer that makes this piece writes it straight into place.
            layer.geometry = dataclasses.replace(layer.geometry, target=target, target_channel=start)
            b.writers[target].append(layer)
        else:
            axes = [Axis(size, target_origin=start * (at == along)) for at, size in enumerate(image.sizes)]
            b.copy(image, target, axes, target_channel=start * (along == 3))
    grids = {value.grid for value in values}
    b.bind(b.result(images[0], target, grid=grids.pop() if len(grids) == 1 else None))


OPS = dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout"), reshape)
OPS |= dict.fromkeys(("Slice", "Split", "Pad", "Tile", "Expand"), pick)
OPS |= dict.fromkeys(("DepthToSpace", "SpaceToDepth"), depth_and_space)
OPS |= {"Transpose": transpose, "Cast": cast, "CastLike": cast, "Concat": concat, "Gather": gather}
