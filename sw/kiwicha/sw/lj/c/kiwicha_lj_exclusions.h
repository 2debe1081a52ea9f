/* Private to the library: pairs that are left out.

   A molecule is a group of atoms whose pairs are all excluded. The gates leave a pair out if both atoms have the
   same colour, so molecules that could meet get different ones. The host takes out the pairs that remain. */
#ifndef KIWICHA_LJ_EXCLUSIONS_H
#define KIWICHA_LJ_EXCLUSIONS_H

#include "kiwicha_lj.h"
#include "kiwicha_lj_cells.h"

/* It begins as zeros. */
typedef struct {
    size_t count, given_count, atoms;
    int32_t first_number;
    kiwicha_lj_room given;   /* as the caller last gave them */
    kiwicha_lj_room pairs;   /* each once, the lower atom first, in order */
    kiwicha_lj_room vectors; /* of each pair, in the call under way */
    kiwicha_lj_room leaders; /* of each atom: the first of its molecule, or -1 */
    kiwicha_lj_room colours; /* of each atom, or 0 */
    kiwicha_lj_room ranks;
} kiwicha_lj_exclusions;

/* Take the system's exclusions, and colour its molecules in `bits` for where they now lie. */
kiwicha_status kiwicha_lj_exclude(kiwicha_lj_exclusions *exclusions, const kiwicha_lj_system *system,
                                  const kiwicha_lj_grid *grid, int bits, kiwicha_lj_report *report);
int kiwicha_lj_is_excluded(const kiwicha_lj_exclusions *exclusions, size_t atom, size_t other);
void kiwicha_lj_free_exclusions(kiwicha_lj_exclusions *exclusions);

/* For each of `count` bonds, the vector from its first atom to the nearest image of its second. */
void kiwicha_lj_bond_vectors(const kiwicha_lj_grid *grid, const int64_t (*bonds)[2], size_t count, int64_t (*vectors)[3]);

static inline double kiwicha_lj_squared(const int64_t vector[3]) {
    const double v[3] = {(double)vector[0], (double)vector[1], (double)vector[2]};
    return kiwicha_lj_dot(v, v);
}

#endif
