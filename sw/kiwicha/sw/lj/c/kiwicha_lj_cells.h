/* Private to the library: atoms on the engine's integer grid, sorted into cells.

   Cells are at least one cutoff wide along the second and third axis, where the periodic cell allows, and an
   eighth of that along the first. A row of cells along the first axis is a pencil. Empty ones take no room. */
#ifndef KIWICHA_LJ_CELLS_H
#define KIWICHA_LJ_CELLS_H

#include "kiwicha.h"

/* Memory that only grows, so that work which is repeated allocates nothing. */
typedef struct {
    void *data;
    size_t bytes;
} kiwicha_lj_room;

/* Make room for `bytes`, and keep what it holds. */
kiwicha_status kiwicha_lj_grow(kiwicha_lj_room *room, size_t bytes);

typedef struct {
    size_t count;
    const int64_t *positions; /* count x 3, with the cutoff as 2^point */
    const uint8_t *species;
    const uint32_t *tags;  /* if not NULL, the core gets these in place of the species */
    int64_t lattice[3][3]; /* a row of zeros for an open axis */
    int32_t point;
    uint32_t inert;   /* a bit for each species that interacts with none */
    int64_t skin;     /* that suits a plan which is to be kept */
    double origin[3]; /* what was taken from the positions */
} kiwicha_lj_grid;

typedef struct {
    int64_t position[3], cell;
    uint32_t number;
} kiwicha_lj_atom;

typedef struct {
    int64_t y, z, count;
    const kiwicha_lj_atom *atoms; /* by rising cell */
} kiwicha_lj_pencil;

typedef struct {
    int64_t lattice[3][3]; /* the shortest vectors that span the same lattice */
    int64_t period[3];     /* in cells; 0 for an open axis */
    int64_t reach[3];      /* a neighbour is at most this many cells away */
    double edge[3];        /* of a cell, in cutoffs */
    kiwicha_lj_atom *atoms;
    kiwicha_lj_pencil *pencils; /* by z, then y */
    size_t count, pencil_count;
    kiwicha_lj_room room;
} kiwicha_lj_cells;

/* A periodic cell may be this many times thinner than the cutoff. */
#define KIWICHA_LJ_MOST_IMAGES 256

/* Sort the atoms that are not inert, into cells that reach `skin` further than the cutoff. KIWICHA_BAD_ARGUMENT
   for a periodic cell that is too thin. `cells` starts as zeros, and its room is the caller's to free. */
kiwicha_status kiwicha_lj_sort(kiwicha_lj_cells *cells, const kiwicha_lj_grid *grid, int64_t skin);

/* The pencil of which (y, z) is an image, and the vector to that image. NULL if it is empty. */
const kiwicha_lj_pencil *kiwicha_lj_find(const kiwicha_lj_cells *cells, int64_t y, int64_t z, int64_t shift[3]);
/* The first atom at or after `cell`, in the endless row of a pencil's atoms and their images. */
int64_t kiwicha_lj_first_at(const kiwicha_lj_cells *cells, const kiwicha_lj_pencil *pencil, int64_t cell);

/* Fill each row of zeros with a unit vector at right angles to the others, and give the dual vectors, whose
   products with a position are its fractions. Returns 0 if the rows given lie in one line or plane. */
int kiwicha_lj_dual(double basis[3][3], double dual[3][3]);

/* The same for a lattice, whose rows first become the shortest that span it. */
int kiwicha_lj_reduce(int64_t lattice[3][3], double basis[3][3], double dual[3][3]);

static inline int kiwicha_lj_is_periodic(const int64_t vector[3]) { return vector[0] || vector[1] || vector[2]; }

static inline double kiwicha_lj_dot(const double a[3], const double b[3]) {
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}

/* Division that rounds down. A period of 0 has only the image 0. */
static inline int64_t kiwicha_lj_image(int64_t place, int64_t period) {
    return period ? place / period - (place % period < 0) : 0;
}

#endif
