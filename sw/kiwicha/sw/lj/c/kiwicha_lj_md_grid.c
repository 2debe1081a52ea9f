#include <math.h>
#include <string.h>

#include "kiwicha_lj_md_tiles.h"
#include "kiwicha_try.h"

#define CUTOFF ldexp(1, MD_POINT)
/* In cutoffs: cells reach at least this far, and grow no wider than this for the sake of holding more atoms. */
#define LEAST_REACH 1.11
#define WIDE 2.0
/* Cells with fewer atoms leave the filters idle, and so they grow. */
#define FEW_ATOMS 9
/* Cells are sliced along the first axis while a slice keeps this many atoms, so that the filters test fewer pairs.
   More atoms then change their cell, which slows a sort through memory. */
#define RESIDENT_SLICE 8.0
#define STREAMED_SLICE 16.0
/* In cells before they are sliced: the most that an atom may stray. And in any, what the core's rounding hides. */
#define MOST_MARGIN 0.45
#define ROUNDING 0x1p-9
/* In cutoffs: the range of a stored position, and of the distance between two atoms that a lane is given. */
#define STORED_RANGE ldexp(1, MD_POSITION_BITS - MD_POINT)
enum { FINEST_DIVISION = 4, MOST_SLICES = 4 };

/* One axis of the lattice or, if it is open, of the atoms' extent with room to spread. */
typedef struct {
    const int64_t *vector;
    double basis[3], dual[3], first, extent, height;
} side;

static double along(const double direction[3], const int64_t position[3]) {
    return direction[0] * (double)position[0] + direction[1] * (double)position[1] + direction[2] * (double)position[2];
}

/* The longest first. */
static void find_sides(const kiwicha_lj_md_model *model, side sides[3]) {
    double basis[3][3], dual[3][3];
    for (int k = 0; k < 9; k++) basis[k / 3][k % 3] = (double)model->lattice[k / 3][k % 3];
    kiwicha_lj_dual(basis, dual);
    for (int axis = 0; axis < 3; axis++) {
        side s = {.vector = model->lattice[axis], .extent = 1};
        memcpy(s.basis, basis[axis], sizeof s.basis), memcpy(s.dual, dual[axis], sizeof s.dual);
        if (!kiwicha_lj_is_periodic(s.vector)) {
            double low = INFINITY, high = -INFINITY;
            for (size_t atom = 0; atom < model->count; atom++) {
                const double at = along(s.dual, model->positions + 3 * atom);
                low = fmin(low, at), high = fmax(high, at);
            }
            const double room = CUTOFF / 2 + (high - low) / 8;
            s.first = low - room, s.extent = high - low + 2 * room;
        }
        s.height = s.extent / sqrt(kiwicha_lj_dot(s.dual, s.dual)) / CUTOFF;
        int at = axis;
        for (; at && sides[at - 1].height < s.height; at--) sides[at] = sides[at - 1];
        sides[at] = s;
    }
}

/* Cut the sides into cells that are `width` cutoffs wide or more, and those into `slices`. Returns whether the chip
   has room for so many. */
static int divide(const kiwicha_lj_md_build *build, const side sides[3], double width, int slices, kiwicha_lj_md_grid *grid) {
    double total = 1;
    for (int axis = 0; axis < 3; axis++) {
        const side *s = &sides[axis];
        kiwicha_lj_md_axis *a = &grid->axes[axis];
        *a = (kiwicha_lj_md_axis){.periodic = kiwicha_lj_is_periodic(s->vector)};
        const double whole = a->periodic ? fmax(floor(s->height / width), 1) : ceil(s->height / width);
        const double stretch = a->periodic ? 1 : whole * width / s->height, own = s->height * stretch / whole;
        const double reach = ceil(LEAST_REACH / own - 1e-9), parts = axis ? 1 : slices, cells = whole * parts;
        a->cells = (int32_t)fmin(cells, 1e9), a->stride = (int32_t)fmin(total, 1e9), a->reach = (int32_t)(reach * parts);
        a->margin = fmin((reach * own - 1) / (2 * own), MOST_MARGIN) * parts - ROUNDING;
        for (int k = 0; k < 3; k++) {
            a->edge[k] = s->basis[k] * s->extent * stretch / cells, a->vector[k] = s->vector[k];
            a->across[k] = s->dual[k] / (s->extent * stretch) * cells;
        }
        total *= cells;
    }
    grid->cells = (int32_t)fmin(total, 1e9);
    const int32_t length = grid->axes[0].cells;
    const int is_one_tile = length <= KIWICHA_LJ_MD_LONGEST_SEGMENT && total + total / length <= MD_MOST_BOUNDARIES;
    return total < build->cells && (is_one_tile || !grid->resident);
}

/* Place the stored positions' zero so that no atom can stray below it. Returns whether all stay in range. */
static int anchor(const side sides[3], kiwicha_lj_md_grid *grid) {
    int fits = 1;
    for (int k = 0; k < 3; k++) {
        double corner = 0, below = CUTOFF, size = 2 * CUTOFF;
        for (int axis = 0; axis < 3; axis++) {
            const kiwicha_lj_md_axis *a = &grid->axes[axis];
            corner += sides[axis].first * sides[axis].basis[k];
            below += fabs(a->edge[k]) * (a->margin + ROUNDING) - fmin(a->edge[k], 0) * a->cells;
            size += fabs(a->edge[k]) * (a->cells + a->reach * a->periodic + 2 * (a->margin + ROUNDING));
        }
        grid->zero[k] = llrint(corner - below);
        grid->corner[k] = corner - (double)grid->zero[k];
        fits &= size < STORED_RANGE * CUTOFF;
    }
    return fits;
}

/* In cells from the grid's corner. */
static double cells_along(const kiwicha_lj_md_grid *grid, int axis, const int64_t stored[3]) {
    return along(grid->axes[axis].across, stored) - kiwicha_lj_dot(grid->axes[axis].across, grid->corner);
}

void kiwicha_lj_md_wrap(const kiwicha_lj_md_grid *grid, const int64_t position[3], int64_t stored[3]) {
    for (int k = 0; k < 3; k++) stored[k] = position[k] - grid->zero[k];
    for (int axis = 0; axis < 3; axis++) {
        const kiwicha_lj_md_axis *a = &grid->axes[axis];
        const int64_t image = a->periodic ? (int64_t)floor(cells_along(grid, axis, stored) / a->cells) : 0;
        for (int k = 0; k < 3; k++) stored[k] -= image * a->vector[k];
    }
}

/* Fill the grid's `starts`. Returns how many atoms share the cell of the typical atom. */
static double count_atoms(const kiwicha_lj_md_model *model, kiwicha_lj_md_grid *grid) {
    double typical = 0;
    memset(grid->starts, 0, (size_t)(grid->cells + 1) * sizeof *grid->starts);
    for (size_t atom = 0; atom < model->count; atom++) {
        int64_t stored[3], cell = 0;
        kiwicha_lj_md_wrap(grid, model->positions + 3 * atom, stored);
        for (int axis = 0; axis < 3; axis++)
            cell += (int64_t)fmin(fmax(cells_along(grid, axis, stored), 0), grid->axes[axis].cells - 1) * grid->axes[axis].stride;
        grid->starts[cell + 1]++;
    }
    for (int32_t cell = 0; cell < grid->cells; cell++) {
        typical += pow(grid->starts[cell + 1], 2) / (double)model->count;
        grid->starts[cell + 1] += grid->starts[cell];
    }
    return typical;
}

/* Whether these cells serve. If they do, the grid is complete. */
static int try_cells(const kiwicha_lj_md_build *build, const kiwicha_lj_md_model *model, const side sides[3], double width,
                     int slices, kiwicha_lj_md_grid *grid) {
    if (!divide(build, sides, width, slices, grid) || !anchor(sides, grid)) return 0;
    count_atoms(model, grid);
    return grid->resident || kiwicha_lj_md_choose_tiles(build, grid);
}

kiwicha_status kiwicha_lj_md_lay_out(const kiwicha_lj_md_build *build, const kiwicha_lj_md_model *model,
                                     kiwicha_lj_md_grid *grid, kiwicha_lj_report *report) {
    side sides[3];
    find_sides(model, sides);
    grid->resident = model->count <= (size_t)build->capacity;
    if (!grid->resident) {
        /* A sweep along the longest side has the smallest layers. */
        const side longest = sides[0];
        sides[0] = sides[1], sides[1] = sides[2], sides[2] = longest;
    }

    double narrowest = LEAST_REACH;
    while (!divide(build, sides, narrowest, 1, grid)) narrowest *= 1.05;
    if (grid->axes[0].reach > KIWICHA_LJ_MD_LONGEST_SEGMENT) REFUSE_THIN_CELL();
    if (!anchor(sides, grid))
        REFUSE("the atoms or the cell span too many cutoffs for lj-md, whose limit is about 400; use lj-engine");

    double width = narrowest, typical;
    while ((typical = count_atoms(model, grid)) < FEW_ATOMS && width < WIDE && grid->cells > 1) {
        divide(build, sides, width *= 1.1, 1, grid);
        anchor(sides, grid);
    }
    const double slices = grid->axes[0].reach > 1 ? 1 : typical / (grid->resident ? RESIDENT_SLICE : STREAMED_SLICE);
    for (int count = (int)fmax(fmin(slices, MOST_SLICES), 1); count; count--)
        if (try_cells(build, model, sides, width, count, grid)) return KIWICHA_OK;
    /* Finer cells bring fewer atoms with them that are out of reach. */
    for (int division = 1; division <= FINEST_DIVISION; division++)
        if (try_cells(build, model, sides, narrowest / division, 1, grid)) return KIWICHA_OK;
    REFUSE("more atoms lie within reach of one than the %d that this lj-md holds; shorten the cutoff, shrink the empty "
           "space, raise its capacity, or use lj-engine", build->capacity);
}
