/* Private to the library: a moving system as lj-md's integers. Python's reference calls this too.

   No integer depends on where other atoms are, so a state that was read back encodes as itself. */
#ifndef KIWICHA_LJ_MD_MODEL_H
#define KIWICHA_LJ_MD_MODEL_H

#include "kiwicha_lj_md.h"
#include "kiwicha_lj_units.h"

enum { KIWICHA_LJ_MD_MOST_ATOMS = 1 << POSITION_NUMBER_BITS, KIWICHA_LJ_MD_POINT = 26, KIWICHA_LJ_MD_TOTALS = 8, KIWICHA_LJ_MD_WORDS = 3 };

typedef struct {
    size_t count;
    int64_t *positions, *momenta; /* count x 3; positions are not wrapped */
    uint8_t *species;
    int64_t lattice[3][3]; /* the shortest vectors, and a row of zeros for an open axis */
    uint64_t drift[KIWICHA_LJ_MOST_SPECIES], noise[KIWICHA_LJ_MOST_SPECIES];
    uint32_t friction, move_limit, seed, step, still_axes;
    double momentum_unit, volume;
    kiwicha_lj_potential potential;
} kiwicha_lj_md_model;

/* The model's three arrays are the caller's, and must have room for the system's atoms. */
kiwicha_status kiwicha_lj_md_encode(const kiwicha_lj_format *format, const kiwicha_lj_system *system,
                                    const kiwicha_lj_dynamics *dynamics, kiwicha_lj_md_model *model,
                                    kiwicha_lj_report *report);

/* From the core's totals, each in words of 32 bits. Leaves the sample's counts alone. */
void kiwicha_lj_md_decode(const kiwicha_lj_md_model *model, int64_t totals[KIWICHA_LJ_MD_TOTALS][KIWICHA_LJ_MD_WORDS],
                          kiwicha_lj_sample *sample);

/* Say in `report` why the step after the model's could not be taken. `errors` are the core's flags. */
kiwicha_status kiwicha_lj_md_explain(const kiwicha_lj_md_model *model, uint32_t errors, kiwicha_lj_report *report);

#endif
