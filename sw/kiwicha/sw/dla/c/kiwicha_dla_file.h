/* Part of kiwicha_dla.c: read a program file, and check it. docs/dla-format.md describes the format. */
#ifndef KIWICHA_DLA_FILE_H
#define KIWICHA_DLA_FILE_H

#include <stdlib.h>
#include <string.h>

#include "kiwicha.h"
#include "kiwicha_try.h"

/* format/native.py has the same lists. */
enum { CONSTANT, GATHER, QUANTISE, SCALE, ROUND, DECODE, SOFTMAX, WRITE, READ, RUN, DIGITS, ARITHMETIC,
       QUANTISE_JUDGED, SIZE, BOUNDS };
enum { BLANK_AS_ANY, BLANK_NOT_FAINT, BLANK_RIGHT, BLANK_BEYOND };
enum { ADD, MUL, DIV, MAX, MIN, TO_EVEN, FLOOR, CEIL, UP, DOWN, HALF_UP, HALF_DOWN, NOT_NEGATIVE, NOT_ZERO, OPERATIONS };

/* One step of the host. `source` and `target` are places in the workspace, or bytes of the core's memory. */
typedef struct {
    uint32_t kind, source, target, count, width, stride;
    const uint8_t *data;
} dla_step;

/* An input or an output: where its batch lies in the workspace, and the values in one frame. */
typedef struct {
    uint32_t start, size;
} dla_port;

typedef struct {
    uint32_t instruction_set, config, memory_bytes, batch, workspace, inputs, outputs, step_count;
    uint32_t harmless;    /* values that may saturate in a frame */
    uint32_t blank;       /* what a frame of zeros is */
    const uint8_t *image;
    size_t image_bytes;
    dla_port *ports; /* the inputs, then the outputs */
    dla_step *steps;
} dla_program;

static uint64_t little_endian(const uint8_t *at, int bytes) {
    uint64_t value = 0;
    while (bytes--) value = value << 8 | at[bytes];
    return value;
}

/* A step's data, as indices or as doubles. */
static int32_t index_at(const dla_step *step, size_t at) {
    return (int32_t)little_endian(step->data + 4 * at, 4);
}

static double real_at(const dla_step *step, size_t at) {
    const uint64_t bits = little_endian(step->data + 8 * at, 8);
    double real;
    memcpy(&real, &bits, sizeof real);
    return real;
}

enum { FORMAT_VERSION = 3, FILE_HEADER = 24, FILE_ENTRY = 32, NATIVE_HEADER = 40, PORT_BYTES = 8, STEP_BYTES = 24 };
enum { ESTIMATE_BITS = 48, NARROWEST_WORD = 4, LARGEST_BATCH = 1 << 16 };

typedef struct {
    const uint8_t *at;
    uint64_t left;
} span;

static uint32_t word(const uint8_t *words, size_t at) { return (uint32_t)little_endian(words + 4 * at, 4); }

static const uint8_t *take(span *from, uint64_t bytes) {
    if (bytes > from->left) return NULL;
    from->at += bytes, from->left -= bytes;
    return from->at - bytes;
}

static uint32_t checksum(const uint8_t *at, size_t bytes) {
    uint32_t table[256], crc = 0xFFFFFFFFu;
    for (uint32_t byte = 0; byte < 256; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++) table[byte] = table[byte] >> 1 ^ (table[byte] & 1) * 0xEDB88320u;
    }
    while (bytes--) crc = crc >> 8 ^ table[(crc ^ *at++) & 0xFF];
    return ~crc;
}

/* A section of a file whose header is whole. It is empty if the file lacks it. */
static span section(const uint8_t *file, size_t bytes, const char *name) {
    span entries = {file + FILE_HEADER, bytes - FILE_HEADER}, none = {file, 0};
    for (uint64_t left = little_endian(file + 16, 8); left; left--) {
        const uint8_t *entry = take(&entries, FILE_ENTRY);
        if (!entry) break;
        const uint64_t offset = little_endian(entry + 16, 8), size = little_endian(entry + 24, 8);
        if (!strncmp((const char *)entry, name, 16) && offset <= bytes && size <= bytes - offset)
            return (span){file + offset, size};
    }
    return none;
}

static uint64_t data_bytes(const dla_step *step) {
    switch (step->kind) {
    case CONSTANT: return 8 * (uint64_t)step->count;
    case GATHER:
    case WRITE:
    case READ: return ((uint64_t)step->count + 1) / 2 * 8;
    case QUANTISE:
    case QUANTISE_JUDGED:
    case SIZE:
    case SCALE: return 16 * (uint64_t)step->width;
    case ROUND:
    case DECODE: return 32;
    case BOUNDS: return 16;
    case RUN: return 8;
    case ARITHMETIC: return 8 * (uint64_t)step->width;
    }
    return 0;
}

static int in_workspace(const dla_program *program, uint64_t start, uint64_t count) {
    return start <= program->workspace && count <= program->workspace - start;
}

static int in_memory(const dla_program *program, uint64_t address, uint64_t places) {
    return places && address + 2 * places <= program->memory_bytes;
}

static int indices_fit(const dla_step *step, int32_t least) {
    for (size_t at = 0; at < step->count; at++)
        if (index_at(step, at) < least || index_at(step, at) >= (int64_t)step->width) return 0;
    return 1;
}

static int is_job(const dla_program *program, uint32_t address) {
    return address < program->image_bytes && address % NARROWEST_WORD == 0;
}

static int is_sound(const dla_program *program, const dla_step *step) {
    const int writes = in_workspace(program, step->target, step->count);
    const int maps = writes && in_workspace(program, step->source, step->count);
    const int picks = in_workspace(program, step->source, step->width);
    switch (step->kind) {
    case CONSTANT: return writes;
    case GATHER: return writes && picks && indices_fit(step, 0);
    case QUANTISE:
    case QUANTISE_JUDGED:
        return maps && step->width && step->stride >= 2 && step->stride <= 16 && step->count % program->batch == 0;
    case SIZE:
        return writes && step->width && in_workspace(program, step->source, (uint64_t)step->count * step->stride);
    case BOUNDS: return !step->count && in_workspace(program, step->source, (uint64_t)step->width * program->batch);
    case SCALE: return maps && step->width;
    case ROUND:
    case DECODE: return maps;
    case ARITHMETIC: return maps && (step->width || !step->count) && step->stride < OPERATIONS;
    case DIGITS:
        return writes && in_workspace(program, step->source, (uint64_t)step->count * step->width) && step->stride < 16;
    case SOFTMAX:
        return maps && step->width && step->stride && step->count % ((uint64_t)step->width * step->stride) == 0;
    case WRITE: return picks && in_memory(program, step->target, step->count) && indices_fit(step, -1);
    case READ: return writes && in_memory(program, step->source, step->width) && indices_fit(step, 0);
    case RUN: return is_job(program, step->source) && !(little_endian(step->data, 8) >> ESTIMATE_BITS);
    }
    return 0;
}

static kiwicha_status read_ports(dla_program *program, span *from) {
    const uint64_t count = (uint64_t)program->inputs + program->outputs;
    const uint8_t *words = take(from, PORT_BYTES * count);
    if (!words || !count) return KIWICHA_BAD_ARGUMENT;
    if (!(program->ports = calloc(count, sizeof *program->ports))) return KIWICHA_NO_MEMORY;
    for (size_t at = 0; at < count; at++) {
        const dla_port port = program->ports[at] = (dla_port){word(words, 2 * at), word(words, 2 * at + 1)};
        if (!in_workspace(program, port.start, (uint64_t)port.size * program->batch)) return KIWICHA_BAD_ARGUMENT;
    }
    return KIWICHA_OK;
}

static kiwicha_status read_steps(dla_program *program, span *from) {
    if (program->step_count > from->left / STEP_BYTES) return KIWICHA_BAD_ARGUMENT;
    if (!(program->steps = calloc((size_t)program->step_count + 1, sizeof *program->steps))) return KIWICHA_NO_MEMORY;
    for (dla_step *step = program->steps; step < program->steps + program->step_count; step++) {
        const uint8_t *head = take(from, STEP_BYTES);
        if (!head) return KIWICHA_BAD_ARGUMENT;
        *step = (dla_step){word(head, 0), word(head, 1), word(head, 2), word(head, 3), word(head, 4), word(head, 5), 0};
        if (!(step->data = take(from, data_bytes(step))) || !is_sound(program, step)) return KIWICHA_BAD_ARGUMENT;
    }
    return KIWICHA_OK;
}

/* By the inputs and the steps. A workspace of another size is damage, and may be vast. */
static uint64_t values_made(const dla_program *program) {
    uint64_t values = 0;
    for (size_t at = 0; at < program->inputs; at++) values += (uint64_t)program->ports[at].size * program->batch;
    for (const dla_step *step = program->steps; step < program->steps + program->step_count; step++)
        if (step->kind != WRITE && step->kind != RUN) values += step->count;
    return values;
}

/* No step of a program that this accepts reaches outside the workspace or the program's memory.
 * Whatever it returns, the caller frees `ports` and `steps`. */
static kiwicha_status read_program(dla_program *program, const uint8_t *file, size_t bytes) {
    if (bytes < FILE_HEADER || memcmp(file, "KIWIDLA\n", 8) || word(file, 3) != checksum(file + 16, bytes - 16))
        return KIWICHA_BAD_ARGUMENT;
    const uint32_t version = word(file, 2);
    if (version != FORMAT_VERSION) return version && version < FORMAT_VERSION ? KIWICHA_OLD_PROGRAM : KIWICHA_BAD_ARGUMENT;

    span image = section(file, bytes, "image"), native = section(file, bytes, "native");
    const uint8_t *head = take(&native, NATIVE_HEADER);
    if (!head) return KIWICHA_BAD_ARGUMENT;
    program->instruction_set = word(head, 0), program->config = word(head, 1);
    program->memory_bytes = word(head, 2), program->batch = word(head, 3), program->workspace = word(head, 4);
    program->inputs = word(head, 5), program->outputs = word(head, 6), program->step_count = word(head, 7);
    program->harmless = word(head, 8), program->blank = word(head, 9);
    program->image = image.at, program->image_bytes = image.left;
    if (image.left > program->memory_bytes || !program->batch || program->batch > LARGEST_BATCH ||
        program->workspace > INT32_MAX)
        return KIWICHA_BAD_ARGUMENT;
    TRY(read_ports(program, &native));
    TRY(read_steps(program, &native));
    return program->workspace == values_made(program) ? KIWICHA_OK : KIWICHA_BAD_ARGUMENT;
}

#endif
