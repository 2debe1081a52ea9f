#include "kiwicha_lj_md_grid.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kiwicha_try.h"

#define CUTOFF ldexp(1, KIWICHA_LJ_MD_POINT)
/* In cutoffs: cells reach at least this far, and grow no wider than this for the sake of holding more atoms. */
#define LEAST_REACH 1.1
#define WIDE 8.0
/* Cells with fewer atoms make bursts too short, and so they grow. */
#define FEW_ATOMS 9
/* In cells: the most that an atom may stray, and what the core's rounding can hide of that. */
#define MOST_MARGIN 0.45
#define ROUNDING 0x1p-9
/* In cutoffs: the range of a stored position, and of the distance between two atoms that a pipeline is given. */
#define STORED_RANGE 512
#define PAIR_RANGE 62
enum { FINEST_DIVISION = 8 };

/* The lattice or, along an open axis, the atoms' extent with room to spread. */
typedef struct {
    double basis[3][3], dual[3][3], first[3], extent[3];
} frame;

typedef struct {
    double fullest, typical;
} filling;

static double along(const double direction[3], const int64_t position[3]) {
    return direction[0] * (double)position[0] + direction[1] * (double)position[1] + direction[2] * (double)position[2];
}

static void find_frame(const kiwicha_lj_md_model *model, frame *f) {
    for (int k = 0; k < 9; k++) f->basis[k / 3][k % 3] = (double)model->lattice[k / 3][k % 3];
    kiwicha_lj_dual(f->basis, f->dual);
    for (int axis = 0; axis < 3; axis++) {
        double low = INFINITY, high = -INFINITY;
        f->first[axis] = 0, f->extent[axis] = 1;
        if (kiwicha_lj_is_periodic(model->lattice[axis])) continue;
        for (size_t atom = 0; atom < model->count; atom++) {
            const double at = along(f->dual[axis], model->positions + 3 * atom);
            low = fmin(low, at), high = fmax(high, at);
        }
        const double room = CUTOFF / 2 + (high - low) / 8;
        f->first[axis] = low - room, f->extent[axis] = high - low + 2 * room;
    }
}

/* Cut the frame into cells that are `width` cutoffs wide or more. Returns how many there are. */
static double divide(const kiwicha_lj_md_model *model, const frame *f, double width, kiwicha_lj_md_grid *grid) {
    double total = 1;
    for (int axis = 0; axis < 3; axis++) {
        kiwicha_lj_md_axis *a = &grid->axes[axis];
        a->periodic = kiwicha_lj_is_periodic(model->lattice[axis]);
        const double height = f->extent[axis] / sqrt(kiwicha_lj_dot(f->dual[axis], f->dual[axis])) / CUTOFF;
        const double cells = a->periodic && width < WIDE ? fmax(floor(height / width), ceil(height / WIDE)) : ceil(height / width);
        const double stretch = a->periodic ? 1 : cells * width / height, own = height * stretch / cells;
        a->cells = (int32_t)fmin(cells, 1e9), a->stride = (int32_t)fmin(total, 1e9);
        a->reach = (int32_t)ceil(LEAST_REACH / own - 1e-9);
        a->margin = fmin((a->reach * own - 1) / (2 * own), MOST_MARGIN) - ROUNDING;
        for (int k = 0; k < 3; k++) {
            a->edge[k] = f->basis[axis][k] * f->extent[axis] * stretch / cells;
            a->across[k] = f->dual[axis][k] / (f->extent[axis] * stretch) * cells;
        }
        total *= cells;
    }
    grid->cells = (int32_t)fmin(total, 1e9);
    return total;
}

/* Place the stored positions' zero so that no atom can stray below it. Returns whether all stay in range. */
static int anchor(const frame *f, kiwicha_lj_md_grid *grid) {
    int fits = 1;
    for (int k = 0; k < 3; k++) {
        double corner = 0, below = CUTOFF, size = 2 * CUTOFF, apart = 0;
        for (int axis = 0; axis < 3; axis++) {
            const kiwicha_lj_md_axis *a = &grid->axes[axis];
            corner += f->first[axis] * f->basis[axis][k];
            below += fabs(a->edge[k]) / 2 - fmin(a->edge[k], 0) * a->cells;
            size += fabs(a->edge[k]) * (a->cells + 1), apart += fabs(a->edge[k]) * (a->reach + 1 + 2 * MOST_MARGIN);
        }
        grid->zero[k] = llrint(corner - below);
        grid->corner[k] = corner - (double)grid->zero[k];
        fits &= size < STORED_RANGE * CUTOFF && apart < PAIR_RANGE * CUTOFF;
    }
    return fits;
}

/* In cells from the grid's corner. */
static double cells_along(const kiwicha_lj_md_grid *grid, int axis, const int64_t stored[3]) {
    return along(grid->axes[axis].across, stored) - kiwicha_lj_dot(grid->axes[axis].across, grid->corner);
}

void kiwicha_lj_md_wrap(const kiwicha_lj_md_model *model, const kiwicha_lj_md_grid *grid, size_t atom, int64_t stored[3],
                        int64_t image[3]) {
    for (int k = 0; k < 3; k++) stored[k] = model->positions[3 * atom + k] - grid->zero[k];
    for (int axis = 0; axis < 3; axis++) {
        image[axis] = grid->axes[axis].periodic ? (int64_t)floor(cells_along(grid, axis, stored) / grid->axes[axis].cells) : 0;
        for (int k = 0; k < 3; k++) stored[k] -= image[axis] * model->lattice[axis][k];
    }
}

static filling count_atoms(const kiwicha_lj_md_model *model, const kiwicha_lj_md_grid *grid, uint32_t *counts) {
    filling found = {0, 0};
    memset(counts, 0, (size_t)grid->cells * sizeof *counts);
    for (size_t atom = 0; atom < model->count; atom++) {
        int64_t stored[3], image[3], cell = 0;
        kiwicha_lj_md_wrap(model, grid, atom, stored, image);
        for (int axis = 0; axis < 3; axis++)
            cell += (int64_t)fmin(fmax(cells_along(grid, axis, stored), 0), grid->axes[axis].cells - 1) * grid->axes[axis].stride;
        counts[cell]++;
    }
    for (int32_t cell = 0; cell < grid->cells; cell++) {
        found.fullest = fmax(found.fullest, counts[cell]);
        found.typical += (double)counts[cell] * counts[cell] / (double)model->count;
    }
    return found;
}

static kiwicha_status choose(const kiwicha_lj_md_build *build, const kiwicha_lj_md_model *model, double caution,
                             uint32_t *counts, kiwicha_lj_md_grid *grid, kiwicha_lj_report *report) {
    /* The chip must hold any two cells. */
    const double most = fmin(build->deepest * BLOCK, build->window / 2);
    double width = LEAST_REACH, needed = 0;
    frame f;
    find_frame(model, &f);
    kiwicha_lj_md_grid good = {.cells = 0};
    for (int division = 1, forced = 0;;) {
        if (divide(model, &f, width, grid) > build->cells) {
            if (division > 1) break;
            width *= 1.05, forced = 1;
            continue;
        }
        const int fits = anchor(&f, grid);
        if (!fits && good.cells) break;
        if (!fits)
            REFUSE("the atoms or the cell span too many cutoffs for lj-md, whose limit is about %.0f; use lj-engine",
                   fmin(PAIR_RANGE / 3 * floor(cbrt(build->cells)), STORED_RANGE));
        const filling found = count_atoms(model, grid, counts);
        needed = fmin(caution * (found.fullest + 2 * sqrt(found.fullest) + 4), (double)model->count);
        if (needed > most) {
            if (good.cells || forced || ++division > FINEST_DIVISION) break;
            width = LEAST_REACH / division;
            continue;
        }
        good = *grid, good.typical = caution * found.typical;
        good.depth = (int32_t)fmin(ceil(fmin(1.25 * needed, (double)model->count) / BLOCK), build->deepest);
        if (division > 1 || found.typical >= FEW_ATOMS || width >= WIDE || grid->cells == 1) break;
        width *= 1.1;
    }
    *grid = good;
    if (good.cells) return KIWICHA_OK;
    REFUSE("a cell of lj-md would need room for %.0f atoms, and has it for %.0f; shorten the cutoff, shrink the "
           "empty space, or use lj-engine", needed, most);
}

kiwicha_status kiwicha_lj_md_lay_out(const kiwicha_lj_md_build *build, const kiwicha_lj_md_model *model, double caution,
                                     kiwicha_lj_md_grid *grid, kiwicha_lj_report *report) {
    uint32_t *counts = malloc((size_t)build->cells * sizeof *counts);
    const kiwicha_status status = counts ? choose(build, model, caution, counts, grid, report) : KIWICHA_NO_MEMORY;
    free(counts);
    return status;
}
