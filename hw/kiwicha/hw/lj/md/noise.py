"""The thermostat's noise: Salmon and others' counter-based generator, Threefry 2x32 with 13 rounds."""

from amaranth import Value

from ...pipeline import Stages, Timed

ROUNDS = 13
ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
PARITY = 0x1BD11BDA


def threefry(s: Stages, counter: Timed, step: Value, seed: Value) -> Timed:
    """The first word for the counter ``(counter, step)`` and the key ``(seed, 0)``. A round a cycle.

    `step` and `seed` must hold still. Noise that depends on nothing else is the same in any order of atoms.
    """
    keys = (seed, 0, seed ^ PARITY)
    left, right = s.register(counter.now + seed, 32, name="left"), s.register(step, 32, name="right")
    s.advance()

    for done in range(1, ROUNDS + 1):
        total = s.wire(left.now + right.now, 32, name="total")
        mixed = right.now.rotate_left(ROTATIONS[(done - 1) % len(ROTATIONS)]) ^ total.now
        left, right = s.register(total.now, name="left"), s.register(mixed, name="right")
        times, injects = done // 4, done % 4 == 0
        addend = s.register(Value.cast(keys[(times + 1) % 3]) + times, 32, name="key") if injects else None
        s.advance()

        if addend is not None:
            left = s.register(left.now + keys[times % 3], 32, name="left")
            right = s.register(right.now + addend.now, 32, name="right")
            s.advance()
    return left
