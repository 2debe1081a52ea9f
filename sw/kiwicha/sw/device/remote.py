"""What boards share, whether a serial port or UDP leads to them: registers, streams and waiting."""

import abc
import dataclasses
import itertools
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from kiwicha.hw.boards.protocol import BOARD_STATE, MAX_COUNT, Space, Status
from kiwicha.hw.config import Config, InputError
from kiwicha.hw.core import Core

from ..closing import Closing
from .link import Reply
from .registers import build_options

_WIPING_CYCLES, _WIPING_CYCLES_A_BYTE = 1 << 25, 16
"""Far more than the slowest memory needs."""


@dataclass(frozen=True)
class BoardDescription:
    """What a board says of itself."""

    core: str
    config: Mapping[str, Any]
    clock_hz: int
    memory_bytes: int
    streams: Mapping[str, int]
    """The bytes in an item of each."""
    memory_base: int = 0


def parse_description(text: bytes, port: str, version: int) -> BoardDescription:
    kinds = {"core": str, "config": dict, "clock_hz": int, "memory_bytes": int, "streams": dict}
    kinds["memory_base"] = int
    try:
        facts = {"memory_base": 0} | json.loads(text)
        known = facts["format"] == version and all(type(facts[key]) is kind for key, kind in kinds.items())
        known = known and all(type(size) is int and size > 0 for size in facts["streams"].values())
    except (ValueError, KeyError, TypeError, RecursionError):
        facts, known = {}, False
    if not known:
        raise InputError(
            f"the board on {port} speaks another version of the protocol; build its bitstream again"
        )
    return BoardDescription(**{key: facts[key] for key in kinds})


class Requests(Protocol):
    """A link that has each request carried out once."""

    retries: int

    def read(self, space: Space, address: int, count: int) -> Reply: ...
    def write(self, space: Space, address: int, data: bytes) -> Reply: ...


class RemoteDevice(Closing):
    """A board whose clock never stops. Time-outs count its cycles from the last byte that a stream moved."""

    port: str
    """What messages call its link."""
    _link: Requests
    _build_options = "--board BOARD"

    def _learn(self, description: BoardDescription, expect: tuple[type[Core], Config] | None) -> None:
        self.description = description
        self.memory_base, self.memory_bytes = description.memory_base, description.memory_bytes
        # Bytes that the board has not yet taken, or that the caller has not.
        self._queued = {name: bytearray() for name in description.streams}
        if expect:
            self._require(*expect)

    @abc.abstractmethod
    def read_memory(self, address: int, length: int) -> bytes: ...

    @abc.abstractmethod
    def write_memory(self, address: int, data: bytes) -> None: ...

    @property
    def retries(self) -> int:
        """Requests that had to be sent again."""
        return self._link.retries

    @property
    def cycle(self) -> int:
        """Cycles since the board left reset."""
        return self._state()["cycle"]

    def reset(self) -> None:
        """Reset the core, and empty its streams."""
        self._checked(self._link.write(Space.CONTROL, 0, b"\1"), "a reset")
        for queue in self._queued.values():
            queue.clear()

    def read_register(self, offset: int) -> int:
        self._flush()
        what = f"a read of register {offset:#x}"
        reply = self._checked(self._link.read(Space.REGISTER, _address(offset, what), 4), what)
        return int.from_bytes(reply.data, "little")

    def write_register(self, offset: int, value: int) -> None:
        self.write_register_words(offset, [value])

    def write_register_words(self, offset: int, values: Iterable[int]) -> None:
        """Write each of `values` to one register, with many in a frame."""
        what, data = f"a write to register {offset:#x}", bytearray()
        for value in map(int, values):
            if not -(1 << 31) <= value < 1 << 32:
                raise OverflowError(f"{value} does not fit register {offset:#x}")
            data += (value % (1 << 32)).to_bytes(4, "little")
        self._flush()
        for start in range(0, len(data), MAX_COUNT):
            part = bytes(data[start : start + MAX_COUNT])
            self._checked(self._link.write(Space.REGISTER, _address(offset, what), part), what)

    def send(self, stream: str, items: NDArray[Any]) -> None:
        raw, size = np.ascontiguousarray(items), self._item_bytes(stream, "s_axis")
        if raw.nbytes != len(raw) * size:
            raise ValueError(f"an item of {stream} has {size} bytes, not {raw.nbytes // len(raw)}")
        self._queued[stream] += raw.tobytes()
        self._flush()

    def receive(self, stream: str, count: int, timeout: int) -> NDArray[np.uint8]:
        size, queue = self._item_bytes(stream, "m_axis"), self._queued[stream]
        wanted = count * size
        if len(queue) < wanted:
            self._await(timeout, f"{count} items of {stream}", lambda _: len(queue) >= wanted, queue.__len__)
        items = np.frombuffer(queue[:wanted], np.uint8).reshape(count, size)
        del queue[:wanted]
        return items

    def step(self, cycles: int) -> None:
        """Return once at least so many cycles have passed."""
        end = self.cycle + cycles
        while self.cycle < end:
            self._flush()

    def wait(self, timeout: int) -> None:
        self._await(timeout, "its interrupt", bool, lambda: 0)

    def _await_wiping(self) -> None:
        """A new session can do nothing else until the board has cleared what the last one left."""
        end = self.cycle + _WIPING_CYCLES + _WIPING_CYCLES_A_BYTE * self.memory_bytes
        while (state := self._state())["wiping"]:
            if state["cycle"] > end:
                raise TimeoutError(
                    f"the board on {self.port} cannot clear its memory; press its reset button"
                )

    def _require(self, core: type[Core], config: Config) -> None:
        held, wanted = self.description, dataclasses.asdict(config)
        if held.core != core.name:
            raise InputError(f"the board on {self.port} holds {held.core}; load it with {core.name}")
        if differing := [key for key, value in wanted.items() if held.config.get(key, value) != value]:
            has, needs = (
                ", ".join(f"{key}={each[key]}" for key in differing) for each in (held.config, wanted)
            )
            raise InputError(
                f"the board on {self.port} holds another configuration of {core.name}, with {has}, and this "
                f"needs {needs}; give the preset and settings that it was built with, or build it again "
                f"with {self._rebuild(core, config)}"
            )

    def _require_fingerprint(self, core: type[Core], config: Config) -> None:
        """With the same settings, a core's layouts may still be those of another version."""
        fingerprint = core.register_table(config)["config"]
        if self.read_register(fingerprint.offset) != fingerprint.init:
            raise InputError(
                f"the board on {self.port} holds a bitstream of {core.name} from another version of Kiwicha, "
                f"or with settings that this one added; build it again with {self._rebuild(core, config)}"
            )

    def _checked(self, reply: Reply, what: str) -> Reply:
        if reply.status == Status.NO_SESSION:
            raise OSError(f"the board on {self.port} was reset or taken by another program; start again")
        if reply.status == Status.STALLED:
            raise TimeoutError(f"the core timed out on {what}, and was reset")
        if reply.status != Status.DONE:
            raise OSError(f"the core refused {what}")
        return reply

    def _pieces(self, address: int, length: int) -> list[tuple[int, int]]:
        """The address and length of each request, cut at multiples of the longest."""
        end = address + length
        if address < self.memory_base or end > self.memory_base + self.memory_bytes:
            raise IndexError(f"{length} bytes at {address:#x} lie outside the {self.memory_bytes} of memory")
        cuts = [address, *range(address - address % MAX_COUNT + MAX_COUNT, end, MAX_COUNT), end]
        return [(at, following - at) for at, following in itertools.pairwise(cuts) if following > at]

    def _rebuild(self, core: type[Core], config: Config) -> str:
        return f"`kiwicha synth {core.name} {build_options(config)} {self._build_options}`"

    def _item_bytes(self, stream: str, direction: str) -> int:
        if stream not in self._queued or not stream.startswith(direction):
            raise OSError(f"the core refused the unknown stream {stream}")
        return self.description.streams[stream]

    def _state(self) -> Any:
        reply = self._checked(self._link.read(Space.CONTROL, 0, BOARD_STATE.size // 8), "a read of its state")
        return BOARD_STATE.from_bits(int.from_bytes(reply.data, "little"))

    def _move(self, direction: str) -> bool:
        """One frame for each stream of this direction. Returns whether any byte moved."""
        moved = False
        for number, (name, queue) in enumerate(self._queued.items()):
            if not name.startswith(direction) or (direction == "s_axis" and not queue):
                continue
            if direction == "s_axis":
                reply = self._link.write(Space.STREAM, number, bytes(queue[:MAX_COUNT]))
                del queue[: reply.count]
            else:
                reply = self._link.read(Space.STREAM, number, MAX_COUNT)
                queue += reply.data
            if reply.status != Status.STALLED:
                self._checked(reply, f"items of {name}")
            moved |= reply.count > 0
        return moved

    def _flush(self) -> bool:
        """Send what is queued, for as long as the core takes it. Returns whether it took any."""
        moved = False
        while any(queue for name, queue in self._queued.items() if name.startswith("s_axis")):
            # A core may take no more until its outputs have been read.
            if not self._move("s_axis") and not (self._move("m_axis") and self._move("s_axis")):
                break
            moved = True
        return moved

    def _await(
        self, timeout: int, what: str, done: Callable[[int], bool], progress: Callable[[], int]
    ) -> None:
        """Keep the streams moving until `done(irq)`. The time-out restarts when `progress` changes."""
        since, seen = self.cycle, progress()
        while True:
            state = self._state()
            sent = self._flush()
            self._move("m_axis")
            if done(state["irq"]):
                return
            if sent or progress() != seen:
                since, seen = self.cycle, progress()
            elif state["cycle"] - since >= timeout:
                raise TimeoutError(f"the core timed out on {what}, after {timeout} cycles")


def _address(offset: int, what: str) -> int:
    if not 0 <= offset < 1 << 32:
        raise OSError(f"the core refused {what}")
    return offset
