/* The program that computes all forces of a grid of cells.

   The grid is cut into boxes. A box's cells are loaded in order of z, y and x, with a border of copies, and each
   meets the later half of those around it. So only a stretch of about one layer is on the chip at a time. Where
   not even that of the narrowest box fits, cells meet two by two. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kiwicha_lj_md_grid.h"
#include "kiwicha_try.h"

enum { MOST_RETIRED = (1 << INSTRUCTION_RETIRE_BITS) - 1, PAGE = BLOCK };
enum { MOST_SLOTS = 480, MOST_INSTRUCTIONS = 65535 * PAGE, LOADS_AHEAD = 6 };
/* In cutoffs: a box must fit the pipelines' coordinates. */
#define BOX_RANGE 250
/* The share of the chip that a stretch may take. The rest loads and drains meanwhile. */
#define FILL 0.8

typedef struct {
    int32_t place[3], completes;
    int64_t shift[3];
} load;

/* Slots count all loads of the program. The home atoms come first, and no span starts before them. */
typedef struct {
    int32_t slots[1 + SPANS][2];
    int32_t oldest; /* that this or any later pairing needs */
} pairing;

typedef struct {
    const kiwicha_lj_md_model *model;
    const kiwicha_lj_md_grid *grid;
    kiwicha_lj_room loads, pairings, *program;
    size_t load_count, pairing_count, count;
} writer;

/* Home cells from `first` up to `end`; all cells from `low` up to `high`, of which the first `skipped` are not needed. */
typedef struct {
    int32_t first[3], end[3], low[3], high[3], skipped, first_slot;
} box;

static int32_t least(int32_t a, int32_t b) { return a < b ? a : b; }
static int32_t most(int32_t a, int32_t b) { return a > b ? a : b; }

static box bordered(const kiwicha_lj_md_grid *grid, const int32_t first[3], const int32_t end[3]) {
    box b = {.skipped = 0};
    for (int axis = 0; axis < 3; axis++) {
        const kiwicha_lj_md_axis *a = &grid->axes[axis];
        b.first[axis] = first[axis], b.end[axis] = end[axis];
        b.low[axis] = first[axis] - (axis == 2 ? 0 : a->reach), b.high[axis] = end[axis] + a->reach;
        if (!a->periodic) b.low[axis] = most(b.low[axis], 0), b.high[axis] = least(b.high[axis], a->cells);
    }
    b.skipped = (b.first[1] - b.low[1]) * (b.high[0] - b.low[0]) + b.first[0] - b.low[0];
    return b;
}

static int32_t slot_of(const box *b, int32_t x, int32_t y, int32_t z) {
    const int32_t row = (z - b->low[2]) * (b->high[1] - b->low[1]) + y - b->low[1];
    return b->first_slot + row * (b->high[0] - b->low[0]) + x - b->low[0] - b->skipped;
}

/* Load the cell at `place`, which may be an image, so that the box's middle lies at the middle of the coordinates. */
static kiwicha_status add_load(writer *w, const box *b, const int32_t place[3]) {
    if (w->load_count >= MOST_INSTRUCTIONS) return KIWICHA_BAD_ARGUMENT;
    TRY(kiwicha_lj_grow(&w->loads, (w->load_count + 1) * sizeof(load)));
    load *l = (load *)w->loads.data + w->load_count++;
    for (int k = 0; k < 3; k++) {
        double middle = w->grid->corner[k];
        for (int axis = 0; axis < 3; axis++) middle += w->grid->axes[axis].edge[k] * (b->low[axis] + b->high[axis]) / 2;
        l->shift[k] = (INT64_C(1) << (INSTRUCTION_LOAD_SHIFT_BITS - 1)) - llrint(middle);
    }
    for (int axis = 0; axis < 3; axis++) {
        const int64_t image = kiwicha_lj_image(place[axis], w->grid->axes[axis].cells);
        l->place[axis] = place[axis] - (int32_t)image * w->grid->axes[axis].cells;
        for (int k = 0; k < 3; k++) l->shift[k] += image * w->model->lattice[axis][k];
    }
    return KIWICHA_OK;
}

/* Let the slot `home` meet those from `first` up to `end`: in the last pairing if that is its own and has room. */
static kiwicha_status add_span(writer *w, int32_t home, int32_t first, int32_t end) {
    pairing *last = w->pairing_count ? (pairing *)w->pairings.data + w->pairing_count - 1 : NULL;
    if (!last || last->slots[0][0] != home || last->slots[SPANS][1]) {
        if (w->pairing_count >= MOST_INSTRUCTIONS) return KIWICHA_BAD_ARGUMENT;
        TRY(kiwicha_lj_grow(&w->pairings, (w->pairing_count + 1) * sizeof *last));
        last = (pairing *)w->pairings.data + w->pairing_count++;
        *last = (pairing){.slots = {{home, home + 1}}};
    }
    int span = 1;
    while (last->slots[span][1]) span++;
    last->slots[span][0] = first, last->slots[span][1] = end;
    return KIWICHA_OK;
}

/* The later cells around `home`, in the layers from `near` to `far` above it. A call of `meet` for each row. */
typedef kiwicha_status (*meeting)(writer *w, const box *b, const int32_t home[3], const int32_t first[3], int32_t end);

static kiwicha_status around(writer *w, const box *b, const int32_t home[3], int32_t near, int32_t far, meeting meet) {
    const int32_t along = w->grid->axes[0].reach, aside = w->grid->axes[1].reach;
    for (int32_t z = home[2] + near; z <= home[2] + far && z < b->high[2]; z++)
        for (int32_t y = z == home[2] ? home[1] : most(home[1] - aside, b->low[1]); y <= home[1] + aside && y < b->high[1]; y++) {
            const int32_t first[3] = {y == home[1] && z == home[2] ? home[0] : most(home[0] - along, b->low[0]), y, z};
            TRY(meet(w, b, home, first, least(home[0] + along + 1, b->high[0])));
        }
    return KIWICHA_OK;
}

static kiwicha_status meet_row(writer *w, const box *b, const int32_t home[3], const int32_t first[3], int32_t end) {
    const int32_t slot = slot_of(b, first[0], first[1], first[2]);
    return add_span(w, slot_of(b, home[0], home[1], home[2]), slot, slot + end - first[0]);
}

static kiwicha_status meet_one_by_one(writer *w, const box *b, const int32_t home[3], const int32_t first[3], int32_t end) {
    for (int32_t other[3] = {first[0], first[1], first[2]}; other[0] < end; other[0]++) {
        const int32_t slot = (int32_t)w->load_count;
        TRY(add_load(w, b, home));
        if (memcmp(other, home, sizeof other)) TRY(add_load(w, b, other));
        TRY(add_span(w, slot, (int32_t)w->load_count - 1, (int32_t)w->load_count));
    }
    return KIWICHA_OK;
}

static kiwicha_status pair_layer(writer *w, const box *b, int32_t z, int32_t near, int32_t far) {
    for (int32_t home[3] = {0, b->first[1], z}; home[1] < b->end[1]; home[1]++)
        for (home[0] = b->first[0]; home[0] < b->end[0]; home[0]++) TRY(around(w, b, home, near, far, meet_row));
    return KIWICHA_OK;
}

static kiwicha_status stream(writer *w, box *b) {
    const int32_t far = w->grid->axes[2].reach;
    int32_t place[3];
    b->first_slot = (int32_t)w->load_count;
    for (place[2] = b->low[2]; place[2] < b->high[2]; place[2]++)
        for (place[1] = b->low[1]; place[1] < b->high[1]; place[1]++)
            for (place[0] = b->low[0]; place[0] < b->high[0]; place[0]++)
                if (slot_of(b, place[0], place[1], place[2]) >= b->first_slot) TRY(add_load(w, b, place));
    /* While the second layer loads, the pipelines do the pairs within the first. */
    TRY(pair_layer(w, b, b->first[2], 0, 0));
    for (int32_t z = b->first[2]; z < b->end[2]; z++) TRY(pair_layer(w, b, z, z == b->first[2], far));
    return KIWICHA_OK;
}

/* The cells that all boxes load if the grid is cut into `parts` along each axis, or infinity if they do not fit. */
static double cost(const writer *w, int32_t window, const int32_t parts[3]) {
    double size[3], reach[3], loads = 1, extent[3] = {0};
    for (int axis = 0; axis < 3; axis++) {
        const kiwicha_lj_md_axis *a = &w->grid->axes[axis];
        size[axis] = ceil((double)a->cells / parts[axis]) + (axis == 2 ? 1 : 2) * a->reach;
        if (!a->periodic) size[axis] = fmin(size[axis], a->cells);
        reach[axis] = fmin(a->reach, size[axis] - 1);
        loads *= a->cells + (axis == 2 ? 1 : 2) * a->reach * (parts[axis] - !a->periodic);
        for (int k = 0; k < 3; k++) extent[k] += fabs(a->edge[k]) * (size[axis] + 1);
    }
    const double stretch = (fmax(reach[2], 1) * size[1] + reach[1]) * size[0] + reach[0] + 1;
    const int fits = stretch < MOST_SLOTS && stretch * w->grid->typical <= FILL * window;
    return fits && fmax(fmax(extent[0], extent[1]), extent[2]) < ldexp(BOX_RANGE, KIWICHA_LJ_MD_POINT) ? loads : INFINITY;
}

static kiwicha_status sweep(writer *w, int32_t window) {
    const kiwicha_lj_md_axis *axes = w->grid->axes;
    int32_t parts[3], best[3] = {axes[0].cells, axes[1].cells, axes[2].cells}, first[3], end[3];
    double cheapest = INFINITY;
    for (parts[0] = 1; parts[0] <= axes[0].cells; parts[0]++)
        for (parts[1] = 1; parts[1] <= axes[1].cells; parts[1]++)
            for (parts[2] = 1; parts[2] <= axes[2].cells; parts[2]++) {
                const double loads = cost(w, window, parts);
                if (loads < cheapest) cheapest = loads, memcpy(best, parts, sizeof best);
            }
    for (int32_t part = 0; part < best[0] * best[1] * best[2]; part++) {
        const int32_t nth[3] = {part % best[0], part / best[0] % best[1], part / best[0] / best[1]};
        for (int axis = 0; axis < 3; axis++) {
            first[axis] = axes[axis].cells * nth[axis] / best[axis];
            end[axis] = axes[axis].cells * (nth[axis] + 1) / best[axis];
        }
        box b = bordered(w->grid, first, end);
        TRY(cheapest < INFINITY ? stream(w, &b) : around(w, &b, first, 0, axes[2].reach, meet_one_by_one));
    }
    return KIWICHA_OK;
}

static int32_t cell_of(const writer *w, const load *l) {
    return l->place[0] + l->place[1] * w->grid->axes[1].stride + l->place[2] * w->grid->axes[2].stride;
}

/* Mark each cell's last copy, and what each pairing must leave on the chip. */
static kiwicha_status look_back(writer *w) {
    uint8_t *seen = calloc((size_t)w->grid->cells, 1);
    if (!seen) return KIWICHA_NO_MEMORY;
    for (size_t at = w->load_count; at--;) {
        load *l = (load *)w->loads.data + at;
        l->completes = !seen[cell_of(w, l)], seen[cell_of(w, l)] = 1;
    }
    free(seen);
    int32_t oldest = INT32_MAX;
    for (size_t at = w->pairing_count; at--;) {
        pairing *p = (pairing *)w->pairings.data + at;
        p->oldest = oldest = least(oldest, p->slots[0][0]);
    }
    return KIWICHA_OK;
}

/* A load, a pairing, or with neither an instruction that only retires. */
static kiwicha_status emit(writer *w, const load *l, const pairing *p, int32_t retires) {
    kiwicha_lj_md_record record = {{0}};
    if (w->count >= MOST_INSTRUCTIONS) return KIWICHA_BAD_ARGUMENT;
    PACK(&record, INSTRUCTION_LOADS, 0, l != NULL);
    PACK(&record, INSTRUCTION_RETIRE, 0, retires);
    if (l) {
        PACK(&record, INSTRUCTION_LOAD_COMPLETES, 0, l->completes);
        PACK(&record, INSTRUCTION_LOAD_CELL, 0, cell_of(w, l));
        for (int axis = 0; axis < 3; axis++) PACK(&record, INSTRUCTION_LOAD_CORNER, axis, l->place[axis]);
        for (int k = 0; k < 3; k++) PACK(&record, INSTRUCTION_LOAD_SHIFT, k, l->shift[k]);
    }
    for (int each = 0; p && each < 2 * (1 + SPANS); each++) PACK(&record, INSTRUCTION_PAIR, each, p->slots[each / 2][each % 2]);
    TRY(kiwicha_lj_grow(w->program, (w->count + 1) * sizeof record));
    ((kiwicha_lj_md_record *)w->program->data)[w->count++] = record;
    return KIWICHA_OK;
}

/* Put each load well before the pairing that needs it, and retire each slot as soon as none does. */
static kiwicha_status merge(writer *w, int32_t window) {
    const load *loads = w->loads.data;
    const pairing *pairings = w->pairings.data;
    const int32_t ahead = (int32_t)fmin(window / w->grid->typical + 16, MOST_SLOTS), all = (int32_t)w->load_count;
    int32_t loaded = 0, retired = 0;
    for (size_t at = 0; at < w->pairing_count; at++) {
        int32_t needed = least(least(loaded + LOADS_AHEAD, retired + ahead), all);
        for (int span = 0; span <= SPANS; span++) needed = most(needed, pairings[at].slots[span][1]);
        while (loaded < needed) TRY(emit(w, &loads[loaded++], NULL, 0));
        const int32_t oldest = at + 1 < w->pairing_count ? pairings[at + 1].oldest : all;
        for (const pairing *p = &pairings[at]; p || retired < oldest; p = NULL) {
            /* Slots that no pairing needs may have to be loaded just to be retired. */
            const load *l = !p && loaded < least(retired + ahead, all) ? &loads[loaded++] : NULL;
            const int32_t retires = least(least(oldest, loaded) - retired, MOST_RETIRED);
            TRY(emit(w, l, p, retires));
            retired += retires;
        }
    }
    while (w->count % PAGE) TRY(emit(w, NULL, NULL, 0));
    return KIWICHA_OK;
}

kiwicha_status kiwicha_lj_md_program(const kiwicha_lj_md_build *build, const kiwicha_lj_md_model *model,
                                     const kiwicha_lj_md_grid *grid, kiwicha_lj_room *program, size_t *count,
                                     kiwicha_lj_report *report) {
    writer w = {.model = model, .grid = grid, .program = program};
    kiwicha_status status = sweep(&w, build->window);
    if (status == KIWICHA_OK) status = look_back(&w);
    if (status == KIWICHA_OK) status = merge(&w, build->window);
    free(w.loads.data), free(w.pairings.data);
    *count = w.count;
    if (status == KIWICHA_BAD_ARGUMENT)
        REFUSE("the cutoff reaches over too many cells or images for lj-md's program; shorten it, or use lj-engine");
    return status;
}
