#include "kiwicha_lj_md_model.h"

#include <math.h>
#include <string.h>

#include "kiwicha_lj_md_registers.h"
#include "kiwicha_try.h"

enum { WORD_BITS = 36, DRIFT_POINT = 44, NOISE_STEP = 32, KINETIC_SHIFT = 27 };
/* Momenta have room for at least this many times sqrt(mass epsilon), which is a kinetic energy of 2048 epsilon. */
#define MOMENTUM_ROOM 64
/* Doubles hold positions exactly up to here. */
#define FURTHEST 0x1p50

static kiwicha_status check_dynamics(const kiwicha_lj_system *s, const kiwicha_lj_dynamics *d, int count,
                                     kiwicha_lj_report *report) {
    if (!(d->dt > 0 && d->dt < INFINITY)) REFUSE("dt must be positive and finite, not %g", d->dt);
    if (!(d->damping >= 0 && d->damping < INFINITY)) REFUSE("damping must be finite and not negative, not %g", d->damping);
    if (!(d->kt >= 0 && d->kt < INFINITY)) REFUSE("the temperature must be finite and not negative, not %g", d->kt);
    if (!d->masses) REFUSE("masses is null");
    for (int kind = 0; kind < count; kind++)
        if (!(d->masses[kind] > 0 && d->masses[kind] < INFINITY))
            REFUSE("the species %d needs a positive mass", kind + s->first_number);
    return KIWICHA_OK;
}

static kiwicha_status encode_cell(const kiwicha_lj_format *f, const kiwicha_lj_system *s, double reach,
                                  kiwicha_lj_md_model *model, kiwicha_lj_report *report) {
    double basis[3][3], dual[3][3], limit = ldexp(1, KIWICHA_LJ_MD_POINT - 3);
    TRY(kiwicha_lj_encode_cell(f, s, reach, model->lattice, dual, report));
    if (!kiwicha_lj_reduce(model->lattice, basis, dual)) REFUSE_THIN_CELL();
    int periodic = 0;
    for (int axis = 0; axis < 3; axis++) {
        if (!kiwicha_lj_is_periodic(model->lattice[axis])) continue;
        const double height = 1 / sqrt(kiwicha_lj_dot(dual[axis], dual[axis]));
        if (height * (KIWICHA_LJ_MOST_IMAGES - 1) < ldexp(1, KIWICHA_LJ_MD_POINT)) REFUSE_THIN_CELL();
        /* The core takes only one lattice vector from an atom at a time. */
        limit = fmin(limit, height / 4), periodic++;
    }
    model->move_limit = (uint32_t)limit;
    const double (*c)[3] = s->cell;
    const double volume = c[0][0] * (c[1][1] * c[2][2] - c[1][2] * c[2][1]) - c[0][1] * (c[1][0] * c[2][2] - c[1][2] * c[2][0]) +
                          c[0][2] * (c[1][0] * c[2][1] - c[1][1] * c[2][0]);
    model->volume = periodic == 3 ? fabs(volume) : 0;
    return KIWICHA_OK;
}

static kiwicha_status encode_motion(const kiwicha_lj_system *s, const kiwicha_lj_dynamics *d, kiwicha_lj_md_model *model,
                                    kiwicha_lj_report *report) {
    const double friction = d->damping ? rint(ldexp(-expm1(-d->dt / d->damping), FRICTION_BITS)) : 0;
    if (d->damping && (friction < 1 || friction >= 1 << FRICTION_BITS))
        REFUSE("damping is %g steps, and lj-md takes 0.1 to 500000", d->damping / d->dt);
    model->friction = (uint32_t)friction, model->seed = d->seed, model->step = d->step;
    model->still_axes = d->still_axes & 7;
    model->momentum_unit = model->potential.force_unit * d->dt / 2;
    /* The noise makes up for the friction as it was rounded, so the temperature is exact. */
    const double lost = ldexp(friction, -FRICTION_BITS);
    for (int kind = 0; kind < model->potential.species_count; kind++) {
        const double mass = d->masses[kind];
        const double drift = rint(ldexp(model->momentum_unit * d->dt / mass / model->potential.length_unit, DRIFT_POINT));
        const double noise = rint(sqrt(3 * lost * (2 - lost) * mass * d->kt) / model->momentum_unit / NOISE_STEP);
        const int number = kind + s->first_number;
        if (!(drift < ldexp(1, WORD_BITS)))
            REFUSE("step 1 would explode: dt is too long for the species %d, of mass %g; shorten it", number, mass);
        if (drift < 1024) REFUSE("dt is too short for lj-md to move the species %d, of mass %g; check the units", number, mass);
        if (!(noise < ldexp(1, WORD_BITS))) REFUSE("the thermostat is too hot for lj-md's momenta; check the units");
        model->drift[kind] = (uint64_t)drift, model->noise[kind] = (uint64_t)noise;
    }
    return KIWICHA_OK;
}

static kiwicha_status encode_atoms(const kiwicha_lj_system *s, const kiwicha_lj_dynamics *d, kiwicha_lj_md_model *model,
                                   kiwicha_lj_report *report) {
    for (size_t at = 0; at < 3 * s->atoms; at++) {
        const double position = s->positions[at] / model->potential.length_unit;
        const double momentum = d->momenta ? d->momenta[at] / model->momentum_unit : 0;
        const long long number = report->atoms[0] = (int64_t)(at / 3) + s->first_number;
        if (!(fabs(position) < FURTHEST))
            REFUSE("atom %lld is over 2^24 cutoffs from the origin, too far for lj-md; wrap or move the atoms", number);
        if (!(fabs(momentum) < ldexp(1, MOMENTUM_BITS - 1) - 1))
            REFUSE("the momentum of atom %lld is not finite, or too large for lj-md; check the units", number);
        model->positions[at] = llrint(position), model->momenta[at] = llrint(momentum);
    }
    report->atoms[0] = -1;
    return KIWICHA_OK;
}

kiwicha_status kiwicha_lj_md_encode(const kiwicha_lj_format *f, const kiwicha_lj_system *s, const kiwicha_lj_dynamics *d,
                                    kiwicha_lj_md_model *model, kiwicha_lj_report *report) {
    const int count = s->species_count ? s->species_count : 1;
    double reach = 0, deepest = 0, heaviest = 0;
    if (!s->atoms || s->atoms > KIWICHA_LJ_MD_MOST_ATOMS)
        REFUSE("there are %zu atoms, and lj-md takes 1 to %d; lj-engine takes more", s->atoms, KIWICHA_LJ_MD_MOST_ATOMS);
    model->count = s->atoms;
    TRY(kiwicha_lj_check(f, s, model->species, report));
    TRY(check_dynamics(s, d, count, report));
    for (int pair = 0; pair < count * count; pair++) {
        reach = fmax(reach, s->cutoff[pair]), deepest = fmax(deepest, s->epsilon[pair]);
        heaviest = fmax(heaviest, d->masses[pair / count]);
    }
    /* A short step makes the unit of momentum small. The unit of force then grows, to keep the momenta in range. */
    const double least_force = ldexp(MOMENTUM_ROOM * sqrt(heaviest * deepest), 2 - MOMENTUM_BITS) / d->dt;
    TRY(kiwicha_lj_encode_potential(f, s, reach, least_force, &model->potential, report));
    TRY(encode_cell(f, s, reach, model, report));
    TRY(encode_motion(s, d, model, report));
    return encode_atoms(s, d, model, report);
}

void kiwicha_lj_md_decode(const kiwicha_lj_md_model *model, int64_t totals[KIWICHA_LJ_MD_TOTALS][KIWICHA_LJ_MD_WORDS],
                          kiwicha_lj_sample *sample) {
    const double work = model->potential.length_unit * model->potential.force_unit;
    sample->potential = kiwicha_lj_total(totals[0], KIWICHA_LJ_MD_WORDS) * model->potential.energy_unit;
    sample->kinetic = ldexp(kiwicha_lj_total(totals[7], KIWICHA_LJ_MD_WORDS), KINETIC_SHIFT) * work;
    for (int moment = 0; moment < 6; moment++) {
        const int a = moment % 3, b = (moment + moment / 3) % 3;
        sample->virial[a][b] = sample->virial[b][a] = kiwicha_lj_total(totals[1 + moment], KIWICHA_LJ_MD_WORDS) * work;
    }
    const double trace = sample->virial[0][0] + sample->virial[1][1] + sample->virial[2][2];
    sample->pressure = model->volume ? (2 * sample->kinetic + trace) / (3 * model->volume) : 0;
}

kiwicha_status kiwicha_lj_md_explain(const kiwicha_lj_md_model *model, uint32_t errors, kiwicha_lj_report *report) {
    static const struct {
        uint32_t flag;
        const char *cause;
    } causes[] = {
        {KIWICHA_LJ_MD_ERRORS_TOO_CLOSE_MASK, "too_close: two atoms overlap; `lj forces` names those of a file, or else shorten dt"},
        {KIWICHA_LJ_MD_ERRORS_OVERFLOW_MASK, "overflow: a force or a momentum left its range; shorten dt, or relax the atoms"},
        {KIWICHA_LJ_MD_ERRORS_TOO_FAST_MASK, "too_fast: an atom would outrun the skin in one step; shorten dt, or relax the atoms"},
        {KIWICHA_LJ_MD_ERRORS_CELL_FULL_MASK, "cell_full: too many atoms are in one place; use lj-engine"},
        {KIWICHA_LJ_MD_ERRORS_CROWDED_MASK, "crowded: more atoms are near each other than the chip holds; use lj-engine"},
        {KIWICHA_LJ_MD_ERRORS_ESCAPED_MASK, "escaped: an atom left the grid of cells; use lj-engine"},
    };
    report->errors = errors;
    for (size_t at = 0; at < sizeof causes / sizeof *causes; at++)
        if (errors & causes[at].flag)
            return kiwicha_lj_fail(report, KIWICHA_OUT_OF_RANGE, "step %lu failed with %s", model->step + 1ul, causes[at].cause);
    return KIWICHA_CORE_ERROR;
}
