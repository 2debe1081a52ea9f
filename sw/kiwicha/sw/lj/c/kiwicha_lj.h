/* What the calls of lj-engine and lj-md share: a system of atoms, and the report of a call. */
#ifndef KIWICHA_LJ_H
#define KIWICHA_LJ_H

#include "kiwicha.h"

/* Fills `energy` with U at `count` distances, and `force` with -dU/dr. If it leaves `force` alone, the library
   differentiates. */
typedef void (*kiwicha_lj_function)(void *context, size_t count, const double *r, double *energy, double *force);

/* A pair potential for the format `table`: a function, or else samples, or else Lennard-Jones. With none of them
   the pair does not interact. */
typedef struct {
    double cutoff;
    kiwicha_lj_function function;
    void *context;
    size_t samples;                   /* at least 6 */
    const double *r, *energy, *force; /* r rises, and reaches the cutoff; force may be NULL */
    double epsilon, sigma;
    double inner;     /* a pair that is closer is an error, as is one below the first sample */
    int32_t shift;    /* shift the energy to zero at the cutoff */
    const char *name; /* for messages; may be NULL */
} kiwicha_lj_curve;

/* Atoms and their potential, in any consistent units. Members left at zero mean what they seem to. */
typedef struct {
    size_t atoms;
    const double *positions; /* atoms x 3; they may lie outside the cell */
    const int32_t *species;  /* of each atom; NULL if there is one */
    double cell[3][3];       /* a vector in each row; those of open axes are not read */
    int32_t periodic[3];
    int32_t species_count;                  /* 0 stands for 1 */
    const double *epsilon, *sigma, *cutoff; /* symmetric, species_count x species_count */
    int32_t shift;                          /* shift each pair's energy to zero at its cutoff */
    int32_t first_number;                   /* of the first species, and of the first atom in a report */

    /* The rest needs the format `table`. Curves are fitted again only when a member of one changes, or its samples.
       So for a function that has changed, give another `context`. */
    const kiwicha_lj_curve *curves; /* symmetric as well; they replace epsilon, sigma, cutoff and shift */
    const double *charges;          /* of each atom */
    const kiwicha_lj_curve *coulomb;          /* between two unit charges */
    const kiwicha_lj_curve *excluded_coulomb; /* the same for excluded pairs; if NULL they have none */
    size_t exclusion_count;
    const int64_t *exclusions; /* exclusion_count x 2: pairs of atoms whose nearest images are left out */
} kiwicha_lj_system;

typedef struct {
    double energy;
    double virial[3][3]; /* the sum over pairs of the outer product of r and f */
    uint64_t pairs, cycles;
    int64_t atoms[2];  /* those that an error is about, or -1 */
    uint32_t errors;   /* the core's flags, as in its register `errors` */
    char message[200]; /* the cause of any status but KIWICHA_OK */
    double coulomb_energy; /* the charges' part of `energy` */
} kiwicha_lj_report;

/* A core's numbers, and what a host accepts for it. The generated configuration has the values. */
typedef struct {
    int32_t format, species, position_fraction, force_fraction, energy_fraction, most_sigmas, most_cutoffs;
} kiwicha_lj_format;

#endif
