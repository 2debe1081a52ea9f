/* Private to the library: the jobs that compute a configuration, kept from call to call.

   A plan's cells reach a skin further than the cutoff, so its jobs hold every pair until some atom has moved half
   a skin. Until then a call only runs them again. */
#ifndef KIWICHA_LJ_PLAN_H
#define KIWICHA_LJ_PLAN_H

#include "kiwicha_lj_sweep.h"

enum { KIWICHA_LJ_LEAST_MEMORY = 8192 };

/* It begins as zeros, and serves one target. */
typedef struct {
    uint64_t made; /* how many plans there have been */
    /* What was planned for, and how many calls it has served. */
    kiwicha_lj_grid planned;
    int64_t skin;
    uint64_t uses;
    kiwicha_lj_cells cells;
    kiwicha_lj_room species;
    kiwicha_lj_scratch scratch;
    kiwicha_lj_replay replay;
} kiwicha_lj_plan;

void kiwicha_lj_free_plan(kiwicha_lj_plan *plan);

/* Put all forces of a configuration into `forces` (count x 3), and all marks into `marks`, in as many jobs as
   that takes. Time and memory grow with the atoms. */
kiwicha_status kiwicha_lj_compute(kiwicha_lj_plan *plan, const kiwicha_lj_target *target, const kiwicha_lj_grid *grid,
                                  int64_t *forces, uint8_t *marks);

#endif
