/* Private to the library: the parabolas of one octave of one curve, and how far they are from it. */
#ifndef KIWICHA_LJ_ROWS_H
#define KIWICHA_LJ_ROWS_H

#include "kiwicha_lj_curve.h"
#include "kiwicha_lj_layout.h"

enum { KIWICHA_LJ_FORCE, KIWICHA_LJ_ENERGY };

/* What a pipeline's tables hold. The generated configuration has the values. Arrays are for force and energy. */
typedef struct {
    int32_t rows, first_part, position_fraction, exponent_step;
    int32_t typical_bits; /* a typical force has about so many */
    int32_t energy_shift; /* the energy's unit is that of the force, times the reach over 2 to this power */
    int32_t least_exponent[2], most_exponent[2], result_bits[2];
    double error; /* that each octave is fitted to, whatever other curves there are; 0 for the best that the rows hold */
} kiwicha_lj_table_shape;

/* A curve in a pipeline's numbers. Squares are of r over the reach. */
typedef struct {
    const kiwicha_lj_table_shape *shape;
    const kiwicha_lj_curve *curve;
    double reach, units[2], offset; /* `offset` is taken from the energy */
    double least_square, most_square;
} kiwicha_lj_scaled_curve;

/* RMS errors over an octave, relative to the curve, but where it is weak to a share of the typical force. */
typedef struct {
    double fine;    /* with a small share, for choosing rows */
    double relaxed; /* the same, but lenient deep in a repulsive core */
    double coarse;  /* with a large share, for refusing a curve */
    double worst_square; /* the end of the row that adds most to `coarse` */
    int worst_in_core;
} kiwicha_lj_misfit;

/* An octave's rows that lie within the limits: `count` of them, from its row `first`. */
typedef struct {
    int first, count;
} kiwicha_lj_row_range;

kiwicha_lj_row_range kiwicha_lj_rows_needed(const kiwicha_lj_scaled_curve *scaled, int octave, int split);

/* Fit those rows. `words` gets the force's and the energy's of each. */
kiwicha_lj_misfit kiwicha_lj_fit_rows(const kiwicha_lj_scaled_curve *scaled, int octave, int split, uint64_t (*words)[2]);

/* What the rows stand for at `count` squares, in the units of a row with exponent 0. */
void kiwicha_lj_row_values(const kiwicha_lj_scaled_curve *scaled, size_t count, const double *squares,
                           double values[2][KIWICHA_LJ_MOST_POINTS]);

/* Those units, in one of a result. */
#define KIWICHA_LJ_ROW_UNITS(quantity) ((quantity) == KIWICHA_LJ_FORCE ? 4.0 : 8.0)

#endif
