#include "kiwicha_lj_job.h"

#include "kiwicha_try.h"

enum { MOST_ATOMS = 1 << 17 };
/* A job is run once it has this many candidates, so that progress shows and errors come soon. */
enum { ENOUGH_CANDIDATES = 1 << 23 };

int kiwicha_lj_fits(const kiwicha_lj_target *target, size_t atoms, size_t commands) {
    const uint64_t atom_bytes = (uint64_t)(target->shape.record_bytes + target->shape.result_bytes);
    /* One more command retires the padding. */
    const uint64_t bytes = BLOCK * (kiwicha_lj_blocks(atoms) * atom_bytes + kiwicha_lj_blocks(commands + 1) * 4);
    return atoms <= MOST_ATOMS && bytes <= target->memory_bytes;
}

kiwicha_status kiwicha_lj_reserve(kiwicha_lj_job *job, size_t atoms, size_t commands) {
    kiwicha_lj_replay *replay = job->replay;
    if (job->candidates >= ENOUGH_CANDIDATES ||
        !kiwicha_lj_fits(replay->target, job->atom_count + atoms, job->command_count + commands))
        TRY(kiwicha_lj_flush(job));
    const size_t most_runs = replay->run_count + job->run_count + atoms;
    atoms += job->atom_count, commands += job->command_count + 2 * BLOCK;
    TRY(kiwicha_lj_grow(&replay->runs, most_runs * sizeof *job->runs));
    TRY(kiwicha_lj_grow(&replay->commands, (replay->command_count + commands) * sizeof *job->commands));
    TRY(kiwicha_lj_grow(job->along, atoms * sizeof *job->cells));
    job->runs = (kiwicha_lj_run *)replay->runs.data + replay->run_count;
    job->commands = (uint32_t *)replay->commands.data + replay->command_count;
    job->cells = job->along->data;
    return KIWICHA_OK;
}

void kiwicha_lj_append(kiwicha_lj_job *job, kiwicha_lj_piece *pieces, size_t count) {
    const kiwicha_lj_cells *cells = job->sorted;
    const size_t start = job->atom_count;
    int64_t origin[3] = {0};
    for (kiwicha_lj_piece *piece = pieces; piece < pieces + count; piece++) {
        const kiwicha_lj_pencil *pencil = piece->pencil;
        int64_t image = kiwicha_lj_image(piece->first, pencil->count), index = piece->first - image * pencil->count;
        piece->at = job->atom_count;
        /* A run for each image of the pencil that the piece touches. */
        for (int64_t left = piece->end - piece->first; left > 0; index = 0, image++) {
            const kiwicha_lj_atom *atoms = &pencil->atoms[index];
            const int64_t length = left < pencil->count - index ? left : pencil->count - index;
            const int64_t along = image * cells->period[0];
            kiwicha_lj_run *run = &job->runs[job->run_count++];
            run->first = (uint32_t)(atoms - cells->atoms), run->count = (uint32_t)length;
            for (size_t k = 0; k < 3; k++) {
                const int64_t shift = piece->shift[k] + image * cells->lattice[0][k];
                if (job->atom_count == start) origin[k] = atoms->position[k] + shift - ((int64_t)job->replay->target->shape.span << job->point);
                run->offset[k] = shift - origin[k];
            }
            int64_t *const copies = job->cells + job->atom_count;
            for (int64_t at = 0; at < length; at++) copies[at] = atoms[at].cell + along;
            job->atom_count += (size_t)length, left -= length;
        }
    }
}

static void command(kiwicha_lj_job *job, uint32_t operation, size_t first, size_t end) {
    job->commands[job->command_count++] =
        operation << COMMAND_OPERATION_AT | (uint32_t)(end - 1 - job->retired) << COMMAND_LAST_AT |
        (uint32_t)(first - job->retired) << COMMAND_FIRST_AT;
}

void kiwicha_lj_pair_up(kiwicha_lj_job *job, kiwicha_lj_span homes, kiwicha_lj_span *spans, size_t count,
                        int64_t last) {
    const int64_t *cells = job->cells, reach = job->sorted->reach[0];
    size_t ends[KIWICHA_LJ_MOST_SPANS];
    for (size_t at = 0; at < count; at++) ends[at] = spans[at].first;
    for (size_t first = homes.first, end; first < homes.end; first = end) {
        const size_t most = first + (size_t)job->replay->target->shape.pipelines, before = job->command_count;
        const int above = cells[first] > last, first_above = above && first > homes.first && cells[first - 1] <= last;
        const int64_t furthest = above || cells[first] + reach < last ? cells[first] + reach : last;
        for (end = first + 1; end < most && end < homes.end && cells[end] <= furthest;) end++;
        const int64_t top = above ? last : cells[end - 1] + reach;
        command(job, HOMES, first, end);
        for (size_t at = 0; at < count; at++) {
            size_t from = spans[at].first > first ? spans[at].first : first + 1, to = first_above ? spans[at].first : ends[at];
            while (from < spans[at].end && cells[from] < cells[first] - reach) from++;
            while (to < spans[at].end && cells[to] <= top) to++;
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

kiwicha_status kiwicha_lj_flush(kiwicha_lj_job *job) {
    if (!job->atom_count) return KIWICHA_OK;
    kiwicha_lj_retire(job, kiwicha_lj_blocks(job->atom_count) * BLOCK);
    while (job->command_count % BLOCK) job->commands[job->command_count++] = 0;
    const kiwicha_status status = kiwicha_lj_add_job(job->replay, job->run_count, job->atom_count, job->command_count, job->done);
    job->run_count = job->atom_count = job->command_count = job->retired = job->candidates = 0;
    return status;
}
