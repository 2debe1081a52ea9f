"""A compiled program, and its file."""

import dataclasses
import json
import math
import operator
import zlib
from dataclasses import dataclass
from types import UnionType
from typing import Any, Self, get_args, get_origin

import numpy as np

from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaConfig

from ..files import PathLike
from . import network as parts
from .format.consistency import check_consistency
from .format.container import read_sections, write_sections
from .format.native import native_section
from .network import Array, HostStep, Network
from .schedule import Image, Job, Placement

# Their names and fields are part of the file's format.
_STORED = {
    kind.__name__: kind
    for kind in (
        *(DlaConfig, Image, Job, Placement, Network, HostStep, parts.Axis, parts.Geometry, parts.Layer),
        *(parts.Tensor, parts.Grid, parts.View, parts.Feed, parts.Fetch, parts.Port),
    )
}


def _encode(thing: Any, blob: bytearray) -> Any:
    """`thing` for JSON, with its arrays and bytes appended to `blob`."""
    if isinstance(thing, np.ndarray | bytes):
        array = np.frombuffer(thing, np.uint8) if isinstance(thing, bytes) else thing
        start = len(blob)
        blob += zlib.compress(array.tobytes(), 1)
        kind = "bytes" if isinstance(thing, bytes) else "array"
        return {
            "type": kind,
            "dtype": array.dtype.str,
            "shape": array.shape,
            "start": start,
            "end": len(blob),
        }
    if dataclasses.is_dataclass(thing):
        fields = {
            field.name: _encode(getattr(thing, field.name), blob) for field in dataclasses.fields(thing)
        }
        return {"type": type(thing).__name__, "fields": fields}
    if isinstance(thing, dict):
        return {"type": "dict", "fields": {key: _encode(item, blob) for key, item in thing.items()}}
    if isinstance(thing, tuple | list):
        return [_encode(item, blob) for item in thing]
    return thing.item() if isinstance(thing, np.generic) else thing


def _is_a(value: Any, hint: Any) -> bool:
    """Whether `value` suits the annotation of a stored field."""
    origin, members = get_origin(hint), get_args(hint)
    if origin is UnionType:
        return any(_is_a(value, member) for member in members)
    if origin is tuple:
        return isinstance(value, tuple) and all(_is_a(item, members[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(_is_a(item, members[1]) for item in value.values())
    if hint is Array:
        return isinstance(value, np.ndarray)
    if hint in (bool, int, float) and isinstance(value, int):
        return abs(value) < 1 << 63 and (hint is bool or not isinstance(value, bool))
    return hint is Any or isinstance(value, hint)


def _decode(thing: Any, blob: bytes) -> Any:
    if isinstance(thing, list):
        return tuple(_decode(item, blob) for item in thing)
    if not isinstance(thing, dict):
        return thing
    if thing["type"] in ("array", "bytes"):
        size = math.prod(map(operator.index, thing["shape"])) * np.dtype(thing["dtype"]).itemsize
        unpacker = zlib.decompressobj()
        raw = unpacker.decompress(blob[thing["start"] : thing["end"]], max(size, 0) + 1)
        if len(raw) != size or not unpacker.eof:
            raise ValueError("an array has another size than its shape")
        return raw if thing["type"] == "bytes" else np.frombuffer(raw, thing["dtype"]).reshape(thing["shape"])
    fields = {key: _decode(item, blob) for key, item in dict(thing["fields"]).items()}
    if thing["type"] == "dict":
        return fields
    kind = _STORED[thing["type"]]
    hints = {field.name: field.type for field in dataclasses.fields(kind)}
    for key, value in fields.items():
        if not _is_a(value, hints[key]):
            raise TypeError(f"the {key} of a {kind.__name__} has the wrong type")
    return kind(**fields)


@dataclass(frozen=True)
class Program:
    """A model compiled for the core `config`. Make one with `compile_model` or `load`."""

    config: DlaConfig
    _network: Network = dataclasses.field(repr=False)
    _image: Image = dataclasses.field(repr=False)

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        """Each input's shape for one frame."""
        return {port.name: port.shape for port in self._network.inputs}

    @property
    def outputs(self) -> dict[str, tuple[int, ...]]:
        return {port.name: port.shape for port in self._network.outputs}

    @property
    def macs(self) -> int:
        """The nominal multiplications of the nodes on the core, for one frame."""
        return sum(layer.macs for layer in self._network.layers)

    @property
    def host_ops(self) -> list[str]:
        """The types of the nodes that the host computes."""
        steps = self._network.steps
        return list(dict.fromkeys(op for step in steps if isinstance(step, HostStep) for op in step.ops))

    @property
    def input_repeat(self) -> int:
        """The most times that the host writes one input value, to fold the first layer."""
        return max(
            (int(np.bincount(each.index[each.index >= 0]).max(initial=1)) for each in self._image.written),
            default=1,
        )

    @property
    def estimated_cycles(self) -> int:
        """The compiler's estimate for one frame, with a memory that answers after 40 cycles."""
        return sum(sum(job.estimates) for job in self._image.jobs)

    @property
    def memory_bytes(self) -> int:
        return self._image.memory_bytes

    def save(self, path: PathLike) -> None:
        blob, image = bytearray(), dataclasses.replace(self._image, data=b"")
        description = json.dumps(_encode([self.config, self._network, image], blob)).encode()
        sections = {
            "image": self._image.data,
            "native": native_section(self.config, self._network, self._image),
        }
        write_sections(path, sections | {"description": description, "arrays": bytes(blob)})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        sections = read_sections(path)
        try:
            config, network, image = _decode(json.loads(sections["description"]), sections["arrays"])
            if not all(map(isinstance, (config, network, image), (DlaConfig, Network, Image))):
                raise TypeError("it holds no configuration, network and image")
            image = dataclasses.replace(image, data=sections["image"])
            check_consistency(config, network, image)
            return cls(config, network, image)
        except (
            KeyError,
            TypeError,
            ValueError,
            OverflowError,
            RecursionError,
            SyntaxError,
            zlib.error,
        ) as error:
            raise InputError(f"{path} is damaged ({error!r}); compile it again") from None
