"""Wires for a `Link` that need no socket: one to the reference board, and one that does harm."""

import json
import random
from collections import Counter, deque

from tests.hw.link import reference as ref

FACTS = {"format": 3, "clock_hz": 1, "memory_base": 0, "memory_bytes": 8192}
FACTS |= {"core": "toy", "config": {}, "streams": {}}


class StepTargets:
    """For a `ReferenceBoard` whose steps work."""

    def __init__(self):
        self.steps = ref.Steps()
        self.wipe = self.steps.drop

    def access(self, space, address, index, byte):
        steps = self.steps
        if space == ref.CONTROL and byte is not None:
            steps.drop()
        if space != ref.STEPS:
            return ref.DONE, 0
        steps.take(b"" if byte is None else bytes([byte]))
        if byte is not None:
            return ref.DONE, 0
        back = (len(steps.results) - address - index // 4) % (1 << 16)
        return (
            (ref.DONE, steps.results[-back][index % 4])
            if 0 < back <= len(steps.results) and back <= 512
            else (ref.STALLED, 0)
        )


def reference_board(kind=ref.ReferenceBoard, **facts):
    board = kind(json.dumps(FACTS | facts).encode())
    board.targets = StepTargets()
    return board


class DirectWire:
    """Joined to a `ReferenceBoard`. Time passes only while nothing is there to receive."""

    def __init__(self, board):
        self.board, self._replies, self._now = board, deque(), 0.0

    def now(self):
        return self._now

    def send(self, datagram):
        if reply := self.board.answer(datagram):
            self._replies.append(reply)

    def receive(self, seconds):
        if self._replies:
            return self._replies.popleft()
        self._now += max(seconds, 1e-3)
        return None

    def close(self):
        pass


class BadWire:
    """In both directions, harms a `share` of the datagrams in each of five ways.

    One that is `swapped` comes after the next. One that is `late` comes up to 60 datagrams after its time.
    """

    HARMS = ("lost", "damaged", "repeated", "swapped", "late")

    def __init__(self, wire, seed, share=0.04):
        self._wire, self._random, self.share, self.harms = wire, random.Random(seed), share, Counter()
        self._held, self._arrived, self.now, self.close = {"out": [], "in": []}, deque(), wire.now, wire.close

    def _pass(self, way, datagram):
        draw, held = self._random, self._held[way]
        harm = draw.choices([*self.HARMS, None], [self.share] * 5 + [1 - 5 * self.share])[0]
        self.harms[way, harm] += 1
        if harm == "damaged":
            at = draw.randrange(len(datagram))
            datagram = datagram[:at] + bytes([datagram[at] ^ 1 << draw.randrange(8)]) + datagram[at + 1 :]
        delays = {
            "lost": [],
            "repeated": [0, draw.choice([0, 1, 40])],
            "swapped": [1],
            "late": [draw.randrange(60)],
        }
        held[:0] = [(delay, datagram) for delay in delays.get(harm, [0])]
        self._held[way] = [(delay - 1, each) for delay, each in held if delay]
        return [each for delay, each in held if not delay]

    def send(self, datagram):
        for each in self._pass("out", datagram):
            self._wire.send(each)

    def receive(self, seconds):
        if not self._arrived and (datagram := self._wire.receive(seconds)):
            self._arrived += self._pass("in", datagram)
        return self._arrived.popleft() if self._arrived else None

    def did_every_harm(self):
        return all(self.harms[way, harm] for way in self._held for harm in self.HARMS)
