"""What passes between the scanner, the filters and the lanes."""

from amaranth import signed
from amaranth.lib import data

from .config import MdConfig
from .layout import HOME_BITS, POSITION_BITS, VECTOR

OUTBOX_WORDS = 512
OUTBOX_ATOMS = OUTBOX_WORDS // 3 - 4
"""Home atoms whose sums a lane can hold until they are taken."""


def atom_layout(config: MdConfig) -> data.StructLayout:
    return data.StructLayout({"position": VECTOR, "species": config.species_bits})


def load_layout(config: MdConfig) -> data.StructLayout:
    """One axis of the atom at `address`, as in an `ELEMENT`."""
    return data.StructLayout(
        {"turn": 3, "address": config.address_bits, "position": POSITION_BITS, "species": 2}
    )


def home_layout(config: MdConfig) -> data.StructLayout:
    """A shifted home atom. Its `address` is its place in the group, and above that its task."""
    return data.StructLayout({"atom": atom_layout(config), "address": HOME_BITS})


def row_layout(config: MdConfig) -> data.StructLayout:
    """An atom in each of `lanes`. The other fields are those of its range."""
    return data.StructLayout(
        {"row": config.row_bits, "lanes": config.pipelines, "lead": signed(7), "homes": config.group_bits + 1}
        | {"task": HOME_BITS - config.group_bits, "new_task": 1, "collects": 1, "ends_group": 1}
    )


def _about(config: MdConfig) -> dict[str, int]:
    return {
        "row": config.row_bits,
        "task": HOME_BITS - config.group_bits,
        "last_home": config.group_bits,
        "collects": 1,
        "ends_group": 1,
    }


def entry_layout(config: MdConfig) -> data.StructLayout:
    """A lane's atom, and the home atoms that it may be `near`. If it `collects`, it is that home atom."""
    return data.StructLayout({"near": config.filters, **_about(config)})


def slot_layout(config: MdConfig) -> data.StructLayout:
    """A lane's cycle. It `acts` on the atom in `row` and on one `home` atom, the entry's `first` or not."""
    return data.StructLayout({"home": config.group_bits, "acts": 1, "first": 1, **_about(config)})
