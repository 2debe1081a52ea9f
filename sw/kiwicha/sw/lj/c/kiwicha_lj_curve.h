/* Private to the library: a pair potential's values, however it was given. */
#ifndef KIWICHA_LJ_CURVE_H
#define KIWICHA_LJ_CURVE_H

#include "kiwicha_lj.h"

/* The most distances in one call of `kiwicha_lj_evaluate`. */
enum { KIWICHA_LJ_MOST_POINTS = 1024 };

/* The curve between two species, which count from 0. */
kiwicha_lj_curve kiwicha_lj_curve_of(const kiwicha_lj_system *system, int first, int second);

int kiwicha_lj_curve_acts(const kiwicha_lj_curve *curve);
int kiwicha_lj_same_curve(const kiwicha_lj_curve *a, const kiwicha_lj_curve *b);
const char *kiwicha_lj_curve_name(const kiwicha_lj_curve *curve);
/* The least distance at which it has a value. */
double kiwicha_lj_curve_inner(const kiwicha_lj_curve *curve);
kiwicha_status kiwicha_lj_check_curve(const kiwicha_lj_curve *curve, kiwicha_lj_report *report);

/* U, with no shift, and -dU/dr. */
void kiwicha_lj_evaluate(const kiwicha_lj_curve *curve, size_t count, const double *r, double *energy, double *force);

/* Forces that set the scale of checked curves, which are used up to `reach`. Each is 0 where it does not apply. */
typedef struct {
    double well;  /* the strongest pull of a well */
    double guess; /* for curves that have none */
} kiwicha_lj_scales;

kiwicha_lj_scales kiwicha_lj_survey(const kiwicha_lj_curve *curves, size_t count, double reach);
/* The first of those that applies. */
double kiwicha_lj_typical_force(const kiwicha_lj_curve *curves, size_t count);

#endif
