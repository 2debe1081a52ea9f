#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kiwicha_lj_md_grid.h"
#include "kiwicha_lj_md_registers.h"
#include "kiwicha_try.h"

enum { PAGE_BYTES = 1 << PAGE_SHIFT, BLOCK_BYTES = PLANES * PAGE_BYTES };
enum { ACROSS_POINT = 28, MOST_STEPS = (1 << STEP_BITS) - 1 };
#define CYCLES_AN_INSTRUCTION_AT_WORST 1e7
/* Faults that other cells can cure, how much more room each try leaves, and where that ends. */
#define CURABLE (KIWICHA_LJ_MD_ERRORS_ESCAPED_MASK | KIWICHA_LJ_MD_ERRORS_CELL_FULL_MASK | KIWICHA_LJ_MD_ERRORS_CROWDED_MASK)
#define OF_THE_ATOMS \
    (CURABLE | KIWICHA_LJ_MD_ERRORS_TOO_CLOSE_MASK | KIWICHA_LJ_MD_ERRORS_OVERFLOW_MASK | KIWICHA_LJ_MD_ERRORS_TOO_FAST_MASK)
#define MORE_CAUTION 1.3
#define MOST_CAUTION 100

struct kiwicha_lj_md {
    kiwicha_transport transport;
    kiwicha_lj_md_build build;
    kiwicha_lj_md_model model;
    kiwicha_lj_md_grid grid;
    kiwicha_lj_room atoms, array, program;
    uint32_t source, results; /* the array that holds the state, and the one that the next job writes */
    size_t instructions;
    uint64_t rebinnings;
    int loaded;      /* the core holds a state and a program for it */
    int up_to_date;  /* the model's atoms are that state */
};

static kiwicha_status put(const kiwicha_lj_md *md, uint32_t offset, uint64_t value) {
    return md->transport.write_register(md->transport.context, offset, (uint32_t)value);
}

static kiwicha_status get(const kiwicha_lj_md *md, uint32_t offset, uint32_t *value) {
    return md->transport.read_register(md->transport.context, offset, value);
}

static kiwicha_status put_parameter(const kiwicha_lj_md *md, int first, int second, int word, uint64_t value) {
    TRY(put(md, KIWICHA_LJ_MD_PARAMETER_LOW, value));
    TRY(put(md, KIWICHA_LJ_MD_PARAMETER_HIGH, value >> 32));
    return put(md, KIWICHA_LJ_MD_PARAMETER_ADDRESS,
               (uint64_t)(first | second << KIWICHA_LJ_MD_PARAMETER_ADDRESS_SECOND_SHIFT |
                          word << KIWICHA_LJ_MD_PARAMETER_ADDRESS_WORD_SHIFT));
}

static size_t array_bytes(const kiwicha_lj_md *md) { return (md->model.count + BLOCK - 1) / BLOCK * BLOCK_BYTES; }

static kiwicha_lj_md_record *record_of(const kiwicha_lj_md *md, size_t atom, int plane) {
    return (kiwicha_lj_md_record *)md->array.data + (atom / BLOCK * PLANES + (size_t)plane) * BLOCK + atom % BLOCK;
}

static uint64_t patience(const kiwicha_lj_md *md, uint32_t steps) {
    return (uint64_t)fmin(CYCLES_AN_INSTRUCTION_AT_WORST * (double)md->instructions * (steps + 3.0), 0x1p62);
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

static kiwicha_status send_potential(const kiwicha_lj_md *md) {
    const kiwicha_lj_md_model *model = &md->model;
    const int count = model->potential.species_count;
    for (int pair = 0; pair < count * count; pair++)
        for (int word = 0; word < WORDS; word++)
            TRY(put_parameter(md, pair / count, pair % count, word, model->potential.words[pair][word]));
    for (int kind = 0; kind < count; kind++) {
        TRY(put_parameter(md, kind, 0, DRIFT_WORD, model->drift[kind]));
        TRY(put_parameter(md, kind, 0, NOISE_WORD, model->noise[kind]));
    }
    TRY(put(md, KIWICHA_LJ_MD_ATOMS, model->count));
    TRY(put(md, KIWICHA_LJ_MD_MOVE_LIMIT, model->move_limit));
    TRY(put(md, KIWICHA_LJ_MD_FRICTION, model->friction));
    if (model->friction) TRY(put(md, KIWICHA_LJ_MD_STILL_AXES, model->still_axes));
    return put(md, KIWICHA_LJ_MD_SEED, model->seed);
}

static kiwicha_status send_axis(const kiwicha_lj_md *md, int axis) {
    const kiwicha_lj_md_axis *a = &md->grid.axes[axis];
    int64_t fields[11] = {[7] = a->cells, a->stride, (int64_t)ldexp(a->margin, CELL_FRACTION), a->periodic};
    /* The core rounds each of its three products down. */
    double offset = ldexp(1.5, -CELL_FRACTION);
    for (int k = 0; k < 3; k++) {
        const int64_t size = llrint(ldexp(fabs(a->across[k]), KIWICHA_LJ_MD_POINT + ACROSS_POINT));
        const double across = ldexp((double)size, -KIWICHA_LJ_MD_POINT - ACROSS_POINT);
        fields[k] = size | (int64_t)(a->across[k] < 0) << COEFFICIENT_NEGATIVE_AT, fields[3 + k] = md->model.lattice[axis][k];
        /* For a negative coefficient it takes the coordinate's complement. */
        offset -= across * (a->across[k] < 0 ? ldexp(1, POSITION_AXES_BITS) - 1 - md->grid.corner[k] : md->grid.corner[k]);
    }
    fields[6] = llrint(ldexp(offset, CELL_FRACTION));
    for (int field = 0; field < 11; field++) TRY(put_parameter(md, axis, field, AXIS_WORD, (uint64_t)fields[field]));
    return KIWICHA_OK;
}

static kiwicha_status send_atoms(kiwicha_lj_md *md) {
    const kiwicha_lj_md_model *model = &md->model;
    memset(md->array.data, 0, array_bytes(md));
    for (size_t atom = 0; atom < model->count; atom++) {
        int64_t stored[3], image[3];
        kiwicha_lj_md_wrap(model, &md->grid, atom, stored, image);
        for (int k = 0; k < 3; k++) {
            if (llabs(image[k]) >> (IMAGE_BITS - 2)) return KIWICHA_BAD_ARGUMENT;
            PACK(record_of(md, atom, POSITIONS), POSITION_AXES, k, stored[k]);
            PACK(record_of(md, atom, MOMENTA), MOMENTUM, k, model->momenta[3 * atom + k]);
            PACK(record_of(md, atom, IMAGES), IMAGE, k, image[k]);
        }
        PACK(record_of(md, atom, POSITIONS), POSITION_SPECIES, 0, model->species[atom]);
        PACK(record_of(md, atom, POSITIONS), POSITION_NUMBER, 0, (int64_t)atom);
    }
    return md->transport.write_memory(md->transport.context, md->source, md->array.data, array_bytes(md));
}

static kiwicha_status fetch_atoms(kiwicha_lj_md *md) {
    kiwicha_lj_md_model *model = &md->model;
    if (md->up_to_date) return KIWICHA_OK;
    TRY(md->transport.read_memory(md->transport.context, md->source, md->array.data, array_bytes(md)));
    for (size_t atom = 0; atom < model->count; atom++)
        for (int k = 0; k < 3; k++) {
            const int64_t stored = UNPACK(record_of(md, atom, POSITIONS), POSITION_AXES, k);
            int64_t position = (stored & ((INT64_C(1) << POSITION_AXES_BITS) - 1)) + md->grid.zero[k];
            for (int axis = 0; axis < 3; axis++)
                position += UNPACK(record_of(md, atom, IMAGES), IMAGE, axis) * model->lattice[axis][k];
            model->positions[3 * atom + k] = position;
            model->momenta[3 * atom + k] = UNPACK(record_of(md, atom, MOMENTA), MOMENTUM, k);
        }
    md->up_to_date = 1;
    return KIWICHA_OK;
}

/* Choose cells for the model's atoms, and send those, their program and the atoms. */
static kiwicha_status arrange(kiwicha_lj_md *md, double caution, kiwicha_lj_report *report) {
    const kiwicha_transport *t = &md->transport;
    md->loaded = 0;
    TRY(kiwicha_lj_md_lay_out(&md->build, &md->model, caution, &md->grid, report));
    TRY(kiwicha_lj_md_program(&md->build, &md->model, &md->grid, &md->program, &md->instructions, report));
    const size_t program_bytes = md->instructions * sizeof(kiwicha_lj_md_record);
    const uint64_t source = (uint64_t)t->memory_base + (0u - t->memory_base) % PAGE_BYTES;
    const uint64_t program = source + 2 * array_bytes(md), bins = program + program_bytes;
    const uint64_t needed = bins + 2 * (uint64_t)md->grid.cells * (uint64_t)md->grid.depth * BLOCK_BYTES - t->memory_base;
    if (needed > t->memory_bytes)
        return kiwicha_lj_fail(report, KIWICHA_NO_MEMORY, "lj-md needs %llu bytes of memory for these atoms, and has %llu",
                               (unsigned long long)needed, (unsigned long long)t->memory_bytes);
    md->source = (uint32_t)source, md->results = (uint32_t)(source + array_bytes(md));
    TRY(t->write_memory(t->context, (uint32_t)program, md->program.data, program_bytes));
    TRY(send_atoms(md));
    for (int axis = 0; axis < 3; axis++) TRY(send_axis(md, axis));
    TRY(put(md, KIWICHA_LJ_MD_PROGRAM, program));
    TRY(put(md, KIWICHA_LJ_MD_PROGRAM_PAGES, program_bytes / PAGE_BYTES));
    TRY(put(md, KIWICHA_LJ_MD_BINS, bins));
    TRY(put(md, KIWICHA_LJ_MD_CELLS, (uint64_t)md->grid.cells));
    TRY(put(md, KIWICHA_LJ_MD_DEPTH, (uint64_t)md->grid.depth));
    md->loaded = 1;
    return KIWICHA_OK;
}

static kiwicha_status take_sample(const kiwicha_lj_md *md, uint32_t at_start, kiwicha_lj_sample *sample) {
    int64_t totals[KIWICHA_LJ_MD_TOTALS][KIWICHA_LJ_MD_WORDS];
    if (!sample) return KIWICHA_OK;
    for (uint32_t total = 0; total < KIWICHA_LJ_MD_TOTALS; total++)
        for (uint32_t word = 0, value; word < KIWICHA_LJ_MD_WORDS; word++) {
            TRY(put(md, KIWICHA_LJ_MD_TOTAL_ADDRESS, word | total << KIWICHA_LJ_MD_TOTAL_ADDRESS_TOTAL_SHIFT |
                                                         at_start << KIWICHA_LJ_MD_TOTAL_ADDRESS_AT_START_SHIFT));
            TRY(get(md, KIWICHA_LJ_MD_TOTAL, &value));
            totals[total][word] = (int64_t)value - (word == KIWICHA_LJ_MD_WORDS - 1 && value >> 31 ? INT64_C(1) << 32 : 0);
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
        TRY(kiwicha_start(&md->transport));
        const kiwicha_status status = kiwicha_finish(&md->transport, patience(md, steps), &cycles, &report->errors);
        report->cycles += cycles;
        if (status == KIWICHA_OK) break;
        if (status != KIWICHA_CORE_ERROR || report->errors & ~OF_THE_ATOMS) return status;
        *faults = report->errors;
        TRY(get(md, KIWICHA_LJ_MD_STEPS_DONE, &done));
        if (!steps) return KIWICHA_OK;
    }
    TRY(take_sample(md, 1, *before));
    TRY(get(md, KIWICHA_LJ_MD_REBINNINGS, &rebinnings));
    const uint32_t spare = md->source;
    md->source = md->results, md->results = spare, md->up_to_date = 0;
    md->model.step += steps, md->rebinnings += rebinnings, *before = NULL;
    return take_sample(md, 0, after);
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
        /* Forces on cells that were full mean nothing, so any other flag beside those must show again. */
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
    TRY(kiwicha_lj_grow(&md->atoms, count * (6 * sizeof(int64_t) + 1) + 1));
    model->positions = md->atoms.data, model->momenta = model->positions + 3 * count;
    model->species = (uint8_t *)(model->momenta + 3 * count);
    TRY(kiwicha_lj_md_encode(&md->build.numbers, s, dynamics, model, report));
    TRY(kiwicha_lj_grow(&md->array, array_bytes(md)));
    md->up_to_date = 1;
    TRY(settle(md));
    TRY(send_potential(md));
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

kiwicha_status kiwicha_lj_md_read(kiwicha_lj_md *md, double *positions, double *momenta) {
    if (!md || !(md->loaded || md->up_to_date)) return KIWICHA_BAD_STATE;
    TRY(fetch_atoms(md));
    for (size_t at = 0; at < 3 * md->model.count; at++) {
        if (positions) positions[at] = (double)md->model.positions[at] * md->model.potential.length_unit;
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

void kiwicha_lj_md_close(kiwicha_lj_md *md) {
    if (!md) return;
    kiwicha_close(&md->transport);
    free(md->atoms.data), free(md->array.data), free(md->program.data), free(md);
}
