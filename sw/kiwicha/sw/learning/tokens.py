"""The token without which a server admits no client."""

import hmac
import ipaddress
import os
import socket

from kiwicha.hw.config import InputError

from ..files import read_secret

VARIABLE = "KIWICHA_TOKEN"
_SHORTEST = 16


def secret_name(address: str, port: int) -> str:
    """Under this name a server keeps its token for its own user's clients."""
    parsed = ipaddress.ip_address(address)
    # Machines of a cluster share the user's settings, and each has a loopback address of its own.
    machine = f"{socket.gethostname()}-" if parsed.is_loopback or parsed.is_unspecified else ""
    return f"actor-server-{machine}{address}-{port}"


def chosen_token(given: str | None) -> str | None:
    """The one that the user chose, as an argument or in the environment."""
    token = (given or os.environ.get(VARIABLE, "")).strip()
    if token and (len(token) < _SHORTEST or not token.isascii()):
        raise InputError(f"a token, as in {VARIABLE}, must have {_SHORTEST} or more ASCII characters")
    return token or None


def check_token(given: object, token: str) -> None:
    if not (isinstance(given, str) and given.isascii() and hmac.compare_digest(given, token)):
        raise InputError(f"the token is missing or wrong; set {VARIABLE} to the server's token")


def stored_token(link: socket.socket) -> str | None:
    """That of this user's server at the other end of `link`. No other server gets to see it."""
    address, port = link.getpeername()[:2]
    names = [secret_name(address, port)]
    if address == link.getsockname()[0]:  # this machine, where the server may listen on every address
        names.append(secret_name("::" if link.family == socket.AF_INET6 else "0.0.0.0", port))
    return next(filter(None, map(read_secret, names)), None)
