/* Simulated annealing of an ECP5's LUTs and flip-flops, steered by their timing. `annealing.py` calls it.
 *
 * A tile has 16 slots: a LUT and its flip-flop, eight times. Slots are numbered along the rows, so a carry
 * chain takes a run of them. Every move swaps two runs of slots, of one length.
 */

#include <stdint.h>
#include <stdlib.h>

enum { CELL_SLOTS = 2, SLICE_SLOTS = 4, TILE_SLOTS = 16, EMPTY = -1, MOST_TILES_IN_A_MOVE = 10 };

typedef struct {
    int32_t x, y;          /* Its tile. */
    int32_t before, after; /* The slots that move with it, on each side of its own. */
    int32_t tile_controls, slice_controls; /* Its clock and reset; its enable. 0 goes with any. */
    int32_t pins;
    int32_t first_link, end_link;
    int32_t slot;
} Cell;

/* A wire from a driver to one of its loads. */
typedef struct {
    int32_t driver, load;
    float weight;  /* For its length alone. */
    float urgency; /* For having been on slow paths. */
    float path_ns;
} Wire;

/* A wire, as one of its cells sees it. */
typedef struct {
    int32_t other, wire;
    float weight;
} Link;

/* From a net, over a wire or none, and through a cell to another net. Those into a net precede those out. */
typedef struct {
    int32_t from, to, wire;
    float cell_ns;
} Step;

typedef struct {
    Cell *cells;
    Wire *wires;
    Link *links;
    Step *steps;
    int32_t *slots;    /* The cell in each. */
    uint8_t *is_logic; /* For each tile. */
    float *rent;       /* For each tile, what a pin pays to be there. */
    float *span_ns;    /* The delay that each distance along one axis adds. */
    float *arrival_ns, *remaining_ns; /* For each net. */
    int32_t movable, wire_count, link_count, step_count, net_count, columns, rows, easy_pins;
    float crowding_cost;
    uint64_t random;
} Chip;

static uint32_t draw(Chip *chip, uint32_t choices) {
    chip->random = chip->random * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((chip->random >> 32) * choices >> 32);
}

static float wire_ns(const Chip *chip, const Cell *a, const Cell *b) {
    return chip->span_ns[abs(a->x - b->x)] + chip->span_ns[abs(a->y - b->y)];
}

static int is_logic(const Chip *chip, int x, int y) {
    return x >= 0 && x < chip->columns && y >= 0 && y < chip->rows && chip->is_logic[y * chip->columns + x];
}

static int clash(int a, int b) { return a && b && a != b; }

static int controls_agree(const Chip *chip, int tile) {
    int in_tile = 0;
    for (int slice = tile * TILE_SLOTS; slice < (tile + 1) * TILE_SLOTS; slice += SLICE_SLOTS) {
        int in_slice = 0;
        for (int slot = slice + 1; slot < slice + SLICE_SLOTS; slot += CELL_SLOTS) {
            if (chip->slots[slot] == EMPTY) continue;
            const Cell *cell = &chip->cells[chip->slots[slot]];
            if (clash(in_tile, cell->tile_controls) || clash(in_slice, cell->slice_controls)) return 0;
            if (cell->tile_controls) in_tile = cell->tile_controls;
            in_slice = cell->slice_controls;
        }
    }
    return 1;
}

/* A tile with many pins to reach makes the router go round about. */
static float crowding(const Chip *chip, int tile) {
    int excess = -chip->easy_pins;
    for (int slot = tile * TILE_SLOTS; slot < (tile + 1) * TILE_SLOTS; slot++)
        if (chip->slots[slot] != EMPTY) excess += chip->cells[chip->slots[slot]].pins;
    return excess > 0 ? chip->crowding_cost * excess * excess : 0;
}

static float pull(const Chip *chip, int start, int length) {
    float total = 0;
    for (int slot = start; slot < start + length; slot++) {
        if (chip->slots[slot] == EMPTY) continue;
        const Cell *cell = &chip->cells[chip->slots[slot]];
        total += chip->rent[slot / TILE_SLOTS] * cell->pins;
        for (const Link *link = &chip->links[cell->first_link]; link < &chip->links[cell->end_link]; link++)
            total += link->weight * wire_ns(chip, cell, &chip->cells[link->other]);
    }
    return total;
}

static float cost(const Chip *chip, int a, int b, int length) {
    float total = pull(chip, a, length) + pull(chip, b, length);
    if (length < TILE_SLOTS) total += crowding(chip, a / TILE_SLOTS) + crowding(chip, b / TILE_SLOTS);
    return total;
}

static void put(Chip *chip, int cell, int slot) {
    chip->slots[slot] = cell;
    if (cell == EMPTY) return;
    chip->cells[cell].slot = slot;
    chip->cells[cell].x = slot / TILE_SLOTS % chip->columns;
    chip->cells[cell].y = slot / TILE_SLOTS / chip->columns;
}

static void swap(Chip *chip, int a, int b, int length) {
    for (int at = 0; at < length; at++) {
        int first = chip->slots[a + at], second = chip->slots[b + at];
        put(chip, second, a + at);
        put(chip, first, b + at);
    }
}

/* Widen the run from `low` to `high`, which counts from `start`, so that it cuts nothing in two. */
static void widen(const Chip *chip, int start, int *low, int *high) {
    for (int at = *low; at < *high; at++) {
        if (chip->slots[start + at] == EMPTY) continue;
        const Cell *cell = &chip->cells[chip->slots[start + at]];
        if (at - cell->before < *low) *low = at - cell->before;
        if (at + cell->after >= *high) *high = at + cell->after + 1;
    }
}

static void try_move(Chip *chip, float allowance, int reach) {
    static const int lengths[8] = {1, 1, 1, 1, CELL_SLOTS, CELL_SLOTS, SLICE_SLOTS, TILE_SLOTS};
    const Cell *cell = &chip->cells[draw(chip, chip->movable)];
    int x = cell->x + draw(chip, 2 * reach + 1) - reach, y = cell->y + draw(chip, 2 * reach + 1) - reach;
    int length = lengths[draw(chip, 8)], own = cell->before + cell->after + 1;
    /* A chain is drawn as often as it has cells, and takes as long to move. */
    if (!is_logic(chip, x, y) || (own > CELL_SLOTS && draw(chip, own) >= CELL_SLOTS)) return;
    if (own > length) length = own > CELL_SLOTS ? TILE_SLOTS : CELL_SLOTS;

    int a = cell->slot / length * length, low = 0, high = length;
    int b = (y * chip->columns + x) * TILE_SLOTS + draw(chip, TILE_SLOTS / length) * length;
    if (length == 1) b = b / CELL_SLOTS * CELL_SLOTS + a % CELL_SLOTS;
    for (int known = 0; known != high - low;) {
        known = high - low;
        widen(chip, a, &low, &high);
        if (length == TILE_SLOTS) {
            high = (high + TILE_SLOTS - 1) / TILE_SLOTS * TILE_SLOTS;
            if (!is_logic(chip, x + low / TILE_SLOTS, y) || !is_logic(chip, x + high / TILE_SLOTS - 1, y)) return;
        }
        widen(chip, b, &low, &high);
        if (length < TILE_SLOTS) {
            if (high - low > length) return;
        } else {
            high = (high + TILE_SLOTS - 1) / TILE_SLOTS * TILE_SLOTS;
            if (high - low > own + MOST_TILES_IN_A_MOVE * TILE_SLOTS) return;
            if (!is_logic(chip, cell->x + low / TILE_SLOTS, cell->y) ||
                !is_logic(chip, cell->x + high / TILE_SLOTS - 1, cell->y)) return;
        }
    }
    a += low, b += low, length = high - low;
    if (abs(a - b) < length) return;

    float before = cost(chip, a, b, length);
    swap(chip, a, b, length);
    int is_legal = length >= TILE_SLOTS ||
                   (controls_agree(chip, a / TILE_SLOTS) && controls_agree(chip, b / TILE_SLOTS));
    if (!is_legal || cost(chip, a, b, length) > before + allowance) swap(chip, a, b, length);
}

/* Try `count` moves of up to `reach` tiles. Each may raise the cost by one of the `allowances`. */
void shake(Chip *chip, int count, int reach, const float *allowances, int choices) {
    for (int at = 0; at < chip->link_count; at++) {
        const Wire *wire = &chip->wires[chip->links[at].wire];
        chip->links[at].weight = wire->weight + wire->urgency;
    }
    while (count--) try_move(chip, allowances[draw(chip, choices)], reach);
}

static int fits(Chip *chip, const int32_t *group, int count, int start) {
    int length = chip->cells[group[0]].after + 1, last = (start + length - 1) / TILE_SLOTS, is_legal = 1;
    if (!is_logic(chip, last % chip->columns, start / TILE_SLOTS / chip->columns) ||
        last / chip->columns != start / TILE_SLOTS / chip->columns) return 0;
    for (int slot = start; slot < start + length; slot++)
        if (chip->slots[slot] != EMPTY) return 0;
    for (int at = 0; at < count; at++) put(chip, group[at], start + chip->cells[group[at]].before);
    for (int tile = start / TILE_SLOTS; tile <= last; tile++) is_legal &= controls_agree(chip, tile);
    for (int at = 0; at < count && !is_legal; at++) chip->slots[chip->cells[group[at]].slot] = EMPTY;
    return is_legal;
}

/* Put cells that move together into the free slots nearest to a tile. Returns whether there were any. */
int settle(Chip *chip, const int32_t *group, int count, int x, int y) {
    const Cell *first = &chip->cells[group[0]];
    int stride = first->after < CELL_SLOTS ? CELL_SLOTS : TILE_SLOTS, is_flip_flop = first->slice_controls != 0;
    for (int far = 0; far < chip->columns + chip->rows; far++)
        for (int dy = -far; dy <= far; dy++)
            for (int side = -1; side <= 1; side += 2) {
                int column = x + side * (far - abs(dy)), tile = (y + dy) * chip->columns + column;
                if (!is_logic(chip, column, y + dy)) continue;
                for (int slot = is_flip_flop; slot < TILE_SLOTS; slot += stride)
                    if (chip->slots[tile * TILE_SLOTS + slot] == EMPTY &&
                        fits(chip, group, count, tile * TILE_SLOTS + slot)) return 1;
            }
    return 0;
}

static float step_ns(const Chip *chip, const Step *step) {
    if (step->wire < 0) return step->cell_ns;
    const Wire *wire = &chip->wires[step->wire];
    return step->cell_ns + wire_ns(chip, &chip->cells[wire->driver], &chip->cells[wire->load]);
}

static void raise_to(float *value, float least) {
    if (*value < least) *value = least;
}

/* Give each wire the delay of the slowest path through it. */
void time_paths(Chip *chip) {
    for (int net = 0; net < chip->net_count; net++) chip->arrival_ns[net] = chip->remaining_ns[net] = 0;
    for (int at = 0; at < chip->wire_count; at++) chip->wires[at].path_ns = 0;
    for (const Step *step = chip->steps; step < chip->steps + chip->step_count; step++)
        raise_to(&chip->arrival_ns[step->to], chip->arrival_ns[step->from] + step_ns(chip, step));
    for (const Step *step = chip->steps + chip->step_count; step-- > chip->steps;) {
        float onwards = step_ns(chip, step) + chip->remaining_ns[step->to];
        raise_to(&chip->remaining_ns[step->from], onwards);
        if (step->wire >= 0) raise_to(&chip->wires[step->wire].path_ns, chip->arrival_ns[step->from] + onwards);
    }
}
