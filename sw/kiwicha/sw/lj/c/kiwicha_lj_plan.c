#include "kiwicha_lj_plan.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kiwicha_try.h"

enum { MARK_BITS = 2 };
/* A plan of more bytes than this is dropped as it runs. */
#define MOST_KEPT_BYTES ((size_t)1 << 30)

typedef struct {
    size_t first_run, runs, atoms, first_command, commands;
    double done;
} planned_job;

/* Where an atom is in the call under way. They lie in the order of the cells' atoms. */
typedef struct {
    int64_t x, y, z;
    uint32_t number, species;
} current_atom;

kiwicha_lj_plan *kiwicha_lj_new_plan(void) { return calloc(1, sizeof(kiwicha_lj_plan)); }

void kiwicha_lj_free_plan(kiwicha_lj_plan *plan) {
    if (!plan) return;
    const kiwicha_lj_room rooms[] = {
        plan->cells.room,    plan->rooms.species,  plan->rooms.current, plan->rooms.jobs,   plan->rooms.runs,
        plan->rooms.records, plan->rooms.commands, plan->rooms.along,   plan->rooms.pieces,
    };
    for (size_t at = 0; at < sizeof rooms / sizeof *rooms; at++) free(rooms[at].data);
    for (size_t at = 0; at <= KIWICHA_LJ_MOST_HALVINGS; at++) free(plan->rooms.homes[at].data);
    free(plan);
}

static void gather(const kiwicha_lj_plan *plan, const planned_job *job, uint8_t *record) {
    const size_t stride = (size_t)plan->target->coordinate_bytes, size = (size_t)plan->target->record_bytes;
    const kiwicha_lj_run *runs = (kiwicha_lj_run *)plan->rooms.runs.data + job->first_run;
    for (size_t at = 0; at < job->runs; at++) {
        const kiwicha_lj_run run = runs[at];
        const current_atom *atom = (current_atom *)plan->rooms.current.data + run.first;
        /* Each field is written as 8 bytes, of which the next field replaces the spare ones. */
        for (const current_atom *const end = atom + run.count; atom < end; atom++, record += size) {
            memcpy(record, &(int64_t){atom->x + run.offset[0]}, 8);
            memcpy(record + stride, &(int64_t){atom->y + run.offset[1]}, 8);
            memcpy(record + 2 * stride, &(int64_t){atom->z + run.offset[2]}, 8);
            memcpy(record + 3 * stride, &(uint64_t){atom->species}, 8);
        }
    }
    memset(record, 0, (kiwicha_lj_blocks(job->atoms) * KIWICHA_LJ_BLOCK - job->atoms) * size);
}

static void scatter(const kiwicha_lj_plan *plan, const planned_job *job, const int64_t *result) {
    const size_t words = (size_t)plan->target->result_bytes / 8;
    const uint64_t half = UINT64_C(1) << 62;
    const kiwicha_lj_run *runs = (kiwicha_lj_run *)plan->rooms.runs.data + job->first_run;
    int64_t *const forces = plan->forces;
    for (size_t at = 0; at < job->runs; at++) {
        const current_atom *atom = (current_atom *)plan->rooms.current.data + runs[at].first;
        for (const current_atom *const end = atom + runs[at].count; atom < end; atom++, result += words) {
            int64_t *force = forces + 3 * (size_t)atom->number;
            const int64_t marks = result[0] & ((1 << MARK_BITS) - 1), x = force[0] + (result[0] >> MARK_BITS);
            const int64_t y = force[1] + (result[1] >> MARK_BITS), z = force[2] + (result[2] >> MARK_BITS);
            if (marks) plan->marks[atom->number] |= (uint8_t)marks;
            if ((((uint64_t)x + half) | ((uint64_t)y + half) | ((uint64_t)z + half)) >> 63)
                plan->marks[atom->number] |= KIWICHA_LJ_OVERFLOW;
            else force[0] = x, force[1] = y, force[2] = z;
        }
    }
}

static kiwicha_status run_job(kiwicha_lj_plan *plan, const planned_job *job) {
    const kiwicha_lj_target *target = plan->target;
    const uint32_t *commands = (uint32_t *)plan->rooms.commands.data + job->first_command;
    const size_t blocks = kiwicha_lj_blocks(job->atoms);
    const void *results = NULL;
    TRY(kiwicha_lj_grow(&plan->rooms.records, blocks * KIWICHA_LJ_BLOCK * (size_t)target->record_bytes + 8));
    gather(plan, job, plan->rooms.records.data);
    const kiwicha_status status = target->run(target->context, plan->rooms.records.data, (uint32_t)blocks, commands,
                                              (uint32_t)kiwicha_lj_blocks(job->commands), &results, job->done);
    if (results && (status == KIWICHA_OK || status == KIWICHA_OUT_OF_RANGE)) scatter(plan, job, results);
    return status;
}

kiwicha_status kiwicha_lj_add_job(kiwicha_lj_plan *plan, size_t runs, size_t atoms, size_t commands, double done) {
    const planned_job job = {plan->run_count, runs, atoms, plan->command_count, commands, done};
    TRY(run_job(plan, &job));
    plan->run_count += runs, plan->command_count += commands;
    if (plan->run_count * sizeof(kiwicha_lj_run) + plan->command_count * 4 > MOST_KEPT_BYTES) plan->keeps = 0;
    if (!plan->keeps) plan->job_count = plan->run_count = plan->command_count = 0;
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

static double squared_distance(const current_atom *now, const int64_t planned[3]) {
    const double x = (double)(now->x - planned[0]), y = (double)(now->y - planned[1]), z = (double)(now->z - planned[2]);
    return x * x + y * y + z * z;
}

/* Bring each atom to its image beside the place that it was planned at, as its current position. Returns how far
   the furthest has moved, or infinity for more than `limit`. */
static double follow(kiwicha_lj_plan *plan, const kiwicha_lj_grid *grid, double limit) {
    const kiwicha_lj_atom *planned = plan->cells.atoms;
    current_atom *now = plan->rooms.current.data;
    int64_t lattice[3][3], origin[3];
    double basis[3][3], dual[3][3], furthest = 0;
    memcpy(lattice, grid->lattice, sizeof lattice);
    kiwicha_lj_reduce(lattice, basis, dual);
    for (int k = 0; k < 3; k++) {
        if (!(fabs(grid->origin[k] - plan->planned.origin[k]) < 0x1p60)) return INFINITY;
        origin[k] = (int64_t)(grid->origin[k] - plan->planned.origin[k]);
    }
    for (size_t left = plan->cells.count; left; left--, planned++, now++) {
        const int64_t *given = grid->positions + 3 * (size_t)planned->number, *then = planned->position;
        now->x = given[0] + origin[0], now->y = given[1] + origin[1], now->z = given[2] + origin[2];
        double squared = squared_distance(now, then);
        if (squared <= furthest) continue;
        const double moved[3] = {(double)(now->x - then[0]), (double)(now->y - then[1]), (double)(now->z - then[2])};
        for (int axis = 0; axis < 3; axis++) {
            const int64_t image = kiwicha_lj_is_periodic(lattice[axis]) ? llrint(kiwicha_lj_dot(dual[axis], moved)) : 0;
            now->x -= image * lattice[axis][0], now->y -= image * lattice[axis][1], now->z -= image * lattice[axis][2];
        }
        if ((squared = squared_distance(now, then)) > limit * limit) return INFINITY;
        if (squared > furthest) furthest = squared;
    }
    return sqrt(furthest);
}

static kiwicha_status plan_anew(kiwicha_lj_plan *plan, const kiwicha_lj_grid *grid, int64_t skin) {
    plan->uses = plan->job_count = plan->run_count = plan->command_count = 0;
    TRY(kiwicha_lj_grow(&plan->rooms.current, grid->count * sizeof(current_atom)));
    TRY(kiwicha_lj_grow(&plan->rooms.species, grid->count));
    plan->planned = *grid, plan->skin = skin, plan->keeps = 1, plan->made++;
    plan->planned.positions = NULL; /* the cells have them */
    plan->planned.species = memcpy(plan->rooms.species.data, grid->species, grid->count);
    TRY(kiwicha_lj_sort(&plan->cells, grid, skin));
    current_atom *now = plan->rooms.current.data;
    for (size_t at = 0; at < plan->cells.count; at++) {
        const kiwicha_lj_atom *atom = &plan->cells.atoms[at];
        const int64_t *place = atom->position;
        now[at] = (current_atom){place[0], place[1], place[2], atom->number, grid->species[atom->number]};
    }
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
    for (size_t job = 0; job < plan->job_count; job++) TRY(run_job(plan, (planned_job *)plan->rooms.jobs.data + job));
    return KIWICHA_OK;
}
