/* Private to the library: the instructions that sweep a grid, and how lj-md's records are packed. */
#ifndef KIWICHA_LJ_MD_PROGRAM_H
#define KIWICHA_LJ_MD_PROGRAM_H

#include "kiwicha_lj_md_grid.h"

/* An instruction or a parameter. */
typedef struct {
    uint64_t words[2];
} kiwicha_lj_md_record;

typedef struct {
    kiwicha_lj_room records;
    size_t count, resident_loads;
} kiwicha_lj_md_program;

kiwicha_status kiwicha_lj_md_write_program(const kiwicha_lj_md_build *build, const kiwicha_lj_md_grid *grid,
                                           kiwicha_lj_md_program *program, kiwicha_lj_report *report);

/* Set or get the `nth` item of a field that a generated header names, in words that began as zeros. */
#define PACK(words, FIELD, nth, value) kiwicha_lj_md_pack(words, FIELD##_AT + (nth) * FIELD##_BITS, FIELD##_BITS, value)
#define UNPACK(word, FIELD) ((word) >> FIELD##_AT & ((UINT64_C(1) << FIELD##_BITS) - 1))
#define UNPACK_SIGNED(word, FIELD) \
    ((int64_t)UNPACK(word, FIELD) - (int64_t)(UNPACK(word, FIELD) >> (FIELD##_BITS - 1) << FIELD##_BITS))

static inline void kiwicha_lj_md_pack(uint64_t *words, int at, int bits, int64_t value) {
    const uint64_t field = (uint64_t)value & ((UINT64_C(1) << bits) - 1);
    words[at / 64] |= field << at % 64;
    if (at < 64 && at + bits > 64) words[1] |= field >> (64 - at);
}

#endif
