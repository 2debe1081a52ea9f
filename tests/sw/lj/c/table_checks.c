/* The engine's C call in the format `table`: each kind of curve, charges and exclusions, against a direct sum. */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "kiwicha_lj_engine.h"

enum { SIDE = 6, ATOMS = SIDE * SIDE * SIDE, SAMPLES = 400 };
#define BOX (1.15 * SIDE)
#define CUTOFF 2.5

static double x[ATOMS][3], f[ATOMS][3], charges[ATOMS], r[SAMPLES], energies[SAMPLES];
static int32_t species[ATOMS];
static int64_t exclusions[ATOMS][2];
static kiwicha_lj_engine *engine;
static kiwicha_lj_report report;

static double morse(double at) { return exp(-10 * (at - 1.12)) - 2 * exp(-5 * (at - 1.12)); }
static double buckingham(double at) { return 1e6 * exp(-at / 0.08) - 3.5 / pow(at, 6); }
static double twelve_six(double at) { return 2 * (pow(at, -12) - pow(at, -6)); }
static double real_part(double at) { return erfc(0.8 * at) / at; }
static double excluded_part(double at) { return -erf(0.8 * at) / at; }
static double ripples(double at) { return sin(900 * at) / 900; }

typedef double (*formula)(double);
static formula FORMULAS[] = {morse, buckingham, twelve_six, real_part, excluded_part, ripples};

static void by_formula(void *context, size_t count, const double *at, double *energy, double *force) {
    (void)force;
    for (size_t each = 0; each < count; each++) energy[each] = (*(formula *)context)(at[each]);
}

static kiwicha_lj_curve function(int number) {
    return (kiwicha_lj_curve){.cutoff = CUTOFF, .function = by_formula, .context = &FORMULAS[number]};
}

/* Add a formula's pair to the energy, and take its force from `f`. */
static double take_pair(formula u, double weight, int a, int b) {
    double apart[3], at = 0;
    for (int k = 0; k < 3; k++) apart[k] = remainder(x[b][k] - x[a][k], BOX), at = hypot(at, apart[k]);
    if (at >= CUTOFF) return 0;
    const double factor = weight * (u(at - 1e-6) - u(at + 1e-6)) / 2e-6 / at;
    for (int k = 0; k < 3; k++) f[b][k] -= factor * apart[k], f[a][k] += factor * apart[k];
    return weight * u(at);
}

static double norm(void) {
    double sum = 0;
    for (int atom = 0; atom < ATOMS; atom++) sum += pow(f[atom][0], 2) + pow(f[atom][1], 2) + pow(f[atom][2], 2);
    return sqrt(sum);
}

static void check_sums(const kiwicha_lj_system *s, double sampled_weight) {
    assert(kiwicha_lj_engine_forces(engine, s, f[0], &report) == KIWICHA_OK && report.cycles && !report.errors);
    double pairs = 0, coulomb = 0;
    const double size = norm();
    for (int a = 0; a < ATOMS; a++)
        for (int b = a + 1; b < ATOMS; b++) {
            const int excluded = b == a + 1 || (a == 0 && b == ATOMS - 1), curve = species[a] + species[b];
            if (!excluded) pairs += take_pair(FORMULAS[curve], curve == 1 ? sampled_weight : 1, a, b);
            coulomb += take_pair(excluded ? excluded_part : real_part, charges[a] * charges[b], a, b);
        }
    assert(norm() < 2e-5 * size);
    assert(fabs(report.coulomb_energy / coulomb - 1) < 2e-5 && fabs(report.energy / (pairs + coulomb) - 1) < 2e-5);
}

static void refused(kiwicha_lj_system system, kiwicha_status status, const char *words) {
    assert(kiwicha_lj_engine_forces(engine, &system, f[0], &report) == status && strstr(report.message, words));
}

static void check_refusals(const kiwicha_lj_system good) {
    kiwicha_lj_curve curve = function(5);
    kiwicha_lj_system s = good;
    s.coulomb = NULL, refused(s, KIWICHA_BAD_ARGUMENT, "together");
    s = good, s.exclusions = NULL, refused(s, KIWICHA_BAD_ARGUMENT, "null");
    s = good, s.atoms = 5, refused(s, KIWICHA_BAD_ARGUMENT, "exclusion of 4 and 5");
    s = good, s.curves = (kiwicha_lj_curve[]){curve, function(0), function(1), curve}, refused(s, KIWICHA_BAD_ARGUMENT, "other order");
    s = good, s.species = NULL, s.species_count = 1, s.curves = &curve;
    curve.name = "ripples", refused(s, KIWICHA_BAD_ARGUMENT, "cannot follow ripples");
    curve = good.curves[1], curve.cutoff = 3, refused(s, KIWICHA_BAD_ARGUMENT, "does not hold its cutoff");
    curve = good.curves[1], curve.samples = 3, refused(s, KIWICHA_BAD_ARGUMENT, "6 samples");
    curve = good.curves[1], s.atoms = 2, s.exclusion_count = 0, s.positions = (double[]){0, 0, 0, 0.69, 0, 0};
    refused(s, KIWICHA_OUT_OF_RANGE, "atoms 0 and 1 are 0.69 apart");
    s.charges = (double[]){1, NAN}, refused(s, KIWICHA_BAD_ARGUMENT, "atom 1 needs a finite charge");
    s.atoms = 0;
    assert(kiwicha_lj_engine_forces(engine, &s, NULL, &report) == KIWICHA_OK && report.energy == 0);
}

int main(int count, char **arguments) {
    kiwicha_transport transport;
    assert(count == 2 && !kiwicha_open_virtual(&transport, arguments[1], 1 << 16) && !kiwicha_lj_engine_open(&engine, &transport));
    for (int atom = 0; atom < ATOMS; atom++) {
        for (int k = 0, rest = atom; k < 3; k++, rest /= SIDE) x[atom][k] = 1.15 * (rest % SIDE) + 0.09 * sin(7 * atom + k * k);
        species[atom] = atom % 3 == 0, charges[atom] = sin(atom);
        exclusions[atom][0] = atom, exclusions[atom][1] = (atom + 1) % ATOMS;
    }
    for (int at = 0; at < SAMPLES; at++) r[at] = 0.7 + (CUTOFF - 0.7) * at / (SAMPLES - 1), energies[at] = buckingham(r[at]);
    const kiwicha_lj_curve sampled = {.cutoff = CUTOFF, .samples = SAMPLES, .r = r, .energy = energies};
    const kiwicha_lj_curve curves[] = {function(0), sampled, sampled, {.cutoff = CUTOFF, .epsilon = 0.5, .sigma = 1}};
    const kiwicha_lj_curve coulomb[] = {function(3), function(4)};
    const kiwicha_lj_system system = {
        .atoms = ATOMS, .positions = x[0], .species = species, .species_count = 2, .cell = {{BOX}, {0, BOX}, {0, 0, BOX}},
        .periodic = {1, 1, 1}, .curves = curves, .charges = charges, .coulomb = coulomb, .excluded_coulomb = coulomb + 1,
        .exclusion_count = ATOMS, .exclusions = exclusions[0],
    };
    check_sums(&system, 1);
    check_refusals(system);
    check_sums(&system, 1);
    for (int at = 0; at < SAMPLES; at++) energies[at] *= 2;
    check_sums(&system, 2);
    kiwicha_lj_engine_close(engine);
    return 0;
}
