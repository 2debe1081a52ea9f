#include "kiwicha_lj_md_memory.h"

#include <math.h>
#include <string.h>

enum { BANK_ATOMS = MD_BANK_ALIGNMENT / 8, LABEL_PART_BITS = MD_LABEL_IMAGE_BITS + MD_LABEL_NUMBER_BITS };
enum { ACROSS_POINT = 28, FIELDS_OF_AN_AXIS = 11 };

static size_t room_of(const kiwicha_lj_md_model *model) { return (model->count + BANK_ATOMS - 1) / BANK_ATOMS * BANK_ATOMS; }

size_t kiwicha_lj_md_bank_bytes(const kiwicha_lj_md_model *model) { return 4 * room_of(model) * sizeof(uint64_t); }

void kiwicha_lj_md_pack_atoms(const kiwicha_lj_md_model *model, const kiwicha_lj_md_grid *grid, int64_t *origins,
                              uint64_t *bank) {
    uint64_t *labels = bank + 3 * room_of(model);
    memset(bank, 0, kiwicha_lj_md_bank_bytes(model));
    for (size_t atom = 0; atom < model->count; atom++) {
        int64_t stored[3];
        kiwicha_lj_md_wrap(grid, model->positions + 3 * atom, stored);
        for (int k = 0; k < 3; k++) {
            const size_t at = 3 * atom + (size_t)k;
            uint64_t part = 0;
            origins[at] = model->positions[at] - stored[k];
            PACK(bank + at, MD_MOTION_POSITION, 0, stored[k]), PACK(bank + at, MD_MOTION_MOMENTUM, 0, model->momenta[at]);
            PACK(bank + at, MD_MOTION_SPECIES, 0, model->species[atom] >> k * MD_MOTION_SPECIES_BITS);
            PACK(&part, MD_LABEL_NUMBER, 0, (int64_t)atom >> k * MD_LABEL_NUMBER_BITS);
            labels[atom] |= part << k * LABEL_PART_BITS;
        }
    }
}

kiwicha_status kiwicha_lj_md_unpack_atoms(kiwicha_lj_md_model *model, const kiwicha_lj_md_grid *grid, const int64_t *origins,
                                          const uint64_t *bank) {
    const uint64_t *labels = bank + 3 * room_of(model);
    for (size_t place = 0; place < model->count; place++) {
        size_t atom = 0;
        int64_t images[3];
        for (int axis = 0; axis < 3; axis++) {
            const uint64_t part = labels[place] >> axis * LABEL_PART_BITS;
            atom |= (size_t)UNPACK(part, MD_LABEL_NUMBER) << axis * MD_LABEL_NUMBER_BITS;
            images[axis] = UNPACK_SIGNED(part, MD_LABEL_IMAGE);
        }
        if (atom >= model->count) return KIWICHA_BAD_STATE;
        for (size_t k = 0; k < 3; k++) {
            const uint64_t motion = bank[3 * place + k];
            int64_t position = origins[3 * atom + k] + (int64_t)UNPACK(motion, MD_MOTION_POSITION);
            for (int axis = 0; axis < 3; axis++) position += images[axis] * grid->axes[axis].vector[k];
            model->positions[3 * atom + k] = position, model->momenta[3 * atom + k] = UNPACK_SIGNED(motion, MD_MOTION_MOMENTUM);
        }
    }
    return KIWICHA_OK;
}

size_t kiwicha_lj_md_set_size(const kiwicha_lj_md_model *model) {
    return model->tables.set_size + 2 * (size_t)model->species_count + 3 * FIELDS_OF_AN_AXIS;
}

size_t kiwicha_lj_md_parameter_bytes(const kiwicha_lj_md_model *model) {
    return model->tables.sets * kiwicha_lj_md_set_size(model) * sizeof(kiwicha_lj_md_record);
}

static kiwicha_lj_md_record packed(kiwicha_lj_write write) {
    kiwicha_lj_md_record record = {{0}};
    PACK(record.words, WRITE_WORD, 0, (int64_t)write.word);
    kiwicha_lj_md_pack(record.words, WRITE_INDEX_AT, WRITE_INDEX_BITS + WRITE_PART_BITS, (int64_t)write.address);
    return record;
}

static kiwicha_lj_md_record *pack_axis(const kiwicha_lj_md_grid *grid, int axis, kiwicha_lj_md_record *record) {
    const kiwicha_lj_md_axis *a = &grid->axes[axis];
    int64_t fields[FIELDS_OF_AN_AXIS] = {[7] = a->cells, a->stride, (int64_t)ldexp(a->margin, MD_CELL_FRACTION), a->periodic};
    /* The core rounds each of its three products down. */
    double offset = ldexp(1.5, -MD_CELL_FRACTION);
    for (int k = 0; k < 3; k++) {
        const int64_t size = llrint(ldexp(fabs(a->across[k]), MD_POINT + ACROSS_POINT));
        const double across = ldexp((double)size, -MD_POINT - ACROSS_POINT);
        fields[k] = size | (int64_t)(a->across[k] < 0) << MD_COEFFICIENT_NEGATIVE_AT, fields[3 + k] = a->vector[k];
        /* For a negative coefficient it takes the coordinate's complement. */
        offset -= across * (a->across[k] < 0 ? ldexp(1, MD_POSITION_BITS) - 1 - grid->corner[k] : grid->corner[k]);
    }
    fields[6] = llrint(ldexp(offset, MD_CELL_FRACTION));
    for (int field = 0; field < FIELDS_OF_AN_AXIS; field++)
        *record++ = packed(kiwicha_lj_md_write(MD_AXIS_PART, axis * MD_AXIS_FIELDS + field, (uint64_t)fields[field]));
    return record;
}

void kiwicha_lj_md_pack_parameters(const kiwicha_lj_md_model *model, const kiwicha_lj_md_grid *grid,
                                   kiwicha_lj_md_record *record) {
    const kiwicha_lj_write *write = model->tables.writes;
    for (size_t set = 0; set < model->tables.sets; set++) {
        for (size_t at = 0; at < model->tables.set_size; at++) *record++ = packed(*write++);
        for (int kind = 0; kind < model->species_count; kind++) {
            *record++ = packed(kiwicha_lj_md_write(MD_DRIFT_PART, kind, model->drift[kind]));
            *record++ = packed(kiwicha_lj_md_write(MD_NOISE_PART, kind, model->noise[kind]));
        }
        for (int axis = 0; axis < 3; axis++) record = pack_axis(grid, axis, record);
    }
}
