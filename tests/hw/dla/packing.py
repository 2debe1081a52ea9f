"""Ports as integers."""


def join(values, bits):
    return sum((int(value) & (1 << bits) - 1) << bits * at for at, value in enumerate(values))


def split(word, bits, count):
    """Signed values."""
    return [
        ((int(word) >> bits * at) + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1) for at in range(count)
    ]


def fields(layout, word):
    return {name: int(word) >> field.offset & (1 << field.width) - 1 for name, field in layout}
