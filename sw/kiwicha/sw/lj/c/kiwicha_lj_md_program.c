#include "kiwicha_lj_md_program.h"

#include <math.h>
#include <stdlib.h>

#include "kiwicha_lj_md_tiles.h"
#include "kiwicha_try.h"

enum { MOST_INSTRUCTIONS = (1 << MD_INSTRUCTION_BITS) - 1, NO_CELLS = (1 << (MD_PARTNER_OFFSET_BITS - 1)) - 1 };

/* A segment that the home segment meets, and how many of each lattice vector lie between the two. */
typedef struct {
    int32_t number, boundary, cells, offset, image[3];
} partner;

typedef struct {
    const kiwicha_lj_md_build *build;
    const kiwicha_lj_md_grid *grid;
    kiwicha_lj_md_program *program;
    kiwicha_lj_report *report;
    kiwicha_lj_md_tile tile;
    int32_t first_boundary; /* of the tile */
    kiwicha_lj_room partners;
    size_t count;
} writer;

static kiwicha_status refuse_length(kiwicha_lj_report *report) {
    REFUSE("the cell is too thin for lj-md, whose program would pass %d instructions; repeat the cell, or use lj-engine",
           MOST_INSTRUCTIONS);
}

static kiwicha_status append(writer *w, kiwicha_lj_md_record record) {
    kiwicha_lj_md_program *program = w->program;
    if (program->count == MOST_INSTRUCTIONS) return refuse_length(w->report);
    TRY(kiwicha_lj_grow(&program->records, (program->count + 1) * sizeof record));
    ((kiwicha_lj_md_record *)program->records.data)[program->count++] = record;
    return KIWICHA_OK;
}

static kiwicha_status load(writer *w, int32_t number) {
    const kiwicha_lj_md_segment s = kiwicha_lj_md_segment_at(w->grid, &w->tile, number);
    kiwicha_lj_md_record r = {{0}};
    PACK(r.words, MD_LOADS, 0, 1), PACK(r.words, MD_LOAD_OWNED, 0, s.owned);
    PACK(r.words, MD_LOAD_CELL, 0, s.cell), PACK(r.words, MD_LOAD_CELLS, 0, s.cells);
    for (int axis = 0; axis < 3; axis++) PACK(r.words, MD_LOAD_CORNER, axis, s.place[axis]);
    return append(w, r);
}

/* The row of the tile that lies at `place` along an axis, or -1. */
static int32_t row_at(const writer *w, int axis, int32_t place) {
    const kiwicha_lj_md_axis *a = &w->grid->axes[axis];
    if (a->periodic && !a->tiles) return place - (int32_t)kiwicha_lj_image(place, a->cells) * a->cells;
    place -= w->tile.first[axis];
    return place >= 0 && place < w->tile.size[axis] ? place : -1;
}

/* Note each image of the segment `number` that is near the home segment. `place` has its second and third axis. */
static kiwicha_status meet(writer *w, const kiwicha_lj_md_segment *home, int32_t number, int32_t place[3]) {
    const kiwicha_lj_md_axis *axes = w->grid->axes, *x = axes;
    const kiwicha_lj_md_segment s = kiwicha_lj_md_segment_at(w->grid, &w->tile, number);
    const int32_t images = x->periodic && !x->tiles ? (x->reach + x->cells - 1) / x->cells : 0;
    for (int32_t image = -images; image <= images && (home->owned || s.owned); image++) {
        place[0] = s.place[0] + image * x->cells;
        partner p = {number, w->first_boundary + s.boundary, s.cells, home->place[0] - place[0] - x->reach, {0}};
        if (p.offset >= s.cells || p.offset + home->cells + 2 * x->reach <= 0) continue;
        for (int axis = 0; axis < 3; axis++)
            p.image[axis] = (int32_t)(kiwicha_lj_image(place[axis], axes[axis].cells) -
                                      kiwicha_lj_image(home->place[axis], axes[axis].cells));
        if (w->count == MOST_INSTRUCTIONS) return refuse_length(w->report);
        TRY(kiwicha_lj_grow(&w->partners, (w->count + 1) * sizeof p));
        ((partner *)w->partners.data)[w->count++] = p;
    }
    return KIWICHA_OK;
}

static int compare_images(const int32_t a[3], const int32_t b[3]) {
    for (int axis = 0; axis < 3; axis++)
        if (a[axis] != b[axis]) return a[axis] < b[axis] ? -1 : 1;
    return 0;
}

static const int32_t SAME_IMAGE[3] = {0, 0, 0};

/* Partners with one shift share a task. The home atoms' own segment comes first, far from where they are collected. */
static int compare_partners(const void *first, const void *second) {
    const partner *a = first, *b = second;
    const int shifted = abs(compare_images(a->image, SAME_IMAGE)) - abs(compare_images(b->image, SAME_IMAGE));
    const int images = compare_images(a->image, b->image);
    return shifted ? shifted : images ? images : a->number - b->number;
}

static kiwicha_status find_partners(writer *w, const kiwicha_lj_md_segment *home, int32_t number) {
    const int32_t y_reach = w->grid->axes[1].reach, z_reach = w->grid->axes[2].reach;
    int32_t place[3];
    w->count = 0;
    for (place[2] = home->place[2] - z_reach; place[2] <= home->place[2] + z_reach; place[2]++)
        for (place[1] = home->place[1] - y_reach; place[1] <= home->place[1] + y_reach; place[1]++) {
            const int32_t y = row_at(w, 1, place[1]), z = row_at(w, 2, place[2]);
            const int32_t first = (z * w->tile.size[1] + y) * w->tile.pieces;
            for (int32_t other = first; y >= 0 && z >= 0 && other < first + w->tile.pieces; other++)
                if (other >= number) TRY(meet(w, home, other, place));
        }
    if (w->count) qsort(w->partners.data, w->count, sizeof(partner), compare_partners);
    return KIWICHA_OK;
}

static kiwicha_status list_partners(writer *w, int32_t home, int repeats, int ends_segment) {
    /* A copy may have no partner, and still has a list. */
    static const partner none = {.offset = NO_CELLS};
    const partner *first = w->count ? w->partners.data : &none, *last = w->count ? first + w->count - 1 : first;
    for (const partner *p = first; p <= last; p++) {
        kiwicha_lj_md_record r = {{0}};
        for (int k = 0; k < 3; k++) {
            int64_t shift = 0;
            for (int axis = 0; axis < 3; axis++) shift -= p->image[axis] * w->grid->axes[axis].vector[k];
            PACK(r.words, MD_PARTNER_SHIFT, k, shift);
        }
        PACK(r.words, MD_PARTNER_BOUNDARY, 0, p->boundary), PACK(r.words, MD_PARTNER_CELLS, 0, p->cells);
        PACK(r.words, MD_PARTNER_OFFSET, 0, p->offset), PACK(r.words, MD_PARTNER_REPEATS, 0, repeats);
        PACK(r.words, MD_PARTNER_NEW_SHIFT, 0, p == first || compare_images(p->image, p[-1].image));
        /* An atom meets its own images in half of the directions. */
        PACK(r.words, MD_PARTNER_MEETS_ITSELF, 0, p->number == home && compare_images(p->image, SAME_IMAGE) > 0);
        PACK(r.words, MD_PARTNER_ENDS_GROUP, 0, p == last), PACK(r.words, MD_PARTNER_ENDS_SEGMENT, 0, ends_segment);
        TRY(append(w, r));
    }
    return KIWICHA_OK;
}

static kiwicha_status sweep_tile(writer *w) {
    const kiwicha_lj_md_grid *grid = w->grid;
    for (int32_t number = 0, loaded = 0; number < w->tile.segments; number++) {
        const kiwicha_lj_md_segment home = kiwicha_lj_md_segment_at(grid, &w->tile, number);
        TRY(find_partners(w, &home, number));
        int32_t needed = grid->resident ? w->tile.segments - 1 : number;
        for (const partner *p = w->partners.data, *end = p + w->count; p < end; p++)
            if (p->number > needed) needed = p->number;
        for (; loaded <= needed; loaded++) TRY(load(w, loaded));

        const int repeats = w->count < MD_MOST_PARTNERS;
        const double atoms = fmin(grid->caution * (home.atoms + 3 * sqrt(home.atoms) + 4), grid->starts[grid->cells]);
        for (int32_t lists = repeats ? 1 : (int32_t)atoms / w->build->filters + 1; lists--;)
            TRY(list_partners(w, number, repeats, !lists));
    }
    const int32_t boundaries = w->tile.size[0] * w->tile.size[1] * w->tile.size[2] + w->tile.segments;
    w->first_boundary = (w->first_boundary + boundaries) % (1 << MD_PARTNER_BOUNDARY_BITS);
    return KIWICHA_OK;
}

kiwicha_status kiwicha_lj_md_write_program(const kiwicha_lj_md_build *build, const kiwicha_lj_md_grid *grid,
                                           kiwicha_lj_md_program *program, kiwicha_lj_report *report) {
    writer w = {.build = build, .grid = grid, .program = program, .report = report};
    program->count = 0;
    kiwicha_status status = kiwicha_lj_grow(&w.partners, sizeof(partner));
    for (int32_t number = 0; !status && number < kiwicha_lj_md_tile_count(grid); number++) {
        w.tile = kiwicha_lj_md_tile_at(grid, number);
        status = sweep_tile(&w);
    }
    program->resident_loads = grid->resident ? (size_t)w.tile.segments : 0;
    free(w.partners.data);
    return status;
}
