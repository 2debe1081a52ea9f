#include "kiwicha_lj_curve.h"

#include <math.h>
#include <string.h>

#include "kiwicha_lj_units.h"

/* Samples are joined by polynomials through this many. */
enum { STENCIL = 6 };
/* Of a difference quotient, relative to the distance. */
#define DIFFERENCE 1e-5
/* Atoms do not pass a push of so many times their well's pull, so what lies behind it sets no scale. */
#define WALL 4096

kiwicha_lj_curve kiwicha_lj_curve_of(const kiwicha_lj_system *s, int first, int second) {
    const int pair = first * (s->species_count ? s->species_count : 1) + second;
    if (s->curves) return s->curves[pair];
    return (kiwicha_lj_curve){.cutoff = s->cutoff[pair], .epsilon = s->epsilon[pair], .sigma = s->sigma[pair], .shift = s->shift};
}

int kiwicha_lj_curve_acts(const kiwicha_lj_curve *c) { return c->function || c->samples || (c->epsilon > 0 && c->sigma > 0); }

static int same_samples(const double *a, const double *b, size_t count) {
    return a == b || !count || (a && b && !memcmp(a, b, count * sizeof *a));
}

int kiwicha_lj_same_curve(const kiwicha_lj_curve *a, const kiwicha_lj_curve *b) {
    return a->cutoff == b->cutoff && a->function == b->function && a->context == b->context && a->epsilon == b->epsilon &&
           a->sigma == b->sigma && a->inner == b->inner && !a->shift == !b->shift && a->samples == b->samples &&
           same_samples(a->r, b->r, a->samples) && same_samples(a->energy, b->energy, a->samples) &&
           same_samples(a->force, b->force, a->samples);
}

const char *kiwicha_lj_curve_name(const kiwicha_lj_curve *c) {
    if (c->name) return c->name;
    return c->function ? "a function" : c->samples ? "a table" : "Lennard-Jones";
}

double kiwicha_lj_curve_inner(const kiwicha_lj_curve *c) {
    return !c->function && c->samples ? fmax(c->inner, c->r[0]) : c->inner;
}

kiwicha_status kiwicha_lj_check_curve(const kiwicha_lj_curve *c, kiwicha_lj_report *report) {
    const char *name = kiwicha_lj_curve_name(c);
    if (!(c->cutoff > 0)) REFUSE("the cutoff of %.80s must be positive, not %g", name, c->cutoff);
    if (!(c->inner >= 0 && c->inner < c->cutoff)) REFUSE("%.80s must begin between 0 and its cutoff, not at %g", name, c->inner);
    if (!(c->epsilon >= 0 && c->epsilon < INFINITY && c->sigma >= 0 && c->sigma < INFINITY))
        REFUSE("epsilon and sigma of %.80s must be finite and not negative", name);
    if (c->function || !c->samples) return KIWICHA_OK;
    if (c->samples < STENCIL || !c->r || !c->energy) REFUSE("%.80s needs r and the energy of %d samples or more", name, STENCIL);
    for (size_t at = 0; at < c->samples; at++) {
        if (!isfinite(c->r[at]) || !isfinite(c->energy[at]) || (c->force && !isfinite(c->force[at])))
            REFUSE("%.80s has a sample that is not finite, at r = %g", name, c->r[at]);
        if (at ? c->r[at] <= c->r[at - 1] : c->r[0] < 0) REFUSE("r of %.80s must rise from 0 or more, and does not at %g", name, c->r[at]);
    }
    if (c->cutoff <= c->r[0] || c->cutoff > c->r[c->samples - 1] * (1 + 1e-9))
        REFUSE("%.80s goes from r = %g to %g, which does not hold its cutoff of %g", name, c->r[0], c->r[c->samples - 1], c->cutoff);
    return KIWICHA_OK;
}

/* Neville's scheme: the polynomial through a stencil of samples, and its slope. */
static double interpolated(const double *r, const double *values, double at, double *slope) {
    double value[STENCIL], rise[STENCIL] = {0};
    for (int k = 0; k < STENCIL; k++) value[k] = values[k];
    for (int span = 1; span < STENCIL; span++)
        for (int k = 0; k + span < STENCIL; k++) {
            const double before = at - r[k], after = r[k + span] - at, width = before + after;
            rise[k] = (value[k + 1] - value[k] + before * rise[k + 1] + after * rise[k]) / width;
            value[k] = (before * value[k + 1] + after * value[k]) / width;
        }
    *slope = rise[0];
    return value[0];
}

static void from_samples(const kiwicha_lj_curve *c, double r, double *energy, double *force) {
    size_t first = 0;
    for (size_t last = c->samples - STENCIL; first < last;) {
        const size_t middle = first + (last - first) / 2;
        if (c->r[middle + STENCIL / 2] < r) first = middle + 1;
        else last = middle;
    }
    double slope, unused;
    *energy = interpolated(c->r + first, c->energy + first, r, &slope);
    *force = c->force ? interpolated(c->r + first, c->force + first, r, &unused) : -slope;
}

static void from_function(const kiwicha_lj_curve *c, size_t count, const double *r, double *energy, double *force) {
    double moved[KIWICHA_LJ_MOST_POINTS], sides[2][KIWICHA_LJ_MOST_POINTS], unused[KIWICHA_LJ_MOST_POINTS];
    for (size_t at = 0; at < count; at++) energy[at] = force[at] = sides[0][at] = sides[1][at] = NAN;
    c->function(c->context, count, r, energy, force);
    for (size_t at = 0; at < count; at++)
        if (!isnan(force[at])) return;
    for (int side = 0; side < 2; side++) {
        for (size_t at = 0; at < count; at++) moved[at] = r[at] * (side ? 1 + DIFFERENCE : 1 - DIFFERENCE);
        c->function(c->context, count, moved, sides[side], unused);
    }
    for (size_t at = 0; at < count; at++) force[at] = (sides[0][at] - sides[1][at]) / (2 * DIFFERENCE * r[at]);
}

void kiwicha_lj_evaluate(const kiwicha_lj_curve *c, size_t count, const double *r, double *energy, double *force) {
    if (c->function) {
        if (count) from_function(c, count, r, energy, force);
        return;
    }
    for (size_t at = 0; at < count; at++) {
        if (c->samples) {
            from_samples(c, r[at], &energy[at], &force[at]);
            continue;
        }
        const double s2 = c->sigma * c->sigma / (r[at] * r[at]), s6 = s2 * s2 * s2;
        energy[at] = 4 * c->epsilon * s6 * (s6 - 1);
        force[at] = 24 * c->epsilon * s6 * (2 * s6 - 1) / r[at];
    }
}

/* Walk inwards from the cutoff. A well's pull grows, and then gives way to a push. */
static void survey(const kiwicha_lj_curve *c, double reach, kiwicha_lj_scales *found) {
    enum { POINTS = 256 };
    double r[POINTS], energy[POINTS], force[POINTS], pull = 0;
    const double outer = fmin(c->cutoff, 8 * reach);
    const double inner = fmax(kiwicha_lj_curve_inner(c), fmin(outer, reach) / 200);
    for (int at = 0; at < POINTS; at++) r[at] = outer * pow(inner / outer, (at + 0.5) / POINTS);
    kiwicha_lj_evaluate(c, POINTS, r, energy, force);
    double rim = 0, middle = 0;
    int behind_wall = 0;
    for (int at = 0; at < POINTS && isfinite(force[at]); at++) {
        pull = fmax(pull, -force[at]);
        if (force[at] > pull && !behind_wall) found->well = fmax(found->well, pull);
        behind_wall |= pull > 0 && force[at] > WALL * pull;
        if (r[at] > 0.9 * outer) rim = fmax(rim, fabs(force[at]));
        if (r[at] > outer / 3) middle = fmax(middle, fabs(force[at]));
    }
    found->guess = fmax(found->guess, rim > 0 ? fmin(middle / 4, 64 * rim) : middle / 4);
}

kiwicha_lj_scales kiwicha_lj_survey(const kiwicha_lj_curve *curves, size_t count, double reach) {
    kiwicha_lj_scales found = {0, 0};
    for (size_t at = 0; at < count; at++)
        if (kiwicha_lj_curve_acts(&curves[at])) survey(&curves[at], reach, &found);
    return found;
}

double kiwicha_lj_typical_force(const kiwicha_lj_curve *curves, size_t count) {
    const kiwicha_lj_scales found = kiwicha_lj_survey(curves, count, INFINITY);
    return found.well > 0 ? found.well : found.guess;
}
