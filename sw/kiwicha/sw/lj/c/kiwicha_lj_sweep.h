/* Private to the library: the planner proper, which cuts sorted atoms into jobs. */
#ifndef KIWICHA_LJ_SWEEP_H
#define KIWICHA_LJ_SWEEP_H

#include "kiwicha_lj_replay.h"

enum { KIWICHA_LJ_MOST_HALVINGS = 3 * 64 };

/* Its working memory, which is the caller's to keep and to free. */
typedef struct {
    kiwicha_lj_room along, pieces, homes[KIWICHA_LJ_MOST_HALVINGS + 1];
} kiwicha_lj_scratch;

/* Add each job to `replay`, which runs it. The cutoff is 2^point. */
kiwicha_status kiwicha_lj_sweep(const kiwicha_lj_cells *cells, int32_t point, kiwicha_lj_scratch *scratch,
                                kiwicha_lj_replay *replay);

#endif
