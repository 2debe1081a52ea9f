/* Part of kiwicha_dla.c: the host's steps that only make values of the workspace from others. */
#ifndef KIWICHA_DLA_STEPS_H
#define KIWICHA_DLA_STEPS_H

#include <math.h>

#include "kiwicha_dla_file.h"

static double clip(double value, double low, double high) { return fmin(fmax(value, low), high); }

static void scale(const dla_step *step, const double *from, double *to) {
    for (size_t at = 0; at < step->count; at++) {
        const size_t channel = at % step->width;
        to[at] = from[at] * real_at(step, 2 * channel) + real_at(step, 2 * channel + 1);
    }
}

/* The largest magnitude, in steps, of each `stride` values. */
static void measure(const dla_step *step, const double *from, double *to) {
    for (size_t frame = 0; frame < step->count; frame++) {
        double size = 0;
        for (size_t at = 0; at < step->stride; at++) size = fmax(size, fabs(*from++) / real_at(step, at % step->width * 2));
        to[frame] = size;
    }
}

static void decode(const dla_step *step, const double *from, double *to) {
    const float grid_scale = (float)real_at(step, 0), zero = (float)real_at(step, 1);
    for (size_t at = 0; at < step->count; at++) to[at] = ((float)from[at] - zero) * grid_scale;
}

/* Each value has `width` digits of `stride` bits, the lowest first. */
static void join_digits(const dla_step *step, const double *from, double *to) {
    for (size_t at = 0; at < step->count; at++) {
        double sum = 0, weight = 1;
        for (size_t digit = 0; digit < step->width; digit++, weight *= 1 << step->stride) sum += *from++ * weight;
        to[at] = sum;
    }
}

/* As sw/net/arithmetic.py does it, in binary32. */
static float operate(uint32_t operation, float x, float constant) {
    const float sign = (x > 0) - (x < 0), size = fabsf(x);
    switch (operation) {
    case ADD: return x + constant;
    case MUL: return x * constant;
    case DIV: return x / constant;
    case MAX: return x > constant || isnan(x) ? x : constant;
    case MIN: return x < constant || isnan(x) ? x : constant;
    case TO_EVEN: return nearbyintf(x);
    case FLOOR: return floorf(x);
    case CEIL: return ceilf(x);
    case UP: return sign * ceilf(size);
    case DOWN: return truncf(x);
    case HALF_UP: return sign * floorf(size + 0.5f);
    case HALF_DOWN: return sign * ceilf(size - 0.5f);
    case NOT_NEGATIVE: return x >= 0;
    default: return x != 0;
    }
}

static void arithmetic(const dla_step *step, const double *from, double *to) {
    for (size_t at = 0; at < step->count; at++)
        to[at] = operate(step->stride, (float)from[at], (float)real_at(step, at % step->width));
}

/* Over rows of `width` values that lie `stride` apart. */
static void softmax(const dla_step *step, const double *from, double *to) {
    const size_t stride = step->stride, block = step->width * stride;
    for (size_t row = 0; row < step->count / step->width; row++) {
        const size_t first = row / stride * block + row % stride, end = first + block;
        float most = -INFINITY;
        double sum = 0;
        for (size_t at = first; at < end; at += stride) most = fmaxf(most, (float)from[at]);
        for (size_t at = first; at < end; at += stride) sum += to[at] = expf((float)from[at] - most);
        for (size_t at = first; at < end; at += stride) to[at] /= sum;
    }
}

#endif
