"""What the benches do with the AXI models of cocotbext-axi."""

from kiwicha.sim.drivers import pauses


def stall_at_random(model, chance):
    """Let all five channels of a manager or a subordinate pause, and keep it from logging each transfer."""
    for side, channels in (model.write_if, "aw w b"), (model.read_if, "ar r"):
        side.log.setLevel("ERROR")
        for channel in channels.split():
            getattr(side, f"{channel}_channel").set_pause_generator(pauses(chance))
