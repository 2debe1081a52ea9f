#include <math.h>
#include <stdlib.h>

#include "kiwicha_lj_md_memory.h"
#include "kiwicha_lj_md_registers.h"
#include "kiwicha_try.h"

enum { MOST_STEPS = (1 << MD_STEP_BITS) - 1, AT_START = 1, AT_END = 2 };
#define CYCLES_AN_INSTRUCTION_AT_WORST 1e8
/* Faults that other cells can cure, how much more room each try leaves, and where that ends. */
#define CURABLE (KIWICHA_LJ_MD_ERRORS_ESCAPED_MASK | KIWICHA_LJ_MD_ERRORS_CROWDED_MASK)
#define OF_THE_ATOMS \
    (CURABLE | KIWICHA_LJ_MD_ERRORS_TOO_CLOSE_MASK | KIWICHA_LJ_MD_ERRORS_OVERFLOW_MASK | KIWICHA_LJ_MD_ERRORS_TOO_FAST_MASK)
#define MORE_CAUTION 1.15
#define MOST_CAUTION 10

struct kiwicha_lj_md {
    kiwicha_transport transport;
    kiwicha_lj_md_build build;
    kiwicha_lj_md_model model;
    kiwicha_lj_md_grid grid;
    kiwicha_lj_md_program program;
    kiwicha_lj_room atoms, starts, staged; /* the last is on its way to the core's memory, or from it */
    int64_t *origins;                      /* what each atom's position is beyond what was stored */
    uint32_t source, results;              /* the bank that holds the state, and the one that the next job writes */
    uint32_t parameters;
    uint64_t rebinnings;
    int loaded;     /* the core holds a state and a program for it */
    int up_to_date; /* the model's atoms are that state */
};

static kiwicha_status put(const kiwicha_lj_md *md, uint32_t offset, uint64_t value) {
    return md->transport.write_register(md->transport.context, offset, (uint32_t)value);
}

static kiwicha_status get(const kiwicha_lj_md *md, uint32_t offset, uint32_t *value) {
    return md->transport.read_register(md->transport.context, offset, value);
}

static uint64_t patience(const kiwicha_lj_md *md, uint32_t steps) {
    const double passes = (double)md->model.tables.sets * (steps + 10.0);
    return (uint64_t)fmin(CYCLES_AN_INSTRUCTION_AT_WORST * (double)md->program.count * passes, 0x1p62);
}

/* A job that timed out or was interrupted may still run, and would overwrite the next. */
static kiwicha_status settle(const kiwicha_lj_md *md) {
    uint32_t busy, errors;
    uint64_t cycles;
    TRY(get(md, KIWICHA_LJ_MD_STATUS, &busy));
    if (busy) {
        const kiwicha_status status = kiwicha_finish(&md->transport, UINT64_C(1) << 62, &cycles, &errors);
        if (status != KIWICHA_CORE_ERROR) TRY(status);
    }
    return put(md, KIWICHA_LJ_MD_ERRORS, UINT32_MAX);
}

static kiwicha_status send_parameters(kiwicha_lj_md *md) {
    const size_t bytes = kiwicha_lj_md_parameter_bytes(&md->model);
    TRY(kiwicha_lj_grow(&md->staged, bytes));
    kiwicha_lj_md_pack_parameters(&md->model, &md->grid, md->staged.data);
    return md->transport.write_memory(md->transport.context, md->parameters, md->staged.data, bytes);
}

static kiwicha_status send_atoms(kiwicha_lj_md *md) {
    const size_t bytes = kiwicha_lj_md_bank_bytes(&md->model);
    TRY(kiwicha_lj_grow(&md->staged, bytes));
    kiwicha_lj_md_pack_atoms(&md->model, &md->grid, md->origins, md->staged.data);
    return md->transport.write_memory(md->transport.context, md->source, md->staged.data, bytes);
}

static kiwicha_status fetch_atoms(kiwicha_lj_md *md) {
    if (md->up_to_date) return KIWICHA_OK;
    TRY(md->transport.read_memory(md->transport.context, md->source, md->staged.data, kiwicha_lj_md_bank_bytes(&md->model)));
    TRY(kiwicha_lj_md_unpack_atoms(&md->model, &md->grid, md->origins, md->staged.data));
    md->up_to_date = 1;
    return KIWICHA_OK;
}

static uint64_t aligned(uint64_t address) { return (address + MD_BANK_ALIGNMENT - 1) / MD_BANK_ALIGNMENT * MD_BANK_ALIGNMENT; }

/* Choose cells for the model's atoms, and send those, their program and the atoms. */
static kiwicha_status arrange(kiwicha_lj_md *md, double caution, kiwicha_lj_report *report) {
    const kiwicha_transport *t = &md->transport;
    const kiwicha_lj_md_model *model = &md->model;
    md->loaded = 0, md->grid.caution = caution;
    TRY(kiwicha_lj_md_lay_out(&md->build, model, &md->grid, report));
    TRY(kiwicha_lj_md_write_program(&md->build, &md->grid, &md->program, report));
    const size_t bank = kiwicha_lj_md_bank_bytes(model), program_bytes = md->program.count * sizeof(kiwicha_lj_md_record);
    const uint64_t source = aligned(t->memory_base), spare = source + 2 * bank, parameters = spare + 2 * bank;
    const uint64_t program = aligned(parameters + kiwicha_lj_md_parameter_bytes(model));
    const uint64_t needed = aligned(program + program_bytes) - t->memory_base;
    if (needed > t->memory_bytes)
        return kiwicha_lj_fail(report, KIWICHA_NO_MEMORY, "lj-md needs %llu bytes of memory for these atoms, and has %llu",
                               (unsigned long long)needed, (unsigned long long)t->memory_bytes);
    md->source = (uint32_t)source, md->results = (uint32_t)(source + bank), md->parameters = (uint32_t)parameters;
    TRY(t->write_memory(t->context, (uint32_t)program, md->program.records.data, program_bytes));
    TRY(send_parameters(md));
    TRY(send_atoms(md));
    const uint64_t settings[][2] = {
        {KIWICHA_LJ_MD_ATOMS, model->count},
        {KIWICHA_LJ_MD_SPARE, spare},
        {KIWICHA_LJ_MD_PROGRAM, program},
        {KIWICHA_LJ_MD_INSTRUCTIONS, md->program.count},
        {KIWICHA_LJ_MD_RESIDENT_LOADS, md->program.resident_loads},
        {KIWICHA_LJ_MD_PARAMETERS, parameters},
        {KIWICHA_LJ_MD_SET_SIZE, kiwicha_lj_md_set_size(model)},
        {KIWICHA_LJ_MD_SETS, model->tables.sets},
        {KIWICHA_LJ_MD_CELLS, (uint64_t)md->grid.cells},
        {KIWICHA_LJ_MD_SPAN, (uint64_t)(2 * md->grid.axes[0].reach + 1)},
        {KIWICHA_LJ_MD_MOVE_LIMIT, model->move_limit},
        {KIWICHA_LJ_MD_FRICTION, model->friction},
        {KIWICHA_LJ_MD_SEED, model->seed},
        {KIWICHA_LJ_MD_STILL_AXES, model->still_axes},
    };
    for (size_t at = 0; at < sizeof settings / sizeof *settings; at++) TRY(put(md, (uint32_t)settings[at][0], settings[at][1]));
    md->loaded = 1;
    return KIWICHA_OK;
}

static kiwicha_status take_sample(const kiwicha_lj_md *md, uint32_t at_end, kiwicha_lj_sample *sample) {
    int64_t totals[KIWICHA_LJ_MD_TOTALS][3] = {{0}};
    if (!sample) return KIWICHA_OK;
    for (uint32_t total = 0; total < KIWICHA_LJ_MD_TOTALS; total++)
        for (uint32_t axis = 0; axis < (total == MD_ENERGY ? 1 : 3); axis++) {
            const uint32_t address = axis << KIWICHA_LJ_MD_TOTAL_ADDRESS_AXIS_SHIFT | total << KIWICHA_LJ_MD_TOTAL_ADDRESS_TOTAL_SHIFT |
                                     at_end << KIWICHA_LJ_MD_TOTAL_ADDRESS_AT_END_SHIFT;
            uint32_t words[2];
            for (uint32_t word = 0; word < 2; word++) {
                TRY(put(md, KIWICHA_LJ_MD_TOTAL_ADDRESS, address | word));
                TRY(get(md, KIWICHA_LJ_MD_TOTAL, &words[word]));
            }
            totals[total][axis] = ((int64_t)words[1] - ((int64_t)(words[1] >> 31) << 32)) * (INT64_C(1) << 32) + words[0];
        }
    sample->step = md->model.step, sample->rebinnings = md->rebinnings;
    kiwicha_lj_md_decode(&md->model, totals, sample);
    return KIWICHA_OK;
}

/* Take `steps` steps, or as many as come before a fault of the atoms. `faults` gets the flags of that. */
static kiwicha_status advance(kiwicha_lj_md *md, uint32_t steps, kiwicha_lj_sample **before, kiwicha_lj_sample *after,
                              uint32_t *faults, kiwicha_lj_report *report) {
    uint32_t done, rebinnings;
    TRY(put(md, KIWICHA_LJ_MD_SOURCE, md->source));
    TRY(put(md, KIWICHA_LJ_MD_RESULTS, md->results));
    TRY(put(md, KIWICHA_LJ_MD_FIRST_STEP, md->model.step));
    /* A job that stops leaves its source as it was, and a shorter one retraces its steps exactly. */
    for (*faults = 0;; steps = done < steps ? done : steps - 1) {
        uint64_t cycles = 0;
        TRY(put(md, KIWICHA_LJ_MD_STEPS, steps));
        TRY(put(md, KIWICHA_LJ_MD_MEASURED, (*before ? (steps ? AT_START : AT_END) : 0) | (after ? AT_END : 0)));
        TRY(kiwicha_start(&md->transport));
        const kiwicha_status status = kiwicha_finish(&md->transport, patience(md, steps), &cycles, &report->errors);
        report->cycles += cycles;
        if (status == KIWICHA_OK) break;
        if (status != KIWICHA_CORE_ERROR || report->errors & ~OF_THE_ATOMS) return status;
        *faults = report->errors;
        TRY(get(md, KIWICHA_LJ_MD_STEPS_DONE, &done));
        if (!steps) return KIWICHA_OK;
    }
    TRY(take_sample(md, !steps, *before));
    TRY(get(md, KIWICHA_LJ_MD_REBINNINGS, &rebinnings));
    const uint32_t spare = md->source;
    md->source = md->results, md->results = spare, md->up_to_date = 0;
    md->model.step += steps, md->rebinnings += rebinnings, *before = NULL;
    return take_sample(md, 1, after);
}

static kiwicha_status run(kiwicha_lj_md *md, uint32_t steps, kiwicha_lj_sample *before, kiwicha_lj_sample *after,
                          kiwicha_lj_report *report) {
    const uint32_t last = md->model.step + steps;
    if (after) *after = (kiwicha_lj_sample){.step = md->model.step, .rebinnings = md->rebinnings};
    TRY(settle(md));
    for (double caution = 1;;) {
        const uint32_t first = md->model.step;
        uint32_t faults;
        TRY(advance(md, last - first, &before, after, &faults, report));
        if (!faults) return KIWICHA_OK;
        /* Forces with an atom that was lost mean nothing, so any other flag beside those must show again. */
        if (!(faults & CURABLE) || caution > MOST_CAUTION) return kiwicha_lj_md_explain(&md->model, faults, report);
        caution = (md->model.step == first ? caution : 1) * MORE_CAUTION;
        TRY(fetch_atoms(md));
        const kiwicha_status status = arrange(md, caution, report);
        if (status == KIWICHA_BAD_ARGUMENT) return kiwicha_lj_md_explain(&md->model, faults & CURABLE, report);
        TRY(status);
    }
}

static kiwicha_status load(kiwicha_lj_md *md, const kiwicha_lj_system *s, const kiwicha_lj_dynamics *dynamics,
                           kiwicha_lj_report *report) {
    kiwicha_lj_md_model *model = &md->model;
    const size_t count = s->atoms <= KIWICHA_LJ_MD_MOST_ATOMS ? s->atoms : 0;
    md->loaded = md->up_to_date = 0, md->rebinnings = 0;
    TRY(kiwicha_lj_grow(&md->atoms, count * (9 * sizeof(int64_t) + 1) + 1));
    TRY(kiwicha_lj_grow(&md->starts, (size_t)md->build.cells * sizeof *md->grid.starts));
    model->positions = md->atoms.data, model->momenta = model->positions + 3 * count;
    md->origins = model->momenta + 3 * count, model->species = (uint8_t *)(md->origins + 3 * count);
    md->grid.starts = md->starts.data;
    TRY(kiwicha_lj_md_encode(&md->build, s, dynamics, model, report));
    md->up_to_date = 1;
    TRY(settle(md));
    return arrange(md, 1, report);
}

static kiwicha_status with_message(kiwicha_status status, kiwicha_lj_report *report) {
    return status == KIWICHA_OK || *report->message ? status : kiwicha_lj_fail(report, status, "%s", kiwicha_message(status));
}

kiwicha_status kiwicha_lj_md_load(kiwicha_lj_md *md, const kiwicha_lj_system *system,
                                  const kiwicha_lj_dynamics *dynamics, kiwicha_lj_report *report) {
    if (!report) return KIWICHA_BAD_ARGUMENT;
    *report = (kiwicha_lj_report){.atoms = {-1, -1}};
    if (!md) return kiwicha_lj_fail(report, KIWICHA_BAD_STATE, "lj-md is not open");
    if (!system || !system->positions || !dynamics) REFUSE("the system, its positions or the dynamics are null");
    return with_message(load(md, system, dynamics, report), report);
}

kiwicha_status kiwicha_lj_md_run(kiwicha_lj_md *md, uint32_t steps, kiwicha_lj_sample *before, kiwicha_lj_sample *after,
                                 kiwicha_lj_report *report) {
    if (!report) return KIWICHA_BAD_ARGUMENT;
    *report = (kiwicha_lj_report){.atoms = {-1, -1}};
    if (!md || !md->loaded) return kiwicha_lj_fail(report, KIWICHA_BAD_STATE, "lj-md holds no system; load one");
    if (steps > MOST_STEPS || steps > UINT32_MAX - md->model.step)
        REFUSE("one run takes at most %d steps, and all together end before step 2^32", MOST_STEPS);
    return with_message(run(md, steps, before, after, report), report);
}

kiwicha_status kiwicha_lj_md_set_temperature(kiwicha_lj_md *md, double kt, kiwicha_lj_report *report) {
    if (!report) return KIWICHA_BAD_ARGUMENT;
    *report = (kiwicha_lj_report){.atoms = {-1, -1}};
    if (!md || !md->loaded) return kiwicha_lj_fail(report, KIWICHA_BAD_STATE, "lj-md holds no system; load one");
    if (!md->model.friction) REFUSE("the system has no thermostat; load it with a damping time");
    TRY(kiwicha_lj_md_heat(&md->model, kt, report));
    const kiwicha_status status = settle(md);
    return with_message(status ? status : send_parameters(md), report);
}

kiwicha_status kiwicha_lj_md_read(kiwicha_lj_md *md, double *positions, double *momenta) {
    if (!md || !(md->loaded || md->up_to_date)) return KIWICHA_BAD_STATE;
    TRY(fetch_atoms(md));
    for (size_t at = 0; at < 3 * md->model.count; at++) {
        if (positions) positions[at] = (double)md->model.positions[at] * md->model.length_unit;
        if (momenta) momenta[at] = (double)md->model.momenta[at] * md->model.momentum_unit;
    }
    return KIWICHA_OK;
}

kiwicha_status kiwicha_lj_md_open_build(kiwicha_lj_md **md, const kiwicha_transport *transport,
                                        const kiwicha_lj_md_build *build) {
    if (!md || !build) return KIWICHA_BAD_ARGUMENT;
    *md = NULL;
    TRY(kiwicha_identify(transport, KIWICHA_LJ_MD_IDENTITY_INIT, build->fingerprint));
    if (!(*md = calloc(1, sizeof **md))) return KIWICHA_NO_MEMORY;
    (*md)->transport = *transport, (*md)->build = *build;
    return KIWICHA_OK;
}

kiwicha_status kiwicha_lj_md_open(kiwicha_lj_md **md, const kiwicha_transport *transport) {
    static const kiwicha_lj_md_build build = KIWICHA_LJ_MD_BUILT_FOR;
    return kiwicha_lj_md_open_build(md, transport, &build);
}

void kiwicha_lj_md_close(kiwicha_lj_md *md) {
    if (!md) return;
    kiwicha_close(&md->transport);
    kiwicha_lj_md_free_model(&md->model);
    free(md->atoms.data), free(md->starts.data), free(md->staged.data), free(md->program.records.data), free(md);
}
