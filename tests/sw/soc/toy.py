"""The toy core in the simulated SoC, with no socket in between."""

from kiwicha.sim.soc import SocWire
from kiwicha.sw.device import UdpDevice
from kiwicha.sw.simulated import soc_network
from tests.hw.boards.toy import ToyConfig, ToyCore

MEMORY_BYTES = 32 << 20
ADD, TOTAL, LENGTH, HANG = 0x40, 0x44, 0x48, 0x4C


def toy_network():
    return soc_network(ToyCore, ToyConfig(), memory_bytes=MEMORY_BYTES)


def wire_to(network, port=50_000):
    """Its first wait is 25 us of the SoC's time, which is enough for any one datagram."""
    return SocWire(network, port=port, haste=2000)


def open_toy(network, wire=None):
    wire = wire or wire_to(network)
    return UdpDevice("the toy", expect=(ToyCore, ToyConfig()), wire=wire, key=network.model.key)
