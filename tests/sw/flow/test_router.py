"""When nextpnr is given up on. A stand-in writes its log, round by round."""

import pytest

from kiwicha.sw.flow import tools
from kiwicha.sw.flow.ecp5.router import route_at_best, run_nextpnr

SETTLES = [70000 >> step for step in range(18)]
DIVERGES = [*SETTLES[:8], *range(600, 9000, 10)]
RIPS_FOR_EVER = [*SETTLES, *[40, 0] * 500]
RIPS_IN_VAIN = [*SETTLES[:-1], *[0] * 1000]
CREEPS = [*range(3000, 0, -20), 0]


def pretend(monkeypatch, with_rip_up, without):
    runs = []

    def nextpnr(tool, arguments, folder, hopeless):
        runs.append(0)
        for overused in with_rip_up if "--tmg-ripup" in arguments else without:
            runs[-1] += 1
            with open(folder / arguments[arguments.index("--log") + 1], "a") as log:
                print(f"Info:     iter={runs[-1]} wires=1144542 overused={overused} archfail=NA", file=log)
            if hopeless():
                raise TimeoutError

    monkeypatch.setattr(tools, "run", nextpnr)
    return runs


@pytest.mark.parametrize("insist", [False, True])
@pytest.mark.parametrize("rounds", [SETTLES, CREEPS], ids=["quickly", "slowly"])
def test_a_router_that_gets_on_is_left_alone(tmp_path, monkeypatch, rounds, insist):
    runs = pretend(monkeypatch, rounds, rounds)
    run_nextpnr([], tmp_path, insist=insist)
    assert runs == [len(rounds)]


@pytest.mark.parametrize(
    ("rounds", "most"), [(RIPS_FOR_EVER, 400), (RIPS_IN_VAIN, 17 + 50)], ids=["busy", "idle"]
)
def test_rip_up_that_never_ends_gives_way_to_a_plain_run(tmp_path, monkeypatch, rounds, most):
    runs = pretend(monkeypatch, rounds, SETTLES)
    run_nextpnr([], tmp_path, insist=True)
    assert runs == [most, len(SETTLES)]


@pytest.mark.parametrize("insist", [False, True])
def test_congestion_is_an_error_after_one_short_run(tmp_path, monkeypatch, insist):
    runs = pretend(monkeypatch, DIVERGES, DIVERGES)
    with pytest.raises(OSError, match="546 wires stay shared"):
        run_nextpnr([], tmp_path, insist=insist)
    assert runs == [33]


@pytest.mark.parametrize(
    ("rounds", "expected"),
    [(SETTLES, [18]), (RIPS_FOR_EVER, [100, 100, 18]), (DIVERGES, [33, 18])],
    ids=["met", "missed", "congested"],
)
def test_the_search_for_the_best_clock_always_ends(tmp_path, monkeypatch, rounds, expected):
    runs = pretend(monkeypatch, rounds, SETTLES)
    route_at_best([], tmp_path, [170, 150])
    assert runs == expected
