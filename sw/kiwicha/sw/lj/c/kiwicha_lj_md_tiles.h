/* Private to the library: the order in which lj-md sweeps a grid.

   A tile is a box of cells that it owns, with copies of all cells within reach of them. Its cells go through the chip
   in segments: along the first axis, then row by row, then layer by layer. Along an axis that stays whole there are
   no copies, and the home atoms are shifted instead. */
#ifndef KIWICHA_LJ_MD_TILES_H
#define KIWICHA_LJ_MD_TILES_H

#include "kiwicha_lj_md_grid.h"

/* A row is cut where the tile's own cells begin and end, and where its copies pass an end of the grid. */
enum { KIWICHA_LJ_MD_MOST_PIECES = 5, KIWICHA_LJ_MD_LONGEST_SEGMENT = (1 << MD_SEGMENT_BITS) - 1 };

/* Places count cells, and go on past the ends of a periodic axis. */
typedef struct {
    int32_t own_first[3], own_end[3], first[3], size[3];
    int32_t pieces, cuts[KIWICHA_LJ_MD_MOST_PIECES + 1];
    int32_t segments;
} kiwicha_lj_md_tile;

typedef struct {
    int32_t place[3]; /* of its first cell */
    int32_t cell, cells, atoms;
    int32_t boundary; /* how many the tile's earlier segments have */
    int owned;
} kiwicha_lj_md_segment;

int32_t kiwicha_lj_md_tile_count(const kiwicha_lj_md_grid *grid);
kiwicha_lj_md_tile kiwicha_lj_md_tile_at(const kiwicha_lj_md_grid *grid, int32_t number);
kiwicha_lj_md_segment kiwicha_lj_md_segment_at(const kiwicha_lj_md_grid *grid, const kiwicha_lj_md_tile *tile, int32_t number);

/* Set each axis's `tiles`, for the fewest copies. Returns 0 if the chip is too small for any. */
int kiwicha_lj_md_choose_tiles(const kiwicha_lj_md_build *build, kiwicha_lj_md_grid *grid);

#endif
