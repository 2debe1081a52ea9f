/* Run a compiled program with no Python: classify DEVICE.so PROGRAM FRAMES OUTPUTS
 *
 * FRAMES and OUTPUTS are raw floats, one frame after another. In place of DEVICE.so, give uio:NAME on a Zynq
 * under Linux, or udp:HOST for a board on the network, and then the file of its key last. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kiwicha_dla.h"

static void check(kiwicha_status status, const char *what) {
    if (status == KIWICHA_OK) return;
    fprintf(stderr, "%s: %s\n", what, kiwicha_message(status));
    exit(1);
}

static FILE *open_file(const char *path, const char *mode) {
    FILE *file = fopen(path, mode);
    if (!file) perror(path), exit(1);
    return file;
}

static void *allocate(size_t bytes) {
    void *memory = malloc(bytes + 1);
    check(memory ? KIWICHA_OK : KIWICHA_NO_MEMORY, "malloc");
    return memory;
}

static kiwicha_status open_device(kiwicha_transport *transport, char *name, const char *key_file) {
    if (!strncmp(name, "uio:", 4)) return kiwicha_open_linux(transport, name + 4, NULL);
    if (strncmp(name, "udp:", 4)) return kiwicha_open_virtual(transport, name, 256 << 20);
    const char *host = strtok(name + 4, ":"), *port = strtok(NULL, "");
    return kiwicha_open_udp(transport, host, port ? atoi(port) : 0, key_file);
}

int main(int count, char **arguments) {
    if (count < 5) return fprintf(stderr, "usage: classify DEVICE.so PROGRAM FRAMES OUTPUTS [KEY]\n"), 2;
    FILE *file = open_file(arguments[2], "rb");
    fseek(file, 0, SEEK_END);
    size_t bytes = ftell(file);
    void *program = allocate(bytes);
    rewind(file);
    bytes = fread(program, 1, bytes, file);
    fclose(file);

    kiwicha_transport transport;
    kiwicha_dla *core;
    check(open_device(&transport, arguments[1], arguments[5]), arguments[1]);
    check(kiwicha_dla_open(&core, &transport, program, bytes), arguments[2]);
    if (kiwicha_dla_input_size(core, 1) || kiwicha_dla_output_size(core, 1))
        return fprintf(stderr, "this example takes a model with one input and one output\n"), 2;

    const size_t inputs = kiwicha_dla_input_size(core, 0), outputs = kiwicha_dla_output_size(core, 0);
    const size_t most = 32 * kiwicha_dla_batch(core); /* within one call, the core never waits for the host */
    float *input = allocate(most * inputs * sizeof(float)), *output = allocate(most * outputs * sizeof(float));
    FILE *frames = open_file(arguments[3], "rb"), *results = open_file(arguments[4], "wb");
    for (size_t done = 0, found; (found = fread(input, inputs * sizeof(float), most, frames)); done += found) {
        const float *given = input;
        const kiwicha_status status = kiwicha_dla_run_frames(core, found, &given, &output);
        for (size_t at = 0; at < found; at++)
            if (kiwicha_dla_is_beyond(core, at))
                fprintf(stderr, "frame %zu: %s\n", done + at, kiwicha_message(status)), exit(2);
        check(status, "running frames");
        fwrite(output, outputs * sizeof(float), found, results);
        for (const float *scores = output; scores < output + found * outputs; scores += outputs) {
            size_t best = 0;
            for (size_t at = 1; at < outputs; at++)
                if (scores[at] > scores[best]) best = at;
            printf("class %zu in %llu cycles\n", best, (unsigned long long)(kiwicha_dla_cycles(core) / found));
        }
    }
    kiwicha_dla_close(core);
    free(program), free(input), free(output);
    return fclose(frames) | fclose(results);
}
