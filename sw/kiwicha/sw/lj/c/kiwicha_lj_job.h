/* Private to the library: plan one job of lj-engine: its copies of atoms, and its commands. */
#ifndef KIWICHA_LJ_JOB_H
#define KIWICHA_LJ_JOB_H

#include "kiwicha_lj_replay.h"

/* The job being planned. */
typedef struct {
    kiwicha_lj_replay *replay; /* which gets it */
    const kiwicha_lj_cells *sorted;
    int32_t point;
    kiwicha_lj_room *along; /* for `cells` */
    double done;
    size_t run_count, atom_count, command_count, retired;
    uint64_t candidates; /* pairs that the filters will test */
    kiwicha_lj_run *runs;
    uint32_t *commands;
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
/* Append pieces that lie within the span of one another, and set their `at`. */
void kiwicha_lj_append(kiwicha_lj_job *job, kiwicha_lj_piece *pieces, size_t count);
/* Pair `homes` with the later atoms of `spans` that are within reach, unless both lie above the cell `last`. This
   uses the spans up, and at most `count` + 1 commands for each home atom. */
void kiwicha_lj_pair_up(kiwicha_lj_job *job, kiwicha_lj_span homes, kiwicha_lj_span *spans, size_t count,
                        int64_t last);
/* Retire the atoms before `end`, in at most one command. */
void kiwicha_lj_retire(kiwicha_lj_job *job, size_t end);
/* Close the job, and hand it on to be run. */
kiwicha_status kiwicha_lj_flush(kiwicha_lj_job *job);

enum { KIWICHA_LJ_MOST_SPANS = 32 };

#endif
