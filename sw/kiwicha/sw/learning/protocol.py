"""The messages between an environment and a controller: one JSON object a line."""

import json
from typing import Any

from kiwicha.hw.config import InputError

VERSION = 1
DEFAULT_PORT = 4233
MAX_LINE_BYTES = 1 << 16

Message = dict[str, Any]


def encode(kind: str, **fields: Any) -> bytes:
    return json.dumps({"type": kind, **fields}).encode() + b"\n"


def decode(line: bytes) -> Message:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict) or not isinstance(message.get("type"), str):
        raise InputError('a message must be one line of JSON: an object with a "type"')
    return message


def numbers(message: Message, name: str) -> list[float]:
    """A field that is a list of numbers, or one number."""
    value = message.get(name)
    values: list[Any] = value if isinstance(value, list) else [value]
    if not values or not all(type(one) is float or (type(one) is int and abs(one) < 1e300) for one in values):
        raise InputError(f'a {message["type"]} message needs numbers in "{name}"')
    return [float(one) for one in values]


def flag(message: Message, name: str) -> bool:
    if not isinstance(value := message.get(name, False), bool):
        raise InputError(f'"{name}" must be true or false')
    return value
