#include "kiwicha_lj_job.h"

#include <stdlib.h>
#include <string.h>

#include "kiwicha_try.h"

enum { HOMES = 1, SCAN = 2, RETIRE = 3, MOST_ATOMS = 1 << 17, MARK_BITS = 2 };
/* A job is run once it has this many candidates, so that progress shows and errors come soon. */
enum { ENOUGH_CANDIDATES = 1 << 23 };

static size_t blocks(size_t items) { return (items + KIWICHA_LJ_BLOCK - 1) / KIWICHA_LJ_BLOCK; }

int kiwicha_lj_fits(const kiwicha_lj_target *target, size_t atoms, size_t commands) {
    const uint64_t atom_bytes = (uint64_t)(target->record_bytes + target->result_bytes);
    /* One more command retires the padding. */
    const uint64_t bytes = KIWICHA_LJ_BLOCK * (blocks(atoms) * atom_bytes + blocks(commands + 1) * 4);
    return atoms <= MOST_ATOMS && bytes <= target->memory_bytes;
}

#define GROW(array, bytes)                            \
    do {                                              \
        void *const grown_ = realloc((array), bytes); \
        if (!grown_) return KIWICHA_NO_MEMORY;        \
        (array) = grown_;                             \
    } while (0)

kiwicha_status kiwicha_lj_reserve(kiwicha_lj_job *job, size_t atoms, size_t commands) {
    if (job->candidates >= ENOUGH_CANDIDATES ||
        !kiwicha_lj_fits(job->target, job->atom_count + atoms, job->command_count + commands))
        TRY(kiwicha_lj_flush(job));
    atoms += job->atom_count + KIWICHA_LJ_BLOCK, commands += job->command_count + 2 * KIWICHA_LJ_BLOCK;
    if (atoms > job->atom_room) {
        job->atom_room = atoms + job->atom_room / 2;
        GROW(job->records, job->atom_room * (size_t)job->target->record_bytes);
        GROW(job->numbers, job->atom_room * sizeof *job->numbers);
        GROW(job->cells, job->atom_room * sizeof *job->cells);
    }
    if (commands > job->command_room) {
        job->command_room = commands + job->command_room / 2;
        GROW(job->commands, job->command_room * sizeof *job->commands);
    }
    return KIWICHA_OK;
}

void kiwicha_lj_append(kiwicha_lj_job *job, const kiwicha_lj_cells *cells, int point, kiwicha_lj_piece *pieces,
                       size_t count) {
    const size_t stride = (size_t)job->target->coordinate_bytes, size = (size_t)job->target->record_bytes;
    const size_t start = job->atom_count;
    int64_t origin[3] = {0};
    for (kiwicha_lj_piece *piece = pieces; piece < pieces + count; piece++) {
        const kiwicha_lj_pencil *pencil = piece->pencil;
        int64_t image = kiwicha_lj_image(piece->first, pencil->count), index = piece->first - image * pencil->count;
        piece->at = job->atom_count;
        for (int64_t left = piece->end - piece->first; left > 0; left--) {
            const kiwicha_lj_atom *atom = &pencil->atoms[index];
            const size_t at = job->atom_count++;
            /* Each field is written as 8 bytes, of which the next field replaces the spare ones. */
            for (size_t k = 0; k < 3; k++) {
                int64_t coordinate = atom->position[k] + piece->shift[k] + image * cells->lattice[0][k];
                if (at == start) origin[k] = coordinate - (INT64_C(128) << point);
                coordinate -= origin[k];
                memcpy(job->records + at * size + k * stride, &coordinate, 8);
            }
            memcpy(job->records + at * size + 3 * stride, &(uint64_t){atom->species}, 8);
            job->numbers[at] = atom->number;
            job->cells[at] = atom->cell + image * cells->period[0];
            if (++index == pencil->count) index = 0, image++;
        }
    }
}

static void command(kiwicha_lj_job *job, uint32_t operation, size_t first, size_t end) {
    job->commands[job->command_count++] =
        operation << 30 | (uint32_t)(end - 1 - job->retired) << 15 | (uint32_t)(first - job->retired);
}

void kiwicha_lj_pair_up(kiwicha_lj_job *job, kiwicha_lj_span homes, kiwicha_lj_span *spans, size_t count,
                        int64_t reach) {
    const int64_t *cells = job->cells;
    size_t ends[KIWICHA_LJ_MOST_SPANS];
    for (size_t at = 0; at < count; at++) ends[at] = spans[at].first;
    for (size_t first = homes.first, end; first < homes.end; first = end) {
        const size_t most = first + (size_t)job->target->pipelines, before = job->command_count;
        for (end = first + 1; end < most && end < homes.end && cells[end] - cells[first] <= reach;) end++;
        command(job, HOMES, first, end);
        for (size_t at = 0; at < count; at++) {
            size_t from = spans[at].first > first ? spans[at].first : first + 1, to = ends[at];
            while (from < spans[at].end && cells[from] < cells[first] - reach) from++;
            while (to < spans[at].end && cells[to] <= cells[end - 1] + reach) to++;
            spans[at].first = from, ends[at] = to;
            if (from >= to) continue;
            command(job, SCAN, from, to);
            job->candidates += (to - from) * (end - first);
        }
        if (job->command_count == before + 1) job->command_count = before;
    }
}

void kiwicha_lj_retire(kiwicha_lj_job *job, size_t end) {
    if (end > job->retired) command(job, RETIRE, job->retired, end);
    job->retired = end;
}

static void collect(kiwicha_lj_job *job, const int64_t *results, size_t count) {
    for (size_t at = 0; at < count; at++, results += job->target->result_bytes / 8) {
        int64_t *force = job->forces + 3 * (size_t)job->numbers[at];
        uint8_t marks = (uint8_t)(results[0] & ((1 << MARK_BITS) - 1));
        for (int k = 0; k < 3; k++) {
            if (llabs(force[k]) >> 62) marks |= KIWICHA_LJ_OVERFLOW;
            else force[k] += results[k] >> MARK_BITS;
        }
        job->marks[job->numbers[at]] |= marks;
    }
}

kiwicha_status kiwicha_lj_flush(kiwicha_lj_job *job) {
    const kiwicha_lj_target *target = job->target;
    const size_t count = job->atom_count, padded = blocks(count) * KIWICHA_LJ_BLOCK;
    if (!count) return KIWICHA_OK;
    memset(job->records + count * (size_t)target->record_bytes, 0, (padded - count) * (size_t)target->record_bytes);
    kiwicha_lj_retire(job, padded);
    while (job->command_count % KIWICHA_LJ_BLOCK) job->commands[job->command_count++] = 0;

    int64_t *results = malloc(padded * (size_t)target->result_bytes);
    if (!results) return KIWICHA_NO_MEMORY;
    const kiwicha_status status = target->run(target->context, job->records, (uint32_t)blocks(count), job->commands,
                                              (uint32_t)blocks(job->command_count), results, job->done);
    if (status == KIWICHA_OK || status == KIWICHA_OUT_OF_RANGE) collect(job, results, count);
    free(results);
    job->atom_count = job->command_count = job->retired = job->candidates = 0;
    return status;
}

void kiwicha_lj_free_job(kiwicha_lj_job *job) {
    free(job->records), free(job->numbers), free(job->cells), free(job->commands);
}
