/* The transport to a board on the network, through POSIX sockets. */
#define _DEFAULT_SOURCE 1
#include "kiwicha_board.h"

#if !defined(__unix__) && !defined(__APPLE__)
kiwicha_status kiwicha_open_udp(kiwicha_transport *transport, const char *host, uint32_t port, const char *key_file) {
    (void)transport, (void)host, (void)port, (void)key_file;
    return KIWICHA_NO_DEVICE;
}
#else
#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "kiwicha_try.h"

static int socket_of(void *context) { return (int)(intptr_t)context; }

static double now(void *context) {
    struct timespec time;
    (void)context, clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static kiwicha_status draw(void *context, void *data, size_t bytes) {
    return (void)context, getentropy(data, bytes) ? KIWICHA_TRANSPORT_ERROR : KIWICHA_OK;
}

/* A refusal is the answer to an earlier datagram, and only one more way to lose one. */
static kiwicha_status checked(ssize_t result) {
    return result >= 0 || errno == ECONNREFUSED || errno == EINTR || errno == EAGAIN ? KIWICHA_OK
                                                                                     : KIWICHA_TRANSPORT_ERROR;
}

static kiwicha_status send_datagram(void *context, const void *data, size_t bytes) {
    return checked(send(socket_of(context), data, bytes, 0));
}

static kiwicha_status receive_datagram(void *context, void *data, size_t *bytes, double seconds) {
    TRY(checked(poll(&(struct pollfd){socket_of(context), POLLIN, 0}, 1, (int)(1000 * seconds) + 1)));
    const ssize_t count = recv(socket_of(context), data, KIWICHA_DATAGRAM_BYTES, MSG_DONTWAIT);
    *bytes = count > 0 ? (size_t)count : 0;
    return checked(count);
}

static void close_socket(void *context) { close(socket_of(context)); }

static kiwicha_status read_key(const char *path, uint8_t *key) {
    FILE *file = fopen(path, "r");
    int read = 0;
    while (file && read < KIWICHA_KEY_BYTES && fscanf(file, "%2hhx", &key[read]) == 1) read++;
    if (file) fclose(file);
    return read == KIWICHA_KEY_BYTES ? KIWICHA_OK : KIWICHA_WRONG_KEY;
}

kiwicha_status kiwicha_open_udp(kiwicha_transport *transport, const char *host, uint32_t port, const char *key_file) {
    if (!transport || !host || !key_file || port > UINT16_MAX) return KIWICHA_BAD_ARGUMENT;
    uint8_t key[KIWICHA_KEY_BYTES];
    TRY(read_key(key_file, key));
    char service[12];
    struct addrinfo *found;
    snprintf(service, sizeof service, "%u", port ? port : KIWICHA_DEFAULT_PORT);
    if (getaddrinfo(host, service, &(struct addrinfo){.ai_family = AF_INET, .ai_socktype = SOCK_DGRAM}, &found))
        return KIWICHA_NO_ANSWER;
    const int descriptor = socket(AF_INET, SOCK_DGRAM, 0);
    const int connected = descriptor >= 0 && !connect(descriptor, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);

    const kiwicha_wire wire = {
        (void *)(intptr_t)descriptor, 0.05, 0, 10, now, draw, send_datagram, receive_datagram, close_socket};
    const kiwicha_status status = connected ? kiwicha_open_wire(transport, &wire, key) : KIWICHA_NO_ANSWER;
    if (status && descriptor >= 0) close(descriptor);
    return status;
}
#endif
