"""The verdict on a routed SoC, from nextpnr's report and the names in Yosys's netlist."""

import json

import pytest

from kiwicha.sw.soc.timing import add_margins, check_timing

# As the tools name them for the ECPIX-5.
NETS = {"clk100": 2, "core_clk": 187, "eth_clocks_rx": 47, "eth_tx_clk": 47, "sys_clk": 68}
CORE, SYSTEM = "$glbnet$core_clk", "$glbnet$sys_clk"
WIRE, OSCILLATOR = "$glbnet$eth_clocks_rx$TRELLIS_IO_IN", "$glbnet$clk100$TRELLIS_IO_IN"
GOOD = {CORE: 114.2, SYSTEM: 76.0, WIRE: 142.2, OSCILLATOR: 361.3}


def judge(folder, rates, crossings=()):
    step = {"type": "routing", "delay": 16.0, "from": {"cell": "here"}, "to": {"cell": "there"}}
    report = {
        "fmax": {clock: {"achieved": mhz, "constraint": 100} for clock, mhz in rates.items()},
        "critical_paths": [{"from": clock, "to": clock, "path": [step]} for clock in rates],
    }
    for source, target, delay in crossings:
        ends = (clock if clock == "<async>" else f"posedge {clock}" for clock in (source, target))
        report["critical_paths"].append(
            dict(zip(("from", "to"), ends, strict=True), path=[step | {"delay": delay}])
        )
    names = {name: {"bits": [net]} for name, net in NETS.items()}
    (folder / "report.json").write_text(json.dumps(report))
    (folder / "netlist.json").write_text(json.dumps({"modules": {"top": {"netnames": names}}}))
    return check_timing(folder, "the SoC", 90)


def test_each_clock_is_found_under_the_name_that_nextpnr_gives_it(tmp_path):
    reached = judge(tmp_path, GOOD)
    assert (reached["core_clk"], reached["sys_clk"], reached["eth_clocks_rx"]) == (114.2, 76.0, 142.2)


@pytest.mark.parametrize(("clock", "needed"), [(CORE, 90), (SYSTEM, 75), (WIRE, 125), (OSCILLATOR, 100)])
def test_any_slow_clock_refuses_the_bitstream(tmp_path, clock, needed):
    with pytest.raises(OSError, match=rf"short of {needed}, .* from here to there"):
        judge(tmp_path, GOOD | {clock: needed - 0.1})


@pytest.mark.parametrize(
    ("core", "cure"), [(89, "a lower clock"), (91, "a lower clock"), (99, "another seed")]
)
def test_a_lower_clock_is_advised_if_the_core_has_little_to_spare(tmp_path, core, cure):
    with pytest.raises(OSError, match=f"Choose {cure}"):
        judge(tmp_path, GOOD | {CORE: core, SYSTEM: 70})


@pytest.mark.parametrize(
    ("source", "target", "period"), [(WIRE, SYSTEM, 8), (SYSTEM, WIRE, 13.33), (CORE, SYSTEM, 11.11)]
)
def test_a_path_between_clocks_must_end_within_its_sources_period(tmp_path, source, target, period):
    assert judge(
        tmp_path, GOOD, [(source, target, period - 0.1), ("<async>", target, 30), (source, "<async>", 30)]
    )
    with pytest.raises(OSError, match=rf"period of {period:.1f} ns, so no bitstream .* from here to there"):
        judge(tmp_path, GOOD, [(source, target, period + 0.1)])


def test_a_reset_from_the_oscillator_may_take_its_time(tmp_path):
    assert judge(tmp_path, GOOD, [(OSCILLATOR, SYSTEM, 30)])


def test_a_clock_that_was_not_timed_is_no_pass(tmp_path):
    with pytest.raises(OSError, match="did not time sys_clk"):
        judge(tmp_path, {clock: mhz for clock, mhz in GOOD.items() if clock != SYSTEM})


def test_the_router_aims_above_each_clock(tmp_path):
    text = 'LOCATE COMP "clk100" SITE "K23";\nFREQUENCY PORT "clk100" {} MHz;\n'
    text += 'FREQUENCY PORT "eth_clocks_rx" {} MHz;\n'
    (constraints := tmp_path / "top.lpf").write_text(text.format(100.0, 125.0))
    add_margins(constraints)
    assert constraints.read_text() == text.format(108, 135)
