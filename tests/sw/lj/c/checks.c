/* The library over callbacks of a user's own, and its refusals. These callbacks forward to a virtual device. */
#undef NDEBUG
#include <assert.h>
#include <math.h>

#include "kiwicha_lj_pair.h"
#include "kiwicha_lj_pair_registers.h"

enum { PAIRS = 1000, BASE = 1000, BYTES = 4096 };

static kiwicha_transport inner;
static int starts, closes, broken, stuck;

static kiwicha_status read_register(void *context, uint32_t offset, uint32_t *value) {
    const kiwicha_status status = inner.read_register(context, offset, value);
    if (broken && offset == KIWICHA_LJ_PAIR_CONFIG) *value += 1;
    return status;
}

static kiwicha_status write_register(void *context, uint32_t offset, uint32_t value) {
    starts += offset == KIWICHA_LJ_PAIR_CONTROL;
    return inner.write_register(context, offset, value + (broken && offset == KIWICHA_LJ_PAIR_SIGMA));
}

static kiwicha_status write_memory(void *context, uint32_t address, const void *data, size_t bytes) {
    assert(address >= BASE && address + bytes <= BASE + BYTES);
    return inner.write_memory(context, address, data, bytes);
}

static kiwicha_status wait_unless_stuck(void *context, uint64_t cycles) {
    return inner.wait(context, stuck ? 1 : cycles);
}

static void count_close(void *context) { closes += context == inner.context; }

int main(int argc, char **argv) {
    static float r2[PAIRS], ones[PAIRS];
    static kiwicha_lj_result results[PAIRS];
    for (int i = 0; i < PAIRS; i++) r2[i] = 1.5f + 0.001f * (float)i, ones[i] = 1;

    assert(argc == 2);
    assert(kiwicha_open_virtual(&inner, "no such file", BYTES) == KIWICHA_NO_DEVICE);
    assert(kiwicha_open_virtual(&inner, argv[1], BASE + BYTES) == KIWICHA_OK);
    kiwicha_transport own = {inner.context, BASE, BYTES, read_register, write_register, NULL, write_memory,
                             NULL, count_close};
    kiwicha_lj_pair *core;
    assert(kiwicha_lj_pair_open(&core, &own) == KIWICHA_BAD_ARGUMENT);
    own.read_memory = inner.read_memory, broken = 1;
    assert(kiwicha_lj_pair_open(&core, &own) == KIWICHA_WRONG_CORE && !core);
    broken = 0;
    assert(kiwicha_lj_pair_open(&core, &own) == KIWICHA_OK && kiwicha_lj_pair_capacity(core) == 192);

    r2[7] = 0;
    assert(kiwicha_lj_pair_compute(core, PAIRS, r2, ones, ones, results) == KIWICHA_OUT_OF_RANGE);
    assert(starts == 6 && kiwicha_lj_pair_cycles(core) > PAIRS && !isfinite(results[7].energy));
    for (int i = 8; i < PAIRS; i++) assert(fabs(results[i].energy - 4 * (pow(r2[i], -6) - pow(r2[i], -3))) < 1e-6);

    assert(kiwicha_lj_pair_wait(core) == KIWICHA_BAD_STATE);
    assert(kiwicha_lj_pair_start(core, 193) == KIWICHA_BAD_ARGUMENT);
    assert(kiwicha_lj_pair_write(core, KIWICHA_LJ_SIGMA, 4, ones, 192 * 4) == KIWICHA_BAD_ARGUMENT);
    assert(kiwicha_lj_pair_read(core, KIWICHA_LJ_RESULTS, SIZE_MAX, results, 8) == KIWICHA_BAD_ARGUMENT);
    broken = 1;
    assert(kiwicha_lj_pair_compute(core, 5, r2, ones, ones, results) == KIWICHA_CORE_ERROR);
    assert(kiwicha_lj_pair_errors(core) == KIWICHA_LJ_PAIR_ERRORS_BAD_BANK_MASK);
    kiwicha_lj_pair_close(core);

    own.wait = wait_unless_stuck, broken = 0, stuck = 1;
    assert(kiwicha_lj_pair_open(&core, &own) == KIWICHA_OK && kiwicha_lj_pair_start(core, 5) == KIWICHA_OK);
    assert(kiwicha_lj_pair_wait(core) == KIWICHA_TIMEOUT && kiwicha_lj_pair_start(core, 5) == KIWICHA_BAD_STATE);
    stuck = 0;
    assert(kiwicha_lj_pair_wait(core) == KIWICHA_OK);
    kiwicha_lj_pair_close(core);
    assert(closes == 2);
    kiwicha_close(&inner);
    return 0;
}
