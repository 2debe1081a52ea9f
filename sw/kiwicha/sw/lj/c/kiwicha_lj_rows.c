#include "kiwicha_lj_rows.h"

#include <math.h>

/* A row's parabola goes through the curve at the three Gauss-Legendre nodes, so that its error averages to zero.
   It is checked at four more places. */
enum { NODES = 3, POINTS = 7 };
static const double PLACES[POINTS] = {-0.3872983346207417, 0, 0.3872983346207417, -0.47, -0.17, 0.21, 0.45};
/* A force of this many typical ones lies in a core, where few pairs go. */
#define CORE 128
/* Rounding in the gates must not carry a value out of its range. */
#define VALUE_MARGIN 16

/* In t, which goes from -1/2 to 1/2 over the row. */
typedef struct {
    double value, slope, bend;
} parabola;

static double height(parabola p, double t) { return p.value + t * (p.slope + t * p.bend); }

static int is_last(int octave) { return octave == OCTAVES - 1; }

kiwicha_lj_row_range kiwicha_lj_rows_needed(const kiwicha_lj_scaled_curve *c, int octave, int split) {
    const double end = ldexp(1, -octave), start = is_last(octave) ? 0 : end / 2, width = ldexp(end - start, -split);
    const double low = fmax(c->least_square, start), high = fmin(c->most_square, end);
    if (low >= high) return (kiwicha_lj_row_range){0, 0};
    const int first = (int)floor((low - start) / width);
    return (kiwicha_lj_row_range){first, (int)ceil((high - start) / width) - first};
}

void kiwicha_lj_row_values(const kiwicha_lj_scaled_curve *c, size_t count, const double *squares,
                           double values[2][KIWICHA_LJ_MOST_POINTS]) {
    double r[KIWICHA_LJ_MOST_POINTS] = {0}, *force = values[KIWICHA_LJ_FORCE], *energy = values[KIWICHA_LJ_ENERGY];
    for (size_t at = 0; at < count; at++) r[at] = sqrt(squares[at]) * c->reach;
    kiwicha_lj_evaluate(c->curve, count, r, energy, force);
    for (size_t at = 0; at < count; at++) {
        force[at] *= KIWICHA_LJ_ROW_UNITS(KIWICHA_LJ_FORCE) / c->units[KIWICHA_LJ_FORCE] / sqrt(squares[at]);
        energy[at] = (energy[at] - c->offset) * KIWICHA_LJ_ROW_UNITS(KIWICHA_LJ_ENERGY) / c->units[KIWICHA_LJ_ENERGY];
    }
}

static parabola through(const double t[NODES], const double y[NODES]) {
    const double left = (y[1] - y[0]) / (t[1] - t[0]), right = (y[2] - y[1]) / (t[2] - t[1]);
    const double bend = (right - left) / (t[2] - t[0]), slope = left - bend * (t[0] + t[1]);
    return (parabola){y[1] - t[1] * (slope + t[1] * bend), slope, bend};
}

static uint64_t field(double value, int at, int bits) { return ((uint64_t)llrint(value) & ((UINT64_C(1) << bits) - 1)) << at; }

/* The row's word, with the least exponent that holds it. Returns that exponent, or -1 if there is none. */
static int encode(const kiwicha_lj_table_shape *shape, int quantity, parabola p, uint64_t *word) {
    const double peak = fabs(p.value) + fabs(p.slope) / 2 + fabs(p.bend) / 4;
    for (int exponent = shape->least_exponent[quantity]; exponent <= shape->most_exponent[quantity];
         exponent += shape->exponent_step) {
        const double unit = ldexp(1, exponent), bend = rint(p.bend / unit / 4);
        /* The gates round the bend's term down, which half a unit of slope makes good. */
        const double slope = p.slope / unit / 2 + (bend ? 0.5 : 0);
        if (!(peak / unit < ldexp(1, ROW_VALUE_BITS - 1) - VALUE_MARGIN && fabs(slope) < ldexp(1, ROW_SLOPE_BITS - 1) - 1 &&
              fabs(bend) < ldexp(1, ROW_BEND_BITS - 1)))
            continue;
        /* The mean of t squared is 1/12, so this keeps the mean where the bend was rounded. */
        const double value = (p.value + (p.bend - 4 * bend * unit) / 12) / unit;
        *word = field(value, ROW_VALUE_AT, ROW_VALUE_BITS) | field(slope, ROW_SLOPE_AT, ROW_SLOPE_BITS) |
                field(bend, ROW_BEND_AT, ROW_BEND_BITS) | field(exponent, ROW_EXPONENT_AT, ROW_EXPONENT_BITS);
        return exponent;
    }
    *word = 0;
    return -1;
}

/* A typical value of a row at this square. An energy's is that of the typical force over a sixteenth of the reach. */
static double typical(const kiwicha_lj_table_shape *shape, int quantity, double square) {
    const double force = ldexp(KIWICHA_LJ_ROW_UNITS(quantity), shape->typical_bits);
    return quantity == KIWICHA_LJ_FORCE ? force / sqrt(square) : ldexp(force, shape->energy_shift - 4);
}

/* Fit one row to the curve's `values` at `t`. Its errors are mean squares. */
static kiwicha_lj_misfit fit_row(const kiwicha_lj_table_shape *shape, int constant, double square, const double t[POINTS],
                                 const double *values[2], uint64_t words[2]) {
    const double strength = fabs(values[KIWICHA_LJ_FORCE][1]) / typical(shape, KIWICHA_LJ_FORCE, square);
    kiwicha_lj_misfit found = {.worst_in_core = strength > CORE};
    for (int quantity = 0; quantity < 2; quantity++) {
        const double *y = values[quantity], scale = typical(shape, quantity, square);
        const parabola p = constant ? (parabola){y[1], 0, 0} : through(t, y);
        const int exponent = encode(shape, quantity, p, &words[quantity]);
        double error = exponent > shape->least_exponent[quantity] ? ldexp(1, 2 * exponent) / 12 : 0;
        /* The places that are checked lie where a cubic's error is large: its mean square is 0.8 of theirs. */
        for (int at = NODES; at < POINTS && !constant; at++) error += 0.8 * pow(height(p, t[at]) - y[at], 2) / (POINTS - NODES);
        if (exponent < 0 || !isfinite(error)) return (kiwicha_lj_misfit){INFINITY, INFINITY, INFINITY, 0, found.worst_in_core};
        /* An energy's errors cancel in a sum over pairs, so they count less. */
        if (quantity == KIWICHA_LJ_ENERGY) error /= 4;
        found.fine = fmax(found.fine, error / pow(fabs(y[1]) + scale / (quantity == KIWICHA_LJ_FORCE ? 1 : 4), 2));
        found.coarse = fmax(found.coarse, error / pow(fabs(y[1]) + 4 * scale, 2));
    }
    found.relaxed = found.fine / (found.worst_in_core ? 64 : 1);
    return found;
}

kiwicha_lj_misfit kiwicha_lj_fit_rows(const kiwicha_lj_scaled_curve *c, int octave, int split, uint64_t (*words)[2]) {
    const kiwicha_lj_row_range rows = kiwicha_lj_rows_needed(c, octave, split);
    const double end = ldexp(1, -octave), start = is_last(octave) ? 0 : end / 2, width = ldexp(end - start, -split);
    double squares[KIWICHA_LJ_MOST_POINTS] = {0}, values[2][KIWICHA_LJ_MOST_POINTS];
    for (int row = 0; row < rows.count; row++) {
        /* A row that a limit cuts is fitted over as wide a stretch within the limits. */
        const double low = fmax(fmin(start + (rows.first + row) * width, c->most_square - width), c->least_square);
        const double high = fmin(low + width, c->most_square);
        for (int at = 0; at < POINTS; at++) squares[row * POINTS + at] = (low + high) / 2 + PLACES[at] * (high - low);
    }
    kiwicha_lj_row_values(c, (size_t)rows.count * POINTS, squares, values);

    /* The gates drop the low bits of r squared, so they stand for the middle of what is dropped. */
    const double dropped = fmax(ldexp(1, -SHARE_BITS), ldexp(1, split - MANTISSA_BITS)) / 2;
    kiwicha_lj_misfit sum = {0};
    double worst = -1;
    for (int row = 0; row < rows.count; row++) {
        const double middle = start + (rows.first + row + 0.5) * width, *square = squares + row * POINTS;
        const double *own[2] = {values[0] + row * POINTS, values[1] + row * POINTS};
        double t[POINTS];
        for (int at = 0; at < POINTS; at++) t[at] = (square[at] - middle) / width - dropped;
        const kiwicha_lj_misfit found = fit_row(c->shape, is_last(octave), square[1], t, own, words[row]);
        sum.fine += found.fine, sum.relaxed += found.relaxed, sum.coarse += found.coarse;
        if (found.coarse < worst) continue;
        worst = found.coarse, sum.worst_square = middle + width / 2, sum.worst_in_core = found.worst_in_core;
    }
    const double count = fmax(rows.count, 1);
    sum.fine = sqrt(sum.fine / count), sum.relaxed = sqrt(sum.relaxed / count);
    sum.coarse = sqrt(ldexp(sum.coarse, -split));
    return sum;
}
