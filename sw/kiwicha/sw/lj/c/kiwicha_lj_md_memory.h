/* Private to the library: a model and its grid as the words of lj-md's memory. */
#ifndef KIWICHA_LJ_MD_MEMORY_H
#define KIWICHA_LJ_MD_MEMORY_H

#include "kiwicha_lj_md_program.h"

size_t kiwicha_lj_md_bank_bytes(const kiwicha_lj_md_model *model);
/* `origins` gets what each coordinate is beyond the stored one, so that the core counts images from 0. */
void kiwicha_lj_md_pack_atoms(const kiwicha_lj_md_model *model, const kiwicha_lj_md_grid *grid, int64_t *origins,
                              uint64_t *bank);
/* The bank may have its atoms in any order. */
kiwicha_status kiwicha_lj_md_unpack_atoms(kiwicha_lj_md_model *model, const kiwicha_lj_md_grid *grid,
                                          const int64_t *origins, const uint64_t *bank);

/* Each set has its tables, and again the masses, the noise and the grid. */
size_t kiwicha_lj_md_set_size(const kiwicha_lj_md_model *model);
size_t kiwicha_lj_md_parameter_bytes(const kiwicha_lj_md_model *model);
void kiwicha_lj_md_pack_parameters(const kiwicha_lj_md_model *model, const kiwicha_lj_md_grid *grid,
                                   kiwicha_lj_md_record *records);

#endif
