/* What happens between two matrix products: the activation function, and then dropout.
 *
 * One loop does both. Beside the next layer's input it leaves that input's derivatives, so that the
 * backward pass has only to multiply by them. */

enum { MASKS_OFF, MASKS_BERNOULLI, MASKS_RELAXED, MASKS_GAUSSIAN };
enum { IDENTITY, RELU, SILU };

/* The state of NumPy's SFC64. Stepping it here is four times as fast as calling NumPy. */
typedef struct { uint64_t a, b, c, counter; } Stream;

/* Makes `count` uniform 16-bit draws, and discards the rest of the last 64-bit word. */
static void draw(Stream *stream, uint16_t *draws, size_t count) {
    Stream s = *stream;
    _Pragma("GCC unroll 4") for (size_t i = 0; i < count; i += 4) {
        uint64_t word = s.a + s.b + s.counter;
        s = (Stream){s.b ^ s.b >> 11, s.c * 9, (s.c << 24 | s.c >> 40) + word, s.counter + 1};
        memcpy(draws + i, &word, sizeof word);
    }
    *stream = s;
}

/* A layer's input, as [unit][row]. */
typedef struct {
    size_t count, stride;
    const float *before; /* before the activation function; it may be `values` itself */
    float *values;       /* after the activation function and the mask */
    float *slope;        /* their derivative by `before` */
    float *logit_slope;  /* their derivative by the logit, under relaxed or Gaussian masks */
} Units;

/* The dropout of one layer. */
typedef struct {
    int masks;
    float logit, temperature;
    size_t rows;           /* the rows that draw noise: all, or half under Gaussian masks */
    const uint16_t *draws; /* [unit][row], without padding */
    const float *normal;   /* the normal distribution's quantile for each draw */
    void *scratch;         /* with room for a float for each of the layer's values */
} Dropout;

/* Returns the draws with the padding that the units have. */
static const uint16_t *padded_draws(const Units *units, const Dropout *dropout) {
    if (dropout->rows == units->stride) return dropout->draws;
    uint16_t *result = dropout->scratch;
    for (size_t u = 0; u < units->count; u++)
        memcpy(result + u * units->stride, dropout->draws + u * dropout->rows, 2 * dropout->rows);
    return result;
}

/* Returns normal noise. The second half of the rows gets that of the first half, negated. */
static const float *mirrored_noise(const Units *units, const Dropout *dropout) {
    size_t rows = dropout->rows;
    for (size_t u = 0; u < units->count; u++) {
        float *line = (float *)dropout->scratch + u * units->stride;
        for (size_t r = 0; r < rows; r++) line[r] = dropout->normal[dropout->draws[u * rows + r]];
        for (size_t r = 2 * rows; r < units->stride; r++) line[r] = 0;
    }
    for (size_t u = 0; u < units->count; u++) {
        float *line = (float *)dropout->scratch + u * units->stride;
#pragma omp simd
        for (size_t r = 0; r < rows; r++) line[rows + r] = -line[r];
    }
    return dropout->scratch;
}

INLINE float activate(float x, const int activation, float *slope) {
    if (activation == IDENTITY) {
        *slope = 1;
        return x;
    }
    if (activation == RELU) {
        *slope = x > 0;
        return x * *slope;
    }
    float gate = sigmoid(x), value = x * gate;
    *slope = gate + value * (1 - gate);
    return value;
}

/* Applies the activation and then the mask, by the formulas of dropout/maths.py. `activation` and
 * `masks` are constants, so each combination compiles to one loop without branches. */
INLINE void fill_units_as(Units units, const int activation, const int masks, const Dropout *dropout) {
    float logit = dropout->logit, sharpness = 1 / dropout->temperature, scale = inverse_keep(logit);
    float scale_slope = inverse_keep_slope(logit) / scale;
    float deviation = sqrtf(exponential(smaller(logit, 16)));
    float deviation_slope = logit > 16 ? 0 : deviation / 2;
    float threshold = sigmoid(-logit) * 65536 - 0.5f;
    int uniform_noise = masks == MASKS_BERNOULLI || masks == MASKS_RELAXED;
    const uint16_t *draws = uniform_noise ? padded_draws(&units, dropout) : NULL;
    const float *noise = masks == MASKS_GAUSSIAN ? mirrored_noise(&units, dropout) : NULL;
#pragma omp simd
    for (size_t i = 0; i < whole_vectors(units.count * units.stride); i++) {
        float slope, value = activate(units.before[i], activation, &slope), mask = 1;
        if (masks == MASKS_BERNOULLI) mask = draws[i] < threshold ? scale : 0;
        if (masks == MASKS_RELAXED) {
            float odds = (draws[i] + 0.5f) / (65535.5f - draws[i]);
            float keep = sigmoid(-(logit + logarithm(odds)) * sharpness);
            mask = scale * keep;
            units.logit_slope[i] = value * mask * (scale_slope - (1 - keep) * sharpness);
        }
        if (masks == MASKS_GAUSSIAN) {
            mask = 1 + deviation * noise[i];
            units.logit_slope[i] = value * deviation_slope * noise[i];
        }
        units.values[i] = value * mask;
        units.slope[i] = slope * mask;
    }
}

INLINE void fill_units_with(Units units, const int activation, const Dropout *dropout) {
    switch (dropout->masks) {
    case MASKS_OFF: fill_units_as(units, activation, MASKS_OFF, dropout); break;
    case MASKS_BERNOULLI: fill_units_as(units, activation, MASKS_BERNOULLI, dropout); break;
    case MASKS_RELAXED: fill_units_as(units, activation, MASKS_RELAXED, dropout); break;
    case MASKS_GAUSSIAN: fill_units_as(units, activation, MASKS_GAUSSIAN, dropout); break;
    }
}

static void fill_units(Units units, int activation, const Dropout *dropout) {
    switch (activation) {
    case IDENTITY: fill_units_with(units, IDENTITY, dropout); break;
    case RELU: fill_units_with(units, RELU, dropout); break;
    case SILU: fill_units_with(units, SILU, dropout); break;
    }
}
