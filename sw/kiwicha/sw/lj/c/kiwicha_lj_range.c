/* What follows from sums in the format `table`: another unit for the forces, or atoms that are too close. */
#include <math.h>
#include <stdlib.h>

#include "kiwicha_lj_replay.h"
#include "kiwicha_lj_tables.h"

/* The force's unit moves by so many bits at a time. A well tells its scale, so then it moves once at most. */
enum { LEVEL_STEP = 6, MOST_LEVEL = 3 * LEVEL_STEP, HOLD_CALLS = 200 };

/* An atom whose force passes this has overflowed. A pipeline watches only its own share. */
static int64_t force_limit(const kiwicha_lj_tables *t) { return INT64_C(8) << t->shapes[0].result_bits[KIWICHA_LJ_FORCE]; }

static int64_t strongest(const kiwicha_lj_grid *grid, const kiwicha_lj_sums *sums) {
    int64_t bits = 0;
    for (size_t at = 0; at < 3 * grid->count; at++) bits |= llabs(sums->forces[at]);
    return bits;
}

static int overflowed(const kiwicha_lj_grid *grid, const kiwicha_lj_sums *sums) {
    uint8_t marks = 0;
    for (size_t atom = 0; atom < grid->count; atom++) marks |= sums->marks[atom];
    return marks & KIWICHA_LJ_OVERFLOW;
}

int kiwicha_lj_adjust_range(kiwicha_lj_tables *t, const kiwicha_lj_grid *grid, const kiwicha_lj_sums *sums,
                            kiwicha_lj_potential *potential) {
    const int64_t force = strongest(grid, sums);
    const int most = t->has_well ? LEVEL_STEP : MOST_LEVEL, least = t->has_well ? 0 : -MOST_LEVEL;
    /* Above its own unit a force goes back as soon as it safely can. Below, only one that has few bits does. */
    const int few_bits = t->level > 0 ? t->shapes[0].result_bits[KIWICHA_LJ_FORCE] - LEVEL_STEP - 1 : t->shapes[0].typical_bits + 1;
    int level = t->level;
    if (sums->close_pairs || force >= force_limit(t) || overflowed(grid, sums)) {
        if (level < most && (!sums->close_pairs || t->fitted[0].range_bound || t->fitted[1].range_bound)) level += LEVEL_STEP;
        /* Strong forces may cancel, as in a crystal. Such sums must not ask for a finer unit on every call. */
        if (t->was_refined) t->calls_to_hold = HOLD_CALLS;
        t->was_coarsened = 1;
    } else if (t->calls_to_hold) {
        t->calls_to_hold--;
    } else if (!t->was_coarsened && level > least && sums->pairs && force >> few_bits == 0) {
        level -= LEVEL_STEP, t->was_refined = 1;
    }
    kiwicha_lj_report unused;
    if (level != t->level && kiwicha_lj_fit_at(t, level, potential, &unused) == KIWICHA_OK) return 1;
    if (level < t->level) t->calls_to_hold = HOLD_CALLS;
    t->was_refined = t->was_coarsened = 0;
    return 0;
}

static int charge_of(const kiwicha_lj_grid *grid, size_t atom) { return grid->tags[atom] >> (TAG_BITS - CHARGE_BITS) != 0; }

/* The distance below which two atoms are too close. */
static double floor_of(const kiwicha_lj_tables *t, const kiwicha_lj_grid *grid, size_t atom, size_t other, int excluded) {
    const double pair = excluded ? 0 : t->fitted[0].floors[grid->species[atom] * t->format.species + grid->species[other]];
    return fmax(pair, charge_of(grid, atom) && charge_of(grid, other) ? t->fitted[1].floors[excluded] : 0);
}

/* The core marks both atoms of a pair that is too close, but also those of excluded pairs that it did not know. */
static kiwicha_status name_close_pair(const kiwicha_lj_tables *t, const kiwicha_lj_system *s, const kiwicha_lj_grid *grid,
                                      const uint8_t *marks, kiwicha_lj_report *report) {
    const double step = ldexp(t->input.reach, -grid->point);
    for (size_t atom = 0; atom < grid->count; atom++)
        for (size_t other = atom + 1; marks[atom] & KIWICHA_LJ_TOO_CLOSE && other < grid->count; other++) {
            if (!(marks[other] & KIWICHA_LJ_TOO_CLOSE)) continue;
            int64_t vector[1][3];
            kiwicha_lj_bond_vectors(grid, (const int64_t[1][2]){{(int64_t)atom, (int64_t)other}}, 1, vector);
            const double r = sqrt(kiwicha_lj_squared(*vector)) * step;
            const double floor = r < t->input.reach ? floor_of(t, grid, atom, other, kiwicha_lj_is_excluded(&t->exclusions, atom, other)) : 0;
            if (r >= floor * (1 + 1e-5)) continue;
            const long long first = report->atoms[0] = (int64_t)atom + s->first_number;
            const long long second = report->atoms[1] = (int64_t)other + s->first_number;
            if (r <= KIWICHA_LJ_CUTOFF_MARGIN * step)
                return kiwicha_lj_fail(report, KIWICHA_OUT_OF_RANGE,
                                       "atoms %lld and %lld are at the same place; remove one, or exclude the pair", first, second);
            return kiwicha_lj_fail(report, KIWICHA_OUT_OF_RANGE,
                                   "atoms %lld and %lld are %.4g apart, which is too close: their table begins at %.4g; move them apart",
                                   first, second, r, floor);
        }
    size_t atom = 0;
    while (atom + 1 < grid->count && !(marks[atom] & KIWICHA_LJ_TOO_CLOSE)) atom++;
    report->atoms[0] = report->atoms[1] = (int64_t)atom + s->first_number;
    return kiwicha_lj_fail(report, KIWICHA_OUT_OF_RANGE, "atom %lld is too close to an image", (long long)report->atoms[0]);
}

kiwicha_status kiwicha_lj_judge(kiwicha_lj_tables *t, const kiwicha_lj_system *s, const kiwicha_lj_grid *grid,
                                const kiwicha_lj_sums *sums, kiwicha_lj_report *report) {
    if (!sums->close_pairs && strongest(grid, sums) < force_limit(t) && !overflowed(grid, sums)) return KIWICHA_OK;
    /* The next call starts afresh, in the potential's own unit. */
    if (t->level) t->fitted_hash = 0;
    if (sums->close_pairs) return name_close_pair(t, s, grid, sums->marks, report);
    size_t at = 0;
    while (llabs(sums->forces[at]) < force_limit(t) && !(sums->marks[at / 3] & KIWICHA_LJ_OVERFLOW)) at++;
    report->atoms[0] = (int64_t)(at / 3) + s->first_number;
    return kiwicha_lj_fail(report, KIWICHA_OUT_OF_RANGE, "the force on atom %lld overflows the sums", (long long)report->atoms[0]);
}
