/* The host's end of a board's protocol: datagrams, a window of requests, and retries. Python calls this too. */
#ifndef KIWICHA_LINK_H
#define KIWICHA_LINK_H

#include "kiwicha.h"
#include "kiwicha_protocol.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    KIWICHA_KEY_BYTES = 4 * KIWICHA_KEY_WORDS,
    KIWICHA_DATAGRAM_BYTES = 4 * KIWICHA_REQUEST_WORDS + KIWICHA_MAX_COUNT + 4
};

/* Datagrams to and from one board, which may be lost, damaged, late or repeated. Times are in seconds. */
typedef struct {
    void *context;
    double first_wait;     /* for a reply, before a request goes again, */
    double seconds_a_byte; /* beyond the time that a slow line takes */
    double patience;       /* with a board that stays silent */
    double (*now)(void *context);
    kiwicha_status (*random)(void *context, void *data, size_t bytes); /* that no one can guess */
    kiwicha_status (*send)(void *context, const void *data, size_t bytes);
    /* Into KIWICHA_DATAGRAM_BYTES. It gives 0 bytes if none came in time. */
    kiwicha_status (*receive)(void *context, void *data, size_t *bytes, double seconds);
    void (*close)(void *context); /* may be NULL */
} kiwicha_wire;

typedef struct {
    uint32_t status, count;
} kiwicha_reply;

/* Of the `count` bytes that the board moves, the first `before` and the last `after` are only padding. */
typedef struct {
    uint32_t space, write, address, count, before, after;
    void *data;
    kiwicha_reply *reply; /* may be NULL for memory, and for a write of steps */
} kiwicha_request;

typedef struct {
    kiwicha_wire wire;
    uint32_t session, secret[2];
    uint32_t oldest, next; /* the numbers of the requests that are under way */
    struct {
        kiwicha_request request;
        size_t bytes;
        uint8_t datagram[KIWICHA_DATAGRAM_BYTES];
    } window[KIWICHA_WINDOW];
    kiwicha_request lost[2 * KIWICHA_WINDOW]; /* reads that were carried out, but whose replies never came */
    size_t lost_count;
    uint32_t gap, has_gap; /* the lost request that was last sent again */
    uint32_t memory_state, fault;
    uint64_t retries;
    uint32_t crc[4][256];
} kiwicha_link;

/* Begin, and fetch the board's description. That disturbs no one who uses it. */
kiwicha_status kiwicha_link_begin(kiwicha_link *link, const kiwicha_wire *wire, char text[KIWICHA_MAX_COUNT]);
/* Wait until its DRAM is trained, and take the board from any program that is not using it at this moment. */
kiwicha_status kiwicha_link_open(kiwicha_link *link, const uint8_t key[KIWICHA_KEY_BYTES]);

/* Send a request once the window has room. The board carries writes out once, and in order.
 *
 * It keeps only its last reply. So a read that is not the last before `settle` may be made again, later, and a
 * write then gets no `reply`. A failure of memory, or of a write of steps, is KIWICHA_BAD_MEMORY. */
kiwicha_status kiwicha_link_post(kiwicha_link *link, kiwicha_request request);
/* Wait until all requests are answered. After either call has failed, no request's memory is touched again. */
kiwicha_status kiwicha_link_settle(kiwicha_link *link);

void kiwicha_put_word(uint8_t *to, uint32_t word);
uint32_t kiwicha_get_word(const uint8_t *from);

#ifdef __cplusplus
}
#endif
#endif
