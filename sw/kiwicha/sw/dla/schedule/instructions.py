"""A job's instructions, before they have addresses and before the loads have an order."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from kiwicha.hw.dla.isa import Target


@dataclass(frozen=True)
class Runs:
    """Runs of `words` words from `offset` in a region, in loops of (count, stride), innermost first.

    A region is a tensor's number, "constants" or "computes". Its address is known only at the end.
    """

    region: Hashable
    offset: int
    words: int
    loops: tuple[tuple[int, int], ...] = ()

    @property
    def count(self) -> int:
        return math.prod(count for count, _ in self.loops)

    @property
    def total(self) -> int:
        return self.words * self.count

    @property
    def stride(self) -> int:
        """From one run to the next, as a rule."""
        return self.loops[0][1] if self.loops else self.words

    def merged(self, longest: int) -> "Runs":
        """The same words in runs of up to `longest`, for fewer and longer bursts."""
        words, loops = self.words, [loop for loop in self.loops if loop[0] > 1]
        while loops and loops[0][1] == words:
            count = loops[0][0]
            factor = next(n for n in range(min(count, max(longest // words, 1)), 0, -1) if count % n == 0)
            words *= factor
            if factor < count:
                loops[0] = count // factor, words
                break
            del loops[0]
        return Runs(self.region, self.offset, words, tuple(loops))


@dataclass(frozen=True)
class Form:
    """What becomes of a load's words on their way: the shaper's `form_layout`, and `spread`."""

    transposed: bool = False
    width: int = 0
    height: int = 0
    part: int = 0
    spread: bool = False

    @property
    def fields(self) -> dict[str, Any]:
        return {"form": vars(self), "spread": self.spread}


PLAIN = Form()


@dataclass(eq=False)
class Load:
    """Words for a buffer. They may overwrite it once so many computes and stores have finished."""

    target: Target
    runs: Runs
    address: int
    first_user: int
    """The compute that needs it first."""
    after_computes: int = 0
    after_stores: int = 0
    last_user: int = 0
    form: Form = PLAIN
    joined: int = 1
    """Words of memory that make one of the buffer."""

    @property
    def words(self) -> int:
        """That it takes in its buffer."""
        return self.runs.total // self.joined


@dataclass
class Compute:
    fields: dict[str, Any]
    """The instruction's `walk`, `route`, `new_layer` and `layer`."""
    needs: list[Load]
    store: Runs | None
    steps: int
    cycles: int
    """Its steps and pauses."""
    kept_words: int
    """Results that go into the stream buffer."""
