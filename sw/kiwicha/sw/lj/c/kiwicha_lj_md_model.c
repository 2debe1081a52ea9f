#include "kiwicha_lj_md_model.h"

#include <math.h>
#include <stdlib.h>

#include "kiwicha_lj_md_registers.h"
#include "kiwicha_try.h"

/* A move is twice the momentum times the drift, over 2 to the first power. The kinetic energy's total is in steps of
   work, over 2 to the second. */
enum {
    DRIFT_POINT = MD_FACTOR_BITS - MD_SIZE_SHIFT + MD_MOVE_FRACTION,
    KINETIC_POINT = MD_FACTOR_BITS - MD_SIZE_SHIFT - MD_MOVE_FRACTION - MD_KINETIC_SHIFT - 3
};
/* Momenta have room for at least this many times sqrt(mass epsilon), which is a kinetic energy of 512 epsilon. */
#define MOMENTUM_ROOM 32
/* Any curve's epsilon is taken to be its typical force times its cutoff over this, as for Lennard-Jones at 2.5 sigma. */
#define CUTOFFS_IN_A_WELL 6
/* If the unit of force would have to shrink further, a typical force moves an atom too far in one step. */
#define MOST_REFINEMENT 32
/* In cutoffs, how far the pull of a well moves an atom in a usual step; and how much harder a bare wall pushes. */
#define USUAL_PUSH 2.4e-5
#define WALL_OVER_WELL 16
/* The fitter's unit of force would serve the strongest well. Weaker ones in a mixture need a finer. */
#define FINER 0.6
/* Doubles hold positions exactly up to here. */
#define FURTHEST 0x1p50

static kiwicha_status check_dynamics(const kiwicha_lj_system *s, const kiwicha_lj_dynamics *d, int count,
                                     kiwicha_lj_report *report) {
    if (!(d->dt > 0 && d->dt < INFINITY)) REFUSE("dt must be positive and finite, not %g", d->dt);
    if (!(d->damping >= 0 && d->damping < INFINITY)) REFUSE("damping must be finite and not negative, not %g", d->damping);
    if (!d->masses) REFUSE("masses is null");
    for (int kind = 0; kind < count; kind++)
        if (!(d->masses[kind] > 0 && d->masses[kind] < INFINITY))
            REFUSE("the species %d needs a positive mass", kind + s->first_number);
    return KIWICHA_OK;
}

static kiwicha_status encode_cell(const kiwicha_lj_format *f, const kiwicha_lj_system *s, double reach,
                                  kiwicha_lj_md_model *model, kiwicha_lj_report *report) {
    double basis[3][3], dual[3][3], limit = ldexp(1, MD_POINT - 3);
    TRY(kiwicha_lj_encode_cell(f, s, reach, model->lattice, dual, report));
    if (!kiwicha_lj_reduce(model->lattice, basis, dual)) REFUSE_THIN_CELL();
    int periodic = 0;
    for (int axis = 0; axis < 3; axis++) {
        if (!kiwicha_lj_is_periodic(model->lattice[axis])) continue;
        const double height = 1 / sqrt(kiwicha_lj_dot(dual[axis], dual[axis]));
        if (height * (KIWICHA_LJ_MOST_IMAGES - 1) < ldexp(1, MD_POINT)) REFUSE_THIN_CELL();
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

/* The strongest pull of a well. Curves without one have no scale of their own, but the step was chosen to suit them. */
static double typical_force(const kiwicha_lj_curve *curves, size_t count, double cutoff_in_a_step) {
    const kiwicha_lj_scales found = kiwicha_lj_survey(curves, count, INFINITY);
    return fmax(found.well, fmin(found.guess, (found.well > 0 ? 1 : WALL_OVER_WELL) * USUAL_PUSH * cutoff_in_a_step));
}

static kiwicha_status encode_forces(const kiwicha_lj_md_build *build, const kiwicha_lj_system *s, const kiwicha_lj_dynamics *d,
                                    kiwicha_lj_curve *curves, kiwicha_lj_md_model *model, kiwicha_lj_report *report) {
    const int count = model->species_count;
    double reach = 0, heaviest = 0, lightest = INFINITY;
    TRY(kiwicha_lj_md_curves(s, count, curves, report));
    for (int pair = 0; pair < count * count; pair++) reach = fmax(reach, curves[pair].cutoff);
    for (int kind = 0; kind < count; kind++)
        heaviest = fmax(heaviest, d->masses[kind]), lightest = fmin(lightest, d->masses[kind]);
    if (!(reach >= 1e-60)) REFUSE("no pair of species has a positive cutoff");
    for (int pair = 0; pair < count * count && !s->curves; pair++)
        if (kiwicha_lj_curve_acts(&curves[pair]) && reach > build->numbers.most_sigmas * curves[pair].sigma)
            REFUSE("the cutoff reaches %.4g sigma, and the limit on lj-md is %d; check the units, or shorten it",
                   reach / curves[pair].sigma, build->numbers.most_sigmas);
    model->length_unit = ldexp(reach, -MD_POINT);

    /* A short step makes the unit of momentum small. The unit of force then grows, to keep the momenta in range. Free
       atoms have no force to go by, and their momenta get the range of a move. */
    const double typical = typical_force(curves, (size_t)(count * count), lightest * reach / d->dt / d->dt);
    const double momentum = typical > 0 ? MOMENTUM_ROOM * sqrt(heaviest * typical * reach / CUTOFFS_IN_A_WELL)
                                        : heaviest * reach / 8 / d->dt;
    const double least = ldexp(momentum, 2 - MD_MOMENTUM_BITS) / d->dt;
    /* A long step needs a finer unit, to keep the drift in range. Forces that this cuts off would be too fast anyway. */
    const double most = ldexp(lightest * model->length_unit, MD_FACTOR_BITS - DRIFT_POINT + 1) / d->dt / d->dt;
    const double usual = ldexp(FINER * typical, -build->table.typical_bits);
    const double wanted = fmin(usual, fmax(most, usual / MOST_REFINEMENT));
    /* Three bits of it are the same on any machine, whatever its last digits. */
    const double unit = fmax(wanted, 1.25 * least);
    model->force_unit = ldexp(floor(ldexp(unit, 2 - ilogb(unit))), ilogb(unit) - 2);
    return kiwicha_lj_md_fit(build, curves, count, reach, model->force_unit, &model->tables, report);
}

kiwicha_status kiwicha_lj_md_heat(kiwicha_lj_md_model *model, double kt, kiwicha_lj_report *report) {
    if (!(kt >= 0 && kt < INFINITY)) REFUSE("the temperature must be finite and not negative, not %g", kt);
    /* The noise makes up for the friction as it was rounded, so the temperature is exact. */
    const double lost = ldexp(model->friction, -MD_FRICTION_BITS);
    double widths[KIWICHA_LJ_MOST_SPECIES];
    for (int kind = 0; kind < model->species_count; kind++) {
        widths[kind] = sqrt(3 * lost * (2 - lost) * model->masses[kind] * kt) / model->momentum_unit;
        if (!(widths[kind] < ldexp(1, MD_MOMENTUM_BITS - 1)))
            REFUSE("the thermostat is too hot for lj-md's momenta; check the units");
    }
    for (int kind = 0; kind < model->species_count; kind++)
        model->noise[kind] = (uint64_t)rint(ldexp(widths[kind], MD_NOISE_SHIFT - MD_NOISE_BITS));
    return KIWICHA_OK;
}

static kiwicha_status encode_motion(const kiwicha_lj_system *s, const kiwicha_lj_dynamics *d, kiwicha_lj_md_model *model,
                                    kiwicha_lj_report *report) {
    const double friction = d->damping ? rint(ldexp(-expm1(-d->dt / d->damping), MD_FRICTION_BITS)) : 0;
    if (d->damping && (friction < 1 || friction >= 1 << MD_FRICTION_BITS))
        REFUSE("damping is %g steps, and lj-md takes 0.1 to 500000", d->damping / d->dt);
    model->friction = (uint32_t)friction, model->seed = d->seed, model->step = d->step;
    model->still_axes = d->still_axes & 7;
    model->momentum_unit = model->force_unit * d->dt / 2;
    for (int kind = 0; kind < model->species_count; kind++) {
        const double mass = model->masses[kind] = d->masses[kind];
        const double drift = rint(ldexp(model->momentum_unit * d->dt / mass / model->length_unit, DRIFT_POINT - 1));
        const int number = kind + s->first_number;
        if (!(drift < ldexp(1, MD_FACTOR_BITS)))
            REFUSE("step 1 would explode: dt is too long for the species %d, of mass %g; shorten it", number, mass);
        if (drift < 1024) REFUSE("dt is too short for lj-md to move the species %d, of mass %g; check the units", number, mass);
        model->drift[kind] = (uint64_t)drift;
    }
    return kiwicha_lj_md_heat(model, d->kt, report);
}

static kiwicha_status encode_atoms(const kiwicha_lj_system *s, const kiwicha_lj_dynamics *d, kiwicha_lj_md_model *model,
                                   kiwicha_lj_report *report) {
    for (size_t at = 0; at < 3 * s->atoms; at++) {
        const double position = s->positions[at] / model->length_unit;
        const double momentum = d->momenta ? d->momenta[at] / model->momentum_unit : 0;
        const long long number = report->atoms[0] = (int64_t)(at / 3) + s->first_number;
        if (!(fabs(position) < FURTHEST))
            REFUSE("atom %lld is over 2^28 cutoffs from the origin, too far for lj-md; wrap or move the atoms", number);
        if (!(fabs(momentum) < ldexp(1, MD_MOMENTUM_BITS - 1) - 1))
            REFUSE("the momentum of atom %lld is not finite, or too large for lj-md; check the units", number);
        model->positions[at] = llrint(position), model->momenta[at] = llrint(momentum);
    }
    report->atoms[0] = -1;
    return KIWICHA_OK;
}

kiwicha_status kiwicha_lj_md_encode(const kiwicha_lj_md_build *build, const kiwicha_lj_system *s, const kiwicha_lj_dynamics *d,
                                    kiwicha_lj_md_model *model, kiwicha_lj_report *report) {
    if (!s->atoms || s->atoms > KIWICHA_LJ_MD_MOST_ATOMS)
        REFUSE("there are %zu atoms, and lj-md takes 1 to %d; lj-engine takes more", s->atoms, KIWICHA_LJ_MD_MOST_ATOMS);
    const int count = model->species_count = s->species_count ? s->species_count : 1;
    model->count = s->atoms;
    TRY(kiwicha_lj_check(&build->numbers, s, model->species, report));
    TRY(check_dynamics(s, d, count, report));
    kiwicha_lj_curve *curves = malloc((size_t)(count * count) * sizeof *curves);
    const kiwicha_status status = curves ? encode_forces(build, s, d, curves, model, report) : KIWICHA_NO_MEMORY;
    free(curves);
    TRY(status);
    TRY(encode_cell(&build->numbers, s, ldexp(model->length_unit, MD_POINT), model, report));
    TRY(encode_motion(s, d, model, report));
    return encode_atoms(s, d, model, report);
}

void kiwicha_lj_md_free_model(kiwicha_lj_md_model *model) {
    free(model->tables.writes);
    model->tables.writes = NULL;
}

void kiwicha_lj_md_decode(const kiwicha_lj_md_model *model, int64_t totals[KIWICHA_LJ_MD_TOTALS][3], kiwicha_lj_sample *sample) {
    const double work = model->length_unit * model->force_unit;
    const int64_t *kinetic = totals[MD_KINETIC];
    sample->potential = (double)-totals[MD_ENERGY][0] * model->tables.energy_unit;
    sample->kinetic = ldexp((double)(kinetic[0] + kinetic[1] + kinetic[2]), KINETIC_POINT) * work;
    for (int a = 0; a < 3; a++) {
        const int b = (a + 1) % 3;
        sample->virial[a][a] = ldexp((double)totals[MD_DIAGONAL][a], MD_POINT) * work;
        sample->virial[a][b] = sample->virial[b][a] = ldexp((double)totals[MD_SHEAR][a], MD_POINT) * work;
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
        {KIWICHA_LJ_MD_ERRORS_CROWDED_MASK, "crowded: more atoms are near each other than the chip holds; use lj-engine"},
        {KIWICHA_LJ_MD_ERRORS_ESCAPED_MASK, "escaped: an atom left the grid of cells; use lj-engine"},
    };
    report->errors = errors;
    for (size_t at = 0; at < sizeof causes / sizeof *causes; at++)
        if (errors & causes[at].flag)
            return kiwicha_lj_fail(report, KIWICHA_OUT_OF_RANGE, "step %lu failed with %s", model->step + 1ul, causes[at].cause);
    return KIWICHA_CORE_ERROR;
}
