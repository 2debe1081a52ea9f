#include "kiwicha_lj_cells.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kiwicha_try.h"

enum { SLICES = 8, DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };

typedef struct {
    int64_t position[3], cell[3];
    uint32_t number;
} placed_atom;

kiwicha_status kiwicha_lj_grow(kiwicha_lj_room *room, size_t bytes) {
    if (bytes <= room->bytes) return KIWICHA_OK;
    void *const grown = realloc(room->data, bytes + bytes / 2);
    if (!grown) return KIWICHA_NO_MEMORY;
    *room = (kiwicha_lj_room){grown, bytes + bytes / 2};
    return KIWICHA_OK;
}

static void to_double(const int64_t from[3], double to[3]) {
    for (int k = 0; k < 3; k++) to[k] = (double)from[k];
}

static double norm(const double a[3]) { return sqrt(kiwicha_lj_dot(a, a)); }

static void cross(const double a[3], const double b[3], double product[3]) {
    for (int k = 0; k < 3; k++) product[k] = a[(k + 1) % 3] * b[(k + 2) % 3] - a[(k + 2) % 3] * b[(k + 1) % 3];
}

int kiwicha_lj_dual(double basis[3][3], double dual[3][3]) {
    for (int axis = 0; axis < 3; axis++) {
        if (norm(basis[axis]) > 0) continue;
        const double *a = basis[(axis + 1) % 3], *b = basis[(axis + 2) % 3], *given = norm(a) > 0 ? a : b;
        double normal[3] = {axis == 0, axis == 1, axis == 2};
        if (norm(a) > 0 && norm(b) > 0) {
            cross(a, b, normal);
        } else if (norm(given) > 0) {
            const int least = fabs(given[0]) < fabs(given[1]) ? 0 : 1;
            cross(given, (double[3]){least == 0, least == 1, 0}, normal);
        }
        for (int k = 0; k < 3; k++) basis[axis][k] = normal[k] / norm(normal);
    }
    for (int axis = 0; axis < 3; axis++) cross(basis[(axis + 1) % 3], basis[(axis + 2) % 3], dual[axis]);
    const double volume = kiwicha_lj_dot(basis[0], dual[0]);
    for (int k = 0; k < 9; k++) dual[k / 3][k % 3] /= volume;
    return fabs(volume) > 1e-14 * norm(basis[0]) * norm(basis[1]) * norm(basis[2]);
}

/* Take from `vector` the multiple of `step` that leaves it shortest. Returns whether that changed it. */
static int shorten(int64_t vector[3], const int64_t step[3]) {
    double v[3], s[3];
    to_double(vector, v), to_double(step, s);
    const double times = kiwicha_lj_dot(v, s) / fmax(kiwicha_lj_dot(s, s), 1);
    if (fabs(times) < 0.501) return 0;
    for (int k = 0; k < 3; k++) vector[k] -= llround(times) * step[k];
    return 1;
}

/* Minkowski's reduction. It keeps the cells nearly upright, however tilted the caller's vectors are. */
static void reduce(int64_t lattice[3][3]) {
    static const int mixes[4][2] = {{1, 0}, {0, 1}, {1, 1}, {1, -1}};
    for (int changed = 1; changed;) {
        changed = 0;
        for (int axis = 0; axis < 3; axis++)
            for (int mix = 0; mix < 4; mix++) {
                const int64_t *a = lattice[(axis + 1) % 3], *b = lattice[(axis + 2) % 3];
                int64_t step[3];
                for (int k = 0; k < 3; k++) step[k] = mixes[mix][0] * a[k] + mixes[mix][1] * b[k];
                changed |= shorten(lattice[axis], step);
            }
    }
}

int kiwicha_lj_reduce(int64_t lattice[3][3], double basis[3][3], double dual[3][3]) {
    int periodic = 0;
    for (int axis = 0; axis < 3; axis++) periodic += kiwicha_lj_is_periodic(lattice[axis]);
    reduce(lattice);
    for (int axis = 0; axis < 3; axis++) {
        periodic -= kiwicha_lj_is_periodic(lattice[axis]);
        to_double(lattice[axis], basis[axis]);
    }
    return kiwicha_lj_dual(basis, dual) && !periodic;
}

/* Choose the cells. `across` gets the vectors whose products with a position count them. */
static kiwicha_status lay_out(kiwicha_lj_cells *cells, const kiwicha_lj_grid *grid, int64_t skin, double across[3][3]) {
    double basis[3][3];
    uint64_t bits = 0;
    memcpy(cells->lattice, grid->lattice, sizeof cells->lattice);
    if (!kiwicha_lj_reduce(cells->lattice, basis, across)) return KIWICHA_BAD_ARGUMENT;
    for (int k = 0; k < 9; k++) bits |= (uint64_t)llabs(cells->lattice[k / 3][k % 3]);
    for (size_t at = 0; at < 3 * grid->count; at++) bits |= (uint64_t)llabs(grid->positions[at]);

    /* The engine's cutoff ends three steps of the grid early. The last term covers our rounding. */
    const double cutoff = ldexp(1, grid->point), radius = cutoff + (double)skin - 2 + ldexp((double)bits, -48);
    for (int axis = 0; axis < 3; axis++) {
        const double slices = axis ? 1 : SLICES, height = 1 / norm(across[axis]);
        double count = slices / radius;
        cells->reach[axis] = (int64_t)slices;
        if (kiwicha_lj_is_periodic(cells->lattice[axis])) {
            if (height * KIWICHA_LJ_MOST_IMAGES < radius - (double)skin) return KIWICHA_BAD_ARGUMENT;
            count = fmax(floor(slices * height / radius), 1);
            cells->period[axis] = (int64_t)count;
            cells->reach[axis] = (int64_t)ceil(radius * count / height);
        }
        cells->edge[axis] = norm(basis[axis]) / count / cutoff;
        for (int k = 0; k < 3; k++) across[axis][k] *= count;
    }
    return KIWICHA_OK;
}

static void place(const kiwicha_lj_cells *cells, double across[3][3], const int64_t position[3],
                  placed_atom *atom) {
    double at[3];
    to_double(position, at);
    memcpy(atom->position, position, sizeof atom->position);
    for (int axis = 0; axis < 3; axis++) {
        const double along = kiwicha_lj_dot(across[axis], at);
        int64_t cell = (int64_t)along - (along < (double)(int64_t)along);
        if (cell < 0 || cell >= cells->period[axis]) {
            const int64_t image = kiwicha_lj_image(cell, cells->period[axis]);
            cell -= image * cells->period[axis];
            for (int k = 0; k < 3; k++) atom->position[k] -= image * cells->lattice[axis][k];
        }
        atom->cell[axis] = cell;
    }
}

/* One pass of a radix sort, from `order` into `spare`, by digits below `limit`. */
static void distribute(const uint16_t *digits, int limit, size_t count, const uint32_t *order, uint32_t *spare) {
    uint32_t starts[DIGITS + 1];
    memset(starts, 0, (size_t)(limit + 1) * sizeof *starts);
    for (size_t at = 0; at < count; at++) starts[digits[at] + 1]++;
    for (int digit = 0; digit < limit; digit++) starts[digit + 1] += starts[digit];
    for (size_t at = 0; at < count; at++) spare[starts[digits[order[at]]]++] = order[at];
}

/* Sort by z, y and x. `order` has room for three times the count. Returns the part that holds the result. */
static const uint32_t *sorted(const placed_atom *atoms, size_t count, uint32_t *order) {
    uint32_t *spare = order + count;
    uint16_t *digits = (uint16_t *)(spare + count);
    int64_t least[3] = {INT64_MAX, INT64_MAX, INT64_MAX}, most[3] = {INT64_MIN, INT64_MIN, INT64_MIN}, size[3];
    for (size_t at = 0; at < count; at++) {
        order[at] = (uint32_t)at;
        for (int axis = 0; axis < 3; axis++) {
            const int64_t cell = atoms[at].cell[axis];
            least[axis] = cell < least[axis] ? cell : least[axis], most[axis] = cell > most[axis] ? cell : most[axis];
        }
    }
    for (int axis = 0; axis < 3; axis++) size[axis] = most[axis] - least[axis] + 1;
    if ((double)size[0] * (double)size[1] * (double)size[2] <= DIGITS) {
        /* One digit numbers all cells. */
        for (size_t at = 0; at < count; at++) {
            const int64_t *cell = atoms[at].cell;
            digits[at] = (uint16_t)(((cell[2] - least[2]) * size[1] + cell[1] - least[1]) * size[0] + cell[0] - least[0]);
        }
        distribute(digits, (int)(size[0] * size[1] * size[2]), count, order, spare);
        return spare;
    }
    for (int axis = 0; axis < 3; axis++)
        for (int shift = 0; (size[axis] - 1) >> shift; shift += DIGIT_BITS) {
            uint32_t *const before = order;
            for (size_t at = 0; at < count; at++) digits[at] = (uint16_t)(((atoms[at].cell[axis] - least[axis]) >> shift) % DIGITS);
            distribute(digits, DIGITS, count, order, spare);
            order = spare, spare = before;
        }
    return order;
}

static void fill(kiwicha_lj_cells *cells, const placed_atom *placed, const uint32_t *order) {
    kiwicha_lj_pencil *pencil = NULL;
    for (size_t at = 0; at < cells->count; at++) {
        const placed_atom *from = &placed[order[at]];
        kiwicha_lj_atom *atom = &cells->atoms[at];
        memcpy(atom->position, from->position, sizeof atom->position);
        atom->cell = from->cell[0], atom->number = from->number;
        if (!pencil || pencil->y != from->cell[1] || pencil->z != from->cell[2]) {
            pencil = &cells->pencils[cells->pencil_count++];
            *pencil = (kiwicha_lj_pencil){.y = from->cell[1], .z = from->cell[2], .atoms = atom};
        }
        pencil->count++;
    }
}

kiwicha_status kiwicha_lj_sort(kiwicha_lj_cells *cells, const kiwicha_lj_grid *grid, int64_t skin) {
    double across[3][3];
    *cells = (kiwicha_lj_cells){.room = cells->room};
    if (!grid->count) return KIWICHA_OK;
    TRY(lay_out(cells, grid, skin, across));
    const size_t each = sizeof(kiwicha_lj_atom) + sizeof(kiwicha_lj_pencil) + sizeof(placed_atom) + 3 * sizeof(uint32_t);
    TRY(kiwicha_lj_grow(&cells->room, grid->count * each));
    cells->atoms = cells->room.data;
    cells->pencils = (kiwicha_lj_pencil *)(cells->atoms + grid->count);
    placed_atom *placed = (placed_atom *)(cells->pencils + grid->count);
    for (size_t at = 0; at < grid->count; at++) {
        if (grid->inert >> grid->species[at] & 1) continue;
        placed[cells->count].number = (uint32_t)at;
        place(cells, across, grid->positions + 3 * at, &placed[cells->count++]);
    }
    if (cells->count) fill(cells, placed, sorted(placed, cells->count, (uint32_t *)(placed + grid->count)));
    return KIWICHA_OK;
}

const kiwicha_lj_pencil *kiwicha_lj_find(const kiwicha_lj_cells *cells, int64_t y, int64_t z, int64_t shift[3]) {
    const int64_t image_y = kiwicha_lj_image(y, cells->period[1]), image_z = kiwicha_lj_image(z, cells->period[2]);
    y -= image_y * cells->period[1], z -= image_z * cells->period[2];
    for (int k = 0; k < 3; k++) shift[k] = image_y * cells->lattice[1][k] + image_z * cells->lattice[2][k];
    for (size_t low = 0, high = cells->pencil_count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        const kiwicha_lj_pencil *pencil = &cells->pencils[middle];
        if (pencil->z == z && pencil->y == y) return pencil;
        if (pencil->z < z || (pencil->z == z && pencil->y < y)) low = middle + 1;
        else high = middle;
    }
    return NULL;
}

int64_t kiwicha_lj_first_at(const kiwicha_lj_cells *cells, const kiwicha_lj_pencil *pencil, int64_t cell) {
    const int64_t image = kiwicha_lj_image(cell, cells->period[0]);
    int64_t low = 0;
    cell -= image * cells->period[0];
    for (int64_t high = pencil->count; low < high;) {
        const int64_t middle = low + (high - low) / 2;
        if (pencil->atoms[middle].cell < cell) low = middle + 1;
        else high = middle;
    }
    return image * pencil->count + low;
}
