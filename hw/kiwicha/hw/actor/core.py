"""The `actor` core, and the registers that it shares with `feedback`."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..bus import Access, Control, Field, Register, RegisterTable, control_table
from ..core import Core
from .actor import Actor
from .config import ActorConfig
from .layout import words

ACTOR_ERRORS = (
    Field("no_policy", "A state came with no policy committed, or a damaged one; its action was zero"),
    Field("write_refused", "A policy word was dropped: its address was outside, or a commit was pending"),
    Field("saturated", "A value was out of its range, and was clipped"),
)

ACTOR_REGISTERS = (
    Register(0x40, "policy_address", Access.READ_WRITE, "Writing it sets where policy words go"),
    Register(0x44, "policy_data", Access.READ_WRITE, "A word for the shadow bank; each moves the place on"),
    Register(0x48, "policy_commit", Access.PULSE, "Commands", (Field("commit", "Swap the banks"),)),
    Register(
        0x4C,
        "policy_status",
        Access.READ,
        "The banks",
        (Field("pending", "A commit waits for the running inference"), Field("loaded", "A policy is active")),
    ),
    Register(0x50, "inferences", Access.READ, "Actions since reset, modulo 2^32"),
    Register(0x54, "saturations", Access.READ, "Those in which a value saturated, modulo 2^32"),
    Register(0x58, "latency", Access.READ, "Cycles that the last inference took", width=20),
)


def count(m: Module, counter: Signal, event: Any) -> None:
    with m.If(event):
        m.d.sync += counter.eq(counter + 1)


def connect_actor(m: Module, control: Control, actor: Actor) -> None:
    """Put `ACTOR_REGISTERS` and `ACTOR_ERRORS` to work."""
    value, errors, policy = control.value, control.set["errors"], actor.policy
    count(m, policy.address, policy.write)
    with m.If(control.written["policy_address"]):
        m.d.sync += policy.address.eq(value["policy_address"])
    m.d.comb += [
        policy.write.eq(control.written["policy_data"]),
        policy.word.eq(value["policy_data"]),
        policy.commit.eq(value["policy_commit"].commit),
        value["policy_status"].pending.eq(policy.pending),
        value["policy_status"].loaded.eq(policy.loaded),
        errors.no_policy.eq(actor.failed),
        errors.write_refused.eq(policy.refused),
        errors.saturated.eq(actor.saturated),
    ]

    elapsed = Signal.like(value["latency"], reset_less=True)
    m.d.sync += elapsed.eq(elapsed + 1)
    with m.If(actor.i.ready):
        m.d.sync += elapsed.eq(1)
    with m.If(actor.finished):
        m.d.sync += value["latency"].eq(elapsed)
    count(m, value["inferences"], actor.finished)
    count(m, value["saturations"], actor.saturated)


class ActorCore(Core):
    """An `Actor` between two AXI streams, with its policy loaded through registers.

    States flow with no `start`. A job only serves to raise `done`, and `irq`, at the next action.
    """

    name = "actor"
    config_type = ActorConfig

    s_axis_state: stream.Interface
    """A state in each beat: `config.max_inputs` signed words of 32 bits, the first lowest."""
    m_axis_action: stream.Interface
    """An action in each beat, likewise. With `config.tlast`, each is a packet."""

    def __init__(self, config: ActorConfig) -> None:
        action = words(config.max_actions)
        packet = data.StructLayout({"data": action, "last": 1})
        ports = {
            "s_axis_state": In(stream.Signature(words(config.max_inputs))),
            "m_axis_action": Out(stream.Signature(packet if config.tlast else action)),
        }
        super().__init__(config, ports)

    @classmethod
    def register_table(cls, config: ActorConfig) -> RegisterTable:
        return control_table(
            identity=b"KACT", fingerprint=config.fingerprint, errors=ACTOR_ERRORS, registers=ACTOR_REGISTERS
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.control = control = Control(self.registers)
        m.submodules.actor = actor = Actor(self.config)
        wiring.connect(m, wiring.flipped(self.s_axil), control.s_axil)
        wiring.connect(m, wiring.flipped(self.s_axis_state), actor.i)
        actions = self.m_axis_action
        m.d.comb += [actions.valid.eq(actor.o.valid), actor.o.ready.eq(actions.ready)]
        m.d.comb += actions.payload.eq(Cat(actor.o.payload, 1))  # the 1 is `last`, if there is one
        connect_actor(m, control, actor)
        m.d.comb += [control.finish.eq(actor.finished), self.irq.eq(control.irq)]
        return m
