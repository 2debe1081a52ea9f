#include "kiwicha_dla.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kiwicha_dla_batch.h"

enum { WIDEST_WORD = 128, SLOT_ALIGNMENT = 4096 };
/* Batches that are under way at once, if memory has room. Small ones are short beside a link's round trip. */
enum { FEW_BATCHES = 2, MOST_BATCHES = 8, SMALL_SLOT = 1 << 18 };

struct kiwicha_dla {
    kiwicha_transport transport;
    kiwicha_queue queue;
    dla_program program;
    dla_batch batches[MOST_BATCHES];
    size_t batch_count;
    uint64_t cycles, saturated;
    uint32_t errors;

    int accepts_loss;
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

    const uint64_t slot =
        (program->memory_bytes - program->image_bytes + (uint64_t)SLOT_ALIGNMENT) / SLOT_ALIGNMENT * SLOT_ALIGNMENT;
    core->queue.transport = bus;
    for (uint64_t shift = 0; core->batch_count < (slot > SMALL_SLOT ? FEW_BATCHES : MOST_BATCHES); shift += slot) {
        if (program->memory_bytes + shift > bus->memory_bytes) break;
        core->batches[core->batch_count] =
            (dla_batch){.program = program, .queue = &core->queue, .shift = (uint32_t)shift};
        TRY(allocate_batch(&core->batches[core->batch_count++]));
    }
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
    for (size_t at = 0; at < core->batch_count; at++) free_batch(&core->batches[at]);
    free(core->program.ports), free(core->program.steps), free(core->beyond), free(core);
}

size_t kiwicha_dla_input_size(const kiwicha_dla *core, size_t input) {
    return input < core->program.inputs ? core->program.ports[input].size : 0;
}

size_t kiwicha_dla_output_size(const kiwicha_dla *core, size_t output) {
    return output < core->program.outputs ? core->program.ports[core->program.inputs + output].size : 0;
}

size_t kiwicha_dla_batch(const kiwicha_dla *core) { return core->program.batch; }

/* Whether a frame is beyond the program, if `saturated` of its values did so in the jobs. */
static int is_beyond(const dla_program *program, const frame_marks *marks, uint64_t saturated) {
    if (marks->blank && program->blank >= BLANK_RIGHT) return program->blank == BLANK_BEYOND;
    return (marks->wrong_size && !marks->blank) || marks->clipped + saturated > program->harmless;
}

/* Await the tasks of the batches after `batch`, in their turns. Gives the first failure. */
static kiwicha_status await_others(kiwicha_dla *core, const dla_batch *batch) {
    kiwicha_status first = KIWICHA_OK;
    for (size_t turn = 1; turn < core->batch_count; turn++) {
        dla_batch *other = &core->batches[((size_t)(batch - core->batches) + turn) % core->batch_count];
        const kiwicha_status status = await_batch(other);
        core->errors |= other->errors;
        if (!first) first = status;
    }
    return first;
}

/* Judge the `count` frames from `first`, which have just run, each at least `times` over.
 *
 * The core counts saturation for a whole job. Where that leaves a frame in doubt, each half runs again. */
static kiwicha_status judge(kiwicha_dla *core, dla_batch *batch, const float *const *inputs, size_t first, size_t count,
                            size_t times) {
    const dla_program *program = &core->program;
    const int alone = count == 1 && times == program->batch;
    int in_doubt = 0;
    for (size_t at = 0; at < count; at++) {
        const int at_worst = is_beyond(program, &batch->marks[at], batch->in_jobs / times);
        core->beyond[first + at] = alone ? at_worst : is_beyond(program, &batch->marks[at], 0);
        in_doubt |= core->beyond[first + at] != at_worst;
    }
    for (size_t done = 0, part = (count + 1) / 2; in_doubt && done < count; done += part, part = count - part) {
        TRY(await_others(core, batch));
        TRY(begin_batch(batch, inputs, first + done, part, program->batch));
        do TRY(advance_batch(batch));
        while (batch->under_way);
        TRY(judge(core, batch, inputs, first + done, part, program->batch / part));
    }
    return KIWICHA_OK;
}

/* The batch has ended, and holds the frames from `first`. */
static kiwicha_status deliver(kiwicha_dla *core, dla_batch *batch, size_t first, const float *const *inputs,
                              float *const *outputs) {
    const dla_port *port = core->program.ports + core->program.inputs;
    const size_t count = batch->frames;
    for (size_t output = 0; output < core->program.outputs; output++, port++)
        for (size_t at = 0; at < port->size * count; at++)
            outputs[output][first * port->size + at] = (float)batch->workspace[port->start + at];
    core->cycles += batch->cycles, core->saturated += batch->saturated;
    if (core->accepts_loss) return KIWICHA_OK;
    core->judged = first + count;
    return judge(core, batch, inputs, first, count, 1);
}

/* The frames of one call, and how many of them have `begun` and `ended`. */
typedef struct {
    const float *const *inputs;
    float *const *outputs;
    size_t frames, begun, ended;
} dla_call;

/* Take the batch as far as its next job. Whenever it ends, it takes the next frames, or if there are none has no more.
 */
static kiwicha_status take_turn(kiwicha_dla *core, dla_batch *batch, dla_call *call) {
    for (;;) {
        if (batch->frames) {
            TRY(advance_batch(batch));
            if (batch->under_way) return KIWICHA_OK;
            const size_t first = call->ended;
            call->ended += batch->frames;
            TRY(deliver(core, batch, first, call->inputs, call->outputs));
        }
        const size_t left = call->frames - call->begun, count = left < core->program.batch ? left : core->program.batch;
        if (!count) return batch->frames = 0, KIWICHA_OK;
        TRY(begin_batch(batch, call->inputs, call->begun, count, count));
        call->begun += count;
    }
}

/* All batches have as many jobs, so by turns they end in their order. */
static kiwicha_status run_by_turns(kiwicha_dla *core, dla_call *call) {
    for (size_t at = 0; at < core->batch_count; at++) core->batches[at].frames = core->batches[at].errors = 0;
    for (size_t turn = 0; call->ended < call->frames; turn++) {
        dla_batch *batch = &core->batches[turn % core->batch_count];
        const kiwicha_status status = take_turn(core, batch, call);
        if (!status) continue;
        core->errors |= batch->errors;
        await_others(core, batch);
        return status;
    }
    return KIWICHA_OK;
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
    TRY(run_by_turns(core, &(dla_call){inputs, outputs, frames, 0, 0}));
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
