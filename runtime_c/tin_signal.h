/* Helpers of the speech front end and of detection. */
#ifndef TIN_SIGNAL_H
#define TIN_SIGNAL_H

#include "tin_fixed.h"

/* To the nearest integer, but never past the largest that the reference's result can be. */
TIN_SHARED uint32_t tin_rounded_sqrt(uint64_t x)
{
    const uint64_t most = x >> 32 ? 0xffffffffu : 0xffffu;
    uint64_t root = 0;
    const int length = x >> 32 ? 32 + tin_bit_length((uint32_t)(x >> 32)) : tin_bit_length((uint32_t)x | 1);
    for (uint64_t bit = (uint64_t)1 << ((length - 1) & ~1); bit; bit >>= 2) {
        if (x >= root + bit) x -= root + bit, root += 2 * bit;
        root >>= 1;
    }
    return (uint32_t)(root + (x > root && root != most));
}

/* `excess` holds log2(1 + f) - f in Q16, at 128 steps of f. */
TIN_SHARED int16_t tin_scaled_log(const uint16_t *excess, uint32_t x, uint32_t scale)
{
    if (x <= 1) return 0;
    const int whole = tin_bit_length(x) - 1;
    const int32_t fraction = (int32_t)((x << (32 - whole)) >> 16), step = fraction >> 9;
    const int32_t between = ((excess[step + 1] - excess[step]) * (fraction & 511)) >> 16;
    const uint32_t binary = (uint32_t)((whole << 16) + fraction + excess[step] + between);
    const uint32_t natural = (uint32_t)(((uint64_t)binary * 45426 + 32768) >> 16); /* ln 2 */
    return (int16_t)tin_min((int32_t)((scale * natural + 32768) >> 16), INT16_MAX);
}

/* The table holds three values for 0, 1 and 2, then a quadratic for each power of two. */
TIN_SHARED int16_t tin_gain(const int16_t *table, uint32_t x)
{
    if (x <= 2) return table[x];
    const int length = tin_bit_length(x);
    const int16_t *curve = table + 4 * length - 6;
    const int64_t fraction = (x << (33 - length)) >> 22;
    const int64_t slope = (curve[2] * fraction >> 5) + curve[1] * 32;
    return (int16_t)(curve[0] + ((slope * fraction + 16384) >> 15));
}

/* The ratio of signal to noise, x in Q12, becomes x^2 / 4 below 2 and x - 1 from there, in Q6. */
TIN_INLINE uint32_t tin_gain_control(const int16_t *table, uint32_t x, uint32_t noise, int shift)
{
    const uint32_t ratio = (uint32_t)((uint64_t)x * (uint32_t)tin_gain(table, noise) >> shift);
    return ratio < 2 << 12 ? ratio * ratio >> 20 : (ratio >> 6) - 64;
}

/* Intersection over union, of boxes given as top, left, bottom and right. */
TIN_SHARED float tin_box_overlap(const float *a, const float *b)
{
    const float first = (a[2] - a[0]) * (a[3] - a[1]), second = (b[2] - b[0]) * (b[3] - b[1]);
    const float height = (a[2] < b[2] ? a[2] : b[2]) - (a[0] > b[0] ? a[0] : b[0]);
    const float width = (a[3] < b[3] ? a[3] : b[3]) - (a[1] > b[1] ? a[1] : b[1]);
    if (first <= 0 || second <= 0 || height <= 0 || width <= 0) return 0;
    return height * width / (first + second - height * width);
}

#endif
