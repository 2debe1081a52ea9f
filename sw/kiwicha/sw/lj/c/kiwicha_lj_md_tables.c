#include "kiwicha_lj_md_tables.h"

#include <math.h>
#include <stdlib.h>

#include "kiwicha_try.h"

enum { MOST_PAIRS = KIWICHA_LJ_MOST_SPECIES * KIWICHA_LJ_MOST_SPECIES };
/* Each of several curves is fitted to this, so that no result depends on which others share its set. */
#define FIT_ERROR 1.2e-5

/* The curves that act, each once. */
typedef struct {
    kiwicha_lj_curve curves[MOST_PAIRS];
    int count, of_pair[MOST_PAIRS]; /* -1 for a pair that has none */
    kiwicha_lj_fitted fits[MOST_PAIRS];
    int first[MOST_PAIRS + 1]; /* curve of each set */
} distinct;

kiwicha_status kiwicha_lj_md_curves(const kiwicha_lj_system *s, int species, kiwicha_lj_curve *curves,
                                    kiwicha_lj_report *report) {
    if (s->charges || s->coulomb)
        REFUSE("lj-md takes no charges of atoms; make each charge a species, and add its term to their curves");
    if (s->exclusion_count) REFUSE("lj-md has no bonds, and cannot exclude pairs; use lj-engine");
    for (int pair = 0; pair < species * species; pair++) {
        const int a = pair / species, b = pair % species;
        curves[pair] = kiwicha_lj_curve_of(s, a, b);
        if (!(curves[pair].cutoff < 1e100)) REFUSE("the cutoff must be finite on lj-md");
        if (curves[pair].cutoff != 0) TRY(kiwicha_lj_check_curve(&curves[pair], report));
        if (b < a && !kiwicha_lj_same_curve(&curves[pair], &curves[b * species + a]))
            REFUSE("the species %d and %d have another curve in the other order", a + s->first_number, b + s->first_number);
    }
    return KIWICHA_OK;
}

static void find_distinct(const kiwicha_lj_curve *curves, int pairs, distinct *d) {
    for (int pair = 0; pair < pairs; pair++) {
        d->of_pair[pair] = -1;
        if (curves[pair].cutoff == 0 || !kiwicha_lj_curve_acts(&curves[pair])) continue;
        int at = 0;
        while (at < d->count && !kiwicha_lj_same_curve(&d->curves[at], &curves[pair])) at++;
        if (at == d->count) d->curves[d->count++] = curves[pair];
        d->of_pair[pair] = at;
    }
}

/* Fit as many of the next curves as the rows hold. One that they do not hold by itself gets the best that they give. */
static kiwicha_status fit_set(kiwicha_lj_table_shape shape, distinct *d, size_t set, double reach, double force_unit,
                              kiwicha_lj_report *report) {
    const int first = d->first[set], left = d->count - first;
    kiwicha_lj_fitted *fitted = &d->fits[set];
    shape.error = d->count > 1 ? FIT_ERROR : 0;
    for (int count = left < MD_TABLES ? left : MD_TABLES;;) {
        const kiwicha_status status = kiwicha_lj_fit(&shape, d->curves + first, (size_t)count, reach, force_unit, fitted, report);
        d->first[set + 1] = first + count;
        if (!status || fitted->rows_wanted <= shape.rows || !shape.error) return status;
        kiwicha_lj_free_fit(fitted);
        *report->message = 0;
        if (count > 1) count--;
        else shape.error = 0;
    }
}

static void write_set(const distinct *d, size_t set, int species, int stride, kiwicha_lj_write *write, size_t size) {
    const kiwicha_lj_write *const end = write + size;
    for (size_t at = 0; at < d->fits[set].count; at++) *write++ = d->fits[set].writes[at];
    for (int pair = 0; pair < species * species; pair++) {
        const int curve = d->of_pair[pair], acts = curve >= d->first[set] && curve < d->first[set + 1];
        const uint64_t word = acts ? (uint64_t)(curve - d->first[set]) << MD_PAIR_TABLE_AT | 1u << MD_PAIR_ACTS_AT : 0;
        *write++ = kiwicha_lj_md_write(MD_PAIR_PART, pair / species * stride + pair % species, word);
    }
    for (; write < end; write++) write[0] = write[-1];
}

static kiwicha_status fit_sets(const kiwicha_lj_md_build *build, distinct *d, int species, double reach, double force_unit,
                               kiwicha_lj_md_tables *tables, kiwicha_lj_report *report) {
    do {
        const size_t set = tables->sets++;
        TRY(fit_set(build->table, d, set, reach, force_unit, report));
        if (d->fits[set].count > tables->set_size) tables->set_size = d->fits[set].count;
    } while (d->first[tables->sets] < d->count);
    tables->energy_unit = d->fits[0].energy_unit, tables->set_size += (size_t)(species * species);
    if (!(tables->writes = malloc(tables->sets * tables->set_size * sizeof *tables->writes))) return KIWICHA_NO_MEMORY;
    for (size_t set = 0; set < tables->sets; set++)
        write_set(d, set, species, build->numbers.species, tables->writes + set * tables->set_size, tables->set_size);
    return KIWICHA_OK;
}

kiwicha_status kiwicha_lj_md_fit(const kiwicha_lj_md_build *build, const kiwicha_lj_curve *curves, int species, double reach,
                                 double force_unit, kiwicha_lj_md_tables *tables, kiwicha_lj_report *report) {
    free(tables->writes);
    *tables = (kiwicha_lj_md_tables){0};
    distinct *d = calloc(1, sizeof *d);
    if (!d) return KIWICHA_NO_MEMORY;
    find_distinct(curves, species * species, d);
    const kiwicha_status status = fit_sets(build, d, species, reach, force_unit, tables, report);
    for (size_t set = 0; set < tables->sets; set++) kiwicha_lj_free_fit(&d->fits[set]);
    free(d);
    return status;
}
