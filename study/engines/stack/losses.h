/* The gradients of the losses in study/likelihoods, with respect to a network's outputs. */

/* Outputs as [output][column]. A column is one row of the batch under one sample of the masks. */
typedef struct {
    int rows, samples, count, stride; /* `count` is the number of outputs */
    float *values, *gradient;
    float *spare; /* has room for as many lines as `values`, and SPARE_LINES more */
} Outputs;

enum { SPARE_LINES = 6 };

/* A regression's noise, which is Student-t or else Gaussian, and the beta of the beta-NLL. */
typedef struct {
    int student;
    float least_dof, variance_floor, beta;
} Noise;

/* Every `step`th sample from `first` on makes one prediction, whose mean NLL counts by `weight`. */
typedef struct { int first, step; float weight; } Group;

/* 1 / the degrees of freedom, which is 0 for Gaussian noise. */
static float inverse_dof(const Outputs *out, const Noise *noise) {
    if (!noise->student) return 0;
    float raw = out->values[2 * out->stride];
    return 1 / (noise->least_dof + exponential((raw > 5 ? 5 : raw) + 2));
}

INLINE float variance(float raw) { return exponential(raw > 30 ? 30 : raw); }

/* Sets the gradient of one sample's mean NLL, with the rows weighted as in the beta-NLL, and
 * returns that loss. `thin` is 1 / the degrees of freedom, `z2` the squared standardised error, and
 * `trust` the factor by which Student-t noise discounts that error. For Gaussian noise it is 1. */
static float regression_gradient(Outputs *out, const float *restrict targets, const Noise *noise) {
    int rows = out->rows;
    const float *restrict means = out->values, *restrict raw = means + out->stride;
    float *restrict by_mean = out->gradient, *restrict by_raw = by_mean + out->stride;
    float *restrict weights = out->spare, floor = noise->variance_floor, beta = noise->beta;
    float precision = 0, weighted = 0, thin = inverse_dof(out, noise), by_dof = 0, loss = 0;
    float normaliser = 0.57236494 /* log(pi) / 2 */
                       + (thin ? lgamma(0.5 / thin) - lgamma(0.5 / thin + 0.5) - log(thin) / 2 : log(2) / 2);
#pragma omp simd reduction(+ : precision, weighted, loss)
    for (int r = 0; r < rows; r++) {
        float total = (by_raw[r] = variance(raw[r])) + floor;
        weights[r] = exponential(beta * logarithm(total));
        loss += weights[r] * (logarithm(total) / 2 + normaliser);
        precision += 1 / total, weighted += weights[r] / total;
    }
    float scale = precision / weighted / rows;
    float constant = thin ? digamma(0.5 / thin) - digamma(0.5 / thin + 0.5) + thin : 0;
#pragma omp simd reduction(+ : by_dof, loss)
    for (int r = 0; r < rows; r++) {
        float total = by_raw[r] + floor, error = means[r] - targets[r], weight = weights[r] * scale;
        float z2 = square(error) / total, trust = (1 + thin) / (1 + thin * z2);
        by_mean[r] = weight * trust * error / total;
        by_raw[r] *= raw[r] > 30 ? 0 : weight * (1 - trust * z2) / (2 * total);
        float tail = logarithm(1 + thin * z2);
        by_dof += weight * (constant + tail - thin * trust * z2) / 2;
        loss += weights[r] * (thin ? tail * (1 + thin) / thin : z2) / 2;
    }
    if (noise->student && out->values[2 * out->stride] <= 5)
        out->gradient[2 * out->stride] = by_dof * (1 / thin - noise->least_dof);
    return loss * scale;
}

/* Adds the gradient of the NLL of one distribution with the group's mean and total variance. */
static void add_combined_gradient(Outputs *out, const float *restrict targets, const Noise *noise,
                                  Group group) {
    int rows = out->rows, count = out->samples / group.step;
    float *restrict mean = out->spare, *restrict total = mean + out->stride;
    float *restrict pull = total + out->stride, *restrict by_total = pull + out->stride;
    float thin = inverse_dof(out, noise), weight = group.weight / (rows * count);
    for (int r = 0; r < rows; r++) mean[r] = 0, total[r] = noise->variance_floor;
    for (int s = group.first; s < out->samples; s += group.step)
        for (int r = 0; r < rows; r++) mean[r] += out->values[s * rows + r] / count;
    for (int s = group.first; s < out->samples; s += group.step) {
        const float *restrict means = out->values + s * rows, *restrict raw = means + out->stride;
        for (int r = 0; r < rows; r++)
            total[r] += (variance(raw[r]) + square(means[r] - mean[r])) / count;
    }
    for (int r = 0; r < rows; r++) {
        float error = mean[r] - targets[r], z2 = square(error) / total[r];
        float trust = (1 + thin) / (1 + thin * z2);
        pull[r] = weight * trust * error / total[r];
        by_total[r] = weight * (1 - trust * z2) / (2 * total[r]);
    }
    for (int s = group.first; s < out->samples; s += group.step) {
        const float *restrict means = out->values + s * rows, *restrict raw = means + out->stride;
        float *restrict by_mean = out->gradient + s * rows, *by_raw = by_mean + out->stride;
        for (int r = 0; r < rows; r++) {
            by_mean[r] += pull[r] + 2 * by_total[r] * (means[r] - mean[r]);
            by_raw[r] += raw[r] > 30 ? 0 : by_total[r] * variance(raw[r]);
        }
    }
}

/* Leaves the probabilities in `spare`, and in the next line the logarithm of the true class's.
 * Returns the first sample's mean NLL. */
static float softmax(Outputs *out, const int64_t *labels) {
    int stride = out->stride, classes = out->count;
    const float *restrict logits = out->values;
    float *restrict shares = out->spare, *restrict truth = shares + classes * stride;
    float *restrict peak = truth + stride, *restrict total = peak + stride;
    for (int i = 0; i < stride; i++) peak[i] = logits[i], total[i] = 0;
    for (int c = 1; c < classes; c++)
        for (int i = 0; i < stride; i++) peak[i] = larger(peak[i], logits[c * stride + i]);
    for (int c = 0; c < classes; c++)
        for (int i = 0; i < stride; i++)
            total[i] += shares[c * stride + i] = exponential(logits[c * stride + i] - peak[i]);
    for (int c = 0; c < classes; c++)
        for (int i = 0; i < stride; i++) shares[c * stride + i] /= total[i];
    for (int i = 0; i < stride; i++) peak[i] += logarithm(total[i]);
    for (int s = 0, i = 0; s < out->samples; s++)
        for (int r = 0; r < out->rows; r++, i++) truth[i] = logits[labels[r] * stride + i] - peak[i];
    float log_likelihood = 0;
#pragma omp simd reduction(+ : log_likelihood)
    for (int r = 0; r < out->rows; r++) log_likelihood += truth[r];
    return -log_likelihood / out->rows;
}

/* Adds the gradient of the NLL of the group's mean probabilities.
 * Each sample counts by its share of the probability that the group gives the true class. */
static void add_categorical_gradient(Outputs *out, const int64_t *labels, Group group) {
    int rows = out->rows, stride = out->stride;
    const float *restrict truth = out->spare + out->count * stride;
    float *restrict best = out->spare + (out->count + 1) * stride, *restrict total = best + stride;
    float *restrict share = total + stride;
    for (int r = 0; r < rows; r++) best[r] = -INFINITY, total[r] = 0;
    for (int s = group.first; s < out->samples; s += group.step)
        for (int r = 0; r < rows; r++) best[r] = larger(best[r], truth[s * rows + r]);
    for (int s = group.first; s < out->samples; s += group.step)
        for (int r = 0; r < rows; r++) total[r] += exponential(truth[s * rows + r] - best[r]);
    for (int s = group.first; s < out->samples; s += group.step) {
        const float *restrict probabilities = out->spare + s * rows;
        float *restrict gradient = out->gradient + s * rows;
        for (int r = 0; r < rows; r++)
            share[r] = group.weight * exponential(truth[s * rows + r] - best[r]) / (total[r] * rows);
        for (int c = 0; c < out->count; c++)
            for (int r = 0; r < rows; r++)
                gradient[c * stride + r] += share[r] * probabilities[c * stride + r];
        for (int r = 0; r < rows; r++) gradient[labels[r] * stride + r] -= share[r];
    }
}
