#include "kiwicha_lj_fit.h"

#include <math.h>
#include <stdlib.h>

#include "kiwicha_lj_units.h"
#include "kiwicha_try.h"

enum { MOST_ROWS = 1 << MOST_SPLIT, SCAN_STEPS = 48 /* to an octave */ };
/* An octave that is further than this from its curve, with all the rows that it can have, is refused. */
#define MOST_ERROR 5e-5

/* How close an octave should come to its curve. Each is tried in turn, until there are enough rows. */
typedef struct {
    double error;
    int relaxed;
} demand;
static const demand DEMANDS[] = {{1e-6, 0}, {2e-6, 0}, {4e-6, 0}, {4e-6, 1}, {8e-6, 1}, {1.2e-5, 1}, {1.7e-5, 1}, {2.5e-5, 1}};
enum { GOOD_ENOUGH = 5 };

typedef struct table {
    const struct table *owner; /* the first with this curve, whose rows it uses */
    kiwicha_lj_scaled_curve scaled;
    int known[OCTAVES]; /* splits whose misfit has been found */
    kiwicha_lj_misfit misfits[OCTAVES][MOST_SPLIT + 1];
    int splits[OCTAVES];
    uint64_t entries[OCTAVES];
} table;

static int has_rows(const table *t) { return t->owner == t && t->scaled.most_square > 0 && kiwicha_lj_curve_acts(t->scaled.curve); }

static void set_floor(table *t, double square) {
    t->scaled.least_square = ldexp(fmin(ceil(ldexp(square, LIMITS_FLOOR_BITS)), (1 << LIMITS_FLOOR_BITS) - 1), -LIMITS_FLOOR_BITS);
    for (int octave = 0; octave < OCTAVES; octave++) t->known[octave] = 0;
}

static int in_range(const kiwicha_lj_table_shape *shape, int quantity, double square, double value) {
    const double result = fabs(value) / KIWICHA_LJ_ROW_UNITS(quantity) * (quantity == KIWICHA_LJ_FORCE ? sqrt(square) : 1);
    return result < ldexp(0.9, shape->result_bits[quantity]) &&
           fabs(value) < ldexp(0.9, ROW_VALUE_BITS - 1 + shape->most_exponent[quantity]);
}

/* Go inwards from the cutoff for as long as the curve has values that the pipeline can hold. */
static kiwicha_status find_floor(table *t, kiwicha_lj_fitted *fitted, kiwicha_lj_report *report) {
    const kiwicha_lj_scaled_curve *c = &t->scaled;
    const double inner = pow(kiwicha_lj_curve_inner(c->curve) / c->reach, 2), least = fmax(inner, ldexp(1, -OCTAVES));
    double squares[KIWICHA_LJ_MOST_POINTS] = {0}, values[2][KIWICHA_LJ_MOST_POINTS];
    size_t count = 0;
    for (double square = c->most_square * 0.999; square > least; square *= exp2(-1.0 / SCAN_STEPS)) squares[count++] = square;
    kiwicha_lj_row_values(c, count, squares, values);
    for (size_t at = 0; at < count; at++) {
        if (in_range(c->shape, 0, squares[at], values[0][at]) && in_range(c->shape, 1, squares[at], values[1][at])) continue;
        const int finite = isfinite(values[0][at]) && isfinite(values[1][at]);
        if (!at && !finite)
            REFUSE("%.80s has no finite value at r = %g", kiwicha_lj_curve_name(c->curve), sqrt(squares[0]) * c->reach);
        fitted->range_bound |= finite;
        set_floor(t, at ? squares[at - 1] : 1);
        return KIWICHA_OK;
    }
    /* One constant row serves the last octave, so only a curve that is flat there may enter it. */
    const double *energy = values[KIWICHA_LJ_ENERGY] + count;
    const int flat = count > SCAN_STEPS && fabs(energy[-1] - energy[-SCAN_STEPS]) <= 0.01 * fabs(energy[-1]) + 1;
    set_floor(t, flat && inner < ldexp(1, -OCTAVES) ? 0 : fmax(inner, ldexp(2, -OCTAVES)));
    return KIWICHA_OK;
}

static const kiwicha_lj_misfit *misfit(table *t, int octave, int split) {
    uint64_t words[MOST_ROWS][2];
    if (!(t->known[octave] >> split & 1)) t->misfits[octave][split] = kiwicha_lj_fit_rows(&t->scaled, octave, split, words);
    t->known[octave] |= 1 << split;
    return &t->misfits[octave][split];
}

static int most_split(int octave) { return octave < OCTAVES - 1 ? MOST_SPLIT : 0; }

/* Deep in a core, the floor rises past what cannot be followed. Elsewhere that is refused. */
static kiwicha_status check_followed(table *t, kiwicha_lj_report *report) {
    for (int octave = 0; octave < OCTAVES; octave++) {
        const kiwicha_lj_misfit found = *misfit(t, octave, most_split(octave));
        if (found.coarse <= MOST_ERROR) continue;
        const double r = sqrt(found.worst_square) * t->scaled.reach, floor = t->scaled.least_square;
        if (found.worst_in_core) set_floor(t, found.worst_square);
        if (t->scaled.least_square == floor)
            REFUSE("the rows cannot follow %.70s near r = %.4g: the accuracy is %.1e, and %.0e is needed; smooth it there",
                   kiwicha_lj_curve_name(t->scaled.curve), r, found.coarse, MOST_ERROR);
        octave--;
    }
    return KIWICHA_OK;
}

static double error_of(table *t, int octave, int split, demand wanted) {
    const kiwicha_lj_misfit *found = misfit(t, octave, split);
    return wanted.relaxed ? found->relaxed : found->fine;
}

/* Give each octave the fewest rows that meet the demand, or that come near the best there is. Returns their sum. */
static int choose_splits(table *t, demand wanted, double *worst) {
    int rows = 0;
    for (int octave = 0; octave < OCTAVES; octave++) {
        const double enough = fmax(wanted.error, 1.5 * error_of(t, octave, most_split(octave), wanted));
        int split = 0;
        while (error_of(t, octave, split, wanted) > enough) split++;
        t->splits[octave] = split;
        rows += kiwicha_lj_rows_needed(&t->scaled, octave, split).count;
        *worst = fmax(*worst, error_of(t, octave, split, wanted));
    }
    return rows;
}

static int rows_for(table *tables, size_t count, demand wanted, double *worst) {
    int rows = 1;
    *worst = 0;
    for (table *t = tables; t < tables + count; t++)
        if (has_rows(t)) rows += choose_splits(t, wanted, worst);
    return rows;
}

static kiwicha_status share_rows(const kiwicha_lj_table_shape *shape, table *tables, size_t count, kiwicha_lj_fitted *fitted,
                                 kiwicha_lj_report *report) {
    const int most = shape->rows;
    fitted->rows_wanted = rows_for(tables, count, shape->error ? (demand){shape->error, 1} : DEMANDS[GOOD_ENOUGH], &fitted->error);
    if (shape->error && fitted->rows_wanted <= most) return KIWICHA_OK;
    for (size_t attempt = 0; !shape->error && attempt < sizeof DEMANDS / sizeof *DEMANDS; attempt++)
        if (rows_for(tables, count, DEMANDS[attempt], &fitted->error) <= most) return KIWICHA_OK;
    REFUSE("the potentials want %d rows for their accuracy, and the core has %d; raise its table_rows", fitted->rows_wanted, most);
}

static void put(kiwicha_lj_fitted *fitted, const kiwicha_lj_table_shape *shape, int part, size_t index, uint64_t word) {
    const uint64_t address = index | (uint64_t)(shape->first_part + part) << WRITE_INDEX_BITS;
    fitted->writes[fitted->count++] = (kiwicha_lj_write){address, word};
}

/* Write a table's rows from `row` on. Returns the next free one. */
static size_t write_rows(table *t, size_t row, kiwicha_lj_fitted *fitted) {
    const kiwicha_lj_table_shape *shape = t->scaled.shape;
    for (int octave = 0; octave < OCTAVES; octave++) {
        uint64_t words[MOST_ROWS][2];
        const int split = t->splits[octave];
        const kiwicha_lj_row_range rows = kiwicha_lj_rows_needed(&t->scaled, octave, split);
        const uint64_t first_row = (row - (size_t)rows.first) & ((size_t)shape->rows - 1);
        t->entries[octave] = (uint64_t)split << OCTAVE_SPLIT_AT | first_row << OCTAVE_FIRST_ROW_AT;
        kiwicha_lj_fit_rows(&t->scaled, octave, split, words);
        for (int at = 0; at < rows.count; at++, row++)
            for (int quantity = 0; quantity < 2; quantity++) put(fitted, shape, FORCE_PART + quantity, row, words[at][quantity]);
    }
    return row;
}

static void write_tables(const kiwicha_lj_table_shape *shape, table *tables, size_t count, kiwicha_lj_fitted *fitted) {
    /* Row 0 is zero, for pairs that do not interact. */
    size_t row = 1;
    put(fitted, shape, FORCE_PART, 0, 0), put(fitted, shape, ENERGY_PART, 0, 0);
    for (size_t at = 0; at < count; at++) {
        const table *owner = tables[at].owner;
        const kiwicha_lj_scaled_curve *c = &owner->scaled;
        if (has_rows(&tables[at])) row = write_rows(&tables[at], row, fitted);
        const uint64_t cutoff = (uint64_t)ldexp(c->most_square, LIMITS_CUTOFF_BITS);
        const uint64_t floor = (uint64_t)ldexp(c->least_square, LIMITS_FLOOR_BITS);
        put(fitted, shape, LIMITS_PART, at, cutoff << LIMITS_CUTOFF_AT | floor << LIMITS_FLOOR_AT);
        fitted->floors[at] = sqrt(c->least_square) * c->reach;
        for (int octave = 0; octave < OCTAVES; octave++)
            if (kiwicha_lj_rows_needed(c, octave, 0).count)
                put(fitted, shape, OCTAVE_PART, at * OCTAVES + (size_t)octave, owner->entries[octave]);
    }
}

static kiwicha_status prepare(table *t, kiwicha_lj_fitted *fitted, kiwicha_lj_report *report) {
    kiwicha_lj_scaled_curve *c = &t->scaled;
    if (c->curve->cutoff == 0) return KIWICHA_OK;
    TRY(kiwicha_lj_check_curve(c->curve, report));
    const double cutoff = fmin(c->curve->cutoff / c->reach, 1) - ldexp(KIWICHA_LJ_CUTOFF_MARGIN, -c->shape->position_fraction);
    c->most_square = ldexp(floor(ldexp(pow(fmax(cutoff, 0), 2), LIMITS_CUTOFF_BITS)), -LIMITS_CUTOFF_BITS);
    if (!has_rows(t)) return KIWICHA_OK;
    double unused;
    if (c->curve->shift && c->curve->cutoff < INFINITY) kiwicha_lj_evaluate(c->curve, 1, &c->curve->cutoff, &c->offset, &unused);
    TRY(find_floor(t, fitted, report));
    return check_followed(t, report);
}

static kiwicha_status fit_all(const kiwicha_lj_scaled_curve *common, table *tables, size_t count, kiwicha_lj_fitted *fitted,
                              kiwicha_lj_report *report) {
    for (size_t at = 0; at < count; at++) {
        table *t = &tables[at];
        t->scaled = *common, t->scaled.curve += at, t->owner = tables;
        while (t->owner < t && !kiwicha_lj_same_curve(t->owner->scaled.curve, t->scaled.curve)) t->owner++;
        if (t->owner == t) TRY(prepare(t, fitted, report));
    }
    TRY(share_rows(common->shape, tables, count, fitted, report));
    write_tables(common->shape, tables, count, fitted);
    return KIWICHA_OK;
}

kiwicha_status kiwicha_lj_fit(const kiwicha_lj_table_shape *shape, const kiwicha_lj_curve *curves, size_t count,
                              double reach, double force_unit, kiwicha_lj_fitted *fitted, kiwicha_lj_report *report) {
    *fitted = (kiwicha_lj_fitted){.energy_unit = ldexp(force_unit * reach, -shape->energy_shift)};
    const kiwicha_lj_scaled_curve common = {shape, curves, reach, {force_unit, fitted->energy_unit}, 0, 0, 0};
    table *tables = calloc(count + 1, sizeof *tables);
    fitted->writes = calloc(count * (OCTAVES + 1) + 2 * (size_t)shape->rows, sizeof *fitted->writes);
    fitted->floors = calloc(count + 1, sizeof *fitted->floors);
    const kiwicha_status status =
        tables && fitted->writes && fitted->floors ? fit_all(&common, tables, count, fitted, report) : KIWICHA_NO_MEMORY;
    free(tables);
    return status;
}

void kiwicha_lj_free_fit(kiwicha_lj_fitted *fitted) {
    free(fitted->writes), free(fitted->floors);
    fitted->writes = NULL, fitted->floors = NULL, fitted->count = 0;
}
