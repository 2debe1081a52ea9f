#include "kiwicha_lj_exclusions.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kiwicha_lj_units.h"
#include "kiwicha_try.h"

/* A colour begins with a bit for each axis, which tells a molecule's cell from the next. */
enum { PARITY_BITS = 3, PARITIES = 1 << PARITY_BITS };

typedef int64_t pair[2];

void kiwicha_lj_bond_vectors(const kiwicha_lj_grid *grid, const int64_t (*bonds)[2], size_t count, int64_t (*vectors)[3]) {
    int64_t lattice[3][3];
    double basis[3][3], dual[3][3], surely_nearest = INFINITY;
    memcpy(lattice, grid->lattice, sizeof lattice);
    const int sound = kiwicha_lj_reduce(lattice, basis, dual);
    for (int axis = 0; axis < 3; axis++)
        if (sound && kiwicha_lj_is_periodic(lattice[axis]))
            surely_nearest = fmin(surely_nearest, 0.25 / kiwicha_lj_dot(dual[axis], dual[axis]));
    for (size_t bond = 0; bond < count; bond++) {
        int64_t *nearest = vectors[bond], middle[3];
        for (int k = 0; k < 3; k++)
            nearest[k] = grid->positions[3 * bonds[bond][1] + k] - grid->positions[3 * bonds[bond][0] + k];
        if (kiwicha_lj_squared(nearest) < surely_nearest) continue;
        const double apart[3] = {(double)nearest[0], (double)nearest[1], (double)nearest[2]};
        for (int axis = 0; axis < 3; axis++) {
            const int64_t image = llrint(kiwicha_lj_dot(dual[axis], apart));
            for (int k = 0; k < 3; k++) nearest[k] -= image * lattice[axis][k];
        }
        if (kiwicha_lj_squared(nearest) < surely_nearest) continue;
        memcpy(middle, nearest, sizeof middle);
        for (int image = 0; image < 27; image++) {
            int64_t other[3];
            for (int k = 0; k < 3; k++)
                other[k] = middle[k] + (image % 3 - 1) * lattice[0][k] + (image / 3 % 3 - 1) * lattice[1][k] +
                           (image / 9 - 1) * lattice[2][k];
            if (kiwicha_lj_squared(other) < kiwicha_lj_squared(nearest)) memcpy(nearest, other, sizeof other);
        }
    }
}

static int by_atoms(const void *left, const void *right) {
    const int64_t *a = left, *b = right, axis = a[0] == b[0];
    return (a[axis] > b[axis]) - (a[axis] < b[axis]);
}

int kiwicha_lj_is_excluded(const kiwicha_lj_exclusions *e, size_t atom, size_t other) {
    const pair key = {(int64_t)(atom < other ? atom : other), (int64_t)(atom < other ? other : atom)};
    return e->count && bsearch(key, e->pairs.data, e->count, sizeof key, by_atoms);
}

static kiwicha_status list_pairs(kiwicha_lj_exclusions *e, const kiwicha_lj_system *s, kiwicha_lj_report *report) {
    TRY(kiwicha_lj_grow(&e->pairs, s->exclusion_count * sizeof(pair)));
    pair *pairs = e->pairs.data;
    for (size_t at = 0; at < s->exclusion_count; at++) {
        const int64_t a = s->exclusions[2 * at], b = s->exclusions[2 * at + 1], low = a < b ? a : b, high = a < b ? b : a;
        if (low < s->first_number || high >= (int64_t)s->atoms + s->first_number || low == high)
            REFUSE("the exclusion of %lld and %lld does not name two of the atoms", (long long)a, (long long)b);
        pairs[at][0] = low - s->first_number, pairs[at][1] = high - s->first_number;
    }
    qsort(pairs, s->exclusion_count, sizeof(pair), by_atoms);
    for (size_t at = 0; at < s->exclusion_count; at++)
        if (!e->count || by_atoms(pairs[at], pairs[e->count - 1])) memmove(pairs[e->count++], pairs[at], sizeof(pair));
    return KIWICHA_OK;
}

/* Each atom that is still free gathers those of its partners that are free, and excluded with all it has gathered. */
static kiwicha_status find_molecules(kiwicha_lj_exclusions *e) {
    TRY(kiwicha_lj_grow(&e->leaders, e->atoms * sizeof(int32_t)));
    int32_t *leaders = memset(e->leaders.data, -1, e->atoms * sizeof(int32_t));
    pair *pairs = e->pairs.data;
    for (size_t at = 0, first = 0; at < e->count; at++) {
        const int32_t leader = (int32_t)pairs[at][0], partner = (int32_t)pairs[at][1];
        if (pairs[first][0] != leader) first = at;
        int joins = leaders[partner] < 0 && (leaders[leader] < 0 || leaders[leader] == leader);
        for (size_t earlier = first; joins && earlier < at; earlier++)
            joins = leaders[pairs[earlier][1]] != leader || kiwicha_lj_is_excluded(e, (size_t)pairs[earlier][1], (size_t)partner);
        if (joins) leaders[leader] = leaders[partner] = leader;
    }
    return KIWICHA_OK;
}

static kiwicha_status take_pairs(kiwicha_lj_exclusions *e, const kiwicha_lj_system *s, kiwicha_lj_report *report) {
    const size_t bytes = s->exclusion_count * sizeof(pair);
    if (!s->exclusions) REFUSE("there are %zu exclusions, and their list is null", s->exclusion_count);
    if (e->given_count == s->exclusion_count && e->atoms == s->atoms && e->first_number == s->first_number &&
        !memcmp(e->given.data, s->exclusions, bytes))
        return KIWICHA_OK;
    e->given_count = e->count = 0, e->atoms = s->atoms, e->first_number = s->first_number;
    TRY(list_pairs(e, s, report));
    TRY(find_molecules(e));
    TRY(kiwicha_lj_grow(&e->vectors, e->count * 3 * sizeof(int64_t)));
    TRY(kiwicha_lj_grow(&e->given, bytes));
    memcpy(e->given.data, s->exclusions, bytes);
    e->given_count = s->exclusion_count;
    return KIWICHA_OK;
}

/* The furthest that an atom lies from the first of its molecule. */
static double largest_radius(const kiwicha_lj_exclusions *e) {
    const int32_t *leaders = e->leaders.data;
    pair *pairs = e->pairs.data;
    int64_t(*vectors)[3] = e->vectors.data;
    double largest = 0;
    for (size_t at = 0; at < e->count; at++) {
        const double squared = leaders[pairs[at][1]] == pairs[at][0] ? kiwicha_lj_squared(vectors[at]) : 0;
        if (squared > largest) largest = squared;
    }
    return sqrt(largest);
}

/* Molecules whose first atoms lie `apart` cannot meet. So space is cut into cells as wide, of which neighbours
   differ in their parities. Within a cell, molecules are counted off until the colours run out. */
static kiwicha_status colour(kiwicha_lj_exclusions *e, const kiwicha_lj_grid *grid, int bits) {
    const double apart = 1.001 * (ldexp(1, grid->point) + 2 * largest_radius(e));
    int64_t lattice[3][3], period[3] = {0};
    double basis[3][3], across[3][3];
    memcpy(lattice, grid->lattice, sizeof lattice);
    if (!kiwicha_lj_reduce(lattice, basis, across)) return KIWICHA_OK;
    for (int axis = 0; axis < 3; axis++) {
        double cells = 1 / apart;
        if (kiwicha_lj_is_periodic(lattice[axis])) {
            const double fit = floor(1 / sqrt(kiwicha_lj_dot(across[axis], across[axis])) / apart);
            if (fit < 1) return KIWICHA_OK; /* a molecule may meet its own image */
            period[axis] = (int64_t)(cells = fit < 2 ? 1 : fit - fmod(fit, 2));
        }
        for (int k = 0; k < 3; k++) across[axis][k] *= cells;
    }

    /* Cells that share a counter only run out sooner. */
    const size_t blocks = e->atoms / 64 + 1, bytes = blocks * PARITIES * sizeof(uint32_t);
    TRY(kiwicha_lj_grow(&e->ranks, bytes));
    uint32_t *ranks = memset(e->ranks.data, 0, bytes), *colours = e->colours.data;
    const int32_t *leaders = e->leaders.data;
    for (size_t atom = 0; atom < e->atoms; atom++) {
        if (leaders[atom] != (int32_t)atom) {
            if (leaders[atom] >= 0) colours[atom] = colours[leaders[atom]];
            continue;
        }
        const int64_t *at = grid->positions + 3 * atom;
        const double position[3] = {(double)at[0], (double)at[1], (double)at[2]};
        uint32_t parity = 0, block = 0;
        for (int axis = 0; axis < 3; axis++) {
            int64_t cell = (int64_t)floor(kiwicha_lj_dot(across[axis], position));
            if (cell < 0 || cell >= period[axis]) cell -= kiwicha_lj_image(cell, period[axis]) * period[axis];
            parity = 2 * parity + ((uint32_t)cell & 1), block = 1021 * block + ((uint32_t)cell >> 1);
        }
        const uint32_t rank = ++ranks[block % (uint32_t)blocks * PARITIES + parity];
        if (rank < UINT32_C(1) << (bits - PARITY_BITS)) colours[atom] = rank << PARITY_BITS | parity;
    }
    return KIWICHA_OK;
}

kiwicha_status kiwicha_lj_exclude(kiwicha_lj_exclusions *e, const kiwicha_lj_system *s, const kiwicha_lj_grid *grid,
                                  int bits, kiwicha_lj_report *report) {
    TRY(kiwicha_lj_grow(&e->colours, s->atoms * sizeof(uint32_t)));
    memset(e->colours.data, 0, s->atoms * sizeof(uint32_t));
    if (!s->exclusion_count) {
        e->count = e->given_count = 0;
        return KIWICHA_OK;
    }
    TRY(take_pairs(e, s, report));
    kiwicha_lj_bond_vectors(grid, e->pairs.data, e->count, e->vectors.data);
    return colour(e, grid, bits);
}

void kiwicha_lj_free_exclusions(kiwicha_lj_exclusions *e) {
    free(e->given.data), free(e->pairs.data), free(e->vectors.data);
    free(e->leaders.data), free(e->colours.data), free(e->ranks.data);
}
