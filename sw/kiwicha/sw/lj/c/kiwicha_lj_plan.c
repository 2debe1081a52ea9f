#include "kiwicha_lj_plan.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kiwicha_try.h"

enum { MARK_BITS = 2 };
/* A plan of more bytes than this is dropped as it runs. */
#define MOST_KEPT_BYTES ((size_t)1 << 30)

typedef struct {
    size_t first_copy, copies, first_command, commands;
    double done;
} planned_job;

kiwicha_lj_plan *kiwicha_lj_new_plan(void) { return calloc(1, sizeof(kiwicha_lj_plan)); }

void kiwicha_lj_free_plan(kiwicha_lj_plan *plan) {
    if (!plan) return;
    const kiwicha_lj_room rooms[] = {
        plan->cells.room,     plan->rooms.planned, plan->rooms.species, plan->rooms.current,
        plan->rooms.jobs,     plan->rooms.copies,  plan->rooms.records, plan->rooms.results,
        plan->rooms.commands, plan->rooms.along,   plan->rooms.pieces,
    };
    for (size_t at = 0; at < sizeof rooms / sizeof *rooms; at++) free(rooms[at].data);
    for (size_t at = 0; at <= KIWICHA_LJ_MOST_HALVINGS; at++) free(plan->rooms.homes[at].data);
    free(plan);
}

static void gather(const kiwicha_lj_plan *plan, const kiwicha_lj_copy *copies, size_t count, uint8_t *record) {
    const size_t stride = (size_t)plan->target->coordinate_bytes, size = (size_t)plan->target->record_bytes;
    const int64_t *current = plan->rooms.current.data;
    /* Each field is written as 8 bytes, of which the next field replaces the spare ones. */
    for (const kiwicha_lj_copy *copy = copies; copy < copies + count; copy++, record += size) {
        const int64_t *at = current + 3 * (size_t)copy->number;
        memcpy(record, &(int64_t){at[0] + copy->offset[0]}, 8);
        memcpy(record + stride, &(int64_t){at[1] + copy->offset[1]}, 8);
        memcpy(record + 2 * stride, &(int64_t){at[2] + copy->offset[2]}, 8);
        memcpy(record + 3 * stride, &(uint64_t){copy->species}, 8);
    }
    memset(record, 0, (kiwicha_lj_blocks(count) * KIWICHA_LJ_BLOCK - count) * size);
}

static void scatter(const kiwicha_lj_plan *plan, const kiwicha_lj_copy *copies, size_t count, const int64_t *result) {
    const size_t words = (size_t)plan->target->result_bytes / 8;
    const uint64_t half = UINT64_C(1) << 62;
    int64_t *const forces = plan->forces;
    for (const kiwicha_lj_copy *copy = copies; copy < copies + count; copy++, result += words) {
        int64_t *force = forces + 3 * (size_t)copy->number;
        uint8_t marks = (uint8_t)(result[0] & ((1 << MARK_BITS) - 1));
        if ((((uint64_t)force[0] + half) | ((uint64_t)force[1] + half) | ((uint64_t)force[2] + half)) >> 63)
            marks |= KIWICHA_LJ_OVERFLOW;
        else force[0] += result[0] >> MARK_BITS, force[1] += result[1] >> MARK_BITS, force[2] += result[2] >> MARK_BITS;
        if (marks) plan->marks[copy->number] |= marks;
    }
}

static kiwicha_status run(kiwicha_lj_plan *plan, const planned_job *job) {
    const kiwicha_lj_target *target = plan->target;
    const kiwicha_lj_copy *copies = (kiwicha_lj_copy *)plan->rooms.copies.data + job->first_copy;
    const uint32_t *commands = (uint32_t *)plan->rooms.commands.data + job->first_command;
    const size_t blocks = kiwicha_lj_blocks(job->copies);
    TRY(kiwicha_lj_grow(&plan->rooms.records, blocks * KIWICHA_LJ_BLOCK * (size_t)target->record_bytes + 8));
    TRY(kiwicha_lj_grow(&plan->rooms.results, blocks * KIWICHA_LJ_BLOCK * (size_t)target->result_bytes));
    gather(plan, copies, job->copies, plan->rooms.records.data);
    const kiwicha_status status = target->run(target->context, plan->rooms.records.data, (uint32_t)blocks, commands,
                                              (uint32_t)kiwicha_lj_blocks(job->commands), plan->rooms.results.data, job->done);
    if (status == KIWICHA_OK || status == KIWICHA_OUT_OF_RANGE) scatter(plan, copies, job->copies, plan->rooms.results.data);
    return status;
}

kiwicha_status kiwicha_lj_add_job(kiwicha_lj_plan *plan, size_t copies, size_t commands, double done) {
    const planned_job job = {plan->copy_count, copies, plan->command_count, commands, done};
    TRY(run(plan, &job));
    plan->copy_count += copies, plan->command_count += commands;
    if (plan->copy_count * sizeof(kiwicha_lj_copy) + plan->command_count * 4 > MOST_KEPT_BYTES) plan->keeps = 0;
    if (!plan->keeps) plan->job_count = plan->copy_count = plan->command_count = 0;
    TRY(kiwicha_lj_grow(&plan->rooms.jobs, (plan->job_count + 1) * sizeof job));
    ((planned_job *)plan->rooms.jobs.data)[plan->job_count++] = job;
    return KIWICHA_OK;
}

static int is_same_system(const kiwicha_lj_plan *plan, const kiwicha_lj_grid *grid) {
    const kiwicha_lj_grid *planned = &plan->planned;
    return plan->uses && grid->count == planned->count && grid->inert == planned->inert &&
           !memcmp(grid->lattice, planned->lattice, sizeof grid->lattice) &&
           !memcmp(grid->species, planned->species, grid->count);
}

/* Bring each atom to its image beside the place that it was planned at, as its current position. Returns how far
   the furthest has moved, or infinity for more than `limit`. */
static double follow(kiwicha_lj_plan *plan, const kiwicha_lj_grid *grid, double limit) {
    const int64_t *planned = plan->planned.positions;
    int64_t *current = plan->rooms.current.data, lattice[3][3], origin[3];
    double basis[3][3], dual[3][3], furthest = 0;
    memcpy(lattice, grid->lattice, sizeof lattice);
    kiwicha_lj_reduce(lattice, basis, dual);
    for (int k = 0; k < 3; k++) {
        if (!(fabs(grid->origin[k] - plan->planned.origin[k]) < 0x1p60)) return INFINITY;
        origin[k] = (int64_t)(grid->origin[k] - plan->planned.origin[k]);
    }
    for (size_t atom = 0; atom < grid->count; atom++, planned += 3, current += 3) {
        double moved[3];
        for (int k = 0; k < 3; k++) {
            current[k] = grid->positions[3 * atom + k] + origin[k];
            moved[k] = (double)(current[k] - planned[k]);
        }
        double squared = kiwicha_lj_dot(moved, moved);
        if (squared <= furthest || grid->inert >> grid->species[atom] & 1) continue;
        if (squared > limit * limit) {
            for (int axis = 0; axis < 3; axis++) {
                const int64_t image = kiwicha_lj_is_periodic(lattice[axis]) ? llrint(kiwicha_lj_dot(dual[axis], moved)) : 0;
                for (int k = 0; k < 3; k++) current[k] -= image * lattice[axis][k];
            }
            for (int k = 0; k < 3; k++) moved[k] = (double)(current[k] - planned[k]);
            squared = kiwicha_lj_dot(moved, moved);
            if (squared > limit * limit) return INFINITY;
        }
        if (squared > furthest) furthest = squared;
    }
    return sqrt(furthest);
}

static kiwicha_status plan_anew(kiwicha_lj_plan *plan, const kiwicha_lj_grid *grid, int64_t skin) {
    const size_t bytes = 3 * grid->count * sizeof *grid->positions;
    plan->uses = plan->job_count = plan->copy_count = plan->command_count = 0;
    TRY(kiwicha_lj_grow(&plan->rooms.planned, bytes));
    TRY(kiwicha_lj_grow(&plan->rooms.current, bytes));
    TRY(kiwicha_lj_grow(&plan->rooms.species, grid->count));
    plan->planned = *grid, plan->skin = skin, plan->keeps = 1, plan->made++;
    plan->planned.positions = memcpy(plan->rooms.planned.data, grid->positions, bytes);
    plan->planned.species = memcpy(plan->rooms.species.data, grid->species, grid->count);
    memcpy(plan->rooms.current.data, grid->positions, bytes);
    TRY(kiwicha_lj_sort(&plan->cells, grid, skin));
    TRY(kiwicha_lj_sweep(plan));
    plan->uses = (uint64_t)plan->keeps;
    return KIWICHA_OK;
}

kiwicha_status kiwicha_lj_compute(kiwicha_lj_plan *plan, const kiwicha_lj_target *target, const kiwicha_lj_grid *grid,
                                  int64_t *forces, uint8_t *marks) {
    if (target->memory_bytes < KIWICHA_LJ_LEAST_MEMORY) return KIWICHA_NO_MEMORY;
    if (!grid->count) return KIWICHA_OK;
    plan->target = target, plan->grid = grid;
    plan->forces = memset(forces, 0, 3 * grid->count * sizeof *forces), plan->marks = memset(marks, 0, grid->count);
    if (!is_same_system(plan, grid)) return plan_anew(plan, grid, 0);

    /* A skin costs cycles, so a plan gets one only where the calls so far promise that it will be used again. */
    const double moved = follow(plan, grid, (double)(plan->skin ? plan->skin : grid->skin) / 2);
    if (moved > (double)plan->skin / 2)
        return plan_anew(plan, grid, moved < INFINITY || (plan->skin && plan->uses > 1) ? grid->skin : 0);
    plan->uses++;
    for (size_t job = 0; job < plan->job_count; job++) TRY(run(plan, (planned_job *)plan->rooms.jobs.data + job));
    return KIWICHA_OK;
}
