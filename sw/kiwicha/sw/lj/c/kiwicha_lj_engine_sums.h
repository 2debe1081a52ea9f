/* Private to the library: lj-engine's driver in the core's own integers. Python calls this too. */
#ifndef KIWICHA_LJ_ENGINE_SUMS_H
#define KIWICHA_LJ_ENGINE_SUMS_H

#include "kiwicha_lj_engine.h"
#include "kiwicha_lj_plan.h"
#include "kiwicha_lj_units.h"

enum { KIWICHA_LJ_MOST_ATOMS = 1 << 27, KIWICHA_LJ_TOTALS = 7, KIWICHA_LJ_TOTAL_WORDS = 4 };

/* What a core was built for. */
typedef struct {
    kiwicha_lj_format numbers;
    kiwicha_lj_shape shape;
    int32_t total_words;
    uint32_t fingerprint;
} kiwicha_lj_engine_build;

/* One call. It begins as zeros, but for the members down to `progress`. */
typedef struct {
    int64_t *forces; /* count x 3 */
    uint8_t *marks;
    uint64_t expected_close_pairs; /* the call ends early once there are more */
    kiwicha_status (*progress)(void *context, double done); /* after each job; may be NULL */
    /* Each total is kept in words of 32 bits with room for carries, so that its sum over the jobs is exact. */
    int64_t totals[KIWICHA_LJ_TOTALS][KIWICHA_LJ_TOTAL_WORDS];
    uint64_t pairs, close_pairs;
} kiwicha_lj_sums;

kiwicha_status kiwicha_lj_engine_open_build(kiwicha_lj_engine **engine, const kiwicha_transport *transport,
                                            const kiwicha_lj_engine_build *build);
/* Unlike closing, this leaves the transport alone. */
void kiwicha_lj_engine_free(kiwicha_lj_engine *engine);

/* Run all jobs of a configuration. `report` gets the cycles and the flags. Marked atoms are no error here. */
kiwicha_status kiwicha_lj_engine_sums(kiwicha_lj_engine *engine, const kiwicha_lj_grid *grid,
                                      const kiwicha_lj_potential *potential, kiwicha_lj_sums *sums,
                                      kiwicha_lj_report *report);

/* How many plans there have been. */
uint64_t kiwicha_lj_engine_plans(const kiwicha_lj_engine *engine);

#endif
