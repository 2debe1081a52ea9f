/* The transport to a virtual device. It needs an operating system. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kiwicha.h"
#include "kiwicha_device.h"

enum { MEMORY_LATENCY = 40 };

typedef struct {
    kiwicha_device *device;
    uint64_t memory_bytes;
    kiwicha_device *(*open)(const kiwicha_device_options *);
    void (*close)(kiwicha_device *);
    int (*read_register)(kiwicha_device *, uint32_t, uint32_t *);
    int (*write_register)(kiwicha_device *, uint32_t, uint32_t);
    uint8_t *(*memory)(kiwicha_device *);
    int (*use_dram)(kiwicha_device *);
    int (*wait)(kiwicha_device *, uint64_t);
} virtual_device;

static kiwicha_status translated(int code) {
    return !code ? KIWICHA_OK : code == KIWICHA_DEVICE_TIMEOUT ? KIWICHA_TIMEOUT : KIWICHA_TRANSPORT_ERROR;
}

static uint8_t *memory_at(virtual_device *v, uint32_t address, size_t bytes) {
    return bytes <= v->memory_bytes && address <= v->memory_bytes - bytes ? v->memory(v->device) + address : NULL;
}

static kiwicha_status read_register(void *context, uint32_t offset, uint32_t *value) {
    virtual_device *v = context;
    return translated(v->read_register(v->device, offset, value));
}

static kiwicha_status write_register(void *context, uint32_t offset, uint32_t value) {
    virtual_device *v = context;
    return translated(v->write_register(v->device, offset, value));
}

static kiwicha_status read_memory(void *context, uint32_t address, void *data, size_t bytes) {
    const uint8_t *from = memory_at(context, address, bytes);
    if (!from) return KIWICHA_BAD_ARGUMENT;
    memcpy(data, from, bytes);
    return KIWICHA_OK;
}

static kiwicha_status write_memory(void *context, uint32_t address, const void *data, size_t bytes) {
    uint8_t *to = memory_at(context, address, bytes);
    if (!to) return KIWICHA_BAD_ARGUMENT;
    memcpy(to, data, bytes);
    return KIWICHA_OK;
}

static kiwicha_status wait_for_irq(void *context, uint64_t timeout_cycles) {
    virtual_device *v = context;
    return translated(v->wait(v->device, timeout_cycles));
}

/* The shared library stays loaded: Verilator's thread-local state outlives the device. */
static void close_device(void *context) {
    virtual_device *v = context;
    v->close(v->device);
    free(v);
}

/* ISO C has no cast from dlsym's result to a function pointer, so its bytes are copied. */
static int bind_function(void *library, const char *name, void *pointer) {
    void *found = dlsym(library, name);
    memcpy(pointer, &found, sizeof found);
    return found != NULL;
}
#define BIND(name) bind_function(library, "kiwicha_device_" #name, &loaded.name)

kiwicha_status kiwicha_open_virtual(kiwicha_transport *transport, const char *path, uint64_t memory_bytes) {
    return kiwicha_open_virtual_on(transport, path, memory_bytes, KIWICHA_MEMORY_DRAM);
}

kiwicha_status kiwicha_open_virtual_on(kiwicha_transport *transport, const char *path, uint64_t memory_bytes,
                                       kiwicha_memory memory) {
    if (memory != KIWICHA_MEMORY_IDEAL && memory != KIWICHA_MEMORY_DRAM) return KIWICHA_BAD_ARGUMENT;
    if (!transport || !path || memory_bytes > UINT64_C(1) << 32) return KIWICHA_BAD_ARGUMENT;

    /* With no slash in the name, dlopen would search the system's folders and not this one. */
    char file[4096];
    if (snprintf(file, sizeof file, "%s%s", strchr(path, '/') ? "" : "./", path) >= (int)sizeof file)
        return KIWICHA_BAD_ARGUMENT;
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (!library) return KIWICHA_NO_DEVICE;
    virtual_device loaded = {.memory_bytes = memory_bytes};
    if (!(BIND(open) && BIND(close) && BIND(read_register) && BIND(write_register) && BIND(memory) && BIND(wait) &&
          (memory == KIWICHA_MEMORY_IDEAL || BIND(use_dram)))) {
        dlclose(library);
        return KIWICHA_NO_DEVICE;
    }

    const kiwicha_device_options options = {
        .memory_bytes = memory_bytes, .latency = MEMORY_LATENCY, .beat_interval = 1};
    virtual_device *v = malloc(sizeof *v);
    if (!v || !(loaded.device = loaded.open(&options))) {
        free(v);
        return KIWICHA_NO_MEMORY;
    }
    if (memory == KIWICHA_MEMORY_DRAM) loaded.use_dram(loaded.device);
    *v = loaded;
    *transport = (kiwicha_transport){
        .context = v,
        .memory_bytes = memory_bytes,
        .read_register = read_register,
        .write_register = write_register,
        .read_memory = read_memory,
        .write_memory = write_memory,
        .wait = wait_for_irq,
        .close = close_device,
    };
    return KIWICHA_OK;
}
