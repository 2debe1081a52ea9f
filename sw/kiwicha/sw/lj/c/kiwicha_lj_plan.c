#include "kiwicha_lj_plan.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kiwicha_try.h"

void kiwicha_lj_free_plan(kiwicha_lj_plan *plan) {
    const kiwicha_lj_room rooms[] = {
        plan->cells.room,  plan->species,     plan->scratch.along,   plan->scratch.pieces, plan->replay.current,
        plan->replay.jobs, plan->replay.runs, plan->replay.commands, plan->replay.records,
    };
    for (size_t at = 0; at < sizeof rooms / sizeof *rooms; at++) free(rooms[at].data);
    for (size_t at = 0; at <= KIWICHA_LJ_MOST_HALVINGS; at++) free(plan->scratch.homes[at].data);
}

static int is_same_system(const kiwicha_lj_plan *plan, const kiwicha_lj_grid *grid) {
    const kiwicha_lj_grid *planned = &plan->planned;
    return plan->uses && grid->count == planned->count && grid->inert == planned->inert &&
           !memcmp(grid->lattice, planned->lattice, sizeof grid->lattice) &&
           !memcmp(grid->species, planned->species, grid->count);
}

static uint32_t tag_of(const kiwicha_lj_grid *grid, uint32_t atom) { return grid->tags ? grid->tags[atom] : grid->species[atom]; }

static double squared_distance(const kiwicha_lj_current *now, const int64_t planned[3]) {
    const double x = (double)(now->x - planned[0]), y = (double)(now->y - planned[1]), z = (double)(now->z - planned[2]);
    return x * x + y * y + z * z;
}

/* Bring each atom to its image beside the place that it was planned at, as its current position. Returns how far
   the furthest has moved, or infinity for more than `limit`. */
static double follow(kiwicha_lj_plan *plan, const kiwicha_lj_grid *grid, double limit) {
    const kiwicha_lj_atom *planned = plan->cells.atoms;
    kiwicha_lj_current *now = plan->replay.current.data;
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
        now->tag = tag_of(grid, planned->number);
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
    plan->uses = plan->replay.job_count = plan->replay.run_count = plan->replay.command_count = 0;
    TRY(kiwicha_lj_grow(&plan->replay.current, grid->count * sizeof(kiwicha_lj_current)));
    TRY(kiwicha_lj_grow(&plan->species, grid->count));
    plan->planned = *grid, plan->skin = skin, plan->replay.keeps = 1, plan->made++;
    plan->planned.positions = NULL; /* the cells have them */
    plan->planned.species = memcpy(plan->species.data, grid->species, grid->count);
    TRY(kiwicha_lj_sort(&plan->cells, grid, skin));
    kiwicha_lj_current *now = plan->replay.current.data;
    for (size_t at = 0; at < plan->cells.count; at++) {
        const kiwicha_lj_atom *atom = &plan->cells.atoms[at];
        const int64_t *place = atom->position;
        now[at] = (kiwicha_lj_current){place[0], place[1], place[2], atom->number, tag_of(grid, atom->number)};
    }
    TRY(kiwicha_lj_sweep(&plan->cells, grid->point, &plan->scratch, &plan->replay));
    plan->uses = (uint64_t)plan->replay.keeps;
    return KIWICHA_OK;
}

kiwicha_status kiwicha_lj_compute(kiwicha_lj_plan *plan, const kiwicha_lj_target *target, const kiwicha_lj_grid *grid,
                                  int64_t *forces, uint8_t *marks) {
    if (!grid->count) return KIWICHA_OK;
    plan->replay.target = target, plan->replay.marks = memset(marks, 0, grid->count);
    plan->replay.forces = memset(forces, 0, 3 * grid->count * sizeof *forces);
    if (!is_same_system(plan, grid)) return plan_anew(plan, grid, 0);

    /* A skin costs cycles, so a plan gets one only where the calls so far promise that it will be used again. */
    const double moved = follow(plan, grid, (double)(plan->skin ? plan->skin : grid->skin) / 2);
    if (moved > (double)plan->skin / 2)
        return plan_anew(plan, grid, moved < INFINITY || (plan->skin && plan->uses > 1) ? grid->skin : 0);
    plan->uses++;
    return kiwicha_lj_run_again(&plan->replay);
}
