#include "kiwicha_lj_units.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "kiwicha_try.h"

#define REFUSE(...) return kiwicha_lj_fail(report, KIWICHA_BAD_ARGUMENT, __VA_ARGS__)

enum { BINARY32, BINARY64, FIXED, SIGNIFICAND_BITS = 28, CUTOFF_MARGIN = 3 };

kiwicha_status kiwicha_lj_fail(kiwicha_lj_report *report, kiwicha_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(report->message, sizeof report->message, format, values);
    va_end(values);
    return status;
}

static int interacts(const kiwicha_lj_system *s, int pair) { return s->epsilon[pair] > 0 && s->sigma[pair] > 0; }

static int in_range(double value) { return value == 0 || (value >= 1e-60 && value <= 1e60); }

static kiwicha_status check_potential(const kiwicha_lj_system *s, int count, kiwicha_lj_report *report) {
    if (count < 1 || count > KIWICHA_LJ_ENGINE_SPECIES)
        REFUSE("there are %d species, and this engine holds 1 to %d", count, KIWICHA_LJ_ENGINE_SPECIES);
    if (!s->epsilon || !s->sigma || !s->cutoff) REFUSE("epsilon, sigma or cutoff is null");
    for (int pair = 0; pair < count * count; pair++) {
        const int a = pair / count + s->first_number, b = pair % count + s->first_number;
        const int mirror = pair % count * count + pair / count;
        if (!in_range(s->epsilon[pair]) || !in_range(s->sigma[pair]))
            REFUSE("epsilon and sigma of the species %d and %d must be 0, or from 1e-60 to 1e60", a, b);
        if (!(s->cutoff[pair] >= 1e-60)) REFUSE("the cutoff of the species %d and %d must be positive", a, b);
        if (mirror < pair && (s->epsilon[pair] != s->epsilon[mirror] || s->sigma[pair] != s->sigma[mirror] ||
                              s->cutoff[pair] != s->cutoff[mirror]))
            REFUSE("the species %d and %d have other parameters in the other order", a, b);
        if (s->shift && interacts(s, pair) && pow(s->sigma[pair] / s->cutoff[pair], 6) > 6)
            REFUSE("the species %d and %d need a cutoff of 0.75 sigma or more for a shift", a, b);
    }
    return KIWICHA_OK;
}

/* Copy the species, and give the diagonal of the box that holds all atoms. */
static kiwicha_status check_atoms(const kiwicha_lj_system *s, int count, uint8_t *species, double *diagonal,
                                  kiwicha_lj_report *report) {
    double low[3] = {INFINITY, INFINITY, INFINITY}, high[3] = {-INFINITY, -INFINITY, -INFINITY};
    for (size_t atom = 0; atom < s->atoms; atom++) {
        const int64_t kind = s->species ? (int64_t)s->species[atom] - s->first_number : 0;
        const long long number = report->atoms[0] = (int64_t)atom + s->first_number;
        if (kind < 0 || kind >= count) REFUSE("atom %lld is of a species that has no parameters", number);
        species[atom] = (uint8_t)kind;
        for (int k = 0; k < 3; k++) {
            const double at = s->positions[3 * atom + k];
            if (!(fabs(at) < 1e100)) REFUSE("atom %lld is at %g; give it a finite position", number, at);
            if (at < low[k]) low[k] = at;
            if (at > high[k]) high[k] = at;
        }
    }
    report->atoms[0] = -1;
    *diagonal = hypot(hypot(high[0] - low[0], high[1] - low[1]), high[2] - low[2]);
    return KIWICHA_OK;
}

static void wrap(const kiwicha_lj_system *s, double dual[3][3], size_t atom, double at[3]) {
    const double *given = s->positions + 3 * atom;
    memcpy(at, given, 3 * sizeof *at);
    for (int axis = 0; axis < 3; axis++) {
        const double fraction = kiwicha_lj_dot(dual[axis], given);
        if (!s->periodic[axis] || (fraction >= 0 && fraction < 1)) continue;
        for (int k = 0; k < 3; k++) at[k] -= s->cell[axis][k] * floor(fraction);
    }
}

static kiwicha_status place_atoms(const kiwicha_lj_system *s, double reach, int64_t *positions,
                                  kiwicha_lj_scaled *scaled, kiwicha_lj_report *report) {
    const double step = scaled->length_unit = ldexp(reach, -KIWICHA_LJ_ENGINE_POSITION_FRACTION);
    const double widest = KIWICHA_LJ_ENGINE_MOST_CUTOFFS * reach;
    double basis[3][3] = {{0}}, dual[3][3], least[3] = {INFINITY, INFINITY, INFINITY}, at[3];
    for (int axis = 0; axis < 3; axis++) {
        if (!s->periodic[axis]) continue;
        const double length = sqrt(kiwicha_lj_dot(s->cell[axis], s->cell[axis]));
        if (!(length >= step && length <= widest))
            REFUSE("periodic vector %d is %g cutoffs long", axis + s->first_number, length / reach);
        for (int k = 0; k < 3; k++) {
            basis[axis][k] = s->cell[axis][k] / reach;
            scaled->grid.lattice[axis][k] = llrint(s->cell[axis][k] / step);
        }
    }
    if (!kiwicha_lj_dual(basis, dual)) REFUSE("a periodic vector lies in the line or plane of the others");
    for (int k = 0; k < 9; k++) dual[k / 3][k % 3] /= reach;

    for (size_t atom = 0; atom < s->atoms; atom++) {
        wrap(s, dual, atom, at);
        for (int k = 0; k < 3; k++) least[k] = at[k] < least[k] ? at[k] : least[k];
    }
    for (size_t atom = 0; atom < s->atoms; atom++) {
        wrap(s, dual, atom, at);
        for (int k = 0; k < 3; k++) {
            if (at[k] - least[k] > widest) REFUSE("the atoms span more than %.0f cutoffs", widest / reach);
            positions[3 * atom + k] = llrint((at[k] - least[k]) / step);
        }
    }
    return KIWICHA_OK;
}

/* value = significand * 2^(bias - shift). One that is too large saturates, and then always overflows. */
static uint64_t significand_and_shift(double value, int bias, int furthest) {
    const double most = ldexp(1, SIGNIFICAND_BITS) - 1;
    int exponent;
    const double fraction = frexp(fmin(value, ldexp(most, bias - SIGNIFICAND_BITS)), &exponent);
    const int shift = value > 0 && bias - exponent < furthest ? bias - exponent : furthest;
    return (uint64_t)fmin(rint(ldexp(fraction, SIGNIFICAND_BITS)), most) | (uint64_t)shift << SIGNIFICAND_BITS;
}

static uint64_t float_word(double value) {
    const float narrow = (float)fmin(value, 1e30);
    uint64_t word = 0;
    if (KIWICHA_LJ_ENGINE_FORMAT == BINARY32) memcpy(&word, &narrow, sizeof narrow);
    else memcpy(&word, &value, sizeof value);
    return word;
}

static void encode_potential(const kiwicha_lj_system *s, double reach, kiwicha_lj_scaled *scaled) {
    const int count = scaled->species_count;
    const double margin = ldexp(CUTOFF_MARGIN, -KIWICHA_LJ_ENGINE_POSITION_FRACTION);
    double strongest = 0, deepest = 0;
    for (int pair = 0; pair < count * count; pair++) {
        if (!interacts(s, pair)) continue;
        strongest = fmax(strongest, s->epsilon[pair] / s->sigma[pair]);
        deepest = fmax(deepest, s->epsilon[pair]);
    }
    if (!deepest) strongest = deepest = 1;
    /* With a power of two as their unit, forces stay exact as doubles, and so do their sums. */
    const double force = ldexp(2, ilogb(nextafter(strongest, 0))), unit = force * reach;
    /* The largest epsilon fills one DSP operand exactly, so that its products lose nothing. */
    const double energy = KIWICHA_LJ_ENGINE_FORMAT == FIXED ? 4 * deepest / (1 - ldexp(1, -18)) : unit;
    scaled->force_unit = ldexp(force, -KIWICHA_LJ_ENGINE_FORCE_FRACTION);
    scaled->energy_unit = ldexp(energy, -KIWICHA_LJ_ENGINE_ENERGY_FRACTION);

    for (int pair = 0; pair < count * count; pair++) {
        uint64_t *words = scaled->words[pair / count][pair % count];
        const int acts = interacts(s, pair);
        const double epsilon = acts ? s->epsilon[pair] : 0, sigma = acts ? s->sigma[pair] / reach : 1;
        const double cutoff = fmin(fmax(s->cutoff[pair] / reach - margin, 0), 1 - margin);
        const double s6 = acts && s->shift ? pow(s->sigma[pair] / s->cutoff[pair], 6) : 0;
        const double shift = 4 * epsilon * s6 * (s6 - 1), sigma6 = acts ? pow(fmin(sigma, 4), 6) : 0;
        if (KIWICHA_LJ_ENGINE_FORMAT == FIXED) {
            words[KIWICHA_LJ_CUTOFF] = (uint64_t)ldexp(cutoff * cutoff, 36);
            words[KIWICHA_LJ_EPSILON] = (uint64_t)llrint(ldexp(4 * epsilon / energy, 36));
            words[KIWICHA_LJ_SIGMA] = significand_and_shift(sigma6, 7, 63);
            words[KIWICHA_LJ_SHIFT] = (uint64_t)llrint(shift / scaled->energy_unit);
            words[KIWICHA_LJ_SLOPE] = significand_and_shift(48 * epsilon * sigma6 / unit, 19, 127);
        } else {
            const double rounding = KIWICHA_LJ_ENGINE_FORMAT == BINARY32 ? FLT_EPSILON : DBL_EPSILON;
            words[KIWICHA_LJ_CUTOFF] = float_word(cutoff * cutoff * (1 - 2.5 * rounding));
            words[KIWICHA_LJ_EPSILON] = float_word(epsilon / unit);
            words[KIWICHA_LJ_SIGMA] = float_word(sigma);
            words[KIWICHA_LJ_SHIFT] = float_word(shift / unit);
        }
    }
}

kiwicha_status kiwicha_lj_scale(const kiwicha_lj_system *s, int64_t *positions, uint8_t *species,
                                kiwicha_lj_scaled *scaled, kiwicha_lj_report *report) {
    const int count = s->species_count ? s->species_count : 1;
    double diagonal = 0, reach = 0, largest = 0, smallest = INFINITY;
    memset(scaled, 0, sizeof *scaled);
    scaled->grid = (kiwicha_lj_grid){s->atoms, positions, species, {{0}}, KIWICHA_LJ_ENGINE_POSITION_FRACTION};
    scaled->species_count = count;
    TRY(check_potential(s, count, report));
    if (!s->atoms) return KIWICHA_OK;
    TRY(check_atoms(s, count, species, &diagonal, report));

    for (int pair = 0; pair < count * count; pair++) {
        reach = fmax(reach, s->cutoff[pair]), largest = fmax(largest, s->sigma[pair]);
        if (interacts(s, pair)) smallest = fmin(smallest, s->sigma[pair]);
    }
    if (!s->periodic[0] && !s->periodic[1] && !s->periodic[2])
        reach = fmin(reach, diagonal + largest > 0 ? fmax(1.01 * diagonal, largest) : 1);
    if (!(reach < 1e100)) REFUSE("the cutoff must be finite in a periodic cell");
    if (reach > KIWICHA_LJ_ENGINE_MOST_SIGMAS * smallest)
        REFUSE("the cutoff reaches %g sigma, and the limit is %d", reach / smallest, KIWICHA_LJ_ENGINE_MOST_SIGMAS);
    encode_potential(s, reach, scaled);
    return place_atoms(s, reach, positions, scaled, report);
}
