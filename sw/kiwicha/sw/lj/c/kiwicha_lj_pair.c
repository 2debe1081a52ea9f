#include "kiwicha_lj_pair.h"

#include <stdlib.h>

#include "kiwicha_lj_pair_registers.h"
#include "kiwicha_try.h"

/* Banks that start at a multiple of ALIGNMENT and hold whole blocks of pairs suit the widest memory port. */
enum { ALIGNMENT = 128, BLOCK = 32, CYCLES_A_PAIR_AT_WORST = 10000 };

struct kiwicha_lj_pair {
    kiwicha_transport transport;
    uint32_t base, capacity, count, errors;
    uint64_t cycles;
    int running;
};

static uint32_t bank_address(const kiwicha_lj_pair *core, kiwicha_lj_bank bank) {
    return core->base + (uint32_t)(bank * sizeof(kiwicha_lj_operand)) * core->capacity;
}

static kiwicha_status check_transfer(const kiwicha_lj_pair *core, kiwicha_lj_bank bank, size_t offset,
                                     const void *data, size_t bytes) {
    if (!core || core->running) return KIWICHA_BAD_STATE;
    if ((unsigned)bank > KIWICHA_LJ_RESULTS || !data) return KIWICHA_BAD_ARGUMENT;
    const size_t item = bank == KIWICHA_LJ_RESULTS ? sizeof(kiwicha_lj_result) : sizeof(kiwicha_lj_operand);
    const size_t size = item * core->capacity;
    return bytes <= size && offset <= size - bytes ? KIWICHA_OK : KIWICHA_BAD_ARGUMENT;
}

kiwicha_status kiwicha_lj_pair_open(kiwicha_lj_pair **core, const kiwicha_transport *transport) {
    if (!core) return KIWICHA_BAD_ARGUMENT;
    *core = NULL;
    TRY(kiwicha_identify(transport, KIWICHA_LJ_PAIR_IDENTITY_INIT, KIWICHA_LJ_PAIR_CONFIG_INIT));
    const uint32_t skipped = (0u - transport->memory_base) % ALIGNMENT;
    const size_t block_bytes = BLOCK * (3 * sizeof(kiwicha_lj_operand) + sizeof(kiwicha_lj_result));
    if (transport->memory_bytes < skipped + block_bytes || !(*core = malloc(sizeof **core)))
        return KIWICHA_NO_MEMORY;
    **core = (kiwicha_lj_pair){
        .transport = *transport,
        .base = transport->memory_base + skipped,
        .capacity = (uint32_t)((transport->memory_bytes - skipped) / block_bytes * BLOCK),
    };
    return KIWICHA_OK;
}

void kiwicha_lj_pair_close(kiwicha_lj_pair *core) {
    if (!core) return;
    /* A running core would go on writing to memory that the transport is about to give up. */
    if (core->running) kiwicha_lj_pair_wait(core);
    kiwicha_close(&core->transport);
    free(core);
}

kiwicha_status kiwicha_lj_pair_write(kiwicha_lj_pair *core, kiwicha_lj_bank bank, size_t offset,
                                     const void *data, size_t bytes) {
    TRY(check_transfer(core, bank, offset, data, bytes));
    const kiwicha_transport *t = &core->transport;
    return t->write_memory(t->context, bank_address(core, bank) + (uint32_t)offset, data, bytes);
}

kiwicha_status kiwicha_lj_pair_read(kiwicha_lj_pair *core, kiwicha_lj_bank bank, size_t offset, void *data,
                                    size_t bytes) {
    TRY(check_transfer(core, bank, offset, data, bytes));
    const kiwicha_transport *t = &core->transport;
    return t->read_memory(t->context, bank_address(core, bank) + (uint32_t)offset, data, bytes);
}

kiwicha_status kiwicha_lj_pair_start(kiwicha_lj_pair *core, size_t count) {
    static const uint32_t bank_registers[] = {KIWICHA_LJ_PAIR_DISTANCE, KIWICHA_LJ_PAIR_EPSILON,
                                              KIWICHA_LJ_PAIR_SIGMA, KIWICHA_LJ_PAIR_RESULTS};
    if (!core || core->running) return KIWICHA_BAD_STATE;
    if (count > core->capacity) return KIWICHA_BAD_ARGUMENT;
    const kiwicha_transport *t = &core->transport;
    core->count = (uint32_t)count;
    for (kiwicha_lj_bank bank = KIWICHA_LJ_DISTANCE; bank <= KIWICHA_LJ_RESULTS; bank++)
        TRY(t->write_register(t->context, bank_registers[bank], bank_address(core, bank)));
    TRY(t->write_register(t->context, KIWICHA_LJ_PAIR_COUNT, core->count));
    TRY(kiwicha_start(t));
    core->running = 1;
    return KIWICHA_OK;
}

kiwicha_status kiwicha_lj_pair_wait(kiwicha_lj_pair *core) {
    if (!core || !core->running) return KIWICHA_BAD_STATE;
    const uint64_t timeout = CYCLES_A_PAIR_AT_WORST * (core->count + UINT64_C(1000));
    const kiwicha_status status = kiwicha_finish(&core->transport, timeout, &core->cycles, &core->errors);
    if (status != KIWICHA_OK && status != KIWICHA_CORE_ERROR) return status; /* the job may still run */
    core->running = 0;
    return core->errors == KIWICHA_LJ_PAIR_ERRORS_OUT_OF_RANGE_MASK ? KIWICHA_OUT_OF_RANGE : status;
}

kiwicha_status kiwicha_lj_pair_compute(kiwicha_lj_pair *core, size_t count, const kiwicha_lj_operand *distance,
                                       const kiwicha_lj_operand *epsilon, const kiwicha_lj_operand *sigma,
                                       kiwicha_lj_result *results) {
    if (!core || core->running) return KIWICHA_BAD_STATE;
    if (count && !(distance && epsilon && sigma && results)) return KIWICHA_BAD_ARGUMENT;
    const kiwicha_lj_operand *operands[] = {distance, epsilon, sigma};
    kiwicha_status outcome = KIWICHA_OK;
    uint64_t cycles = 0;
    for (size_t done = 0, batch; done < count; done += batch) {
        batch = count - done < core->capacity ? count - done : core->capacity;
        for (kiwicha_lj_bank bank = KIWICHA_LJ_DISTANCE; bank < KIWICHA_LJ_RESULTS; bank++)
            TRY(kiwicha_lj_pair_write(core, bank, 0, operands[bank] + done, batch * sizeof *distance));
        TRY(kiwicha_lj_pair_start(core, batch));
        const kiwicha_status status = kiwicha_lj_pair_wait(core);
        if (status == KIWICHA_OUT_OF_RANGE) outcome = status;
        else TRY(status);
        cycles += core->cycles;
        TRY(kiwicha_lj_pair_read(core, KIWICHA_LJ_RESULTS, 0, results + done, batch * sizeof *results));
    }
    core->cycles = cycles;
    return outcome;
}

size_t kiwicha_lj_pair_capacity(const kiwicha_lj_pair *core) { return core ? core->capacity : 0; }
uint64_t kiwicha_lj_pair_cycles(const kiwicha_lj_pair *core) { return core ? core->cycles : 0; }
uint32_t kiwicha_lj_pair_errors(const kiwicha_lj_pair *core) { return core ? core->errors : 0; }
