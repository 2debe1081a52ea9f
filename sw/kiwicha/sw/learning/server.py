"""The controller as a TCP server, as on the paper's board."""

import asyncio
import contextlib
import ipaddress
import logging
import os
import secrets
import signal
import socket
import threading
from typing import Any

from kiwicha.hw.config import InputError
from kiwicha.hw.parameters import require

from ..actor.stored import StoredPolicy
from ..closing import Closing
from ..files import forget_secret, secret_path, store_secret
from .protocol import DEFAULT_PORT, MAX_LINE_BYTES, decode, encode
from .service import Service, Session
from .tokens import check_token, chosen_token, secret_name

MAX_CLIENTS = 16
MAX_STRANGERS = 256
"""Connections that have not shown the token. One more drops the oldest, so that they block nobody."""
HELLO_SECONDS = 10.0
_LINGER_SECONDS = 1.0

_log = logging.getLogger("kiwicha")


def _listening(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = os.strerror(error.errno) if type(error) is OSError and error.errno else error
        raise InputError(f"cannot listen on {host} port {port}: {cause}; choose another") from None


class PolicyServer(Closing):
    """Answers states with the quantised actor's actions. It listens once made; port 0 picks a free one.

    With no `policy` it learns by DDPG from its clients, and `options` may give `settings`, `seed`, an
    `output` file and a `checkpoint`. The other options are those of `Controller`. A client that is silent
    for `timeout` seconds is dropped.

    Clients must show the `token`: by default `KIWICHA_TOKEN`, or else a new, random one. While the server is
    open, the token is in a private file, where this user's `play_remote` finds it. Nothing is encrypted.
    """

    def __init__(
        self,
        policy: StoredPolicy | None = None,
        *,
        host: str = "127.0.0.1",
        port: int = DEFAULT_PORT,
        timeout: float = 600,
        token: str | None = None,
        **options: Any,
    ) -> None:
        require("port", port, 0, 65535, whole=True)
        require("timeout", timeout, 1e-3, 1e9)
        self.token = chosen_token(token) or secrets.token_hex(16)
        with contextlib.ExitStack() as opened:
            self._service, self._timeout = Service(policy, **options), timeout
            opened.callback(self._service.close)
            self._socket = opened.enter_context(_listening(host, port))
            self.address: tuple[str, int] = self._socket.getsockname()[:2]
            store_secret(secret_name(*self.address), self.token)
            opened.callback(forget_secret, secret_name(*self.address))
            self._opened = opened.pop_all()
        self._stopping = threading.Event()
        self._clients: set[asyncio.StreamWriter] = set()
        self._strangers: list[asyncio.StreamWriter] = []
        self._has_refused = False
        self._failure: Exception | None = None

    @property
    def counts(self) -> dict[str, int]:
        """The `episodes` and `steps` served."""
        return {"episodes": self._service.episodes, "steps": self._service.steps}

    def serve(self) -> None:
        """Until `stop`, or in the main thread until SIGINT or SIGTERM."""
        asyncio.run(self._listen())
        if self._failure is not None:
            raise self._failure

    def stop(self) -> None:
        """From any thread."""
        self._stopping.set()

    def close(self) -> None:
        """Save what was learnt, and free the port and the core."""
        self._opened.close()

    async def _listen(self) -> None:
        # Signals then arrive between two messages, never in the middle of an update.
        with contextlib.suppress(RuntimeError, ValueError):  # in another thread, or on Windows
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, self.stop)
        server = await asyncio.start_server(self._attend, sock=self._socket, limit=MAX_LINE_BYTES)
        _log.info("Listening on %s port %d", *self.address)
        _log.info("The token is in %s", secret_path(secret_name(*self.address)))
        if not ipaddress.ip_address(self.address[0]).is_loopback:
            _log.info("The link is not encrypted, so use it only on a network that you trust")
        try:
            while not self._stopping.is_set():
                await asyncio.sleep(0.05)
                self._service.save(when_due=True)
        finally:
            server.close()

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._strangers.append(writer)
        if len(self._strangers) > MAX_STRANGERS:
            self._strangers.pop(0).transport.abort()
        try:
            try:
                await self._converse(reader, writer)
            except InputError as error:
                # Strangers get one line, or they could fill the log.
                if writer in self._clients or not self._has_refused:
                    _log.warning("dropped a client: %s", error)
                self._has_refused |= writer not in self._clients
                writer.write(encode("error", message=str(error)))
                writer.write_eof()
                # Closing with input unread would reset the connection, and lose that message.
                async with asyncio.timeout(_LINGER_SECONDS):
                    while await reader.read(MAX_LINE_BYTES):
                        pass
        except (OSError, asyncio.CancelledError):
            pass  # the client has gone, or the server is stopping
        finally:
            self._clients.discard(writer)
            self._strangers = [other for other in self._strangers if other is not writer]
            writer.transport.abort()

    def _admit(self, writer: asyncio.StreamWriter, first_line: bytes) -> None:
        check_token(decode(first_line).get("token"), self.token)
        if len(self._clients) >= MAX_CLIENTS:
            raise InputError(f"the server has {MAX_CLIENTS} clients already")
        self._clients.add(writer)
        self._strangers = [other for other in self._strangers if other is not writer]

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        session = Session(self._service)
        while not self._stopping.is_set():
            patience = self._timeout if session.greeted else min(self._timeout, HELLO_SECONDS)
            try:
                async with asyncio.timeout(patience):
                    await writer.drain()
                    line = await reader.readline()
            except TimeoutError:
                raise InputError(f"no message came for {patience:g} s") from None
            except ValueError:
                raise InputError(f"a message is longer than {MAX_LINE_BYTES} bytes") from None
            if not line:
                return
            if not session.greeted:
                self._admit(writer, line)
            try:
                writer.write(session.answer(line))
            except InputError:
                raise
            except Exception as error:  # of the core or its tools, so every client would meet it
                self._failure = error
                self.stop()
            await asyncio.sleep(0)  # a client that sends far ahead must not shut out the others
