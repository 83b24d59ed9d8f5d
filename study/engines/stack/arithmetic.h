/* Scalar functions, a matrix product and Adam, written so that GCC and Clang vectorise them. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* GCC would otherwise use half of each register in the loops that it vectorises. */
#if defined(__AVX512F__) && !defined(__clang__)
#pragma GCC target("prefer-vector-width=512")
#endif

/* A block of the product, BLOCK_ROWS by BLOCK_VECTORS, stays in the vector registers. */
#if defined(__AVX512F__)
enum { LANES = 16, BLOCK_VECTORS = 4, BLOCK_ROWS = 6 };
#elif defined(__AVX__)
enum { LANES = 8, BLOCK_VECTORS = 2, BLOCK_ROWS = 6 };
#else
enum { LANES = 4, BLOCK_VECTORS = 2, BLOCK_ROWS = 6 };
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

typedef float Vector __attribute__((vector_size(LANES * sizeof(float)), may_alias));
typedef float Quad __attribute__((vector_size(16), aligned(4), may_alias));
typedef struct { const float *values; int rows, columns, row_step, column_step; } Matrix;
typedef struct { float lr, beta1, beta2, epsilon; int step; } Adam;

INLINE int padded(int count) { return (count + LANES - 1) / LANES * LANES; }
INLINE float square(float x) { return x * x; }
INLINE float larger(float a, float b) { return a < b ? b : a; }
INLINE float clamp(float x, float low, float high) { return x < low ? low : x > high ? high : x; }

INLINE float *aligned(void *address) {
    return (float *)(((uintptr_t)address + sizeof(Vector) - 1) / sizeof(Vector) * sizeof(Vector));
}

INLINE float *take(float **free_space, size_t count) { return (*free_space += count) - count; }

/* exp(x) as 2^n exp(r), with a Taylor series for |r| < 0.35. The C library's is not vectorised. */
INLINE float exponential(float x) {
    x = clamp(x, -80, 80);
    const float rounder = 0x1.8p23f; /* Adding it leaves an integer in the low bits. */
    union { float value; uint32_t bits; } power = {x * 1.44269504f + rounder};
    float n = power.value - rounder, r = x - n * 0.693359375f + n * 2.12194440e-4f;
    power.bits = (power.bits + 127) << 23;
    float tail = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720));
    return power.value * (1 + r * (1 + r * (1.f / 2 + r * (1.f / 6 + r * tail))));
}

/* log(x) as n log 2 + 2 atanh(z), for a positive x. */
INLINE float logarithm(float x) {
    union { float value; int32_t bits; } near_one = {x};
    int32_t n = (near_one.bits - 0x3f3504f3) >> 23; /* Those are the bits of sqrt(1/2). */
    near_one.bits -= n * (1 << 23);
    float z = (near_one.value - 1) / (near_one.value + 1), q = z * z;
    return n * 0.693147181f + 2 * z * (1 + q * (1.f / 3 + q * (1.f / 5 + q * (1.f / 7 + q / 9))));
}

/* Of an angle in turns, from the Taylor series of half the angle. */
INLINE void sine_and_cosine(float turns, float *sine, float *cosine) {
    const float rounder = 0x1.8p23f;
    float half = (turns - (turns + rounder - rounder)) * 3.14159265f, q = half * half;
    float s = 1.f / 120 - q * (1.f / 5040 - q * (1.f / 362880 - q * (1.f / 39916800)));
    float c = 1.f / 24 - q * (1.f / 720 - q * (1.f / 40320 - q * (1.f / 3628800)));
    s = half * (1 - q * (1.f / 6 - q * s)), c = 1 - q * (1.f / 2 - q * c);
    *sine = 2 * s * c, *cosine = 1 - 2 * s * s;
}

static double digamma(double x) {
    double shift = 0;
    for (; x < 6; x++) shift += 1 / x;
    double q = 1 / (x * x);
    return log(x) - shift - 0.5 / x - q * (1. / 12 - q * (1. / 120 - q / 252));
}

INLINE float sigmoid(float x) { return 1 / (1 + exponential(-x)); }

/* 1 / (1 - p) with the cap of dropout/maths.py, and its derivative by the logit. */
INLINE float inverse_keep(float logit) { return 1 + exponential(logit > 16 ? 16 : logit); }
INLINE float inverse_keep_slope(float logit) { return logit > 16 ? 0 : exponential(logit); }

INLINE float sum(const float *values, int count) {
    float total = 0;
#pragma omp simd reduction(+ : total)
    for (int i = 0; i < count; i++) total += values[i];
    return total;
}

static float squared_norm(const float *values, size_t count) {
    float total = 0;
#pragma omp simd reduction(+ : total)
    for (size_t i = 0; i < count; i++) total += square(values[i]);
    return total;
}

static void clear_padding(float *values, int lines, int used, int stride) {
    for (int line = 0; used < stride && line < lines; line++)
        memset(values + line * stride + used, 0, (stride - used) * sizeof(float));
}

/* result[j][i] = values[i][j], four by four where they fit. */
static void transpose(const float *values, int rows, int columns, int stride, float *result,
                      int result_stride) {
    int whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
    for (int i = 0; i < whole_rows; i += 4)
        for (int j = 0; j < whole_columns; j += 4) {
            const float *from = values + i * stride + j;
            Quad a = *(Quad *)from, b = *(Quad *)(from + stride);
            Quad c = *(Quad *)(from + 2 * stride), d = *(Quad *)(from + 3 * stride);
            for (int k = 0; k < 4; k++)
                *(Quad *)(result + (j + k) * result_stride + i) = (Quad){a[k], b[k], c[k], d[k]};
        }
    for (int i = 0; i < rows; i++)
        for (int j = i < whole_rows ? whole_columns : 0; j < columns; j++)
            result[j * result_stride + i] = values[i * stride + j];
}

/* The elements of a and b by turns, from each one's element `first` on. */
INLINE Vector interleaved(Vector a, Vector b, const int first) {
#ifdef __clang__
    Vector result;
    UNROLLED for (int i = 0; i < LANES; i++) result[i] = (i % 2 ? b : a)[first + i / 2];
    return result;
#else
    int32_t __attribute__((vector_size(sizeof(Vector)))) places;
    UNROLLED for (int i = 0; i < LANES; i++) places[i] = first + i / 2 + i % 2 * LANES;
    return __builtin_shuffle(a, b, places);
#endif
}

/* The same for lines of whole vectors, and faster. The result's lines are padded with zeros. */
static void transpose_vectors(const float *values, int lines, int stride, float *result) {
    for (int i = 0, width = padded(lines); i < lines; i += LANES)
        for (int j = 0; j < stride; j += LANES) {
            Vector tile[LANES], next[LANES];
            UNROLLED for (int k = 0; k < LANES; k++)
                tile[k] = i + k < lines ? *(Vector *)(values + (i + k) * stride + j) : (Vector){0};
            UNROLLED for (int round = 1; round < LANES; round *= 2) {
                UNROLLED for (int k = 0; k < LANES; k++)
                    next[k] = interleaved(tile[k / 2], tile[(k + LANES) / 2], k % 2 * LANES / 2);
                UNROLLED for (int k = 0; k < LANES; k++) tile[k] = next[k];
            }
            UNROLLED for (int k = 0; k < LANES; k++) *(Vector *)(result + (j + k) * width + i) = tile[k];
        }
}

/* Inlined with constant sizes, so that the compiler unrolls it. */
INLINE void multiply_block(Matrix a, const float *b, const float *bias, float *result, int stride,
                           int first, const int rows, const int vectors) {
    Vector sums[BLOCK_ROWS][4];
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = (Vector){0} + (bias ? bias[first + i] : 0);
    const float *column = a.values + (size_t)first * a.row_step;
    for (int k = 0; k < a.columns; k++, column += a.column_step, b += stride)
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int v = 0; v < vectors; v++)
                sums[i][v] += column[(size_t)i * a.row_step] * ((const Vector *)b)[v];
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int v = 0; v < vectors; v++) ((Vector *)(result + (first + i) * stride))[v] = sums[i][v];
}

INLINE void multiply_panel(Matrix a, const float *b, const float *bias, float *result, int stride,
                           const int vectors) {
    int i = 0;
    for (; i + BLOCK_ROWS <= a.rows; i += BLOCK_ROWS)
        multiply_block(a, b, bias, result, stride, i, BLOCK_ROWS, vectors);
    for (; i + 2 <= a.rows; i += 2) multiply_block(a, b, bias, result, stride, i, 2, vectors);
    if (i < a.rows) multiply_block(a, b, bias, result, stride, i, 1, vectors);
}

/* result = a b + bias, where the lines of b and of result are `stride` long. */
__attribute__((noinline)) static void multiply(Matrix a, const float *b, const float *bias, float *result, int stride) {
    int j = 0;
    for (; j + BLOCK_VECTORS * LANES <= stride; j += BLOCK_VECTORS * LANES)
        multiply_panel(a, b + j, bias, result + j, stride, BLOCK_VECTORS);
    int left = (stride - j) / LANES;
    if (left == 3) multiply_panel(a, b + j, bias, result + j, stride, 3);
    if (left == 2) multiply_panel(a, b + j, bias, result + j, stride, 2);
    if (left == 1) multiply_panel(a, b + j, bias, result + j, stride, 1);
}

/* torch.optim.Adam on gradient * scale, at a share of its rate. `moments` holds the first moments,
 * then the second. */
static void adam(Adam *options, float share, float *restrict values, const float *restrict gradient,
                 float scale, float *restrict moments, size_t count) {
    options->step++;
    Adam o = *options;
    float step_size = share * o.lr / (1 - pow(o.beta1, o.step));
    float correction = 1 / sqrt(1 - pow(o.beta2, o.step));
    for (size_t i = 0; i < count; i++) {
        float g = gradient[i] * scale;
        float first = moments[i] += (1 - o.beta1) * (g - moments[i]);
        float second = moments[count + i] += (1 - o.beta2) * (g * g - moments[count + i]);
        values[i] -= step_size * first / (sqrtf(second) * correction + o.epsilon);
    }
}
