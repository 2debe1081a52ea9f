/* Pair forces in one call, on the lj-engine that kiwicha_lj_engine_config.h describes. */
#ifndef KIWICHA_LJ_ENGINE_H
#define KIWICHA_LJ_ENGINE_H

#include "kiwicha_lj.h"
#include "kiwicha_lj_engine_config.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kiwicha_lj_engine kiwicha_lj_engine;

/* On success the engine takes the transport over, and closes it when it is closed itself. */
kiwicha_status kiwicha_lj_engine_open(kiwicha_lj_engine **engine, const kiwicha_transport *transport);
void kiwicha_lj_engine_close(kiwicha_lj_engine *engine);

/* Fill `forces` (atoms x 3) and `report`. After an error `forces` is as it was. KIWICHA_OUT_OF_RANGE means that
   atoms are too close for the number format, and the report names them.

   The engine keeps its plan for the next call, until the cell changes or an atom has moved half a skin. That
   changes no bit of a result. Atoms of a species that interacts with none are not sent, and are in no pair. */
kiwicha_status kiwicha_lj_engine_forces(kiwicha_lj_engine *engine, const kiwicha_lj_system *system,
                                        double *forces, kiwicha_lj_report *report);

#ifdef __cplusplus
}
#endif
#endif
