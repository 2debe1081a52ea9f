/* The engine's C call: its refusals, and on standard output the results of the system on standard input. */
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "kiwicha_lj_engine.h"

enum { MOST = 1000 };
static double x[3 * MOST], f[3 * MOST], table[3][9];
static int32_t species[MOST];
static kiwicha_lj_engine *engine;
static kiwicha_lj_report report;

static void refused(kiwicha_lj_system system, kiwicha_status status, const char *words) {
    f[0] = 7;
    assert(kiwicha_lj_engine_forces(engine, &system, f, &report) == status);
    assert(strstr(report.message, words) && f[0] == 7);
}

static void check_refusals(void) {
    const double one = 1, three = 3, lopsided[] = {1, 2, 3, 1}, apart[] = {5, 5, 5, 0.1, 0, 0, 9.9, 0, 0};
    const kiwicha_lj_system good = {
        .atoms = 2, .positions = apart, .cell = {{10}, {0, 10}, {0, 0, 10}}, .periodic = {1, 1, 1},
        .epsilon = &one, .sigma = &one, .cutoff = &three,
    };
    kiwicha_lj_system s = good;
    s.atoms = 3, refused(s, KIWICHA_OUT_OF_RANGE, "atoms 1 and 2 are 0.2 sigma apart");
    assert(report.atoms[0] == 1 && report.atoms[1] == 2 && report.errors);
    s = good, s.atoms = 1, s.cell[1][1] = 0.3, refused(s, KIWICHA_OUT_OF_RANGE, "own image");
    s = good, s.cell[1][1] = 1e-3, refused(s, KIWICHA_BAD_ARGUMENT, "thinner");
    s = good, s.cell[2][2] = NAN, refused(s, KIWICHA_BAD_ARGUMENT, "periodic vector 2");
    s = good, s.cell[2][2] = 0, s.cell[2][0] = 4, refused(s, KIWICHA_BAD_ARGUMENT, "plane");
    s = good, s.positions = (double[]){0, 0, 0, 1, NAN, 0}, refused(s, KIWICHA_BAD_ARGUMENT, "atom 1");
    s = good, s.species = (int32_t[]){0, 1}, refused(s, KIWICHA_BAD_ARGUMENT, "atom 1 is of a species");
    s = good, s.species_count = 9, refused(s, KIWICHA_BAD_ARGUMENT, "9 species");
    s = good, s.cutoff = &(double){0}, refused(s, KIWICHA_BAD_ARGUMENT, "cutoff");
    s = good, s.cutoff = &(double){200}, refused(s, KIWICHA_BAD_ARGUMENT, "format is");
    s = good, s.sigma = NULL, refused(s, KIWICHA_BAD_ARGUMENT, "null");
    s = good, s.species_count = 2, s.epsilon = s.sigma = s.cutoff = lopsided;
    refused(s, KIWICHA_BAD_ARGUMENT, "other order");
    s = good, s.charges = apart, refused(s, KIWICHA_BAD_ARGUMENT, "format table");
    s = good, s.atoms = 0;
    assert(kiwicha_lj_engine_forces(engine, &s, NULL, &report) == KIWICHA_OK && report.energy == 0);
    assert(kiwicha_lj_engine_forces(NULL, &good, f, &report) == KIWICHA_BAD_STATE);
}

static void take(void *data, size_t bytes) { assert(fread(data, 1, bytes, stdin) == bytes); }

int main(int count, char **arguments) {
    kiwicha_transport transport;
    assert(count == 2 && !kiwicha_open_virtual(&transport, arguments[1], 1 << 16));
    transport.memory_base = 100, transport.memory_bytes -= 100;
    assert(!kiwicha_lj_engine_open(&engine, &transport));
    check_refusals();

    kiwicha_lj_system s = {.positions = x, .species = species, .species_count = 3, .shift = 1};
    s.epsilon = table[0], s.sigma = table[1], s.cutoff = table[2];
    for (int32_t atoms; fread(&atoms, sizeof atoms, 1, stdin);) {
        s.atoms = (size_t)atoms;
        take(s.periodic, sizeof s.periodic), take(species, s.atoms * sizeof *species);
        take(s.cell, sizeof s.cell), take(table, sizeof table), take(x, 3 * s.atoms * sizeof *x);
        assert(!kiwicha_lj_engine_forces(engine, &s, f, &report) && report.cycles);
        fwrite((double[]){report.energy, (double)report.pairs}, sizeof *f, 2, stdout);
        fwrite(report.virial, sizeof report.virial, 1, stdout);
        fwrite(f, sizeof *f, 3 * s.atoms, stdout);
    }
    kiwicha_lj_engine_close(engine);
    return 0;
}
