"""The kinds of value that a program file stores. Each writes a value as JSON, and checks what it reads.

Arrays do not go into the JSON. They are compressed into a blob, and the JSON says where.
"""

import dataclasses
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from .container import MAX_FILE_BYTES

Blob = bytes | bytearray


class UnknownFieldError(ValueError):
    """The file holds something that only a later version of Kiwicha writes."""


class Kind(Protocol):
    """Both methods raise `TypeError` for a value of another kind."""

    def write(self, value: Any, blob: bytearray) -> Any: ...
    def read(self, stored: Any, blob: Blob) -> Any: ...


def _expect(value: Any, *types: type) -> Any:
    if type(value) not in types or (type(value) is int and abs(value) >> 63):
        raise TypeError(f"{value!r:.40} is no {types[0].__name__}")
    return value


class Plain:
    """A number, truth value or text, as itself."""

    def __init__(self, *types: type) -> None:
        self._types = types

    def write(self, value: Any, blob: bytearray) -> Any:
        return _expect(value.item() if isinstance(value, np.generic) else value, *self._types)

    def read(self, stored: Any, blob: Blob) -> Any:
        return _expect(stored, *self._types)


NULL, FLAG, WHOLE, REAL, TEXT = Plain(type(None)), Plain(bool, int), Plain(int), Plain(float, int), Plain(str)


class _Array:
    def write(self, value: Any, blob: bytearray) -> Any:
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:
            raise TypeError(f"{value!r:.40} is no array of numbers")
        start = len(blob)
        blob += zlib.compress(value.tobytes(), 1)
        return {"dtype": value.dtype.str, "shape": list(value.shape), "start": start, "end": len(blob)}

    def read(self, stored: Any, blob: Blob) -> Any:
        dtype = np.dtype(_expect(_expect(stored, dict)["dtype"], str))
        shape = ListOf(WHOLE).read(stored["shape"], blob)
        if not 0 <= (size := math.prod(shape) * dtype.itemsize) <= MAX_FILE_BYTES:
            raise ValueError(f"an array has the shape {shape}")
        unpacker = zlib.decompressobj()
        raw = unpacker.decompress(blob[stored["start"] : stored["end"]], size + 1)
        if len(raw) != size or not unpacker.eof:
            raise ValueError("an array has another size than its shape")
        return np.frombuffer(raw, dtype).reshape(shape)


class _Bytes:
    def write(self, value: Any, blob: bytearray) -> Any:
        return ARRAY.write(np.frombuffer(_expect(value, bytes), np.uint8), blob)

    def read(self, stored: Any, blob: Blob) -> Any:
        return ARRAY.read(stored, blob).tobytes()


ARRAY, BYTES = _Array(), _Bytes()


@dataclass(frozen=True)
class ListOf:
    """A tuple."""

    item: Kind

    def write(self, value: Any, blob: bytearray) -> Any:
        return [self.item.write(each, blob) for each in _expect(value, tuple, list)]

    def read(self, stored: Any, blob: Blob) -> Any:
        return tuple(self.item.read(each, blob) for each in _expect(stored, list))


@dataclass(frozen=True)
class MapOf:
    """A dictionary whose keys are any names."""

    item: Kind

    def write(self, value: Any, blob: bytearray) -> Any:
        return {key: self.item.write(each, blob) for key, each in _expect(value, dict).items()}

    def read(self, stored: Any, blob: Blob) -> Any:
        return {key: self.item.read(each, blob) for key, each in _expect(stored, dict).items()}


class OneOf:
    """The first of some kinds that suits the value. They must look different in JSON."""

    def __init__(self, *kinds: Kind) -> None:
        self._kinds = kinds

    def write(self, value: Any, blob: bytearray) -> Any:
        return self._first("write", value, blob)

    def read(self, stored: Any, blob: Blob) -> Any:
        return self._first("read", stored, blob)

    def _first(self, method: str, value: Any, blob: Blob) -> Any:
        for kind in self._kinds[:-1]:
            try:
                return getattr(kind, method)(value, blob)
            except TypeError:
                continue
        return getattr(self._kinds[-1], method)(value, blob)


@dataclass(frozen=True)
class Added:
    """A field that came after its record. Files without it read as `default`, which must never change.

    At its default it is not written.
    """

    kind: Kind
    default: Any


class Record:
    """A dataclass, as an object with these fields. The names here are the format, whatever the class does."""

    def __init__(self, made: type, /, **fields: Kind | Added) -> None:
        self.made, self.fields = made, fields
        if differing := {field.name for field in dataclasses.fields(made)} ^ fields.keys():
            raise TypeError(f"{made.__name__} and its record in format/schema.py differ in {differing}")

    def write(self, value: Any, blob: bytearray) -> Any:
        if not isinstance(value, self.made):
            raise TypeError(f"{value!r:.40} is no {self.made.__name__}")
        stored = {}
        for name, field in self.fields.items():
            item = getattr(value, name)
            if not isinstance(field, Added):
                stored[name] = field.write(item, blob)
            elif type(item) is not type(field.default) or item != field.default:
                stored[name] = field.kind.write(item, blob)
        return stored

    def read(self, stored: Any, blob: Blob) -> Any:
        if unknown := _expect(stored, dict).keys() - self.fields.keys():
            raise UnknownFieldError(f"the field {min(unknown)!r} of a {self.made.__name__}")
        values = {}
        for name, field in self.fields.items():
            if not isinstance(field, Added):
                values[name] = field.read(stored[name], blob)
            else:
                values[name] = field.kind.read(stored[name], blob) if name in stored else field.default
        return self.made(**values)


@dataclass(frozen=True)
class Tagged:
    """One of several records, as an object whose only key says which."""

    records: Mapping[str, Record]

    def write(self, value: Any, blob: bytearray) -> Any:
        for tag, record in self.records.items():
            if isinstance(value, record.made):
                return {tag: record.write(value, blob)}
        raise TypeError(f"{value!r:.40} is none of {', '.join(self.records)}")

    def read(self, stored: Any, blob: Blob) -> Any:
        ((tag, fields),) = _expect(stored, dict).items()
        if tag not in self.records:
            raise UnknownFieldError(f"a {tag!r}")
        return self.records[tag].read(fields, blob)
