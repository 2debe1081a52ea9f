#include "kiwicha_lj_replay.h"

#include <string.h>

#include "kiwicha_try.h"

/* Jobs of more bytes than this are dropped as they run. */
#define MOST_KEPT_BYTES ((size_t)1 << 30)

typedef struct {
    size_t first_run, runs, atoms, first_command, commands;
    double done;
} planned_job;

static void gather(const kiwicha_lj_replay *replay, const planned_job *job, uint8_t *record) {
    const size_t stride = (size_t)replay->target->shape.coordinate_bytes, size = (size_t)replay->target->shape.record_bytes;
    const kiwicha_lj_run *runs = (kiwicha_lj_run *)replay->runs.data + job->first_run;
    for (size_t at = 0; at < job->runs; at++) {
        const kiwicha_lj_run run = runs[at];
        const kiwicha_lj_current *atom = (kiwicha_lj_current *)replay->current.data + run.first;
        /* Each field is written as 8 bytes, of which the next field replaces the spare ones. */
        for (const kiwicha_lj_current *const end = atom + run.count; atom < end; atom++, record += size) {
            memcpy(record, &(int64_t){atom->x + run.offset[0]}, 8);
            memcpy(record + stride, &(int64_t){atom->y + run.offset[1]}, 8);
            memcpy(record + 2 * stride, &(int64_t){atom->z + run.offset[2]}, 8);
            memcpy(record + 3 * stride, &(uint64_t){atom->tag}, 8);
        }
    }
    memset(record, 0, (kiwicha_lj_blocks(job->atoms) * BLOCK - job->atoms) * size);
}

static void scatter(const kiwicha_lj_replay *replay, const planned_job *job, const int64_t *result) {
    const size_t words = (size_t)replay->target->shape.result_bytes / 8;
    const uint64_t half = UINT64_C(1) << 62;
    const kiwicha_lj_run *runs = (kiwicha_lj_run *)replay->runs.data + job->first_run;
    int64_t *const forces = replay->forces;
    for (size_t at = 0; at < job->runs; at++) {
        const kiwicha_lj_current *atom = (kiwicha_lj_current *)replay->current.data + runs[at].first;
        for (const kiwicha_lj_current *const end = atom + runs[at].count; atom < end; atom++, result += words) {
            int64_t *force = forces + 3 * (size_t)atom->number;
            const int64_t marks = result[0] & ((1 << RESULT_FORCE_AT) - 1), x = force[0] + (result[0] >> RESULT_FORCE_AT);
            const int64_t y = force[1] + (result[1] >> RESULT_FORCE_AT), z = force[2] + (result[2] >> RESULT_FORCE_AT);
            if (marks) replay->marks[atom->number] |= (uint8_t)marks;
            if ((((uint64_t)x + half) | ((uint64_t)y + half) | ((uint64_t)z + half)) >> 63)
                replay->marks[atom->number] |= KIWICHA_LJ_OVERFLOW;
            else force[0] = x, force[1] = y, force[2] = z;
        }
    }
}

static kiwicha_status run_job(kiwicha_lj_replay *replay, const planned_job *job) {
    const kiwicha_lj_target *target = replay->target;
    const uint32_t *commands = (uint32_t *)replay->commands.data + job->first_command;
    const size_t blocks = kiwicha_lj_blocks(job->atoms);
    const void *results = NULL;
    TRY(kiwicha_lj_grow(&replay->records, blocks * BLOCK * (size_t)target->shape.record_bytes + 8));
    gather(replay, job, replay->records.data);
    const kiwicha_status status = target->run(target->context, replay->records.data, (uint32_t)blocks, commands,
                                              (uint32_t)kiwicha_lj_blocks(job->commands), &results, job->done);
    if (results && (status == KIWICHA_OK || status == KIWICHA_OUT_OF_RANGE)) scatter(replay, job, results);
    return status;
}

kiwicha_status kiwicha_lj_add_job(kiwicha_lj_replay *replay, size_t runs, size_t atoms, size_t commands, double done) {
    const planned_job job = {replay->run_count, runs, atoms, replay->command_count, commands, done};
    TRY(run_job(replay, &job));
    replay->run_count += runs, replay->command_count += commands;
    if (replay->run_count * sizeof(kiwicha_lj_run) + replay->command_count * 4 > MOST_KEPT_BYTES) replay->keeps = 0;
    if (!replay->keeps) replay->job_count = replay->run_count = replay->command_count = 0;
    TRY(kiwicha_lj_grow(&replay->jobs, (replay->job_count + 1) * sizeof job));
    ((planned_job *)replay->jobs.data)[replay->job_count++] = job;
    return KIWICHA_OK;
}

kiwicha_status kiwicha_lj_run_again(kiwicha_lj_replay *replay) {
    for (size_t job = 0; job < replay->job_count; job++) TRY(run_job(replay, (planned_job *)replay->jobs.data + job));
    return KIWICHA_OK;
}
