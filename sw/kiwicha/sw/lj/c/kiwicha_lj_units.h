/* Private to the library: from a caller's system to the engine's integers. */
#ifndef KIWICHA_LJ_UNITS_H
#define KIWICHA_LJ_UNITS_H

#include "kiwicha_lj_cells.h"
#include "kiwicha_lj_engine.h"

enum { KIWICHA_LJ_CUTOFF, KIWICHA_LJ_EPSILON, KIWICHA_LJ_SIGMA, KIWICHA_LJ_SHIFT, KIWICHA_LJ_SLOPE, KIWICHA_LJ_WORDS };

typedef struct {
    kiwicha_lj_grid grid;
    int species_count;
    uint64_t words[KIWICHA_LJ_ENGINE_SPECIES][KIWICHA_LJ_ENGINE_SPECIES][KIWICHA_LJ_WORDS];
    double length_unit, force_unit, energy_unit; /* what 1 stands for */
} kiwicha_lj_scaled;

/* `positions` and `species` become the grid's. A refusal's cause goes into `report`. */
kiwicha_status kiwicha_lj_scale(const kiwicha_lj_system *system, int64_t *positions, uint8_t *species,
                                kiwicha_lj_scaled *scaled, kiwicha_lj_report *report);

/* Write the report's message, and return `status`. */
kiwicha_status kiwicha_lj_fail(kiwicha_lj_report *report, kiwicha_status status, const char *format, ...);

#endif
