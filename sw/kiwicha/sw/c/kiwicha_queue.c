#include "kiwicha_queue.h"

#include "kiwicha_board.h"
#include "kiwicha_try.h"

/* A board queues steps in its gates. On any other transport this takes them, whenever it is called. */

static kiwicha_status perform(const kiwicha_transport *bus, kiwicha_access *access) {
    uint32_t word = (uint32_t)access->value;
    switch (access->action) {
    case KIWICHA_WRITE: return bus->write_register(bus->context, access->address, word);
    case KIWICHA_READ:
        TRY(bus->read_register(bus->context, access->address, &word));
        return access->value = word, KIWICHA_OK;
    case KIWICHA_WAIT: return kiwicha_wait(bus, access->value);
    case KIWICHA_STORE: return bus->write_memory(bus->context, access->address, access->data, (size_t)access->value);
    case KIWICHA_LOAD: return bus->read_memory(bus->context, access->address, access->data, (size_t)access->value);
    }
    return KIWICHA_BAD_ARGUMENT;
}

static kiwicha_status perform_all(const kiwicha_transport *bus, kiwicha_task *task, kiwicha_action action) {
    for (size_t at = 0; at < task->count; at++)
        if (task->accesses[at].action == action) TRY(perform(bus, &task->accesses[at]));
    return KIWICHA_OK;
}

/* Take all steps of the task `awaited`, and then those that come before the next wait. */
static void advance(kiwicha_queue *queue, const kiwicha_task *awaited) {
    for (kiwicha_task *task; (task = queue->first); queue->first = task->next) {
        for (; task->at < task->count; task->at++) {
            kiwicha_access *access = &task->accesses[task->at];
            if (access->action == KIWICHA_WAIT && task != awaited) return;
            if (access->action > KIWICHA_WAIT || !(task->status = perform(queue->transport, access))) continue;
            while ((task = task->next)) task->status = KIWICHA_BAD_STATE;
            queue->first = NULL;
            return;
        }
    }
}

kiwicha_status kiwicha_submit(kiwicha_queue *queue, kiwicha_task *task) {
    if (!queue || !queue->transport || !task) return KIWICHA_BAD_ARGUMENT;
    kiwicha_board *board = kiwicha_board_of(queue->transport);
    if (board) return kiwicha_board_submit(board, task);
    task->at = 0, task->status = KIWICHA_OK, task->next = NULL;
    TRY(perform_all(queue->transport, task, KIWICHA_STORE));
    *(queue->first ? &queue->last->next : &queue->first) = task;
    queue->last = task;
    advance(queue, NULL);
    return KIWICHA_OK;
}

kiwicha_status kiwicha_await(kiwicha_queue *queue, kiwicha_task *task) {
    if (!queue || !queue->transport || !task) return KIWICHA_BAD_ARGUMENT;
    kiwicha_board *board = kiwicha_board_of(queue->transport);
    if (board) return kiwicha_board_await(board, task);
    advance(queue, task);
    TRY(task->status);
    if (task->at < task->count) return KIWICHA_BAD_STATE;
    return perform_all(queue->transport, task, KIWICHA_LOAD);
}
