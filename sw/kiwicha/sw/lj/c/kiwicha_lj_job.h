/* Private to the library: fill lj-engine's banks, and add its results up over an atom's images. */
#ifndef KIWICHA_LJ_JOB_H
#define KIWICHA_LJ_JOB_H

#include "kiwicha_lj_cells.h"

enum { KIWICHA_LJ_BLOCK = 32, KIWICHA_LJ_LEAST_MEMORY = 8192 };
/* The marks on an atom's force. */
enum { KIWICHA_LJ_TOO_CLOSE = 1, KIWICHA_LJ_OVERFLOW = 2 };

/* A core, and how to run a job on it. Anything but KIWICHA_OK from `run` ends the call, and the results of
   that job count only with KIWICHA_OUT_OF_RANGE. `done` is the share of the atoms that the job completes. */
typedef struct {
    int32_t pipelines, window, coordinate_bytes, record_bytes, result_bytes;
    uint64_t memory_bytes; /* for the three banks together */
    void *context;
    kiwicha_status (*run)(void *context, const void *atoms, uint32_t atom_blocks, const void *commands,
                          uint32_t command_blocks, void *results, double done);
} kiwicha_lj_target;

/* Add all forces of a configuration to `forces` (count x 3), and all marks to `marks`, in as many jobs as
   that takes. Time and memory grow with the atoms. */
kiwicha_status kiwicha_lj_sweep(const kiwicha_lj_target *target, const kiwicha_lj_grid *grid, int64_t *forces,
                                uint8_t *marks);

typedef struct {
    const kiwicha_lj_target *target;
    int64_t *forces;
    uint8_t *marks;
    double done;
    size_t atom_count, atom_room, command_count, command_room, retired;
    uint64_t candidates; /* pairs that the filters will test */
    uint8_t *records;
    uint32_t *numbers, *commands;
    int64_t *cells; /* of each atom, along its pencil */
} kiwicha_lj_job;

/* Atoms `first` up to `end` of the endless row of a pencil, moved by `shift`. */
typedef struct {
    const kiwicha_lj_pencil *pencil;
    int64_t y, z, shift[3], first, end;
    size_t at; /* where they lie in the job */
} kiwicha_lj_piece;

/* Places `first` up to `end` in the job. */
typedef struct {
    size_t first, end;
} kiwicha_lj_span;

/* Whether an empty job has room for so many atoms and commands. */
int kiwicha_lj_fits(const kiwicha_lj_target *target, size_t atoms, size_t commands);
/* Make that room, by running the job so far if need be. */
kiwicha_status kiwicha_lj_reserve(kiwicha_lj_job *job, size_t atoms, size_t commands);
/* Append pieces that lie within 127 cutoffs of one another, and set their `at`. */
void kiwicha_lj_append(kiwicha_lj_job *job, const kiwicha_lj_cells *cells, int point, kiwicha_lj_piece *pieces,
                       size_t count);
/* Pair `homes` with the later atoms of `spans` that are within `reach` cells. This uses the spans up, and at
   most `count` + 1 commands for each home atom. */
void kiwicha_lj_pair_up(kiwicha_lj_job *job, kiwicha_lj_span homes, kiwicha_lj_span *spans, size_t count,
                        int64_t reach);
/* Retire the atoms before `end`, in at most one command. */
void kiwicha_lj_retire(kiwicha_lj_job *job, size_t end);
kiwicha_status kiwicha_lj_flush(kiwicha_lj_job *job);
void kiwicha_lj_free_job(kiwicha_lj_job *job);

enum { KIWICHA_LJ_MOST_SPANS = 32 };

#endif
