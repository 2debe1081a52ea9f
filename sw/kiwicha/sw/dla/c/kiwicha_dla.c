#include "kiwicha_dla.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kiwicha_dla_registers.h"
#include "kiwicha_try.h"

enum { FORMAT_VERSION = 1, FILE_HEADER = 24, FILE_ENTRY = 32, NATIVE_HEADER = 32, TRANSFER_HEADER = 32 };
enum { PATIENCE = 200, LEAST_TIMEOUT = 1000000, ESTIMATE_BITS = 48, WIDEST_WORD = 128 };

typedef struct {
    const uint8_t *at;
    uint64_t left;
} span;

/* A tensor that the host writes or reads. Its `index` maps places in memory to an input's values, or an
 * output's values to places. */
typedef struct {
    uint32_t port, address, count, softmax, places;
    int32_t low, high;
    double scale;
    const uint8_t *index;
} transfer;

struct kiwicha_dla {
    kiwicha_transport transport;
    uint32_t config, memory_bytes, job, inputs, feeds, outputs, errors;
    uint64_t estimate, cycles, saturated;
    const uint8_t *input_sizes;
    transfer *transfers; /* the feeds, then the outputs */
    uint8_t *staging;
};

static uint64_t number(const uint8_t *at, int bytes) {
    uint64_t value = 0;
    while (bytes--) value = value << 8 | at[bytes];
    return value;
}

static int32_t place(const transfer *of, size_t at) { return (int32_t)number(of->index + 4 * at, 4); }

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
    for (uint64_t left = number(file + 16, 8); left; left--) {
        const uint8_t *entry = take(&entries, FILE_ENTRY);
        if (!entry) break;
        const uint64_t offset = number(entry + 16, 8), size = number(entry + 24, 8);
        if (!strncmp((const char *)entry, name, 16) && offset <= bytes && size <= bytes - offset)
            return (span){file + offset, size};
    }
    return none;
}

static kiwicha_status read_transfer(const kiwicha_dla *core, span *from, int is_feed, transfer *to) {
    const uint8_t *head = take(from, TRANSFER_HEADER);
    if (!head) return KIWICHA_BAD_ARGUMENT;
    to->port = number(head, 4), to->address = number(head + 4, 4);
    to->count = number(head + 8, 4), to->softmax = number(head + 12, 4);
    to->low = (int32_t)number(head + 16, 4), to->high = (int32_t)number(head + 20, 4);
    const uint64_t scale = number(head + 24, 8);
    memcpy(&to->scale, &scale, sizeof scale);
    to->index = take(from, ((uint64_t)to->count + 1) / 2 * 8);
    if (!to->index || !to->count || (to->softmax && to->count % to->softmax) || (is_feed && to->port >= core->inputs))
        return KIWICHA_BAD_ARGUMENT;
    /* Every level must fit 16 bits, and every output a float. */
    if (to->low < INT16_MIN || to->low > to->high || to->high > INT16_MAX || !(to->scale > 0) ||
        (!is_feed && to->scale > FLT_MAX / 32768))
        return KIWICHA_BAD_ARGUMENT;

    int64_t least = INT32_MAX, most = -1;
    for (size_t at = 0; at < to->count; at++) {
        if (place(to, at) < least) least = place(to, at);
        if (place(to, at) > most) most = place(to, at);
    }
    if (is_feed ? most >= (int64_t)kiwicha_dla_input_size(core, to->port) : least < 0) return KIWICHA_BAD_ARGUMENT;
    to->places = is_feed ? to->count : (uint32_t)most + 1;
    return to->address + 2 * (uint64_t)to->places > core->memory_bytes ? KIWICHA_BAD_ARGUMENT : KIWICHA_OK;
}

static kiwicha_status load(kiwicha_dla *core, const uint8_t *file, size_t bytes) {
    if (bytes < FILE_HEADER || memcmp(file, "KIWIDLA\n", 8) || number(file + 8, 4) != FORMAT_VERSION ||
        number(file + 12, 4) != checksum(file + 16, bytes - 16))
        return KIWICHA_BAD_ARGUMENT;
    span image = section(file, bytes, "image"), native = section(file, bytes, "native");
    const uint8_t *head = take(&native, NATIVE_HEADER);
    if (!head) return KIWICHA_BAD_ARGUMENT;
    core->config = number(head, 4), core->memory_bytes = number(head + 4, 4), core->job = number(head + 8, 4);
    core->inputs = number(head + 12, 4), core->feeds = number(head + 16, 4), core->outputs = number(head + 20, 4);
    core->estimate = number(head + 24, 8);
    const uint64_t transfers = (uint64_t)core->feeds + core->outputs;
    core->input_sizes = take(&native, 8 * (uint64_t)core->inputs);
    if (!core->input_sizes || !transfers || transfers > native.left / TRANSFER_HEADER ||
        image.left > core->memory_bytes || core->job >= image.left || core->job % WIDEST_WORD ||
        core->estimate >> ESTIMATE_BITS)
        return KIWICHA_BAD_ARGUMENT;
    /* The caller allocates by these sizes. */
    for (uint32_t at = 0; at < core->inputs; at++)
        if (number(core->input_sizes + 8 * (size_t)at, 8) - 1 >= INT32_MAX / sizeof(float)) return KIWICHA_BAD_ARGUMENT;

    const kiwicha_transport *bus = &core->transport;
    TRY(kiwicha_identify(bus, KIWICHA_DLA_IDENTITY_INIT, core->config));
    if (core->memory_bytes > bus->memory_bytes) return KIWICHA_NO_MEMORY;
    if (bus->memory_base % WIDEST_WORD) return KIWICHA_BAD_ARGUMENT;
    if (!(core->transfers = calloc(transfers, sizeof *core->transfers))) return KIWICHA_NO_MEMORY;
    uint32_t most_places = 0;
    for (uint64_t at = 0; at < transfers; at++) {
        TRY(read_transfer(core, &native, at < core->feeds, &core->transfers[at]));
        if (core->transfers[at].places > most_places) most_places = core->transfers[at].places;
    }
    if (!(core->staging = malloc(2 * (size_t)most_places))) return KIWICHA_NO_MEMORY;
    return bus->write_memory(bus->context, bus->memory_base, image.at, image.left);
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
    free(core->transfers), free(core->staging), free(core);
}

size_t kiwicha_dla_input_size(const kiwicha_dla *core, size_t input) {
    return input < core->inputs ? number(core->input_sizes + 8 * input, 8) : 0;
}

size_t kiwicha_dla_output_size(const kiwicha_dla *core, size_t output) {
    return output < core->outputs ? core->transfers[core->feeds + output].count : 0;
}

static kiwicha_status write_input(kiwicha_dla *core, const transfer *feed, const float *values) {
    if (!values) return KIWICHA_BAD_ARGUMENT;
    for (size_t at = 0; at < feed->count; at++) {
        const double real = place(feed, at) < 0 ? 0 : values[place(feed, at)];
        if (!isfinite(real)) return KIWICHA_BAD_ARGUMENT;
        const double rounded = nearbyint(real / feed->scale), level = fmin(fmax(rounded, feed->low), feed->high);
        core->saturated += level != rounded;
        const uint32_t bits = (uint32_t)(int32_t)level;
        core->staging[2 * at] = bits & 0xFF, core->staging[2 * at + 1] = bits >> 8 & 0xFF;
    }
    const kiwicha_transport *bus = &core->transport;
    return bus->write_memory(bus->context, bus->memory_base + feed->address, core->staging, 2 * (size_t)feed->places);
}

static void softmax(float *row, size_t length) {
    float most = row[0], sum = 0;
    for (size_t at = 1; at < length; at++) most = fmaxf(most, row[at]);
    for (size_t at = 0; at < length; at++) sum += row[at] = expf(row[at] - most);
    for (size_t at = 0; at < length; at++) row[at] /= sum;
}

static kiwicha_status read_output(kiwicha_dla *core, const transfer *output, float *values) {
    const kiwicha_transport *bus = &core->transport;
    if (!values) return KIWICHA_BAD_ARGUMENT;
    TRY(bus->read_memory(bus->context, bus->memory_base + output->address, core->staging, 2 * (size_t)output->places));
    for (size_t at = 0; at < output->count; at++)
        values[at] = (float)((int16_t)number(core->staging + 2 * (size_t)place(output, at), 2) * output->scale);
    for (size_t at = 0; output->softmax && at < output->count; at += output->softmax)
        softmax(values + at, output->softmax);
    return KIWICHA_OK;
}

kiwicha_status kiwicha_dla_run(kiwicha_dla *core, const float *const *inputs, float *const *outputs) {
    if (!core || !inputs || !outputs) return KIWICHA_BAD_ARGUMENT;
    const kiwicha_transport *bus = &core->transport;
    core->cycles = core->saturated = core->errors = 0;
    for (const transfer *feed = core->transfers; feed < core->transfers + core->feeds; feed++)
        TRY(write_input(core, feed, inputs[feed->port]));

    TRY(bus->write_register(bus->context, KIWICHA_DLA_BASE, bus->memory_base + core->job));
    TRY(bus->write_register(bus->context, KIWICHA_DLA_SIZE, core->memory_bytes - core->job));
    TRY(kiwicha_start(bus));
    TRY(kiwicha_finish(bus, PATIENCE * core->estimate + LEAST_TIMEOUT, &core->cycles, &core->errors));
    uint32_t saturated;
    TRY(bus->read_register(bus->context, KIWICHA_DLA_SATURATED, &saturated));
    core->saturated += saturated;

    for (uint32_t at = 0; at < core->outputs; at++) TRY(read_output(core, &core->transfers[core->feeds + at], outputs[at]));
    return KIWICHA_OK;
}

uint64_t kiwicha_dla_cycles(const kiwicha_dla *core) { return core->cycles; }
uint64_t kiwicha_dla_saturated(const kiwicha_dla *core) { return core->saturated; }
uint32_t kiwicha_dla_errors(const kiwicha_dla *core) { return core->errors; }
