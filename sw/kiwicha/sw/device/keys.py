"""The keys of UDP boards, each in a private file among the user's settings.

A key is filed under its board's address, and so is sent to no other.
"""

import re
import secrets
from pathlib import Path

from kiwicha.hw.config import InputError

from ..files import forget_secret, read_secret, secret_path, store_secret
from .link import KEY_BYTES


def _name(ip: str, port: int) -> str:
    return f"board-{ip}-{port}"


def key_file(ip: str, port: int) -> Path:
    return secret_path(_name(ip, port))


def find_key(ip: str, port: int) -> bytes:
    """This user's key for the board at an address."""
    text, file = read_secret(_name(ip, port)), key_file(ip, port)
    if text is None:
        raise InputError(
            f"you have no key for the board at {ip}:{port}; it was made with the bitstream or by `board "
            f"simulate`, so ask whoever ran that for a copy, and keep it as {file}"
        )
    if not re.fullmatch(f"[0-9a-fA-F]{{{2 * KEY_BYTES}}}", text):
        raise InputError(f"{file} holds no key, which is {2 * KEY_BYTES} hexadecimal digits; copy it again")
    return bytes.fromhex(text)


def store_key(ip: str, port: int, key: bytes) -> None:
    store_secret(_name(ip, port), key.hex())


def forget_key(ip: str, port: int) -> None:
    forget_secret(_name(ip, port))


def bitstream_key(ip: str, port: int) -> bytes:
    """The key for a new bitstream. All of one address share it, so the user can load any of them."""
    if read_secret(_name(ip, port)) is None:
        store_key(ip, port, secrets.token_bytes(KEY_BYTES))
    return find_key(ip, port)
