"""What a program file holds, field by field. `docs/dla-format.md` says what each means.

To store a new field, give it a line here as `Added(kind, default)`, where the default is what older
files meant. Any other change needs a new `FORMAT_VERSION` and a step in `migrations.py`.
"""

from ...net import arithmetic, typical
from .. import network, schedule
from .codec import (
    ARRAY,
    BYTES,
    FLAG,
    NULL,
    REAL,
    TEXT,
    WHOLE,
    Added,
    ListOf,
    MapOf,
    OneOf,
    Record,
    Tagged,
)

# The section `core`.

CONFIG = MapOf(OneOf(FLAG, TEXT))

# The section `network`: the lasting part of a program.

AXIS = Record(
    network.Axis,
    count=WHOLE,
    origin=WHOLE,
    stride=WHOLE,
    dilation=WHOLE,
    up=WHOLE,
    pool=WHOLE,
    pool_stride=WHOLE,
    pool_dilation=WHOLE,
    target_origin=WHOLE,
    target_stride=WHOLE,
)
MATRICES = Record(network.Matrices, starts=ARRAY, step=WHOLE)
PRODUCT = Record(
    network.Product,
    rows=WHOLE,
    inner=WHOLE,
    columns=WHOLE,
    source=MATRICES,
    target=MATRICES,
    factor=OneOf(NULL, MATRICES),
    other=OneOf(NULL, MATRICES),
    transposed=FLAG,
    part=TEXT,
)
GEOMETRY = Record(
    network.Geometry,
    source=WHOLE,
    target=WHOLE,
    axes=ListOf(AXIS),
    channels=ARRAY,
    target_channel=WHOLE,
    flat=FLAG,
    other=OneOf(NULL, WHOLE),
    pool_padding=FLAG,
    per_pixel=Added(FLAG, False),
    channel_pool=Added(WHOLE, 1),
    channel_stride=Added(WHOLE, 1),
    factor=Added(WHOLE, None),
    product=Added(PRODUCT, None),
    loop=Added(WHOLE, 0),
)
LAYER = Record(
    network.Layer,
    name=TEXT,
    ops=ListOf(TEXT),
    macs=WHOLE,
    geometry=GEOMETRY,
    weights=ARRAY,
    norm=MapOf(ARRAY),
    settings=MapOf(WHOLE),
    table=OneOf(NULL, ARRAY),
    snr_db=OneOf(NULL, REAL),
)
TENSOR = Record(
    network.Tensor,
    shape=ListOf(WHOLE),
    scale=REAL,
    peak=REAL,
    channel_scales=Added(ARRAY, None),
    channel_offsets=Added(ARRAY, None),
)
GRID = Record(network.Grid, scale=REAL, zero=WHOLE, low=WHOLE, high=WHOLE)
STEP = Record(arithmetic.Step, op=TEXT, constant=ARRAY)
VIEW = Record(
    network.View,
    source=OneOf(WHOLE, TEXT),
    index=ARRAY,
    decode=OneOf(NULL, GRID),
    grid=OneOf(NULL, GRID),
    steps=Added(ListOf(STEP), ()),
    digits=Added(ListOf(ARRAY), ()),
)
FEED = Record(network.Feed, view=VIEW, target=WHOLE)
FETCH = Record(network.Fetch, view=VIEW, name=TEXT, dtype=TEXT)
HOST = Record(
    network.HostStep,
    model=BYTES,
    inputs=ListOf(TEXT),
    ops=ListOf(TEXT),
    nodes=ListOf(TEXT),
    work=Added(WHOLE, None),
)
PORT = Record(network.Port, name=TEXT, shape=ListOf(WHOLE), dtype=TEXT)
WATCH = Record(network.Watch, tensors=ListOf(WHOLE), least=REAL, most=REAL, usual_low=REAL, usual_high=REAL)
TYPICAL = Record(typical.Typical, centre=ARRAY, spread=ARRAY, finite=FLAG)
LIMITS = Record(
    network.Limits,
    watches=ListOf(WATCH),
    floors=MapOf(REAL),
    typical=MapOf(TYPICAL),
    least_db=REAL,
    blank_is_right=OneOf(NULL, FLAG),
    harmless=WHOLE,
)
NETWORK = Record(
    network.Network,
    inputs=ListOf(PORT),
    outputs=ListOf(PORT),
    tensors=ListOf(TENSOR),
    steps=ListOf(Tagged({"feed": FEED, "layer": LAYER, "fetch": FETCH, "host": HOST})),
    activation_bits=WHOLE,
    constants=MapOf(ARRAY),
    limits=Added(LIMITS, None),
)

# The section `schedule`. It is read only for the fingerprint that wrote it, so it may change with that.

JOB = Record(schedule.Job, address=WHOLE, estimates=ListOf(WHOLE))
PLACEMENT = Record(schedule.Placement, tensor=WHOLE, address=WHOLE, index=ARRAY)
IMAGE = Record(
    schedule.Image,
    data=BYTES,
    memory_bytes=WHOLE,
    jobs=ListOf(JOB),
    written=ListOf(PLACEMENT),
    read=ListOf(PLACEMENT),
    batch=WHOLE,
)
