/* The C interface of a virtual device: a core's Verilog, its memory and its clock, as a shared library.
 *
 * Functions that return int give 0 on success, or else one of the KIWICHA_DEVICE_* codes. */
#ifndef KIWICHA_DEVICE_H
#define KIWICHA_DEVICE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

enum {
    KIWICHA_DEVICE_TIMEOUT = 1,
    KIWICHA_DEVICE_REFUSED = 2,  /* an error response, or no such port */
    KIWICHA_DEVICE_VIOLATION = 3 /* the design broke a bus rule: see kiwicha_device_violation */
};

typedef struct kiwicha_device kiwicha_device;

typedef struct {
    uint64_t memory_bytes;
    uint32_t latency;       /* cycles from a request to its answer */
    uint32_t beat_interval; /* at most one beat each way in this many cycles */
    double stall;           /* chance that a channel or stream idles in a cycle */
    uint64_t seed;
    const char *trace; /* a VCD file to write, or NULL; needs a library built for tracing */
} kiwicha_device_options;

/* What the core has asked of its memory since the device was opened. */
typedef struct {
    uint64_t bytes_read, bytes_written;           /* whole words, whatever their strobes */
    uint64_t read_bursts[256], write_bursts[256]; /* entry N counts the bursts of N + 1 words */
} kiwicha_device_traffic;

/* Returns NULL if the memory or the trace file cannot be had. */
kiwicha_device *kiwicha_device_open(const kiwicha_device_options *options);
void kiwicha_device_close(kiwicha_device *device);
void kiwicha_device_reset(kiwicha_device *device);
uint64_t kiwicha_device_cycle(const kiwicha_device *device);
const char *kiwicha_device_violation(const kiwicha_device *device);

int kiwicha_device_read_register(kiwicha_device *device, uint32_t offset, uint32_t *value);
int kiwicha_device_write_register(kiwicha_device *device, uint32_t offset, uint32_t value);

uint8_t *kiwicha_device_memory(kiwicha_device *device);
/* Give the memory the timing of DDR3, in place of the ideal. Refused while a burst is in flight. */
int kiwicha_device_use_dram(kiwicha_device *device);
const kiwicha_device_traffic *kiwicha_device_memory_traffic(const kiwicha_device *device);
/* Answer every access to the bytes from `begin` up to `end` with SLVERR. */
void kiwicha_device_fail_memory(kiwicha_device *device, uint64_t begin, uint64_t end);

int kiwicha_device_step(kiwicha_device *device, uint64_t cycles);
/* Run until `irq` is high. */
int kiwicha_device_wait(kiwicha_device *device, uint64_t timeout);

/* A stream is named by its ports' prefix. An item is its tdata, then tlast and tuser if it has them,
 * each in whole bytes, least significant first. Returns 0 if there is no such stream. */
size_t kiwicha_device_item_bytes(kiwicha_device *device, const char *stream);
/* Queue items. They enter as the clock runs. */
int kiwicha_device_send(kiwicha_device *device, const char *stream, const uint8_t *items, size_t count);
/* Run until `count` items of a stream, in either direction, have been transferred and not yet taken. */
int kiwicha_device_await_items(kiwicha_device *device, const char *stream, size_t count, uint64_t timeout);
size_t kiwicha_device_transferred(kiwicha_device *device, const char *stream);
/* Take up to `count` transferred items and the cycles they moved in. Either array may be NULL. */
size_t kiwicha_device_take(kiwicha_device *device, const char *stream, uint8_t *items, uint64_t *cycles,
                           size_t count);
/* While held, an output stream is not ready and an input stream offers nothing new. */
int kiwicha_device_hold(kiwicha_device *device, const char *stream, int held);

/* Any other port of at most 64 bits. */
int kiwicha_device_set_pin(kiwicha_device *device, const char *port, uint64_t value);
int kiwicha_device_get_pin(kiwicha_device *device, const char *port, uint64_t *value);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
