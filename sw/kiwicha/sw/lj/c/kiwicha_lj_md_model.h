/* Private to the library: a moving system as lj-md's integers. Python's reference calls this too.

   No integer depends on where other atoms are, so a state that was read back encodes as itself. */
#ifndef KIWICHA_LJ_MD_MODEL_H
#define KIWICHA_LJ_MD_MODEL_H

#include "kiwicha_lj_md_tables.h"

enum { KIWICHA_LJ_MD_MOST_ATOMS = 1 << MD_NUMBER_BITS, KIWICHA_LJ_MD_TOTALS = MD_SHEAR + 1 };

typedef struct {
    size_t count;
    int64_t *positions, *momenta; /* count x 3; positions are not wrapped */
    uint8_t *species;
    int32_t species_count;
    int64_t lattice[3][3]; /* the shortest vectors, and a row of zeros for an open axis */
    double masses[KIWICHA_LJ_MOST_SPECIES];
    uint64_t drift[KIWICHA_LJ_MOST_SPECIES], noise[KIWICHA_LJ_MOST_SPECIES];
    uint32_t friction, move_limit, seed, step, still_axes;
    double length_unit, force_unit, momentum_unit, volume;
    kiwicha_lj_md_tables tables;
} kiwicha_lj_md_model;

kiwicha_status kiwicha_lj_md_open_build(kiwicha_lj_md **md, const kiwicha_transport *transport,
                                        const kiwicha_lj_md_build *build);

/* The model's three arrays are the caller's, and must have room for the system's atoms. The rest of it must be
   zeros, or an earlier model. Whatever this returns, free the model in the end. */
kiwicha_status kiwicha_lj_md_encode(const kiwicha_lj_md_build *build, const kiwicha_lj_system *system,
                                    const kiwicha_lj_dynamics *dynamics, kiwicha_lj_md_model *model,
                                    kiwicha_lj_report *report);
void kiwicha_lj_md_free_model(kiwicha_lj_md_model *model);

/* Set the noise for a temperature. A refusal changes nothing. */
kiwicha_status kiwicha_lj_md_heat(kiwicha_lj_md_model *model, double kt, kiwicha_lj_report *report);

/* From the three parts of each of the core's totals. Leaves the sample's counts alone. */
void kiwicha_lj_md_decode(const kiwicha_lj_md_model *model, int64_t totals[KIWICHA_LJ_MD_TOTALS][3],
                          kiwicha_lj_sample *sample);

/* Say in `report` why the step after the model's could not be taken. `errors` are the core's flags. */
kiwicha_status kiwicha_lj_md_explain(const kiwicha_lj_md_model *model, uint32_t errors, kiwicha_lj_report *report);

#endif
