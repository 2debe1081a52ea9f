/* Molecular dynamics on the lj-md that kiwicha_lj_md_config.h describes: load, run, and read back. */
#ifndef KIWICHA_LJ_MD_H
#define KIWICHA_LJ_MD_H

#include "kiwicha_lj.h"
#include "kiwicha_lj_md_config.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kiwicha_lj_md kiwicha_lj_md;

/* How a system moves, in its own units. */
typedef struct {
    const double *masses;  /* of each species */
    const double *momenta; /* atoms x 3; NULL if all are at rest */
    double dt;
    double kt, damping; /* Langevin's thermostat, and the time in which it damps a momentum by e; 0 for none */
    uint32_t seed;      /* of its noise */
    uint32_t step;      /* the number of the step that the system is at, which picks the noise too */
    uint32_t still_axes; /* a bit for each of x, y and z that the thermostat leaves alone: 4 for a plane */
} kiwicha_lj_dynamics;

/* The sums of one instant. Pressure is 0 unless all axes are periodic. Nothing has a tail correction. */
typedef struct {
    uint64_t step;
    uint64_t rebinnings; /* since the system was loaded */
    double potential, kinetic, pressure, virial[3][3];
} kiwicha_lj_sample;

/* On success `md` takes the transport over, and closes it when it is closed itself. */
kiwicha_status kiwicha_lj_md_open(kiwicha_lj_md **md, const kiwicha_transport *transport);
void kiwicha_lj_md_close(kiwicha_lj_md *md);

/* Put a system into the core's memory, in place of any other. A refusal's cause is in `report`. */
kiwicha_status kiwicha_lj_md_load(kiwicha_lj_md *md, const kiwicha_lj_system *system,
                                  const kiwicha_lj_dynamics *dynamics, kiwicha_lj_report *report);

/* Take `steps` steps, which may be 0. `before` and `after`, unless NULL, get the sums at the two ends, and
   `report` the cycles. KIWICHA_OUT_OF_RANGE means that the run had to stop: the report says at which step and
   why, and the core holds the last good state, whose number is in `after->step`. */
kiwicha_status kiwicha_lj_md_run(kiwicha_lj_md *md, uint32_t steps, kiwicha_lj_sample *before,
                                 kiwicha_lj_sample *after, kiwicha_lj_report *report);

/* Give the thermostat another temperature, for the steps to come. The atoms stay where they are. */
kiwicha_status kiwicha_lj_md_set_temperature(kiwicha_lj_md *md, double kt, kiwicha_lj_report *report);

/* Fill `positions` and `momenta` (atoms x 3; either may be NULL). Positions are not wrapped into the cell. */
kiwicha_status kiwicha_lj_md_read(kiwicha_lj_md *md, double *positions, double *momenta);

#ifdef __cplusplus
}
#endif
#endif
