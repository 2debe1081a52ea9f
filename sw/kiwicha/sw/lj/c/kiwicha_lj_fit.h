/* Private to the library: from pair potentials to the words that load a table pipeline. Python calls this too. */
#ifndef KIWICHA_LJ_FIT_H
#define KIWICHA_LJ_FIT_H

#include "kiwicha_lj_rows.h"

/* `address` is the index and the part of a `WRITE`, the index lowest. */
typedef struct {
    uint64_t address, word;
} kiwicha_lj_write;

typedef struct {
    kiwicha_lj_write *writes;
    size_t count;
    double energy_unit;
    double error;         /* the largest RMS error of an octave, relative to the force */
    int32_t rows_wanted;  /* for an error of about 1e-5; it is also set when there are too few */
    int32_t range_bound;  /* some floor is where a force or an energy would leave its range */
    double *floors;       /* of each table: a closer pair is too close */
} kiwicha_lj_fitted;

/* Fit `curves`, one for each table. One with a cutoff of 0 is not used. `reach` is the unit of length, and no cutoff
   passes it. A force of 1 stands for `force_unit`. Refuses a curve that the rows cannot follow, and curves that need
   more rows than there are. Whatever it returns, free `fitted`. */
kiwicha_status kiwicha_lj_fit(const kiwicha_lj_table_shape *shape, const kiwicha_lj_curve *curves, size_t count,
                              double reach, double force_unit, kiwicha_lj_fitted *fitted, kiwicha_lj_report *report);
void kiwicha_lj_free_fit(kiwicha_lj_fitted *fitted);

#endif
