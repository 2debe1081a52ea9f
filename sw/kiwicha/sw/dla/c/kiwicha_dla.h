/* Run a program of `kiwicha dla compile` on the CNN accelerator, with no Python.
 *
 * Inputs and outputs are real values as float, in the model's own layout and order. For a quantised
 * model that is (integer - zero point) * scale. */
#ifndef KIWICHA_DLA_H
#define KIWICHA_DLA_H

#include "kiwicha.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kiwicha_dla kiwicha_dla;

/* Check the bytes of a program file, and copy its image into the core's memory. The bytes must stay
 * until kiwicha_dla_close. On success the core takes the transport over, and closes it with itself.
 *
 * KIWICHA_BAD_ARGUMENT: no whole program, or one whose host nodes are more than Softmax.
 * KIWICHA_OLD_PROGRAM: it has an earlier format or instruction set; `kiwicha dla upgrade` rewrites it.
 * KIWICHA_OLD_CORE: the core has an earlier instruction set, and must be built again.
 * KIWICHA_WRONG_CORE: it was compiled for another configuration. */
kiwicha_status kiwicha_dla_open(kiwicha_dla **core, const kiwicha_transport *transport, const void *program,
                                size_t bytes);
void kiwicha_dla_close(kiwicha_dla *core);

/* The values in one frame of an input or an output, or 0 past the last one. */
size_t kiwicha_dla_input_size(const kiwicha_dla *core, size_t input);
size_t kiwicha_dla_output_size(const kiwicha_dla *core, size_t output);

/* The frames that share a job: the `--batch` that the program was compiled with. */
size_t kiwicha_dla_batch(const kiwicha_dla *core);

/* Any number of frames, which lie one after another in each input and output. They run a batch at a
 * time, and a short batch takes as long as a whole one. If the transport has more memory than the program needs,
 * the next batches go up and the last come down meanwhile. An input that is not finite is KIWICHA_BAD_ARGUMENT.
 *
 * KIWICHA_BEYOND_PROGRAM: some frames clipped, saturated or were too faint for their scale, and their results
 * are not to be trusted. All frames have run, and the other results are right. */
kiwicha_status kiwicha_dla_run_frames(kiwicha_dla *core, size_t frames, const float *const *inputs,
                                      float *const *outputs);
/* One frame. */
kiwicha_status kiwicha_dla_run(kiwicha_dla *core, const float *const *inputs, float *const *outputs);

/* Whether this frame of the last call was beyond the program. To tell which frames of a batch saturated, the
 * library runs its halves again. */
int kiwicha_dla_is_beyond(const kiwicha_dla *core, size_t frame);
/* If `accept` is not 0, later calls judge no frame, and give what the core makes of each. */
void kiwicha_dla_accept_loss(kiwicha_dla *core, int accept);

/* Of all frames of the last call: the cycles, the values that saturated (inputs included), and the
 * KIWICHA_DLA_ERRORS_* flags of kiwicha_dla_registers.h. */
uint64_t kiwicha_dla_cycles(const kiwicha_dla *core);
uint64_t kiwicha_dla_saturated(const kiwicha_dla *core);
uint32_t kiwicha_dla_errors(const kiwicha_dla *core);

#ifdef __cplusplus
}
#endif
#endif
