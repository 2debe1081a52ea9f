/* lj-md from C: its refusals, and on standard output the run of the system on standard input. */
#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "kiwicha_lj_md.h"

enum { MOST = 1000 };
static double x[3 * MOST], p[3 * MOST], table[3][9];
static int32_t species[MOST];

static void take(void *data, size_t bytes) { assert(fread(data, 1, bytes, stdin) == bytes); }

int main(int count, char **arguments) {
    kiwicha_transport transport;
    kiwicha_lj_md *md;
    kiwicha_lj_report report;
    kiwicha_lj_sample before, after;
    assert(count == 2 && !kiwicha_open_virtual(&transport, arguments[1], 1 << 22));
    transport.memory_base = 100, transport.memory_bytes -= 100;
    assert(!kiwicha_lj_md_open(&md, &transport));
    assert(kiwicha_lj_md_run(md, 1, NULL, NULL, &report) == KIWICHA_BAD_STATE);
    assert(kiwicha_lj_md_read(md, x, p) == KIWICHA_BAD_STATE);

    kiwicha_lj_system s = {.positions = x, .species = species, .species_count = 3};
    s.epsilon = table[0], s.sigma = table[1], s.cutoff = table[2];
    kiwicha_lj_dynamics dynamics = {.masses = (double[]){1, 2, 3}, .momenta = p, .dt = 0.005, .kt = 1, .damping = 0.1};
    assert(kiwicha_lj_md_load(md, &s, &dynamics, &report) == KIWICHA_BAD_ARGUMENT && strstr(report.message, "0 atoms"));
    for (int32_t atoms; fread(&atoms, sizeof atoms, 1, stdin);) {
        s.atoms = (size_t)atoms;
        take(s.periodic, sizeof s.periodic), take(species, s.atoms * sizeof *species);
        take(s.cell, sizeof s.cell), take(table, sizeof table);
        take(x, 3 * s.atoms * sizeof *x), take(p, 3 * s.atoms * sizeof *p);
        assert(!kiwicha_lj_md_load(md, &s, &dynamics, &report));
        assert(!kiwicha_lj_md_run(md, 3, &before, &after, &report) && report.cycles && after.step == 3);
        assert(!kiwicha_lj_md_read(md, x, p));
        fwrite((double[]){before.potential, after.potential, after.kinetic}, sizeof *x, 3, stdout);
        fwrite(x, sizeof *x, 3 * s.atoms, stdout), fwrite(p, sizeof *p, 3 * s.atoms, stdout);
    }

    memcpy(x + 3, x, 3 * sizeof *x);
    assert(!kiwicha_lj_md_load(md, &s, &dynamics, &report));
    assert(kiwicha_lj_md_run(md, 3, NULL, &after, &report) == KIWICHA_OUT_OF_RANGE);
    assert(after.step == 0 && strstr(report.message, "too_close"));
    kiwicha_lj_md_close(md);
    return 0;
}
