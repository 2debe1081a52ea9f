/* Cut a configuration into boxes that stream through the chip.

   A box's pencils go in order of z and then y, each with one cutoff more at both ends. A pencil's own atoms
   meet the later half of the pencils around it, so only the stretch from it to the last of those must be on
   the chip. A box whose stretch is too long is halved. Where even one pencil's is, its atoms meet their
   neighbours chunk by chunk.

   A pair belongs to the box of its home atom. Or else, with `by_corner`, to the box that has the lower of its two
   cells along x and the lower along y. Then a box needs nothing below itself, which saves up to half the copies,
   but atoms just above it are home atoms too. */
#include "kiwicha_lj_sweep.h"

#include <stdlib.h>

#include "kiwicha_lj_job.h"
#include "kiwicha_try.h"

/* In cutoffs. Halving a narrower box would add more to the traffic than it saves in waiting. */
#define NARROW 5.5

/* The cells along x and y that a pair's corner must lie in. */
typedef struct {
    int64_t first[2], last[2];
} corners;

#define FAR (INT64_C(1) << 62)

typedef struct {
    kiwicha_lj_scratch *scratch;
    const kiwicha_lj_cells *cells;
    kiwicha_lj_job job;
    size_t stencil; /* pencils that one meets, itself included */
    size_t stretch; /* the rest of the chip loads and drains meanwhile */
    size_t planned; /* atoms whose pairs are in a job */
    size_t halvings; /* that led to the box in hand */
    int by_corner;
    corners corners; /* of the box in hand */
} planner;

/* The atoms whose pairs are to be found, and the first and last cell that they occupy on each axis. */
typedef struct {
    kiwicha_lj_piece *homes;
    size_t count, atoms, own; /* `own` leaves out the atoms above its corners */
    int64_t low[3], high[3];
} box;

static kiwicha_status plan(planner *p, kiwicha_lj_piece *homes, size_t count);

static size_t length(const kiwicha_lj_piece *piece) { return (size_t)(piece->end - piece->first); }

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }

static int64_t cell_at(const planner *p, const kiwicha_lj_piece *piece, int64_t place) {
    const int64_t image = kiwicha_lj_image(place, piece->pencil->count);
    return piece->pencil->atoms[place - image * piece->pencil->count].cell + image * p->cells->period[0];
}

/* The first place at or after `cell` in the endless row of a piece's pencil, within the piece. */
static int64_t cut_at(const planner *p, const kiwicha_lj_piece *piece, int64_t cell) {
    return most(piece->first, least(piece->end, kiwicha_lj_first_at(p->cells, piece->pencil, cell)));
}

static size_t own_atoms(const planner *p, const kiwicha_lj_piece *home) {
    if (home->y > p->corners.last[1]) return 0;
    return p->corners.last[0] == FAR ? length(home) : (size_t)(cut_at(p, home, p->corners.last[0] + 1) - home->first);
}

static void advance(planner *p, size_t atoms) {
    p->planned += atoms;
    p->job.done = (double)p->planned / (double)p->cells->count;
}

static int by_place(const void *left, const void *right) {
    const kiwicha_lj_piece *a = left, *b = right;
    return a->z != b->z ? (a->z > b->z) - (a->z < b->z) : (a->y > b->y) - (a->y < b->y);
}

/* The place of the pencil that `home` meets as its `nth`. The 0th is itself. */
static kiwicha_lj_piece neighbour(const planner *p, const kiwicha_lj_piece *home, size_t nth) {
    const int64_t reach = p->cells->reach[1], along = (int64_t)nth + reach, row = 2 * reach + 1;
    return (kiwicha_lj_piece){.y = home->y + along % row - reach, .z = home->z + along / row};
}

static int meets(const planner *p, const kiwicha_lj_piece *home, size_t nth) {
    const int64_t corner = least(home->y, neighbour(p, home, nth).y);
    return corner >= p->corners.first[1] && corner <= p->corners.last[1];
}

/* Give a piece its atoms: those within reach of the cells from `low` to `high`. Returns how many. */
static size_t gather(const planner *p, kiwicha_lj_piece *piece, int64_t low, int64_t high) {
    piece->pencil = kiwicha_lj_find(p->cells, piece->y, piece->z, piece->shift);
    if (!piece->pencil) return 0;
    piece->first = kiwicha_lj_first_at(p->cells, piece->pencil, most(low - p->cells->reach[0], p->corners.first[0]));
    piece->end = kiwicha_lj_first_at(p->cells, piece->pencil, least(high, p->corners.last[0]) + p->cells->reach[0] + 1);
    return length(piece);
}

/* A box's pieces, by place. */
typedef struct {
    kiwicha_lj_piece *pieces;
    size_t count;
} layout;

static const kiwicha_lj_piece *piece_at(const layout *l, kiwicha_lj_piece place) {
    return bsearch(&place, l->pieces, l->count, sizeof place, by_place);
}

/* The spans that `home` meets as its `nth`, up to `end`. Returns how many are not empty. */
static size_t spans_of(const planner *p, const layout *l, const kiwicha_lj_piece *home, size_t nth, size_t end,
                       kiwicha_lj_span *spans) {
    size_t found = 0;
    for (; nth < end; nth++) {
        const kiwicha_lj_piece *piece = meets(p, home, nth) ? piece_at(l, neighbour(p, home, nth)) : NULL;
        if (piece) spans[found++] = (kiwicha_lj_span){piece->at, piece->at + length(piece)};
    }
    return found;
}

/* Where the last of those ends, or the home's own piece. */
static size_t end_of(const planner *p, const layout *l, const kiwicha_lj_piece *home, size_t end) {
    kiwicha_lj_span spans[KIWICHA_LJ_MOST_SPANS];
    const kiwicha_lj_piece *own = piece_at(l, *home);
    const size_t found = spans_of(p, l, home, 0, end, spans);
    return found ? spans[found - 1].end : own->at + length(own);
}

static void pair_up(planner *p, const layout *l, const kiwicha_lj_piece *home, size_t nth, size_t end) {
    kiwicha_lj_span spans[KIWICHA_LJ_MOST_SPANS];
    const kiwicha_lj_piece *own = piece_at(l, *home);
    const size_t first = own->at + (size_t)(home->first - own->first), found = spans_of(p, l, home, nth, end, spans);
    kiwicha_lj_pair_up(&p->job, (kiwicha_lj_span){first, first + length(home)}, spans, found, p->corners.last[0]);
}

/* List the pieces that a box needs, in order, with their places counted from 0. Returns how many. */
static size_t list_pieces(const planner *p, const box *b, kiwicha_lj_piece *pieces) {
    size_t listed = 0, kept = 0, at = 0;
    for (const kiwicha_lj_piece *home = b->homes; home < b->homes + b->count; home++)
        for (size_t nth = 0; nth < p->stencil; nth++)
            if (!nth || meets(p, home, nth)) pieces[listed++] = neighbour(p, home, nth);
    qsort(pieces, listed, sizeof *pieces, by_place);
    for (size_t each = 0; each < listed; each++) {
        kiwicha_lj_piece piece = pieces[each];
        if ((kept && !by_place(&piece, &pieces[kept - 1])) || !gather(p, &piece, b->low[0], b->high[0])) continue;
        piece.at = at, at += length(&piece);
        pieces[kept++] = piece;
    }
    return kept;
}

typedef enum { STREAMED, TOO_WIDE, TOO_LARGE } verdict;

static kiwicha_status stream(planner *p, const box *b, kiwicha_lj_piece *pieces, verdict *outcome) {
    const layout l = {pieces, list_pieces(p, b, pieces)};
    const size_t atoms = pieces[l.count - 1].at + length(&pieces[l.count - 1]);
    const size_t commands = b->atoms * (p->stencil + 2) + b->count + 1;
    *outcome = TOO_WIDE;
    for (const kiwicha_lj_piece *home = b->homes; home < b->homes + b->count; home++)
        if (end_of(p, &l, home, p->stencil) - piece_at(&l, *home)->at > p->stretch) return KIWICHA_OK;
    *outcome = TOO_LARGE;
    if (!kiwicha_lj_fits(p->job.replay->target, atoms, commands)) return KIWICHA_OK;

    *outcome = STREAMED;
    TRY(kiwicha_lj_reserve(&p->job, atoms, commands));
    kiwicha_lj_append(&p->job, pieces, l.count);
    /* While a job's second layer of pencils loads, the pipelines do the pairs within its first. */
    const size_t in_layer = (size_t)p->cells->reach[1] + 1;
    size_t early = 0;
    for (; !pieces->at && early < b->count && b->homes[early].z == b->low[2]; early++) {
        if (end_of(p, &l, &b->homes[early], in_layer) > p->stretch) break;
        pair_up(p, &l, &b->homes[early], 0, in_layer);
    }
    for (size_t home = 0; home < b->count; home++) {
        kiwicha_lj_retire(&p->job, piece_at(&l, b->homes[home])->at);
        pair_up(p, &l, &b->homes[home], home < early ? in_layer : 0, p->stencil);
    }
    kiwicha_lj_retire(&p->job, p->job.atom_count);
    advance(p, b->own);
    return KIWICHA_OK;
}

/* Pair one piece with itself, or with a second. */
static kiwicha_status meet(planner *p, kiwicha_lj_piece *pieces, size_t count) {
    TRY(kiwicha_lj_reserve(&p->job, length(pieces) + length(&pieces[count - 1]), 2 * length(pieces) + 1));
    kiwicha_lj_append(&p->job, pieces, count);
    const kiwicha_lj_span homes = {pieces->at, pieces->at + length(pieces)};
    kiwicha_lj_span others = {pieces[count - 1].at, p->job.atom_count};
    kiwicha_lj_pair_up(&p->job, homes, &others, 1, p->corners.last[0]);
    kiwicha_lj_retire(&p->job, p->job.atom_count);
    return KIWICHA_OK;
}

static kiwicha_status in_chunks(planner *p, const kiwicha_lj_piece *home) {
    int64_t chunk = (int64_t)p->stretch / 2;
    while (!kiwicha_lj_fits(p->job.replay->target, 2 * (size_t)chunk, 2 * (size_t)chunk + 1)) chunk /= 2;
    for (kiwicha_lj_piece two[2] = {*home}; two->first < home->end; two->first = two->end) {
        two->end = two->first + chunk < home->end ? two->first + chunk : home->end;
        if (meets(p, home, 0)) TRY(meet(p, two, 1));
        for (size_t nth = 0; nth < p->stencil; nth++) {
            two[1] = neighbour(p, home, nth);
            if (!meets(p, home, nth) || !gather(p, &two[1], cell_at(p, home, two->first), cell_at(p, home, two->end - 1))) continue;
            if (!nth) two[1].first = two->end;
            for (const int64_t end = two[1].end; two[1].first < end; two[1].first = two[1].end) {
                two[1].end = two[1].first + chunk < end ? two[1].first + chunk : end;
                TRY(meet(p, two, 2));
            }
        }
        advance(p, own_atoms(p, two));
    }
    return KIWICHA_OK;
}

/* Leave a piece its atoms on one side of the cell `middle`. Returns whether it has any. */
static int keep_half(const planner *p, kiwicha_lj_piece *piece, int axis, int64_t middle, int upper) {
    if (!upper && p->by_corner && axis < 2) middle += p->cells->reach[axis];
    if (axis == 1) return (piece->y >= middle) == upper;
    if (axis == 2) return (piece->z >= middle) == upper;
    const int64_t cut = cut_at(p, piece, middle);
    if (upper) piece->first = cut;
    else piece->end = cut;
    return piece->first < piece->end;
}

static kiwicha_status halve(planner *p, const box *b, int axis) {
    const int64_t middle = b->low[axis] + (b->high[axis] - b->low[axis] + 1) / 2;
    kiwicha_lj_room *room = &p->scratch->homes[++p->halvings];
    TRY(kiwicha_lj_grow(room, b->count * sizeof(kiwicha_lj_piece)));
    kiwicha_lj_piece *half = room->data;
    const corners whole = p->corners;
    for (int upper = 0; upper < 2; upper++) {
        size_t count = 0;
        for (size_t home = 0; home < b->count; home++) {
            kiwicha_lj_piece piece = b->homes[home];
            if (keep_half(p, &piece, axis, middle, upper)) half[count++] = piece;
        }
        if (p->by_corner && axis < 2 && upper) p->corners.first[axis] = middle;
        if (p->by_corner && axis < 2 && !upper) p->corners.last[axis] = middle - 1;
        if (count) TRY(plan(p, half, count));
        p->corners = whole;
    }
    p->halvings--;
    return KIWICHA_OK;
}

static box bounded(const planner *p, kiwicha_lj_piece *homes, size_t count) {
    box b = {homes, count, 0, 0, {FAR, FAR, FAR}, {-FAR, -FAR, -FAR}};
    for (const kiwicha_lj_piece *home = homes; home < homes + count; home++) {
        const int64_t low[3] = {cell_at(p, home, home->first), home->y, home->z};
        const int64_t high[3] = {cell_at(p, home, home->end - 1), home->y, home->z};
        for (int axis = 0; axis < 3; axis++) b.low[axis] = least(b.low[axis], low[axis]), b.high[axis] = most(b.high[axis], high[axis]);
        b.atoms += length(home), b.own += own_atoms(p, home);
    }
    for (int axis = 0; axis < 2; axis++) b.high[axis] = most(b.low[axis], least(b.high[axis], p->corners.last[axis]));
    return b;
}

static kiwicha_status plan(planner *p, kiwicha_lj_piece *homes, size_t count) {
    const box b = bounded(p, homes, count);
    double size[3], extent = 0;
    int longest = -1;
    for (int axis = 0; axis < 3; axis++) {
        size[axis] = (double)(b.high[axis] - b.low[axis] + 1) * p->cells->edge[axis];
        extent += size[axis] + 2 * (double)p->cells->reach[axis] * p->cells->edge[axis];
        /* Halving a box that is shorter than the cutoff gains nothing. */
        const int divisible = b.high[axis] - b.low[axis] >= (axis ? 1 : p->cells->reach[0]);
        if (divisible && (longest < 0 || size[axis] > size[longest])) longest = axis;
    }
    if (extent > p->job.replay->target->shape.span - 1) return halve(p, &b, longest);

    /* The pipelines idle while the first stretch loads and the last drains, so those boxes are narrow. */
    if (!p->planned || p->planned + b.own == p->cells->count)
        for (int axis = 0; axis < 2; axis++)
            if (size[axis] >= NARROW && b.atoms > p->stretch / 4) return halve(p, &b, axis);

    verdict outcome = TOO_LARGE;
    if (p->stencil <= KIWICHA_LJ_MOST_SPANS) {
        TRY(kiwicha_lj_grow(&p->scratch->pieces, count * p->stencil * sizeof *homes));
        TRY(stream(p, &b, p->scratch->pieces.data, &outcome));
        if (outcome == STREAMED) return KIWICHA_OK;
        const int along_x = b.high[0] - b.low[0] >= p->cells->reach[0], along_y = b.high[1] > b.low[1];
        if (outcome == TOO_WIDE && along_x && (!along_y || size[0] > 1.3 * size[1])) return halve(p, &b, 0);
        if (outcome == TOO_WIDE && along_y) return halve(p, &b, 1);
        if (outcome == TOO_LARGE && longest >= 0) return halve(p, &b, longest);
    }
    for (size_t home = 0; home < count; home++) TRY(in_chunks(p, &homes[home]));
    return KIWICHA_OK;
}

/* The home atoms of the whole system, in order. Returns how many pieces they make. */
static size_t all_homes(planner *p, kiwicha_lj_piece *homes) {
    const kiwicha_lj_cells *cells = p->cells;
    size_t count = 0;
    p->corners = (corners){{-FAR, -FAR}, {FAR, FAR}};
    for (int axis = 0; axis < 2; axis++)
        if (p->by_corner && cells->period[axis]) p->corners.first[axis] = 0, p->corners.last[axis] = cells->period[axis] - 1;
    for (const kiwicha_lj_pencil *pencil = cells->pencils; pencil < cells->pencils + cells->pencil_count; pencil++) {
        kiwicha_lj_piece home = {.pencil = pencil, .y = pencil->y, .z = pencil->z, .end = pencil->count};
        if (p->corners.last[0] < FAR) home.end = kiwicha_lj_first_at(cells, pencil, cells->period[0] + cells->reach[0]);
        homes[count++] = home;
        if (p->corners.last[1] == FAR || pencil->y) continue;
        home.y = cells->period[1];
        kiwicha_lj_find(cells, home.y, home.z, home.shift);
        homes[count++] = home;
    }
    if (count > cells->pencil_count) qsort(homes, count, sizeof *homes, by_place);
    return count;
}

kiwicha_status kiwicha_lj_sweep(const kiwicha_lj_cells *cells, int32_t point, kiwicha_lj_scratch *scratch,
                                kiwicha_lj_replay *replay) {
    planner p = {.scratch = scratch, .cells = cells, .stretch = (size_t)replay->target->shape.window * 4 / 5};
    p.job = (kiwicha_lj_job){.replay = replay, .sorted = cells, .point = point, .along = &scratch->along};
    if (!cells->count) return KIWICHA_OK;
    p.stencil = (size_t)(cells->reach[1] + 1 + cells->reach[2] * (2 * cells->reach[1] + 1));
    /* In a thin cell, home atoms above the box would outnumber its own. */
    p.by_corner = replay->target->shape.by_corner && cells->reach[1] == 1 && (!cells->period[0] || cells->reach[0] <= cells->period[0]);
    TRY(kiwicha_lj_grow(scratch->homes, 2 * cells->pencil_count * sizeof(kiwicha_lj_piece)));
    TRY(plan(&p, scratch->homes->data, all_homes(&p, scratch->homes->data)));
    return kiwicha_lj_flush(&p.job);
}
