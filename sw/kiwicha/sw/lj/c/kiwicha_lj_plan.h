/* Private to the library: the jobs that compute a configuration, kept from call to call.

   A plan lists each job's commands, and the runs of sorted atoms that it copies. Its cells reach a skin further than
   the cutoff, so it holds every pair until some atom has moved half a skin. Until then a call only gathers the
   positions into the copies, and adds the copies' forces up. */
#ifndef KIWICHA_LJ_PLAN_H
#define KIWICHA_LJ_PLAN_H

#include "kiwicha_lj_cells.h"

enum { KIWICHA_LJ_BLOCK = 32, KIWICHA_LJ_LEAST_MEMORY = 8192 };
/* The marks on an atom's force. */
enum { KIWICHA_LJ_TOO_CLOSE = 1, KIWICHA_LJ_OVERFLOW = 2 };

/* A core, and how to run a job on it. Anything but KIWICHA_OK from `run` ends the call, and the results of
   that job count only with KIWICHA_OUT_OF_RANGE. `done` is the share of the atoms that the job completes.
   `run` points `results` at memory of its own, which must last until it is next called. */
typedef struct {
    int32_t pipelines, window, coordinate_bytes, record_bytes, result_bytes;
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

enum { KIWICHA_LJ_MOST_HALVINGS = 3 * 64 };

typedef struct {
    uint64_t made; /* how many plans there have been */
    /* The call under way. */
    const kiwicha_lj_target *target;
    const kiwicha_lj_grid *grid;
    int64_t *forces;
    uint8_t *marks;
    /* What was planned for, and how many calls it has served. */
    kiwicha_lj_grid planned;
    int64_t skin;
    uint64_t uses;
    kiwicha_lj_cells cells;
    size_t job_count, run_count, command_count;
    int keeps;
    struct {
        kiwicha_lj_room species, current, jobs, runs, commands, records, along, pieces;
        kiwicha_lj_room homes[KIWICHA_LJ_MOST_HALVINGS + 1];
    } rooms;
} kiwicha_lj_plan;

/* An empty plan, for one target; or NULL. */
kiwicha_lj_plan *kiwicha_lj_new_plan(void);
void kiwicha_lj_free_plan(kiwicha_lj_plan *plan);

/* Put all forces of a configuration into `forces` (count x 3), and all marks into `marks`, in as many jobs as
   that takes. Time and memory grow with the atoms. */
kiwicha_status kiwicha_lj_compute(kiwicha_lj_plan *plan, const kiwicha_lj_target *target, const kiwicha_lj_grid *grid,
                                  int64_t *forces, uint8_t *marks);

/* The planner proper, which cuts the plan's cells into jobs. */
kiwicha_status kiwicha_lj_sweep(kiwicha_lj_plan *plan);
/* It calls this for each job, whose runs and commands follow those that the plan holds. */
kiwicha_status kiwicha_lj_add_job(kiwicha_lj_plan *plan, size_t runs, size_t atoms, size_t commands, double done);

static inline size_t kiwicha_lj_blocks(size_t items) { return (items + KIWICHA_LJ_BLOCK - 1) / KIWICHA_LJ_BLOCK; }

#endif
