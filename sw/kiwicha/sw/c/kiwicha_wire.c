/* The transport to a board, on any wire. */
#include <stdlib.h>
#include <string.h>

#include "kiwicha_board.h"
#include "kiwicha_try.h"

static kiwicha_status perform(void *board, kiwicha_access *access) {
    kiwicha_task task = {.accesses = access, .count = 1};
    TRY(kiwicha_board_submit(board, &task));
    return kiwicha_board_await(board, &task);
}

static kiwicha_status read_register(void *board, uint32_t offset, uint32_t *value) {
    kiwicha_access access = {KIWICHA_READ, offset, 0, NULL};
    TRY(perform(board, &access));
    return *value = (uint32_t)access.value, KIWICHA_OK;
}

static kiwicha_status write_register(void *board, uint32_t offset, uint32_t value) {
    return perform(board, &(kiwicha_access){KIWICHA_WRITE, offset, value, NULL});
}

static kiwicha_status read_memory(void *board, uint32_t address, void *data, size_t bytes) {
    return perform(board, &(kiwicha_access){KIWICHA_LOAD, address, bytes, data});
}

static kiwicha_status write_memory(void *board, uint32_t address, const void *data, size_t bytes) {
    return perform(board, &(kiwicha_access){KIWICHA_STORE, address, bytes, (void *)data});
}

static kiwicha_status wait_for_irq(void *board, uint64_t timeout_cycles) {
    return perform(board, &(kiwicha_access){KIWICHA_WAIT, 0, timeout_cycles, NULL});
}

static void close_board(void *board) {
    const kiwicha_wire *wire = &((kiwicha_board *)board)->link.wire;
    if (wire->close) wire->close(wire->context);
    free(board);
}

kiwicha_board *kiwicha_board_of(const kiwicha_transport *transport) {
    return transport->wait == wait_for_irq ? transport->context : NULL;
}

static uint64_t number_after(const char *text, const char *name) {
    const char *found = strstr(text, name);
    return found ? strtoull(found + strlen(name), NULL, 10) : 0;
}

static kiwicha_status open_board(kiwicha_board *board, const kiwicha_wire *wire, const uint8_t *key) {
    char text[KIWICHA_MAX_COUNT + 1] = "";
    TRY(kiwicha_link_begin(&board->link, wire, text));
    if (number_after(text, "\"format\":") != KIWICHA_FORMAT) return KIWICHA_WRONG_CORE;
    board->memory_base = number_after(text, "\"memory_base\":"),
    board->memory_bytes = number_after(text, "\"memory_bytes\":");
    return kiwicha_board_open(board, key);
}

kiwicha_status kiwicha_open_wire(kiwicha_transport *transport, const kiwicha_wire *wire,
                                 const uint8_t key[KIWICHA_KEY_BYTES]) {
    if (!transport || !wire || !key || !(wire->first_wait > 0)) return KIWICHA_BAD_ARGUMENT;
    memset(transport, 0, sizeof *transport);
    kiwicha_board *board = calloc(1, sizeof *board);
    if (!board) return KIWICHA_NO_MEMORY;
    const kiwicha_status status = open_board(board, wire, key);
    if (status) return free(board), status;
    *transport = (kiwicha_transport){board,
                                     (uint32_t)board->memory_base,
                                     board->memory_bytes,
                                     read_register,
                                     write_register,
                                     read_memory,
                                     write_memory,
                                     wait_for_irq,
                                     close_board};
    return KIWICHA_OK;
}
