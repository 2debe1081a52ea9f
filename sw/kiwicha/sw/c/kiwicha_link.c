#include "kiwicha_link.h"

#include <string.h>

#include "kiwicha_try.h"

enum { REQUEST_BYTES = 4 * KIWICHA_REQUEST_WORDS, REPLY_BYTES = 4 * KIWICHA_REPLY_WORDS, CRC_BYTES = 4, OPENINGS = 3 };
static const double LONGEST_WAIT = 1, TRAINING_SECONDS = 20, ASK_EVERY_SECONDS = 0.05;

/* A reply, or none if it has no `bytes`. */
typedef struct {
    size_t bytes;
    uint8_t datagram[KIWICHA_DATAGRAM_BYTES];
} answer;

void kiwicha_put_word(uint8_t *to, uint32_t word) {
    for (int at = 0; at < 4; at++) to[at] = (uint8_t)(word >> 8 * at);
}

uint32_t kiwicha_get_word(const uint8_t *from) {
    return from[0] | (uint32_t)from[1] << 8 | (uint32_t)from[2] << 16 | (uint32_t)from[3] << 24;
}

/* No field of a header crosses a word. */
#define GET(from, field)                                                                                      \
    (kiwicha_get_word((from)->datagram + 4 * KIWICHA_REPLY_##field##_WORD) >> KIWICHA_REPLY_##field##_SHIFT & \
     KIWICHA_REPLY_##field##_MASK)
#define SET(header, field, value) \
    ((header)[KIWICHA_REQUEST_##field##_WORD] |= (uint32_t)(value) << KIWICHA_REQUEST_##field##_SHIFT)

/* CRC-32, a word at a time. */
static void make_crc_tables(uint32_t tables[4][256]) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 1; bit <= 32; bit++) {
            crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320u : 0);
            if (bit % 8 == 0) tables[4 - bit / 8][byte] = crc;
        }
    }
}

static uint32_t checksum(const kiwicha_link *link, const uint8_t *from, size_t bytes) {
    uint32_t crc = UINT32_MAX;
    for (size_t at = 0; at < bytes; at += 4) {
        crc ^= kiwicha_get_word(from + at);
        crc = link->crc[0][crc & 255] ^ link->crc[1][crc >> 8 & 255] ^ link->crc[2][crc >> 16 & 255] ^
              link->crc[3][crc >> 24];
    }
    return ~crc;
}

static size_t whole_words(size_t bytes) { return (bytes + 3) / 4 * 4; }

static size_t pack(const kiwicha_link *link, uint32_t sequence, const kiwicha_request *request, uint8_t *to) {
    uint32_t header[KIWICHA_REQUEST_WORDS] = {0};
    SET(header, SESSION, link->session), SET(header, SEQUENCE, sequence), SET(header, ADDRESS, request->address);
    SET(header, WRITE, request->write), SET(header, SPACE, request->space), SET(header, COUNT, request->count);
    SET(header, FIRST_BYTES, 15 << request->before & 15), SET(header, LAST_BYTES, 15 >> request->after);
    memcpy(&header[KIWICHA_REQUEST_SECRET_WORD], link->secret, sizeof link->secret);
    for (int at = 0; at < KIWICHA_REQUEST_WORDS; at++) kiwicha_put_word(to + 4 * at, header[at]);
    const size_t words = request->write ? whole_words(request->count) : 0, bytes = REQUEST_BYTES + words;
    memset(to + REQUEST_BYTES, 0, words);
    if (words)
        memcpy(to + REQUEST_BYTES + request->before, request->data, request->count - request->before - request->after);
    kiwicha_put_word(to + bytes, checksum(link, to, bytes));
    return bytes + CRC_BYTES;
}

/* The next undamaged reply to this session, if one comes before the deadline. */
static kiwicha_status receive(kiwicha_link *link, double deadline, answer *got) {
    for (;;) {
        /* What has already come counts, even if this process was held up past the deadline. */
        const double left = deadline - link->wire.now(link->wire.context);
        TRY(link->wire.receive(link->wire.context, got->datagram, &got->bytes, left > 0 ? left : 0));
        const size_t content = got->bytes - CRC_BYTES;
        if (got->bytes >= REPLY_BYTES + CRC_BYTES && got->bytes % 4 == 0 && GET(got, SESSION) == link->session &&
            checksum(link, got->datagram, content) == kiwicha_get_word(got->datagram + content))
            return KIWICHA_OK;
        got->bytes = 0;
        if (left <= 0) return KIWICHA_OK;
    }
}

static int makes_sense(const answer *got, const kiwicha_request *request) {
    const uint32_t status = GET(got, STATUS), count = GET(got, COUNT);
    if (status > KIWICHA_STATUS_MALFORMED || count > request->count) return 0;
    if (status == KIWICHA_STATUS_DONE && count != request->count) return 0;
    return got->bytes == REPLY_BYTES + (request->write ? 0 : whole_words(count)) + CRC_BYTES;
}

static double longer(double wait) { return 2 * wait < LONGEST_WAIT ? 2 * wait : LONGEST_WAIT; }

/* With a session of its own, no earlier description can pass for this one. The link is left with no other. */
static kiwicha_status describe(kiwicha_link *link, answer *got) {
    const kiwicha_wire *wire = &link->wire;
    const kiwicha_request request = {.space = KIWICHA_SPACE_DESCRIPTION, .count = KIWICHA_MAX_COUNT};
    uint8_t datagram[REQUEST_BYTES + CRC_BYTES];
    TRY(wire->random(wire->context, &link->session, sizeof link->session));
    const size_t bytes = pack(link, 0, &request, datagram);
    for (double wait = wire->first_wait, waited = 0; waited < wire->patience; waited += wait, wait = longer(wait)) {
        link->retries += waited > 0;
        TRY(wire->send(wire->context, datagram, bytes));
        TRY(receive(link, wire->now(wire->context) + wait + KIWICHA_DATAGRAM_BYTES * wire->seconds_a_byte, got));
        if (!got->bytes || GET(got, STATUS) != KIWICHA_STATUS_DONE || !makes_sense(got, &request)) continue;
        link->oldest = link->next = GET(got, EXPECTED), link->memory_state = GET(got, MEMORY);
        return KIWICHA_OK;
    }
    return KIWICHA_NO_ANSWER;
}

kiwicha_status kiwicha_link_begin(kiwicha_link *link, const kiwicha_wire *wire, char text[KIWICHA_MAX_COUNT]) {
    answer got;
    memset(link, 0, sizeof *link);
    link->wire = *wire;
    make_crc_tables(link->crc);
    TRY(describe(link, &got));
    memcpy(text, got.datagram + REPLY_BYTES, KIWICHA_MAX_COUNT);
    return KIWICHA_OK;
}

kiwicha_status kiwicha_link_open(kiwicha_link *link, const uint8_t key[KIWICHA_KEY_BYTES]) {
    const kiwicha_wire *wire = &link->wire;
    answer got;
    for (const double end = wire->now(wire->context) + TRAINING_SECONDS;
         link->memory_state == KIWICHA_MEMORY_STATE_TRAINING;) {
        if (wire->now(wire->context) > end) break;
        TRY(receive(link, wire->now(wire->context) + ASK_EVERY_SECONDS, &got)); /* nothing is due, so this only waits */
        TRY(describe(link, &got));
    }
    if (link->memory_state != KIWICHA_MEMORY_STATE_READY) return KIWICHA_BAD_MEMORY;

    kiwicha_status status = KIWICHA_BOARD_TAKEN;
    for (int attempt = 0; attempt < OPENINGS && status == KIWICHA_BOARD_TAKEN; attempt++) {
        kiwicha_reply reply;
        TRY(describe(link, &got));
        TRY(wire->random(wire->context, link->secret, sizeof link->secret));
        TRY(kiwicha_link_post(
            link, (kiwicha_request){KIWICHA_SPACE_SESSION, 1, 0, KIWICHA_KEY_BYTES, 0, 0, (void *)key, &reply}));
        status = kiwicha_link_settle(link);
    }
    return status;
}

static int is_under_way(const kiwicha_link *link, uint32_t number) {
    return number - link->oldest < link->next - link->oldest;
}

static kiwicha_status send_from(kiwicha_link *link, uint32_t first) {
    for (uint32_t number = first; number != link->next; number++) {
        const size_t at = number % KIWICHA_WINDOW;
        TRY(link->wire.send(link->wire.context, link->window[at].datagram, link->window[at].bytes));
    }
    return KIWICHA_OK;
}

/* The requests before `number` were carried out, and their replies are gone. */
static void pass_over(kiwicha_link *link, uint32_t number) {
    for (; link->oldest != number; link->oldest++) {
        const kiwicha_request *request = &link->window[link->oldest % KIWICHA_WINDOW].request;
        if (!request->write && request->data) link->lost[link->lost_count++] = *request, link->retries++;
    }
}

static void deliver(kiwicha_link *link, const answer *got, const kiwicha_request *request) {
    const uint32_t status = GET(got, STATUS), count = GET(got, COUNT), padding = request->before + request->after;
    if (request->reply) *request->reply = (kiwicha_reply){status, count};
    if (!request->write && request->data && count > padding)
        memcpy(request->data, got->datagram + REPLY_BYTES + request->before, count - padding);
    if (!link->fault) link->fault = request->space == KIWICHA_SPACE_MEMORY && status ? status : GET(got, FAULT);
}

static double line_seconds(const kiwicha_link *link) {
    size_t bytes = 0;
    for (uint32_t number = link->oldest; number != link->next; number++)
        bytes += REQUEST_BYTES + REPLY_BYTES + 2 * CRC_BYTES + link->window[number % KIWICHA_WINDOW].request.count;
    return (double)bytes * link->wire.seconds_a_byte;
}

/* Wait until the oldest request, at least, has left the window. */
static kiwicha_status await_oldest(kiwicha_link *link) {
    const kiwicha_wire *wire = &link->wire;
    const uint32_t oldest = link->oldest;
    double wait = wire->first_wait, waited = 0, deadline = wire->now(wire->context) + wait + line_seconds(link);
    while (link->oldest == oldest) {
        answer got;
        TRY(receive(link, deadline, &got));
        if (!got.bytes) {
            if ((waited += wait) >= wire->patience) return KIWICHA_NO_ANSWER;
            /* The answer to the newest tells what became of all. Sending all would swamp a slow board. */
            link->retries++, link->has_gap = 0;
            TRY(send_from(link, link->next - 1));
            wait = longer(wait), deadline = wire->now(wire->context) + wait + line_seconds(link);
            continue;
        }
        const uint32_t number = GET(&got, SEQUENCE), expected = GET(&got, EXPECTED), status = GET(&got, STATUS);
        const kiwicha_request *request = &link->window[number % KIWICHA_WINDOW].request;
        if (!is_under_way(link, number)) continue;
        if (status == KIWICHA_STATUS_WRONG_KEY || status == KIWICHA_STATUS_NO_SESSION) {
            link->oldest = link->next;
            return status == KIWICHA_STATUS_WRONG_KEY ? KIWICHA_WRONG_KEY : KIWICHA_BOARD_TAKEN;
        }
        if (status == KIWICHA_STATUS_OUT_OF_TURN) {
            if (!is_under_way(link, expected)) continue;
            pass_over(link, expected);
            /* Every request after a lost one is refused, and the first refusal is enough. */
            if (link->has_gap && link->gap == expected) continue;
            link->has_gap = 1, link->gap = expected, link->retries += link->next - expected;
            TRY(send_from(link, expected));
        } else if (makes_sense(&got, request)) {
            pass_over(link, number);
            deliver(link, &got, request);
            link->oldest++;
        }
    }
    return link->fault ? KIWICHA_BAD_MEMORY : KIWICHA_OK;
}

/* A number that has been sent keeps its request, since a late copy might yet be carried out. */
static kiwicha_status forget_after(kiwicha_link *link, kiwicha_status status) {
    for (int at = 0; status && at < KIWICHA_WINDOW; at++)
        link->window[at].request.data = link->window[at].request.reply = NULL;
    if (status) link->lost_count = 0;
    return status;
}

static kiwicha_status post(kiwicha_link *link, const kiwicha_request *request) {
    while (link->next - link->oldest == KIWICHA_WINDOW) TRY(await_oldest(link));
    const size_t at = link->next % KIWICHA_WINDOW;
    link->window[at].request = *request;
    link->window[at].bytes = pack(link, link->next, request, link->window[at].datagram);
    return send_from(link, link->next++);
}

/* Each read that is lost leaves a place in the window, so `lost` never holds more than that has. */
static kiwicha_status post_lost(kiwicha_link *link) {
    while (link->lost_count) {
        const kiwicha_request again = link->lost[--link->lost_count];
        TRY(post(link, &again));
    }
    return KIWICHA_OK;
}

kiwicha_status kiwicha_link_post(kiwicha_link *link, kiwicha_request request) {
    const kiwicha_status status = post_lost(link);
    return forget_after(link, status ? status : post(link, &request));
}

static kiwicha_status settle(kiwicha_link *link) {
    for (;;) {
        TRY(post_lost(link));
        if (link->oldest == link->next) return KIWICHA_OK;
        TRY(await_oldest(link));
    }
}

kiwicha_status kiwicha_link_settle(kiwicha_link *link) { return forget_after(link, settle(link)); }
