/* Private to the library: lj-md's grid of cells, and the program that sweeps it.

   Both depend on the shape and the density of a system, and not on where each atom is. So one serves any
   number of steps, and none changes a result. */
#ifndef KIWICHA_LJ_MD_GRID_H
#define KIWICHA_LJ_MD_GRID_H

#include "kiwicha_lj_md_model.h"

typedef struct {
    int periodic;
    int32_t cells, stride;
    int32_t reach;            /* a neighbour is at most this many cells away */
    double margin;            /* how far an atom may stray from its cell, in cells */
    double edge[3];           /* of a cell */
    double across[3];         /* whose product with a position counts cells */
} kiwicha_lj_md_axis;

typedef struct {
    kiwicha_lj_md_axis axes[3];
    int32_t cells, depth;
    double typical;    /* atoms in the cell of the typical atom, with a reserve */
    int64_t zero[3];   /* the position that the core stores as 0 */
    double corner[3];  /* of the first cell, as the core stores it */
} kiwicha_lj_md_grid;

/* An instruction, or a record of an atom. */
typedef struct {
    uint64_t words[2];
} kiwicha_lj_md_record;

/* Choose the cells, with room for atoms that are `caution` times as dense as the model's. */
kiwicha_status kiwicha_lj_md_lay_out(const kiwicha_lj_md_build *build, const kiwicha_lj_md_model *model, double caution,
                                     kiwicha_lj_md_grid *grid, kiwicha_lj_report *report);
/* An atom's position as the core stores it, and how many of each lattice vector that leaves out. */
void kiwicha_lj_md_wrap(const kiwicha_lj_md_model *model, const kiwicha_lj_md_grid *grid, size_t atom, int64_t stored[3],
                        int64_t image[3]);
/* Put the instructions into `program`, in whole pages, and their number into `count`. */
kiwicha_status kiwicha_lj_md_program(const kiwicha_lj_md_build *build, const kiwicha_lj_md_model *model,
                                     const kiwicha_lj_md_grid *grid, kiwicha_lj_room *program, size_t *count,
                                     kiwicha_lj_report *report);

/* Set or get the `nth` item of a field that kiwicha_lj_layout.h names, in a record that began as zeros. */
#define PACK(record, FIELD, nth, value) kiwicha_lj_md_pack(record, FIELD##_AT + (nth) * FIELD##_BITS, FIELD##_BITS, value)
#define UNPACK(record, FIELD, nth) kiwicha_lj_md_unpack(record, FIELD##_AT + (nth) * FIELD##_BITS, FIELD##_BITS)

static inline void kiwicha_lj_md_pack(kiwicha_lj_md_record *record, int at, int bits, int64_t value) {
    const uint64_t field = (uint64_t)value & ((UINT64_C(1) << bits) - 1);
    record->words[at / 64] |= field << at % 64;
    if (at < 64 && at + bits > 64) record->words[1] |= field >> (64 - at);
}

/* As a signed number. */
static inline int64_t kiwicha_lj_md_unpack(const kiwicha_lj_md_record *record, int at, int bits) {
    uint64_t field = record->words[at / 64] >> at % 64;
    if (at < 64 && at + bits > 64) field |= record->words[1] << (64 - at);
    field &= (UINT64_C(1) << bits) - 1;
    return (int64_t)field - (int64_t)(field >> (bits - 1) << bits);
}

#endif
