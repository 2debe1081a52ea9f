"""Keep small operands on chip: a layer writes them straight into the residual buffer.

The Xbar reads that buffer in order, so it suits a layer whose instructions each take whole pixels.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from kiwicha.hw.dla.isa import Isa, Target

from .links import Home, Link, Residuals, gaps
from .tiling import Setting

_STAGING_SHARE = 4
"""One part in so many is left for the operands that still come from memory."""


def _ring_rows(writers: Sequence[Link], readers: Sequence[Link]) -> int | None:
    """The rows of an operand that must be held, if its stream buffer's ring, which it mirrors, has them."""
    rows = writers[0].plan.target.sizes[1]
    if all(link.plan.geometry.loop for link in readers):
        # Step n reads row n.
        steps = [link.plan.geometry.axes[1] for link in writers if link.plan.geometry.loop]
        if steps and all(axis.target_stride == 1 for axis in steps):
            rows = max(axis.target_origin for axis in steps) + 1
    home = writers[0].target
    return rows if home is None else home.rows if home.rows >= rows else None


def _settings(link: Link) -> list[Setting]:
    """Whether a layer stores its results is not yet known."""
    return [dataclasses.replace(link.setting, stored=stored) for stored in (False, True)]


def _reads_in_order(link: Link, rows: int) -> bool:
    return all(link.plan.operand_in_order(each, link.band_rows, rows) for each in _settings(link))


def _largest_load(link: Link) -> int:
    return max(link.plan.operand_words(each, link.band_rows) for each in _settings(link))


def hold_operands(
    teams: Sequence[Sequence[Link]], isa: Isa, whole_here: Collection[int]
) -> Mapping[int, Residuals]:
    """For each layer that is touched by this. Only this chain writes the tensors in `whole_here`."""
    capacity = isa.capacity[Target.RESIDUAL]
    staging = range(capacity // _STAGING_SHARE)
    most = min(capacity - len(staging), isa.capacity[Target.STREAM])
    writers, readers = defaultdict[int, list[Link]](list), defaultdict[int | None, list[Link]](list)
    turn = {link.number: at for at, team in enumerate(teams) for link in team}
    for link in (link for team in teams for link in team):
        writers[link.plan.geometry.target].append(link)
        readers[link.plan.geometry.other].append(link)

    placed, found = list[tuple[range, range]](), dict[int, Residuals]()
    for tensor in (tensor for tensor in writers if tensor in whole_here and readers[tensor]):
        makers, layout = writers[tensor], writers[tensor][0].plan.target
        rows = _ring_rows(makers, readers[tensor])
        if rows is None or (words := layout.words // layout.sizes[1] * rows) > most:
            continue
        spread = readers[tensor][0].plan.geometry.per_pixel
        users = [link for link in readers[tensor] if link.plan.geometry.per_pixel == spread]
        if not (users := [link for link in users if _reads_in_order(link, rows)]):
            continue
        life = range(turn[makers[0].number], max(turn[link.number] for link in (*makers, *users)) + 1)
        beside = [link for at in life for link in teams[at]]
        numbers = {link.number for link in users}
        loading = (
            link for link in beside if link.number not in numbers and link.plan.geometry.other is not None
        )
        taken = [
            staging,
            *(at for at, other in placed if other.start < life.stop and life.start < other.stop),
        ]
        room = [gap for gap in gaps(_apart(taken), capacity) if len(gap) >= words]
        if not room or any(_largest_load(link) > len(staging) for link in loading):
            continue

        home = Home(room[0][:words], rows)
        placed.append((home.words, life))
        for link in beside:
            found.setdefault(link.number, Residuals(staging))
        for link in makers:
            found[link.number] = dataclasses.replace(found[link.number], target=home, spread=spread)
        for link in users:
            found[link.number] = dataclasses.replace(found[link.number], other=home)
    return found


def _apart(taken: list[range]) -> list[range]:
    """The same words, in ranges that do not overlap."""
    merged = list[range]()
    for words in sorted(taken, key=lambda words: words.start):
        if merged and words.start < merged[-1].stop:
            words = range(merged[-1].start, max(merged.pop().stop, words.stop))
        merged.append(words)
    return merged
