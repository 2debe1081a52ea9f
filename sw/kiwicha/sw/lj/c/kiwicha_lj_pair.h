/* The driver of lj-pair, for the one configuration that kiwicha_lj_pair_config.h describes. */
#ifndef KIWICHA_LJ_PAIR_H
#define KIWICHA_LJ_PAIR_H

#include "kiwicha.h"
#include "kiwicha_lj_pair_config.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kiwicha_lj_pair kiwicha_lj_pair;

typedef struct {
    kiwicha_lj_value energy;
    kiwicha_lj_value force; /* the force divided by r; positive repels */
} kiwicha_lj_result;

typedef enum { KIWICHA_LJ_DISTANCE, KIWICHA_LJ_EPSILON, KIWICHA_LJ_SIGMA, KIWICHA_LJ_RESULTS } kiwicha_lj_bank;

/* On success the core takes the transport over, and closes it when it is closed itself. */
kiwicha_status kiwicha_lj_pair_open(kiwicha_lj_pair **core, const kiwicha_transport *transport);
void kiwicha_lj_pair_close(kiwicha_lj_pair *core);

/* Any number of pairs, in as many jobs as they need. After KIWICHA_OUT_OF_RANGE all results are there too. */
kiwicha_status kiwicha_lj_pair_compute(kiwicha_lj_pair *core, size_t count, const kiwicha_lj_operand *distance,
                                       const kiwicha_lj_operand *epsilon, const kiwicha_lj_operand *sigma,
                                       kiwicha_lj_result *results);

/* The same step by step, so that the host can work between start and wait. Offsets count bytes. */
kiwicha_status kiwicha_lj_pair_write(kiwicha_lj_pair *core, kiwicha_lj_bank bank, size_t offset,
                                     const void *data, size_t bytes);
kiwicha_status kiwicha_lj_pair_start(kiwicha_lj_pair *core, size_t count);
kiwicha_status kiwicha_lj_pair_wait(kiwicha_lj_pair *core);
kiwicha_status kiwicha_lj_pair_read(kiwicha_lj_pair *core, kiwicha_lj_bank bank, size_t offset, void *data,
                                    size_t bytes);

/* Pairs that a bank holds. */
size_t kiwicha_lj_pair_capacity(const kiwicha_lj_pair *core);
/* Cycles of the last job, or of all jobs of the last compute. */
uint64_t kiwicha_lj_pair_cycles(const kiwicha_lj_pair *core);
/* The last job's KIWICHA_LJ_PAIR_ERRORS_* flags, from kiwicha_lj_pair_registers.h. */
uint32_t kiwicha_lj_pair_errors(const kiwicha_lj_pair *core);

#ifdef __cplusplus
}
#endif
#endif
