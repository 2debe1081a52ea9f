/* Private to the library: a system's curves as sets of lj-md's tables. A set is what the pipelines hold at once. */
#ifndef KIWICHA_LJ_MD_TABLES_H
#define KIWICHA_LJ_MD_TABLES_H

#include "kiwicha_lj_fit.h"
#include "kiwicha_lj_md.h"
#include "kiwicha_lj_md_layout.h"
#include "kiwicha_lj_units.h"

/* What a core was built for. */
typedef struct {
    kiwicha_lj_format numbers;
    kiwicha_lj_table_shape table;
    int32_t capacity, cells, filters;
    uint32_t fingerprint;
} kiwicha_lj_md_build;

typedef struct {
    kiwicha_lj_write *writes; /* `set_size` for each set: its tables, and which pairs of species use them */
    size_t sets, set_size;
    double energy_unit;
} kiwicha_lj_md_tables;

/* The curve of each pair of species, checked. `curves` has room for them. */
kiwicha_status kiwicha_lj_md_curves(const kiwicha_lj_system *system, int species, kiwicha_lj_curve *curves,
                                    kiwicha_lj_report *report);

/* `tables` must be zeros, or hold an earlier result, which this frees. The caller frees `writes` in the end. */
kiwicha_status kiwicha_lj_md_fit(const kiwicha_lj_md_build *build, const kiwicha_lj_curve *curves, int species,
                                 double reach, double force_unit, kiwicha_lj_md_tables *tables,
                                 kiwicha_lj_report *report);

static inline kiwicha_lj_write kiwicha_lj_md_write(int part, int index, uint64_t word) {
    const kiwicha_lj_write write = {(uint64_t)index | (uint64_t)part << WRITE_INDEX_BITS, word};
    return write;
}

#endif
