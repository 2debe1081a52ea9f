"""The mutation tool's own judgement: what it plants, and what it takes to change nothing."""

from unittest import mock

import pytest
from amaranth.hdl import _ir

from kiwicha.hw.pipeline import Queue
from kiwicha.sw.flow import emit
from tests.mutation import equivalence, faults


def planted(seed):
    found, flows = [], _ir._compute_net_flows

    def plant(netlist):
        found.extend(faults.plant(netlist, ("pipeline/streams",), share=1, seed=seed)[0])
        flows(netlist)

    with mock.patch.object(_ir, "_compute_net_flows", plant):
        return emit(Queue(2, depth=2)).text, found


def test_a_seed_gives_the_same_faults_and_each_place_gets_one():
    (text, found), (again, same), (_, other) = map(planted, (1, 1, 2))
    assert (text, found) == (again, same)
    assert found != other
    assert len({fault.place for fault in found}) == len(found) == text.count(f"{faults.SWITCH} #") > 15


@pytest.mark.parametrize("largest", [10**6, 0], ids=["whole", "module alone"])
@pytest.mark.parametrize(
    ("wrapping", "equivalent"),
    [("count >= 8'd200", True), ("count == 8'd201", False)],
    ids=["unreachable", "after 200 cycles"],
)
def test_only_a_proof_excuses_a_fault(wrapping, equivalent, largest, monkeypatch):
    monkeypatch.setattr(equivalence, "_LARGEST", largest)
    text = f"""
module top(aclk, wraps);
  input aclk;
  output wraps;
  reg [7:0] count = 0;
  wire active;
  {faults.SWITCH} #(.NUMBER(1)) fault_1(.active(active));
  assign wraps = active ? {wrapping} : count == 8'd200;
  always @(posedge aclk) count <= wraps ? 8'd0 : count + 8'd1;
endmodule
"""
    assert equivalence.changes_nothing(text, faults.Fault(1, "", "", "top")) == equivalent
