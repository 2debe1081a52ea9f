/* Accesses to a core that are queued, and awaited later, so that the core need not wait for the host. */
#ifndef KIWICHA_QUEUE_H
#define KIWICHA_QUEUE_H

#include "kiwicha.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    KIWICHA_WRITE, /* `value` to the register at `address` */
    KIWICHA_READ,  /* that register into `value` */
    KIWICHA_WAIT,  /* for irq, at most `value` cycles */
    KIWICHA_STORE, /* `value` bytes of `data` to memory at `address` */
    KIWICHA_LOAD   /* `value` bytes from there into `data` */
} kiwicha_action;

typedef struct {
    kiwicha_action action;
    uint32_t address;
    uint64_t value;
    void *data;
} kiwicha_access;

/* The first three actions are steps, and are done in order. A store may come before its turn, and a load after
 * it, so that memory is copied while other jobs run: give each job that is under way memory of its own. */
typedef struct kiwicha_task {
    kiwicha_access *accesses;
    size_t count;
    size_t at; /* after a step has failed, its place among the accesses; the rest is the library's */
    uint32_t first_step, epoch;
    kiwicha_status status;
    struct kiwicha_task *next;
} kiwicha_task;

enum { KIWICHA_MOST_STEPS = 256 }; /* in one task; twice as many may be submitted and not yet awaited */

/* Begin with a transport, and zeros. While a task is under way, use the transport in no other way. */
typedef struct {
    const kiwicha_transport *transport;
    kiwicha_task *first, *last;
} kiwicha_queue;

/* Returns without waiting for any job. The task must stay until it is awaited, but the data of its stores need not. */
kiwicha_status kiwicha_submit(kiwicha_queue *queue, kiwicha_task *task);
/* Await tasks in the order that they were submitted. Those after a step that fails give KIWICHA_BAD_STATE. */
kiwicha_status kiwicha_await(kiwicha_queue *queue, kiwicha_task *task);

#ifdef __cplusplus
}
#endif
#endif
