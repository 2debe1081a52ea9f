#include "kiwicha_dla.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kiwicha_dla_file.h"
#include "kiwicha_dla_registers.h"
#include "kiwicha_dla_steps.h"
#include "kiwicha_try.h"

enum { PATIENCE = 200, LEAST_TIMEOUT = 1000000, WIDEST_WORD = 128 };
static const double FAR_CLIP = 1.5; /* times a tensor's range: such a value is never harmless */

/* What the host has seen of one frame of a batch. */
typedef struct {
    uint64_t clipped;
    int wrong_size, blank;
} frame_marks;

struct kiwicha_dla {
    kiwicha_transport transport;
    dla_program program;
    double *workspace;
    uint8_t *staging; /* what one step moves to or from memory */
    size_t frames;    /* of the batch under way; the rest of it is padding */
    uint64_t cycles, saturated;
    uint32_t errors;

    int accepts_loss;
    frame_marks *marks;         /* for each frame of the batch */
    uint64_t in_jobs;           /* values that saturated in the batch's jobs */
    uint8_t *beyond;            /* for each frame of the last call, */
    size_t judged, beyond_room; /* of which there were this many, with room for this many */
};

/* Program, library and core must have one instruction set. */
static kiwicha_status identify(const kiwicha_transport *bus, const dla_program *program) {
    if (program->instruction_set < KIWICHA_DLA_INSTRUCTION_SET_INIT) return KIWICHA_OLD_PROGRAM;
    if (program->instruction_set > KIWICHA_DLA_INSTRUCTION_SET_INIT) return KIWICHA_BAD_ARGUMENT;
    const kiwicha_status status = kiwicha_identify(bus, KIWICHA_DLA_IDENTITY_INIT, program->config);
    if (status != KIWICHA_WRONG_CORE) return status;
    uint32_t identity, version;
    TRY(bus->read_register(bus->context, KIWICHA_DLA_IDENTITY, &identity));
    if (identity != KIWICHA_DLA_IDENTITY_INIT) return status;
    TRY(bus->read_register(bus->context, KIWICHA_DLA_INSTRUCTION_SET, &version));
    return version < program->instruction_set ? KIWICHA_OLD_CORE : status;
}

static kiwicha_status load(kiwicha_dla *core, const uint8_t *file, size_t bytes) {
    const kiwicha_transport *bus = &core->transport;
    const dla_program *program = &core->program;
    TRY(read_program(&core->program, file, bytes));
    TRY(identify(bus, program));
    if (program->memory_bytes > bus->memory_bytes) return KIWICHA_NO_MEMORY;
    if (bus->memory_base % WIDEST_WORD) return KIWICHA_BAD_ARGUMENT;
    core->workspace = calloc((size_t)program->workspace + 1, sizeof *core->workspace);
    core->staging = calloc((size_t)program->most_places + 1, 2);
    core->marks = calloc(program->batch, sizeof *core->marks);
    if (!core->workspace || !core->staging || !core->marks) return KIWICHA_NO_MEMORY;
    /* The first job loads its weights whatever the core holds, so opening a program again mends it. */
    TRY(bus->write_register(bus->context, KIWICHA_DLA_REUSE_WEIGHTS, 0));
    return bus->write_memory(bus->context, bus->memory_base, program->image, program->image_bytes);
}

kiwicha_status kiwicha_dla_open(kiwicha_dla **core, const kiwicha_transport *transport, const void *program,
                                size_t bytes) {
    if (core) *core = NULL;
    if (!core || !transport || !program) return KIWICHA_BAD_ARGUMENT;
    if (!(*core = calloc(1, sizeof **core))) return KIWICHA_NO_MEMORY;
    (*core)->transport = *transport;
    const kiwicha_status status = load(*core, program, bytes);
    if (status != KIWICHA_OK) {
        (*core)->transport.close = NULL; /* it is still the caller's */
        kiwicha_dla_close(*core);
        *core = NULL;
    }
    return status;
}

void kiwicha_dla_close(kiwicha_dla *core) {
    if (!core) return;
    kiwicha_close(&core->transport);
    free(core->program.ports), free(core->program.steps), free(core->workspace), free(core->staging);
    free(core->marks), free(core->beyond), free(core);
}

size_t kiwicha_dla_input_size(const kiwicha_dla *core, size_t input) {
    return input < core->program.inputs ? core->program.ports[input].size : 0;
}

size_t kiwicha_dla_output_size(const kiwicha_dla *core, size_t output) {
    return output < core->program.outputs ? core->program.ports[core->program.inputs + output].size : 0;
}

size_t kiwicha_dla_batch(const kiwicha_dla *core) { return core->program.batch; }

static void quantise(kiwicha_dla *core, const dla_step *step, const double *from, double *to) {
    const double most = (1 << (step->stride - 1)) - 1;
    const size_t size = step->count / core->program.batch, given = size * core->frames;
    for (size_t at = 0; at < given; at++) {
        const size_t channel = at % step->width;
        const double level = nearbyint((from[at] - real_at(step, 2 * channel + 1)) / real_at(step, 2 * channel));
        to[at] = clip(level, -most - 1, most);
        if (to[at] == level) continue;
        core->saturated++;
        if (step->kind == QUANTISE_JUDGED)
            core->marks[at / size].clipped += fabs(level) > FAR_CLIP * most ? core->program.harmless + 1ull : 1;
    }
    for (size_t at = given; at < step->count; at++) to[at] = 0;
}

/* From the sizes of `width` tensors. Zeros lose nothing to rounding. */
static void check_size(kiwicha_dla *core, const dla_step *step, const double *from) {
    for (size_t frame = 0; frame < core->frames; frame++) {
        double size = 0;
        for (size_t at = 0; at < step->width; at++) size = fmax(size, from[at * core->program.batch + frame]);
        core->marks[frame].wrong_size |= (size > 0 && size < real_at(step, 0)) || size > real_at(step, 1);
    }
}

/* This and `decode` work in binary32, as QuantizeLinear and DequantizeLinear do. */
static void round_to_grid(kiwicha_dla *core, const dla_step *step, const double *from, double *to) {
    const double zero = real_at(step, 1), low = real_at(step, 2), high = real_at(step, 3);
    const float grid_scale = (float)real_at(step, 0);
    for (size_t at = 0; at < step->count; at++) {
        const double integer = nearbyintf((float)from[at] / grid_scale) + zero;
        to[at] = clip(integer, low, high);
        /* `width` marks the rounding of values on their way into the core. */
        core->saturated += step->width && to[at] != integer;
    }
}

static kiwicha_status write_tensor(kiwicha_dla *core, const dla_step *step) {
    const kiwicha_transport *bus = &core->transport;
    for (size_t at = 0; at < step->count; at++) {
        const int32_t index = index_at(step, at);
        const double level = index < 0 ? 0 : core->workspace[step->source + index];
        const uint16_t bits = (uint16_t)(int16_t)clip(level, INT16_MIN, INT16_MAX);
        core->staging[2 * at] = bits & 0xFF, core->staging[2 * at + 1] = bits >> 8;
    }
    return bus->write_memory(bus->context, bus->memory_base + step->target, core->staging, 2 * (size_t)step->count);
}

static kiwicha_status read_tensor(kiwicha_dla *core, const dla_step *step) {
    const kiwicha_transport *bus = &core->transport;
    TRY(bus->read_memory(bus->context, bus->memory_base + step->source, core->staging, 2 * (size_t)step->width));
    for (size_t at = 0; at < step->count; at++)
        core->workspace[step->target + at] = (int16_t)little_endian(core->staging + 2 * (size_t)index_at(step, at), 2);
    return KIWICHA_OK;
}

static kiwicha_status run_job(kiwicha_dla *core, const dla_step *step) {
    const kiwicha_transport *bus = &core->transport;
    uint64_t cycles = 0;
    uint32_t saturated;
    TRY(bus->write_register(bus->context, KIWICHA_DLA_BASE, bus->memory_base + step->source));
    TRY(bus->write_register(bus->context, KIWICHA_DLA_SIZE, core->program.memory_bytes - step->source));
    TRY(kiwicha_start(bus));
    const uint64_t timeout = PATIENCE * little_endian(step->data, 8) + LEAST_TIMEOUT;
    const kiwicha_status status = kiwicha_finish(bus, timeout, &cycles, &core->errors);
    core->cycles += cycles;
    TRY(status);
    TRY(bus->read_register(bus->context, KIWICHA_DLA_SATURATED, &saturated));
    core->saturated += saturated, core->in_jobs += saturated;
    return bus->write_register(bus->context, KIWICHA_DLA_REUSE_WEIGHTS, 1);
}

static kiwicha_status run_step(kiwicha_dla *core, const dla_step *step) {
    if (step->kind == WRITE) return write_tensor(core, step);
    if (step->kind == READ) return read_tensor(core, step);
    if (step->kind == RUN) return run_job(core, step);
    if (step->kind == BOUNDS) return check_size(core, step, core->workspace + step->source), KIWICHA_OK;
    const double *from = step->kind == CONSTANT ? NULL : core->workspace + step->source;
    double *to = core->workspace + step->target;
    switch (step->kind) {
    case CONSTANT:
        for (size_t at = 0; at < step->count; at++) to[at] = real_at(step, at);
        break;
    case GATHER:
        for (size_t at = 0; at < step->count; at++) to[at] = from[index_at(step, at)];
        break;
    case QUANTISE:
    case QUANTISE_JUDGED: quantise(core, step, from, to); break;
    case SIZE: measure(step, from, to); break;
    case SCALE: scale(step, from, to); break;
    case ROUND: round_to_grid(core, step, from, to); break;
    case DECODE: decode(step, from, to); break;
    case SOFTMAX: softmax(step, from, to); break;
    case DIGITS: join_digits(step, from, to); break;
    case ARITHMETIC: arithmetic(step, from, to); break;
    }
    return KIWICHA_OK;
}

/* Fill `places` of the batch with the `count` frames from `first`, over and over, and run it. */
static kiwicha_status run_steps(kiwicha_dla *core, const float *const *inputs, size_t first, size_t count,
                                size_t places) {
    const dla_program *program = &core->program;
    core->frames = places, core->in_jobs = 0;
    for (size_t place = 0; place < program->batch; place++) {
        core->marks[place] = (frame_marks){0, 0, program->blank != BLANK_AS_ANY};
        for (size_t input = 0; input < program->inputs; input++) {
            const size_t size = program->ports[input].size;
            for (size_t at = 0; at < size; at++) {
                const float value = place < places ? inputs[input][(first + place % count) * size + at] : 0;
                if (!isfinite(value)) return KIWICHA_BAD_ARGUMENT;
                core->marks[place].blank &= value == 0;
                core->workspace[program->ports[input].start + place * size + at] = value;
            }
        }
    }
    for (size_t at = 0; at < program->step_count; at++) TRY(run_step(core, &program->steps[at]));
    return KIWICHA_OK;
}

/* Whether a frame is beyond the program, if `saturated` of its values did so in the jobs. */
static int is_beyond(const dla_program *program, const frame_marks *marks, uint64_t saturated) {
    if (marks->blank && program->blank >= BLANK_RIGHT) return program->blank == BLANK_BEYOND;
    return (marks->wrong_size && !marks->blank) || marks->clipped + saturated > program->harmless;
}

/* Judge the `count` frames from `first`, which have just run, each at least `times` over.
 *
 * The core counts saturation for a whole job. Where that leaves a frame in doubt, each half runs again. */
static kiwicha_status judge(kiwicha_dla *core, const float *const *inputs, size_t first, size_t count, size_t times) {
    const dla_program *program = &core->program;
    const int alone = count == 1 && times == program->batch;
    int in_doubt = 0;
    for (size_t at = 0; at < count; at++) {
        const int at_worst = is_beyond(program, &core->marks[at], core->in_jobs / times);
        core->beyond[first + at] = alone ? at_worst : is_beyond(program, &core->marks[at], 0);
        in_doubt |= core->beyond[first + at] != at_worst;
    }
    for (size_t done = 0, part = (count + 1) / 2; in_doubt && done < count; done += part, part = count - part) {
        TRY(run_steps(core, inputs, first + done, part, program->batch));
        TRY(judge(core, inputs, first + done, part, program->batch / part));
    }
    return KIWICHA_OK;
}

/* `count` frames, from the frame `first` of each input and output. */
static kiwicha_status run_batch(kiwicha_dla *core, size_t first, size_t count, const float *const *inputs,
                                float *const *outputs) {
    const dla_port *port = core->program.ports + core->program.inputs;
    TRY(run_steps(core, inputs, first, count, count));
    for (size_t output = 0; output < core->program.outputs; output++, port++)
        for (size_t at = 0; at < port->size * count; at++)
            outputs[output][first * port->size + at] = (float)core->workspace[port->start + at];
    if (core->accepts_loss) return KIWICHA_OK;
    const uint64_t cycles = core->cycles, saturated = core->saturated;
    const kiwicha_status status = judge(core, inputs, first, count, 1);
    core->cycles = cycles, core->saturated = saturated, core->judged = first + count;
    return status;
}

kiwicha_status kiwicha_dla_run_frames(kiwicha_dla *core, size_t frames, const float *const *inputs,
                                      float *const *outputs) {
    if (!core || !inputs || !outputs) return KIWICHA_BAD_ARGUMENT;
    for (size_t at = 0; at < core->program.inputs; at++)
        if (kiwicha_dla_input_size(core, at) && !inputs[at]) return KIWICHA_BAD_ARGUMENT;
    for (size_t at = 0; at < core->program.outputs; at++)
        if (kiwicha_dla_output_size(core, at) && !outputs[at]) return KIWICHA_BAD_ARGUMENT;
    core->cycles = core->saturated = core->errors = core->judged = 0;
    if (frames > core->beyond_room) {
        free(core->beyond);
        core->beyond_room = (core->beyond = malloc(frames)) ? frames : 0;
        if (!core->beyond) return KIWICHA_NO_MEMORY;
    }
    const size_t batch = core->program.batch;
    for (size_t first = 0; first < frames; first += batch)
        TRY(run_batch(core, first, frames - first < batch ? frames - first : batch, inputs, outputs));
    return core->judged && memchr(core->beyond, 1, core->judged) ? KIWICHA_BEYOND_PROGRAM : KIWICHA_OK;
}

kiwicha_status kiwicha_dla_run(kiwicha_dla *core, const float *const *inputs, float *const *outputs) {
    return kiwicha_dla_run_frames(core, 1, inputs, outputs);
}

int kiwicha_dla_is_beyond(const kiwicha_dla *core, size_t frame) { return frame < core->judged && core->beyond[frame]; }
void kiwicha_dla_accept_loss(kiwicha_dla *core, int accept) { core->accepts_loss = accept; }

uint64_t kiwicha_dla_cycles(const kiwicha_dla *core) { return core->cycles; }
uint64_t kiwicha_dla_saturated(const kiwicha_dla *core) { return core->saturated; }
uint32_t kiwicha_dla_errors(const kiwicha_dla *core) { return core->errors; }
