/* What Python calls, beside the public functions. */
#include "kiwicha_lj_engine_sums.h"
#include "kiwicha_lj_md_model.h"

/* Add the bonds to `sums`, but for the marks, as a fixed-point pipeline would. `parabolas` has the tables of both
   powers. */
void kiwicha_lj_bond_sums(const kiwicha_lj_grid *grid, const kiwicha_lj_potential *potential,
                          const int64_t (*parabolas)[3], const int64_t (*bonds)[2], const int64_t (*vectors)[3],
                          size_t count, kiwicha_lj_sums *sums);
