/* Private to the library: lj-md's grid of cells, and how it is cut into tiles.

   Both depend on the shape and the density of a system, and not on where each atom is. So they serve any
   number of steps, and change no result. */
#ifndef KIWICHA_LJ_MD_GRID_H
#define KIWICHA_LJ_MD_GRID_H

#include "kiwicha_lj_md_model.h"

typedef struct {
    int periodic;
    int32_t cells, stride;
    int32_t reach;     /* a neighbour is at most this many cells away */
    int32_t tiles;     /* that the axis is cut into, each with copies of the cells around it; 0 if it stays whole */
    double margin;     /* how far an atom may stray from its cell, in cells */
    double edge[3];    /* of a cell */
    double across[3];  /* whose product with a position counts cells */
    int64_t vector[3]; /* of the lattice */
} kiwicha_lj_md_axis;

typedef struct {
    kiwicha_lj_md_axis axes[3]; /* the first is that of the segments, and the last that of the sweep */
    int32_t cells;
    int resident;      /* the atoms stay on the chip */
    double caution;    /* how much denser than now the atoms may become */
    int64_t zero[3];   /* the position that the core stores as 0 */
    double corner[3];  /* of the first cell, as the core stores it */
    uint32_t *starts;  /* the atoms before each cell, and after the last; the caller gives room for the most cells */
} kiwicha_lj_md_grid;

/* Choose the cells and the tiles, for the grid's `caution`. */
kiwicha_status kiwicha_lj_md_lay_out(const kiwicha_lj_md_build *build, const kiwicha_lj_md_model *model,
                                     kiwicha_lj_md_grid *grid, kiwicha_lj_report *report);
/* An atom's position as the core stores it. */
void kiwicha_lj_md_wrap(const kiwicha_lj_md_grid *grid, const int64_t position[3], int64_t stored[3]);

#endif
