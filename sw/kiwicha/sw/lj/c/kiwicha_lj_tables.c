#include "kiwicha_lj_tables.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kiwicha_try.h"

/* The largest charge becomes this. It is a multiple of all small numbers, so most models' charges stay exact. */
#define LARGEST_CHARGE 131040.0
/* Atoms in a cube as wide as the cutoff. */
#define DENSE 40

/* Mix `count` items of 8 bytes into `hash`. */
static uint64_t hashed(uint64_t hash, const void *items, size_t count) {
    for (size_t at = 0; items && at < count; at++) {
        uint64_t bits;
        memcpy(&bits, (const char *)items + 8 * at, 8);
        hash = (hash ^ bits) * UINT64_C(0x9E3779B97F4A7C15), hash ^= hash >> 29;
    }
    return hash;
}

static kiwicha_status take_curve(kiwicha_lj_fit_input *input, kiwicha_lj_curve *into, kiwicha_lj_curve curve,
                                 kiwicha_lj_report *report) {
    *into = curve;
    const double numbers[] = {curve.cutoff, curve.epsilon, curve.sigma, curve.inner, !curve.shift, !curve.force};
    const uint64_t identity[] = {(uintptr_t)curve.function, (uintptr_t)curve.context, curve.samples};
    const double *columns[] = {curve.r, curve.energy, curve.force};
    input->hash = hashed(hashed(input->hash, numbers, 6), identity, 3);
    for (int at = 0; at < 3; at++) input->hash = hashed(input->hash, columns[at], curve.samples);
    input->reach = fmax(input->reach, curve.cutoff);
    return kiwicha_lj_check_curve(&curve, report);
}

static kiwicha_status take_charges(kiwicha_lj_fit_input *input, const kiwicha_lj_system *s, kiwicha_lj_report *report) {
    if (!s->charges != !s->coulomb) REFUSE("charges and coulomb must be given together");
    for (size_t atom = 0; s->charges && atom < s->atoms; atom++) {
        const double size = fabs(s->charges[atom]);
        if (!(size < 1e60)) REFUSE("atom %lld needs a finite charge", (long long)(report->atoms[0] = (int64_t)atom + s->first_number));
        if (size > input->largest_charge) input->largest_charge = size;
    }
    if (!input->largest_charge) return KIWICHA_OK;
    TRY(take_curve(input, &input->coulomb[0], *s->coulomb, report));
    return s->excluded_coulomb ? take_curve(input, &input->coulomb[1], *s->excluded_coulomb, report) : KIWICHA_OK;
}

/* Fill `input`, with the curves in the order of the core's tables. */
static kiwicha_status take_input(kiwicha_lj_tables *t, const kiwicha_lj_system *s, kiwicha_lj_grid *grid, kiwicha_lj_report *report) {
    kiwicha_lj_fit_input *input = &t->input;
    const int count = s->species_count ? s->species_count : 1;
    input->reach = input->largest_charge = 0, input->hash = 1;
    input->count = (size_t)((count - 1) * t->format.species + count);
    memset(input->curves, 0, input->count * sizeof *input->curves), memset(input->coulomb, 0, sizeof input->coulomb);
    grid->inert = UINT32_MAX >> (32 - count);
    for (int a = 0; a < count; a++)
        for (int b = 0; b < count; b++) {
            kiwicha_lj_curve *curve = &input->curves[a * t->format.species + b];
            TRY(take_curve(input, curve, kiwicha_lj_curve_of(s, a, b), report));
            if (b < a && !kiwicha_lj_same_curve(curve, &input->curves[b * t->format.species + a]))
                REFUSE("the species %d and %d have another curve in the other order", a + s->first_number, b + s->first_number);
            if (kiwicha_lj_curve_acts(curve)) grid->inert &= ~(UINT32_C(1) << a);
        }
    TRY(take_charges(input, s, report));
    if (input->largest_charge) grid->inert = 0;
    if (!s->periodic[0] && !s->periodic[1] && !s->periodic[2]) {
        /* A power of two, so that atoms which move seldom need a new fit. */
        const double width = kiwicha_lj_diagonal(s);
        input->reach = fmin(input->reach, width > 1e-60 ? ldexp(2, ilogb(1.01 * width)) : 1);
    }
    if (!(input->reach < 1e100)) REFUSE("the cutoff must be finite in a periodic cell");
    input->hash = hashed(input->hash, (double[]){input->reach, input->largest_charge, count}, 3) | 1;
    return KIWICHA_OK;
}

/* Make the fitted writes in `words`. The first part's memory holds all. */
static kiwicha_status keep_words(kiwicha_lj_tables *t) {
    const size_t tables = (size_t)(t->format.species * t->format.species), rows = (size_t)t->shapes[0].rows;
    const size_t depth = tables * OCTAVES > rows ? tables * OCTAVES : rows;
    if (!t->words[0] && !(t->words[0] = calloc(KIWICHA_LJ_PARTS * depth, sizeof(uint64_t)))) return KIWICHA_NO_MEMORY;
    for (size_t part = 1; part < KIWICHA_LJ_PARTS; part++) t->words[part] = t->words[0] + part * depth;
    for (const kiwicha_lj_fitted *set = t->fitted; set < t->fitted + KIWICHA_LJ_SETS; set++)
        for (const kiwicha_lj_write *write = set->writes; write < set->writes + set->count; write++)
            t->words[write->address >> WRITE_INDEX_BITS][write->address % (1 << WRITE_INDEX_BITS)] = write->word;
    t->fingerprint = hashed(hashed(0, t->fitted[0].writes, 2 * t->fitted[0].count), t->fitted[1].writes, 2 * t->fitted[1].count) | 1;
    return KIWICHA_OK;
}

static void give_units(const kiwicha_lj_tables *t, kiwicha_lj_potential *potential) {
    potential->length_unit = ldexp(t->input.reach, -t->format.position_fraction);
    potential->force_unit = ldexp(t->own_unit, t->level);
    potential->energy_unit = ldexp(t->fitted[0].energy_unit, -t->format.energy_fraction);
}

kiwicha_status kiwicha_lj_fit_at(kiwicha_lj_tables *t, int level, kiwicha_lj_potential *potential, kiwicha_lj_report *report) {
    const kiwicha_lj_fit_input *in = &t->input;
    /* The charges' curves are fitted for two charges of 2^17. */
    const double unit = ldexp(t->own_unit, level), charge = in->largest_charge * ldexp(1, CHARGE_BITS - 1) / LARGEST_CHARGE;
    kiwicha_lj_fitted made[KIWICHA_LJ_SETS] = {{0}};
    kiwicha_status status = kiwicha_lj_fit(&t->shapes[0], in->curves, in->count, in->reach, unit, &made[0], report);
    if (!status) status = kiwicha_lj_fit(&t->shapes[1], in->coulomb, 2, in->reach, charge ? unit / (charge * charge) : unit, &made[1], report);
    for (int set = 0; set < KIWICHA_LJ_SETS; set++) {
        kiwicha_lj_free_fit(status ? &made[set] : &t->fitted[set]);
        if (!status) t->fitted[set] = made[set];
    }
    TRY(status);
    t->level = level;
    give_units(t, potential);
    return keep_words(t);
}

static kiwicha_status fit_anew(kiwicha_lj_tables *t, kiwicha_lj_potential *potential, kiwicha_lj_report *report) {
    t->fitted_hash = 0, t->calls_to_hold = t->was_refined = t->was_coarsened = t->was_capped = 0;
    const kiwicha_lj_scales pairs = kiwicha_lj_survey(t->input.curves, t->input.count, t->input.reach);
    const double coulomb = kiwicha_lj_survey(t->input.coulomb, 1, t->input.reach).guess * pow(t->input.largest_charge, 2);
    const double typical = fmax(pairs.well > 0 ? pairs.well : coulomb > 0 ? 0 : pairs.guess, coulomb);
    t->has_well = pairs.well > 0;
    /* With a power of two as their unit, forces stay exact as doubles, and so do their sums. */
    t->own_unit = ldexp(1, (typical > 1e-200 && typical < 1e200 ? ilogb(typical) : 0) - t->shapes[0].typical_bits);
    TRY(kiwicha_lj_fit_at(t, 0, potential, report));
    t->fitted_hash = t->input.hash;
    return KIWICHA_OK;
}

/* An atom's tag is its species, its molecule's colour, and its charge. */
static kiwicha_status tag_atoms(kiwicha_lj_tables *t, const kiwicha_lj_system *s, kiwicha_lj_grid *grid, kiwicha_lj_report *report) {
    const int species_bits = ilogb(t->format.species), charge_at = TAG_BITS - CHARGE_BITS;
    TRY(kiwicha_lj_exclude(&t->exclusions, s, grid, charge_at - species_bits, report));
    TRY(kiwicha_lj_grow(&t->tags, s->atoms * sizeof(uint32_t)));
    const uint32_t *colours = t->exclusions.colours.data;
    const double scale = t->input.largest_charge ? LARGEST_CHARGE / t->input.largest_charge : 0;
    uint32_t *tags = t->tags.data;
    for (size_t atom = 0; atom < s->atoms; atom++) {
        const double charge = scale ? s->charges[atom] * scale : 0;
        tags[atom] = grid->species[atom] | colours[atom] << species_bits | (uint32_t)(int32_t)(charge + copysign(0.5, charge)) << charge_at;
    }
    grid->tags = tags;
    return KIWICHA_OK;
}

/* A fifth of the cutoff. But where many atoms lie within a cutoff, wider pencils would cost the core more than new
   plans cost the host. There the skin is only what the pencils have to spare. */
static int64_t skin_of(const kiwicha_lj_grid *grid) {
    const double cutoff = ldexp(1, grid->point);
    double basis[3][3], dual[3][3], cubes = 1, spare = cutoff / 5;
    int64_t lattice[3][3];
    memcpy(lattice, grid->lattice, sizeof lattice);
    if (!kiwicha_lj_reduce(lattice, basis, dual)) return 0;
    for (int axis = 0; axis < 3; axis++) {
        if (!kiwicha_lj_is_periodic(lattice[axis])) return (int64_t)(cutoff / 5);
        const double cutoffs = 1 / sqrt(kiwicha_lj_dot(dual[axis], dual[axis])) / cutoff;
        cubes *= cutoffs;
        if (axis && cutoffs >= 1) spare = fmin(spare, 0.99 * cutoff * (cutoffs / floor(cutoffs) - 1));
    }
    return (int64_t)((double)grid->count > DENSE * cubes ? spare : cutoff / 5);
}

kiwicha_status kiwicha_lj_tabulate(kiwicha_lj_tables *t, const kiwicha_lj_system *s, int64_t *positions, uint8_t *species,
                                   kiwicha_lj_grid *grid, kiwicha_lj_potential *potential, kiwicha_lj_report *report) {
    *grid = (kiwicha_lj_grid){.count = s->atoms, .positions = positions, .species = species, .point = t->format.position_fraction};
    potential->species_count = 0;
    TRY(kiwicha_lj_check(&t->format, s, species, report));
    if (!s->atoms) return KIWICHA_OK;
    TRY(take_input(t, s, grid, report));
    TRY(kiwicha_lj_place_atoms(&t->format, s, t->input.reach, positions, grid, report));
    if (t->fitted_hash != t->input.hash) TRY(fit_anew(t, potential, report));
    give_units(t, potential);
    grid->skin = skin_of(grid);
    return tag_atoms(t, s, grid, report);
}

void kiwicha_lj_free_tables(kiwicha_lj_tables *t) {
    for (int set = 0; set < KIWICHA_LJ_SETS; set++) kiwicha_lj_free_fit(&t->fitted[set]);
    kiwicha_lj_free_exclusions(&t->exclusions);
    free(t->words[0]), free(t->tags.data);
}
