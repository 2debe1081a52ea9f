"""Any datagram leaves a board as it was or gets its due answer, and any reply leaves the host in order."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kiwicha.hw.config import InputError
from kiwicha.sw.device import UdpDevice
from tests.hw.link import reference as ref
from tests.sw.device.wires import DirectWire, reference_board
from tests.sw.soc.toy import ADD, TOTAL, open_toy, toy_network

WORD = st.integers(0, 2**32 - 1)
BASE, MARK = 0x40000000, b"untouched"
SIZES = st.sampled_from([0, 1, 4, 8, 1020, 1024, 1028, 1452]) | st.integers(0, 40)
REQUESTS = st.tuples(
    st.integers(0, 6) | st.integers(0, 127),
    st.sampled_from([0, 1, ADD, BASE, BASE + 4092, BASE - 4]) | WORD,
    st.none() | SIZES | st.integers(0, 2**16 - 1),
    st.none() | SIZES.map(bytes),
    st.integers(0, 255),
)
NOISE = st.binary(max_size=40) | st.integers(0, 1472).map(bytes) | st.binary(max_size=40).map(ref.sealed)


@pytest.fixture(scope="module")
def network():
    network = toy_network()
    yield network
    assert network.bad_frames == 0
    network.model.close()


@pytest.fixture(scope="module")
def owned(network):
    device = open_toy(network)
    device.write_register(ADD, 7)
    device.write_memory(BASE, MARK)
    return device


@pytest.mark.long
@settings(max_examples=30)
@given(st.lists(NOISE | REQUESTS.map(lambda parts: ref.request(1, 2**31, *parts)), max_size=20))
def test_a_strangers_datagrams_change_nothing(network, owned, datagrams):
    for datagram in datagrams:
        network.send(50_001, datagram)
    assert (owned.read_register(TOTAL), owned.read_memory(BASE, len(MARK))) == (7, MARK)


@pytest.fixture(scope="module")
def other_network():
    network = toy_network()
    yield network
    network.model.close()


@pytest.mark.long
@given(REQUESTS)
def test_each_request_in_turn_is_answered(other_network, parts):
    def ask(datagram):
        other_network.send(50_000, datagram)
        reply = other_network.receive(2e-3)[1]
        assert ref.sealed(reply[:-4]) == reply
        return ref.HEADER.unpack_from(reply)

    expected = ask(ref.request(9, 0, ref.DESCRIPTION))[2]
    expected = ask(ref.request(9, expected, ref.SESSION, data=other_network.model.key))[2]
    datagram, (space, address, _, data, _) = ref.request(9, expected, *parts), parts
    if len(datagram) <= 1052 and space != ref.SESSION and (space != ref.DESCRIPTION or data is not None):
        *_, following, status, _, moved = answer = ask(datagram)
        count = ref.HEADER.unpack_from(datagram)[-1]
        broken = ref.is_malformed(space, address, data is not None, count, len(datagram) // 4 - 7)
        assert (following, status == ref.MALFORMED) == (expected + 1, bool(broken))
        assert moved <= count and ask(datagram) == answer


class Liar(ref.ReferenceBoard):
    """Sound for `honest` replies. From then on it changes their bytes, and mends the checksum."""

    _honest, _changes, _length, asked = 0, (), None, 0

    def answer(self, datagram):
        self.asked += 1
        assert self.asked < 5000, "the host goes on for ever"
        reply = bytearray(super().answer(datagram)[:-4])
        if self.asked > self._honest:
            for at, byte in self._changes:
                reply[at % len(reply)] = byte
            reply = reply[: self._length]
        return ref.sealed(bytes(reply))


@settings(max_examples=200)
@given(
    st.integers(0, 45),
    st.lists(
        st.tuples(st.integers(0, 15) | st.integers(0, 120), st.integers(0, 6) | st.integers(0, 255)),
        max_size=3,
    ),
    st.none() | st.integers(0, 24),
)
def test_any_reply_gives_a_value_or_a_plain_error(honest, changes, length):
    liar = reference_board(Liar, memory_bytes=4096, streams={"m_axis_a": 2})
    liar._honest, liar._changes, liar._length = honest, changes, length
    with contextlib.suppress(OSError, InputError):
        device = UdpDevice("the liar", wire=DirectWire(liar), key=ref.KEY)
        if device.memory_bytes >= 3001:
            assert len(device.read_memory(device.memory_base + 1, 3000)) == 3000
        assert 0 <= device.read_register(0) < 2**32
