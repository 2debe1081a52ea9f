"""The C transport gives a virtual device the same memories as Python does."""

import subprocess

from kiwicha.sw.c.sources import transport_files
from kiwicha.sw.files import write_generated
from tests.sim.test_virtual import begin_copy

PROGRAM = """
#include <assert.h>
#include <stdio.h>
#include "kiwicha.h"

int main(int count, char **arguments) {
    kiwicha_transport t;
    assert(count == 2 && kiwicha_open_virtual_on(&t, arguments[1], 1 << 16, 2) == KIWICHA_BAD_ARGUMENT);
    for (int memory = KIWICHA_MEMORY_IDEAL; memory <= KIWICHA_MEMORY_DRAM; memory++) {
        const uint32_t settings[] = {4, 0x8000, 2000}; /* source, target, beats */
        uint64_t cycles;
        uint32_t errors;
        assert(!kiwicha_open_virtual_on(&t, arguments[1], 1 << 16, memory));
        for (int at = 0; at < 3; at++) assert(!t.write_register(t.context, 0x40 + 4 * at, settings[at]));
        t.wait = NULL;
        assert(!kiwicha_start(&t) && !kiwicha_finish(&t, 100000, &cycles, &errors));
        printf("%d\\n", (int)cycles);
        kiwicha_close(&t);
    }
}
"""


def test_c_chooses_the_memory(tmp_path):
    write_generated(tmp_path, transport_files() | {"main.c": PROGRAM.encode()})
    subprocess.run(["cc", "main.c", "kiwicha.c", "kiwicha_virtual.c", "-ldl"], cwd=tmp_path, check=True)
    expected = []
    for memory in "ideal", "dram":
        device, registers, data = begin_copy(memory=memory)
        expected.append(registers.finish(100_000))
        assert device.read_memory(0x8000, len(data)) == data
    found = subprocess.check_output([tmp_path / "a.out", device.library]).split()
    # The two start a few cycles apart, and so meet the refresh at other points.
    assert [abs(int(each) - cycles) <= 50 for each, cycles in zip(found, expected, strict=True)] == [True] * 2
    assert expected[1] > 2 * expected[0]
