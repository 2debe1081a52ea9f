/* Private to the library: finished jobs. Each is its commands, and the runs of sorted atoms that it copies.

   To run one is to gather the atoms' current positions into the copies, and to add the copies' forces up. */
#ifndef KIWICHA_LJ_REPLAY_H
#define KIWICHA_LJ_REPLAY_H

#include "kiwicha_lj_cells.h"
#include "kiwicha_lj_layout.h"

/* The marks on an atom's force. */
enum { KIWICHA_LJ_TOO_CLOSE = 1 << RESULT_TOO_CLOSE_AT, KIWICHA_LJ_OVERFLOW = 1 << RESULT_OVERFLOW_AT };

typedef struct {
    int32_t pipelines, window, coordinate_bytes, record_bytes, result_bytes;
    int32_t span; /* coordinates go up to twice so many cutoffs */
    int32_t by_corner; /* fewer copies and more home atoms, for pipelines that outrun the memory */
} kiwicha_lj_shape;

/* A core, and how to run a job on it. Anything but KIWICHA_OK from `run` ends the call, and the results of
   that job count only with KIWICHA_OUT_OF_RANGE. `done` is the share of the atoms that the job completes.
   `run` points `results` at memory of its own, which must last until it is next called. */
typedef struct {
    kiwicha_lj_shape shape;
    uint64_t memory_bytes; /* for the three banks together */
    void *context;
    kiwicha_status (*run)(void *context, const void *atoms, uint32_t atom_blocks, const void *commands,
                          uint32_t command_blocks, const void **results, double done);
} kiwicha_lj_target;

/* Atoms that follow one another in the cells and in a job, and are moved by one offset on the way. */
typedef struct {
    int64_t offset[3];
    uint32_t first, count;
} kiwicha_lj_run;

/* Where an atom is in the call under way. They lie in the order of the cells' atoms. */
typedef struct {
    int64_t x, y, z;
    uint32_t number, tag;
} kiwicha_lj_current;

typedef struct {
    /* The call under way. */
    const kiwicha_lj_target *target;
    int64_t *forces;
    uint8_t *marks;
    size_t job_count, run_count, command_count;
    int keeps; /* all jobs so far are still here */
    kiwicha_lj_room current, jobs, runs, commands, records;
} kiwicha_lj_replay;

/* Run a new job, whose runs and commands follow those that `replay` holds, and keep it. */
kiwicha_status kiwicha_lj_add_job(kiwicha_lj_replay *replay, size_t runs, size_t atoms, size_t commands, double done);
/* Run all that were kept. */
kiwicha_status kiwicha_lj_run_again(kiwicha_lj_replay *replay);

static inline size_t kiwicha_lj_blocks(size_t items) { return (items + BLOCK - 1) / BLOCK; }

#endif
