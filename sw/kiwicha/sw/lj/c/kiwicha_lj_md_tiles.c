#include "kiwicha_lj_md_tiles.h"

#include <math.h>

/* A segment costs about as much as this many atoms. */
#define SEGMENT_COST 8
/* The share of the chip that a sweep should leave free, so that loading runs ahead of pairing. */
#define ROOM_TO_LOAD 0.125

static int32_t least(int32_t a, int32_t b) { return a < b ? a : b; }

static int32_t tiles_along(const kiwicha_lj_md_axis *a) { return a->tiles ? a->tiles : 1; }

static int32_t wrapped(const kiwicha_lj_md_axis *a, int32_t place) {
    return place - (int32_t)kiwicha_lj_image(place, a->cells) * a->cells;
}

int32_t kiwicha_lj_md_tile_count(const kiwicha_lj_md_grid *grid) {
    return tiles_along(&grid->axes[0]) * tiles_along(&grid->axes[1]);
}

kiwicha_lj_md_tile kiwicha_lj_md_tile_at(const kiwicha_lj_md_grid *grid, int32_t number) {
    kiwicha_lj_md_tile t = {.pieces = 0};
    for (int axis = 0; axis < 3; axis++) {
        const kiwicha_lj_md_axis *a = &grid->axes[axis];
        const int32_t tiles = tiles_along(a), nth = number % tiles, reach = a->tiles ? a->reach : 0;
        t.own_first[axis] = a->cells * nth / tiles, t.own_end[axis] = a->cells * (nth + 1) / tiles;
        t.first[axis] = t.own_first[axis] - (a->periodic ? reach : least(reach, t.own_first[axis]));
        t.size[axis] = t.own_end[axis] + (a->periodic ? reach : least(reach, a->cells - t.own_end[axis])) - t.first[axis];
        number /= tiles;
    }
    const int32_t end = t.first[0] + t.size[0], cuts[] = {0, t.own_first[0], t.own_end[0], grid->axes[0].cells, end};
    t.cuts[0] = t.first[0];
    for (int at = 0; at < KIWICHA_LJ_MD_MOST_PIECES; at++)
        if (cuts[at] > t.cuts[t.pieces] && cuts[at] <= end) t.cuts[++t.pieces] = cuts[at];
    t.segments = t.pieces * t.size[1] * t.size[2];
    return t;
}

kiwicha_lj_md_segment kiwicha_lj_md_segment_at(const kiwicha_lj_md_grid *grid, const kiwicha_lj_md_tile *t, int32_t number) {
    const int32_t piece = number % t->pieces, row = number / t->pieces;
    kiwicha_lj_md_segment s = {.place = {t->cuts[piece], t->first[1] + row % t->size[1], t->first[2] + row / t->size[1]},
                               .cells = t->cuts[piece + 1] - t->cuts[piece],
                               .boundary = row * t->size[0] + t->cuts[piece] - t->first[0] + number,
                               .owned = 1};
    for (int axis = 0; axis < 3; axis++) {
        s.cell += wrapped(&grid->axes[axis], s.place[axis]) * grid->axes[axis].stride;
        s.owned &= s.place[axis] >= t->own_first[axis] && s.place[axis] < t->own_end[axis];
    }
    s.atoms = (int32_t)(grid->starts[s.cell + s.cells] - grid->starts[s.cell]);
    return s;
}

/* Whether the chip holds each segment together with all up to its last partner, with `spare` of it left. */
static int fits(const kiwicha_lj_md_build *build, const kiwicha_lj_md_grid *grid, double spare) {
    const kiwicha_lj_md_axis *y = &grid->axes[1];
    for (int32_t number = 0; number < kiwicha_lj_md_tile_count(grid); number++) {
        const kiwicha_lj_md_tile t = kiwicha_lj_md_tile_at(grid, number);
        const int32_t last_rows = y->periodic && !y->tiles ? t.size[1] : least(y->reach + 1, t.size[1]);
        const int32_t rows = least(grid->axes[2].reach * t.size[1] + last_rows, t.size[1] * t.size[2]);
        if (t.own_end[0] - t.own_first[0] > KIWICHA_LJ_MD_LONGEST_SEGMENT) return 0;
        if (rows * (t.size[0] + t.pieces) > (1 - spare) * MD_MOST_BOUNDARIES) return 0;
        double held = 0;
        for (int32_t at = 0; at < t.segments; at++) {
            held += kiwicha_lj_md_segment_at(grid, &t, at).atoms;
            if (at >= rows * t.pieces) held -= kiwicha_lj_md_segment_at(grid, &t, at - rows * t.pieces).atoms;
            if (grid->caution * (held + 2 * sqrt(held) + 4) > (1 - spare) * build->capacity) return 0;
        }
    }
    return 1;
}

/* Of a sweep, in atoms, if they are spread evenly. */
static double cost_of(const kiwicha_lj_md_grid *grid) {
    const double in_a_cell = (double)grid->starts[grid->cells] / grid->cells;
    const kiwicha_lj_md_tile t = kiwicha_lj_md_tile_at(grid, 0);
    double cells[2];
    for (int axis = 0; axis < 2; axis++) {
        const kiwicha_lj_md_axis *a = &grid->axes[axis];
        cells[axis] = a->cells + 2.0 * a->reach * (a->tiles && !a->periodic ? a->tiles - 1 : a->tiles);
    }
    return cells[1] * (cells[0] * in_a_cell + SEGMENT_COST * t.pieces * tiles_along(&grid->axes[0]));
}

static int choose(const kiwicha_lj_md_build *build, kiwicha_lj_md_grid *grid, double spare) {
    kiwicha_lj_md_axis *x = &grid->axes[0], *y = &grid->axes[1];
    int32_t best[2] = {0, 0};
    double lowest = INFINITY;
    for (x->tiles = 0; x->tiles <= (x->reach <= x->cells ? x->cells : 0); x->tiles += 1 + x->tiles / 8)
        for (y->tiles = 0; y->tiles <= y->cells && cost_of(grid) < lowest; y->tiles += 1 + y->tiles / 8)
            if (fits(build, grid, spare)) lowest = cost_of(grid), best[0] = x->tiles, best[1] = y->tiles;
    x->tiles = best[0], y->tiles = best[1];
    return lowest < INFINITY;
}

int kiwicha_lj_md_choose_tiles(const kiwicha_lj_md_build *build, kiwicha_lj_md_grid *grid) {
    grid->axes[2].tiles = 1;
    return choose(build, grid, ROOM_TO_LOAD) || choose(build, grid, 0);
}
