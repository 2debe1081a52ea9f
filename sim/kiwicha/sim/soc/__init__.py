"""A simulated SoC with Ethernet: its Verilog under Verilator, and the network between it and a host."""

from .model import SocModel, build_soc_library
from .network import BOARD_IP, SocNetwork, SocWire
from .server import SimulatedSoc
