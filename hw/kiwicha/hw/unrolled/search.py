"""Find the sums of two terms that many outputs of a constant matrix share."""

import heapq
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_DEEPEST = 3
_FARTHEST = 6
"""Terms further apart than this overlap too little to be worth sharing."""
_TERM_LUTS = 1.5
"""What a term costs in a tree of adders, beyond a LUT for each bit."""


@dataclass(frozen=True)
class Shared:
    """A new variable: `first + sign * (second << shift)`."""

    first: int
    second: int
    shift: int
    sign: int


def signed_digits(weights: NDArray[np.int64]) -> NDArray[np.int8]:
    """The fewest digits -1, 0 and 1 that spell each weight, lowest first, along a new last axis."""
    size = np.abs(weights)
    places = np.arange(1, int(size.max(initial=0)).bit_length() + 2)
    digits = ((3 * size)[..., None] >> places & 1) - (size[..., None] >> places & 1)
    return (digits * np.sign(weights)[..., None]).astype(np.int8)


class _Search:
    def __init__(self, weights: NDArray[np.int64], spans: NDArray[np.int64]) -> None:
        digits = signed_digits(weights).transpose(1, 2, 0)
        outputs, places, self.count = digits.shape
        # Each new variable takes at least two digits away.
        room = self.count + np.count_nonzero(digits) // 2
        self.reach = min(_FARTHEST, places - 1)
        self.digits = np.zeros((outputs, places + 2 * self.reach, room), np.int8)
        self.digits[:, self.reach : self.reach + places, : self.count] = digits
        self.spans, self.depths = np.ones(room), np.zeros(room, int)
        self.spans[: self.count] = spans
        self.shifts = np.arange(-self.reach, self.reach + 1)[:, None]

    def best(self, one: int) -> tuple[float, int, int, int]:
        """The LUTs that the best pair with `one` saves, and that pair's other variable, shift and sign."""
        outputs, places = np.nonzero(self.digits[:, :, one])
        if len(outputs) < 2 or self.depths[one] >= _DEEPEST:
            return 0.0, 0, 0, 0
        near = self.digits[outputs, places + self.shifts, : self.count]
        near *= self.digits[outputs, places, one][:, None]
        near[: self.reach + 1, :, one] = 0
        both, net = np.abs(near).sum(1, np.int16), near.sum(1, np.int16)
        uses = (both + np.abs(net)) // 2
        rows, others = np.nonzero((uses > 1) & (self.depths[: self.count] < _DEEPEST))
        if not len(rows):
            return 0.0, 0, 0, 0
        shifts, mine, theirs = rows - self.reach, self.spans[one], self.spans[others]
        width = np.log2(mine * 2.0 ** np.maximum(-shifts, 0) + theirs * 2.0 ** np.maximum(shifts, 0) + 1)
        each = np.log2((mine + 1) * (theirs + 1)) - width + _TERM_LUTS
        saved = uses[rows, others] * each - (width - np.abs(shifts) + 1.5)
        at = int(saved.argmax())
        return float(saved[at]), int(others[at]), int(shifts[at]), 1 if net[rows[at], others[at]] >= 0 else -1

    def share(self, one: int, other: int, shift: int, sign: int) -> Shared:
        if shift < 0:
            one, other, shift = other, one, -shift
        digits, new = self.digits, self.count
        for output, place in zip(*np.nonzero(digits[:, :, one]), strict=True):
            digit = digits[output, place, one]
            if digit and digits[output, place + shift, other] == sign * digit:
                digits[output, place, one] = digits[output, place + shift, other] = 0
                digits[output, place, new] = digit
        self.spans[new] = self.spans[one] + self.spans[other] * 2**shift
        self.depths[new] = max(self.depths[one], self.depths[other]) + 1
        self.count += 1
        return Shared(one, other, shift, sign)


def share_sums(weights: NDArray[np.int64], spans: NDArray[np.int64]) -> tuple[list[Shared], NDArray[np.int8]]:
    """The shared sums of `x @ weights`, where each `x` ranges over its `spans`, the most saving first.

    They are numbered after the inputs. Also returns the digits left, by output, place and variable.
    """
    search, shared = _Search(weights, spans), []
    # What a variable can save only falls as others take its digits, so an old figure is an upper bound.
    queue = [(-np.inf, one) for one in range(search.count)]
    while queue and search.count < len(search.spans):
        _, one = heapq.heappop(queue)
        saved, *pair = search.best(one)
        if saved <= 0:
            continue
        if not queue or saved >= -queue[0][0]:
            shared.append(search.share(one, *pair))
            heapq.heappush(queue, (-np.inf, search.count - 1))
        heapq.heappush(queue, (-saved, one))
    return shared, search.digits[:, search.reach :, : search.count]
