"""Tell the vendor's tools of the clocks that a core brings to a LiteX SoC."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from migen import Module


def _domains(module: Any) -> Iterator[Any]:
    yield from module._fragment.clock_domains
    for _, part in module._submodules:
        yield from _domains(part)


class ClockConstraints(Module):
    """Declares `sys`, the `domains` and the clocks of `phy` unrelated, and gives each rate that is known.

    `domains` has a rate in Hz, or `None`, for each name. They need exist only once the SoC is complete.
    """

    def __init__(self, soc: Any, domains: Mapping[str, float | None], phy: Any = None) -> None:
        self._soc, self._rates, self._phy = soc, {**domains, "sys": None}, phy

    def do_finalize(self) -> None:
        platform, phy = self._soc.platform, self._phy
        rates = {each.clk: self._rates[each.name] for each in _domains(self._soc) if each.name in self._rates}
        # A PHY that is only a model has no clocks of its own.
        if hasattr(clocking := getattr(phy, "crg", phy), "cd_eth_rx") and hasattr(phy, "rx_clk_freq"):
            rates |= {clocking.cd_eth_rx.clk: phy.rx_clk_freq, clocking.cd_eth_tx.clk: phy.tx_clk_freq}
        # Nor does a simulation's platform take constraints.
        with contextlib.suppress(NotImplementedError):
            platform.add_false_path_constraints(*rates)
            for clock, hertz in rates.items():
                if hertz:
                    platform.add_period_constraint(clock, 1e9 / hertz)
