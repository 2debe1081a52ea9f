/* Lennard-Jones forces in one call, on the lj-engine that kiwicha_lj_engine_config.h describes. */
#ifndef KIWICHA_LJ_ENGINE_H
#define KIWICHA_LJ_ENGINE_H

#include "kiwicha.h"
#include "kiwicha_lj_engine_config.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kiwicha_lj_engine kiwicha_lj_engine;

/* Atoms and their potential, in any consistent units. Members left at zero mean what they seem to. */
typedef struct {
    size_t atoms;
    const double *positions; /* atoms x 3; they may lie outside the cell */
    const int32_t *species;  /* of each atom; NULL if there is one */
    double cell[3][3];       /* a vector in each row; those of open axes are not read */
    int32_t periodic[3];
    int32_t species_count;                  /* 0 stands for 1 */
    const double *epsilon, *sigma, *cutoff; /* symmetric, species_count x species_count */
    int32_t shift;                          /* shift each pair's energy to zero at its cutoff */
    int32_t first_number;                   /* of the first species, and of the first atom in a report */
} kiwicha_lj_system;

typedef struct {
    double energy;
    double virial[3][3]; /* the sum over pairs of the outer product of r and f */
    uint64_t pairs, cycles;
    int64_t atoms[2];  /* those that an error is about, or -1 */
    uint32_t errors;   /* the core's KIWICHA_LJ_ENGINE_ERRORS_* flags */
    char message[200]; /* the cause of any status but KIWICHA_OK */
} kiwicha_lj_report;

/* On success the engine takes the transport over, and closes it when it is closed itself. */
kiwicha_status kiwicha_lj_engine_open(kiwicha_lj_engine **engine, const kiwicha_transport *transport);
void kiwicha_lj_engine_close(kiwicha_lj_engine *engine);

/* Fill `forces` (atoms x 3) and `report`. After an error `forces` is as it was. KIWICHA_OUT_OF_RANGE means that
   atoms are too close for the number format, and the report names them. */
kiwicha_status kiwicha_lj_engine_forces(kiwicha_lj_engine *engine, const kiwicha_lj_system *system,
                                        double *forces, kiwicha_lj_report *report);

#ifdef __cplusplus
}
#endif
#endif
