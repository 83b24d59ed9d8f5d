/* Scalar functions, sums and Adam, written so that GCC and Clang vectorise them for any processor. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* GCC would otherwise use half of each register in the loops that it vectorises. */
#if defined(__AVX512F__) && !defined(__clang__)
#pragma GCC target("prefer-vector-width=512")
#endif

#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif

#define INLINE static inline __attribute__((always_inline))

/* Clang takes GCC's count for a partial unrolling, and then keeps a product's sums in memory. */
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

typedef float Vector __attribute__((vector_size(LANES * sizeof(float)), may_alias));
typedef float Quad __attribute__((vector_size(4 * sizeof(float)), aligned(4), may_alias));
typedef struct { float lr, beta1, beta2, epsilon; int step; } Adam;

/* Rounds a count up to whole vectors. */
INLINE int padded(int count) { return (count + LANES - 1) / LANES * LANES; }
/* Tells the compiler that a count fills whole vectors, so that a loop needs no remainder. */
INLINE size_t whole_vectors(size_t count) { return count / LANES * LANES; }
INLINE float square(float x) { return x * x; }
INLINE float larger(float a, float b) { return a < b ? b : a; }
INLINE float smaller(float a, float b) { return a > b ? b : a; }
INLINE float clamp(float x, float low, float high) { return smaller(larger(x, low), high); }

/* exp(x) as 2^n 2^r, with a minimax polynomial for |r| <= 1/2. The C library's is not vectorised.
 * The result stays within about 2^-115 and 2^115, and a NaN stays NaN. */
INLINE float exponential(float x) {
    /* Adding this leaves the exponent bits of 2^n in the low bits. The sum is then bounded as an
     * integer, since GCC turns bounds on a float into branches. */
    const union { float value; int32_t bits; } rounder = {0x1.8p23f + 127};
    float twos = x * 1.44269504f;
    union { float value; int32_t bits; } power = {twos + rounder.value};
    float r = twos - (power.value - rounder.value);
    int32_t bits = power.bits < rounder.bits - 115 ? rounder.bits - 115 : power.bits;
    power.bits = (uint32_t)(bits > rounder.bits + 115 ? rounder.bits + 115 : bits) << 23;
    float tail = 0.0555073374f + r * (0.00967151264f + r * 0.00132647272f);
    return power.value * (1 + r * (0.693146978f + r * (0.240222421f + r * tail)));
}

/* log(x) as n log 2 + 2 atanh(z), for a positive x. */
INLINE float logarithm(float x) {
    union { float value; int32_t bits; } near_one = {x};
    int32_t n = (near_one.bits - 0x3f3504f3) >> 23; /* Those are the bits of sqrt(1/2). */
    near_one.bits -= n * (1 << 23);
    float z = (near_one.value - 1) / (near_one.value + 1), q = z * z;
    return n * 0.693147181f + z * (2 + q * (2.f / 3 + q * (2.f / 5 + q * (2.f / 7 + q * (2.f / 9)))));
}

/* The sine and cosine of an angle in turns, from the Taylor series of half the angle. */
INLINE void sine_and_cosine(float turns, float *sine, float *cosine) {
    const float rounder = 0x1.8p23f;
    float half = (turns - (turns + rounder - rounder)) * 3.14159265f, q = half * half;
    float s = 1.f / 120 - q * (1.f / 5040 - q * (1.f / 362880 - q * (1.f / 39916800)));
    float c = 1.f / 24 - q * (1.f / 720 - q * (1.f / 40320 - q * (1.f / 3628800)));
    s = half * (1 - q * (1.f / 6 - q * s));
    c = 1 - q * (1.f / 2 - q * c);
    *sine = 2 * s * c;
    *cosine = 1 - 2 * s * s;
}

/* The derivative of lgamma, from its recurrence up to 6 and then its asymptotic series. */
static double digamma(double x) {
    double shift = 0;
    for (; x < 6; x++) shift += 1 / x;
    double q = 1 / (x * x);
    return log(x) - shift - 0.5 / x - q * (1. / 12 - q * (1. / 120 - q / 252));
}

INLINE float sigmoid(float x) { return 1 / (1 + exponential(-x)); }

/* 1 / (1 - p) with the cap of dropout/maths.py, and its derivative by the logit. */
INLINE float inverse_keep(float logit) { return 1 + exponential(smaller(logit, 16)); }
INLINE float inverse_keep_slope(float logit) { return logit > 16 ? 0 : exponential(logit); }

INLINE float sum_of_lanes(Vector lanes) {
    Quad total = {lanes[0], lanes[1], lanes[2], lanes[3]};
    UNROLLED for (int i = 4; i < LANES; i += 4)
        total += (Quad){lanes[i], lanes[i + 1], lanes[i + 2], lanes[i + 3]};
    return (total[0] + total[2]) + (total[1] + total[3]);
}

/* Returns the sum of the values. Like `dot`, it takes only whole, aligned vectors. */
INLINE float sum(const float *values, int count) {
    Vector total = {0};
    for (int i = 0; i < count; i += LANES) total += *(const Vector *)(values + i);
    return sum_of_lanes(total);
}

/* Returns the dot product. It keeps four sums, so that no addition waits for the one before it. */
static float dot(const float *first, const float *second, size_t count) {
    const Vector *a = (const Vector *)first, *b = (const Vector *)second;
    Vector sums[4] = {{0}};
    size_t i = 0, vectors = count / LANES;
    for (; i + 4 <= vectors; i += 4)
        UNROLLED for (int k = 0; k < 4; k++) sums[k] += a[i + k] * b[i + k];
    for (; i < vectors; i++) sums[0] += a[i] * b[i];
    return sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

/* A step of torch.optim.Adam on gradient * scale, at a share of its learning rate. `moments` holds
 * the first moments, then the second. */
static void adam(Adam *options, float share, float *restrict values, const float *restrict gradient,
                 float scale, float *restrict moments, size_t count) {
    options->step++;
    Adam o = *options;
    /* The second moment's bias correction is moved out of the loop, into these two. */
    float correction = sqrt(1 - pow(o.beta2, o.step)), epsilon = o.epsilon * correction;
    float step_size = share * o.lr * correction / (1 - pow(o.beta1, o.step));
    for (size_t i = 0; i < count; i++) {
        float g = gradient[i] * scale;
        float first = moments[i] += (1 - o.beta1) * (g - moments[i]);
        float second = moments[count + i] += (1 - o.beta2) * (g * g - moments[count + i]);
        values[i] -= step_size * first / (sqrtf(second) + epsilon);
    }
}
