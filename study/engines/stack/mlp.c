/* The arithmetic of MlpStack.forward and TorchStep, one member at a time.
 *
 * A small network fits in the cache, so one pass in C beats the hundred tensor operations that a
 * step takes in torch. The Python code is the definition: this file draws the same masks from the
 * same streams, and tests/engines holds it to the same results.
 *
 * Activations are [feature][row], with the rows padded to whole vectors.
 */
#include "arithmetic.h"

enum { MASKS_OFF, MASKS_BERNOULLI, MASKS_RELAXED };

/* A weight gradient is made this many outputs at a time, so scratch grows with the width alone. */
enum { GRADIENT_LINES = 8 * BLOCK_ROWS };

/* NumPy's bitgen_t, as far as it is used here. */
typedef struct { void *state; uint64_t (*next)(void *); } Stream;

/* These three mirror the ctypes structures in library.py. */
typedef struct {
    int members, layers, free_outputs, silu;
    const int *widths;
    float *weights, *logits;
    Stream **streams;
    const float *logistic; /* logit(u) for each 16-bit draw */
    float temperature;
} Stack;

typedef struct {
    int rows;
    const float *x;
    const float *values;   /* the targets of a regression, */
    const int64_t *labels; /* or those of a classification */
} Batch;

typedef struct {
    int masks, samples;
    float kl_scale, length_scale, variance_floor, clip, lowest_logit, highest_logit;
    Adam weight_adam, logit_adam;
    float *weight_moments, *logit_moments;
} Step;

typedef struct {
    int fan_in, fan_out, offset; /* offset: of its weights, then biases, in a member's row */
    float *input;                /* masked and scaled */
    float *keep, *slope;         /* the mask, and the derivative of the activation before it */
    float scale;                 /* 1 / (1 - p) */
} Layer;

/* Scratch memory for one pass, which the members use in turn. */
typedef struct {
    int rows, stride, features, outputs, weight_count;
    Layer *layers;
    float *output, *gradient, *spare, *transposed, *product;
    uint16_t *draws;
    void *memory;
} Pass;

static int open_pass(Pass *pass, const Stack *stack, int rows) {
    size_t widest = 0, stride = padded(rows);
    *pass = (Pass){.rows = rows, .stride = stride, .weight_count = stack->free_outputs};
    pass->outputs = stack->widths[stack->layers] + stack->free_outputs;
    for (int l = 0; l <= stack->layers; l++) {
        size_t width = padded(stack->widths[l] + stack->free_outputs);
        widest = width > widest ? width : widest;
        if (l < stack->layers) pass->features += stack->widths[l];
    }
    size_t floats = (4 * pass->features + 4 * widest) * stride + GRADIENT_LINES * widest;
    pass->memory = malloc(floats * sizeof(float) + sizeof(Vector) + stack->layers * sizeof(Layer));
    if (!pass->memory) return 0;

    pass->layers = pass->memory;
    float *free_space = aligned(pass->layers + stack->layers);
    for (int l = 0, offset = 0; l < stack->layers; l++) {
        Layer *layer = &pass->layers[l];
        *layer = (Layer){stack->widths[l], stack->widths[l + 1], offset};
        layer->input = take(&free_space, layer->fan_in * stride);
        layer->keep = take(&free_space, layer->fan_in * stride);
        layer->slope = take(&free_space, layer->fan_in * stride);
        offset += (layer->fan_in + 1) * layer->fan_out;
        pass->weight_count = offset + stack->free_outputs;
    }
    pass->output = take(&free_space, widest * stride);
    pass->gradient = take(&free_space, widest * stride);
    pass->spare = take(&free_space, widest * stride);
    pass->transposed = take(&free_space, widest * stride);
    pass->product = take(&free_space, GRADIENT_LINES * widest);
    pass->draws = (uint16_t *)free_space;
    return 1;
}

static void activate(Layer *layer, int stride, int silu) {
    float *restrict value = layer->input, *restrict slope = layer->slope;
    int count = layer->fan_in * stride;
    if (silu)
        for (int i = 0; i < count; i++) {
            float gate = sigmoid(value[i]);
            value[i] *= gate;
            slope[i] = gate + value[i] * (1 - gate);
        }
    else
        for (int i = 0; i < count; i++) value[i] *= slope[i] = value[i] > 0;
}

static void drop(const Stack *stack, const Pass *pass, Layer *layer, const uint16_t *draws,
                 float logit, int masks) {
    float *restrict keep = layer->keep, *restrict input = layer->input;
    const float *restrict logistic = stack->logistic;
    float threshold = sigmoid(-logit) * 65536 - 0.5f, sharpness = -1 / stack->temperature;
    int rows = pass->rows, stride = pass->stride, count = layer->fan_in * stride;
    for (int k = 0; k < layer->fan_in; k++) {
        const uint16_t *restrict unit = draws + k * rows;
        float *restrict line = keep + k * stride;
        if (masks == MASKS_RELAXED)
            for (int r = 0; r < rows; r++) line[r] = logistic[unit[r]];
        else
            for (int r = 0; r < rows; r++) line[r] = unit[r] < threshold;
        for (int r = rows; r < stride; r++) line[r] = 0;
    }
    if (masks == MASKS_RELAXED)
        for (int i = 0; i < count; i++) keep[i] = sigmoid((keep[i] + logit) * sharpness);
    float scale = layer->scale = inverse_keep(logit);
    for (int i = 0; i < count; i++) input[i] *= keep[i] * scale;
}

/* Fills pass->output. The pass's rows are the batch's, repeated as often as they fit. */
static void forward(const Stack *stack, Pass *pass, int member, const Batch *batch, int masks) {
    const float *weights = stack->weights + (size_t)member * pass->weight_count;
    int rows = pass->rows, stride = pass->stride, inputs = stack->widths[0];
    const uint16_t *draws = pass->draws;
    if (masks != MASKS_OFF) {
        Stream stream = *stack->streams[member];
        for (int i = 0; i < pass->features * rows; i += 4) {
            uint64_t word = stream.next(stream.state);
            memcpy(pass->draws + i, &word, sizeof word);
        }
    }
    const float *x = batch->x + (size_t)member * batch->rows * inputs;
    for (int first = 0; first < rows; first += batch->rows)
        transpose(x, batch->rows, inputs, inputs, pass->layers[0].input + first, stride);
    clear_padding(pass->layers[0].input, inputs, rows, stride);

    for (int l = 0; l < stack->layers; l++) {
        Layer *layer = &pass->layers[l];
        if (l) activate(layer, stride, stack->silu);
        if (masks != MASKS_OFF)
            drop(stack, pass, layer, draws, stack->logits[member * stack->layers + l], masks);
        draws += layer->fan_in * rows;
        const float *matrix = weights + layer->offset;
        multiply((Matrix){matrix, layer->fan_out, layer->fan_in, layer->fan_in, 1}, layer->input,
                 matrix + layer->fan_out * layer->fan_in,
                 l + 1 < stack->layers ? layer[1].input : pass->output, stride);
    }
    for (int f = 1; f <= stack->free_outputs; f++)
        for (int r = 0; r < stride; r++)
            pass->output[(pass->outputs - f) * stride + r] = weights[pass->weight_count - f];
}

/* The gradient of the mean NLL of the Gaussian with the samples' mean and total variance. */
static void gaussian_gradient(Pass *pass, const float *targets, int rows, float variance_floor) {
    int samples = pass->rows / rows;
    const float *restrict means = pass->output, *restrict raw = means + pass->stride;
    float *restrict by_mean = pass->gradient, *restrict by_raw = by_mean + pass->stride;
    for (int i = 0; i < pass->rows; i++) by_raw[i] = exponential(raw[i] > 30 ? 30 : raw[i]);
    for (int r = 0; r < rows; r++) {
        float mean = 0, variance = 0;
        for (int i = r; i < pass->rows; i += rows) mean += means[i];
        mean /= samples;
        for (int i = r; i < pass->rows; i += rows) variance += by_raw[i] + square(means[i] - mean);
        float precision = 1 / (variance / samples + variance_floor);
        float pull = (mean - targets[r]) * precision / pass->rows;
        float by_variance = 0.5f * (precision / pass->rows - pull * pull * pass->rows);
        for (int i = r; i < pass->rows; i += rows) {
            by_mean[i] = pull + 2 * by_variance * (means[i] - mean);
            by_raw[i] *= raw[i] > 30 ? 0 : by_variance;
        }
    }
}

/* The gradient of the mean NLL of the samples' mean probabilities. */
static void categorical_gradient(Pass *pass, const int64_t *labels, int rows) {
    int stride = pass->stride, classes = pass->outputs;
    const float *restrict logits = pass->output;
    float *restrict gradient = pass->gradient;
    float *restrict peak = pass->spare, *restrict total = peak + stride, *share = total + stride;
    for (int i = 0; i < stride; i++) peak[i] = logits[i], total[i] = 0;
    for (int c = 1; c < classes; c++)
        for (int i = 0; i < stride; i++) peak[i] = larger(peak[i], logits[c * stride + i]);
    for (int c = 0; c < classes; c++)
        for (int i = 0; i < stride; i++)
            total[i] += gradient[c * stride + i] = exponential(logits[c * stride + i] - peak[i]);
    /* A sample counts by its share of the true class's probability. */
    for (int r = 0; r < rows; r++) {
        float best = -INFINITY, sum = 0;
        for (int i = r; i < pass->rows; i += rows)
            best = larger(best, share[i] = logits[labels[r] * stride + i] - peak[i]);
        for (int i = r; i < pass->rows; i += rows)
            sum += share[i] = exponential(share[i] - best) / total[i];
        for (int i = r; i < pass->rows; i += rows) {
            gradient[labels[r] * stride + i] -= total[i];
            share[i] /= sum * rows * total[i];
        }
    }
    for (int c = 0; c < classes; c++)
        for (int i = 0; i < pass->rows; i++) gradient[c * stride + i] *= share[i];
}

static void weight_gradient(Pass *pass, const Layer *layer, const float *gradient, float *result) {
    int fan_in = layer->fan_in, fan_out = layer->fan_out, width = padded(fan_in);
    transpose(layer->input, fan_in, pass->rows, pass->stride, pass->transposed, width);
    clear_padding(pass->transposed, pass->rows, fan_in, width);
    for (int o = 0; o < fan_out; o++) {
        int line = o % GRADIENT_LINES, lines = clamp(fan_out - o, 0, GRADIENT_LINES);
        if (!line)
            multiply((Matrix){gradient + o * pass->stride, lines, pass->rows, pass->stride, 1},
                     pass->transposed, NULL, pass->product, width);
        memcpy(result + o * fan_in, pass->product + line * width, fan_in * sizeof(float));
        result[fan_out * fan_in + o] = sum(gradient + o * pass->stride, pass->rows);
    }
}

/* The gradients of the mean NLL. `by_weight` may be NULL; relaxed masks fill `by_logit`. */
static void backward(const Stack *stack, Pass *pass, int member, const Batch *batch, int masks,
                     float variance_floor, float *by_weight, float *by_logit) {
    const float *weights = stack->weights + (size_t)member * pass->weight_count;
    int stride = pass->stride, first = member * batch->rows;
    forward(stack, pass, member, batch, masks);
    if (batch->labels) categorical_gradient(pass, batch->labels + first, batch->rows);
    else gaussian_gradient(pass, batch->values + first, batch->rows, variance_floor);
    clear_padding(pass->gradient, pass->outputs, pass->rows, stride);

    float *above = pass->gradient, *below = pass->spare;
    for (int f = 1; by_weight && f <= stack->free_outputs; f++)
        by_weight[pass->weight_count - f] = sum(above + (pass->outputs - f) * stride, stride);
    for (int l = stack->layers - 1; l >= 0; l--) {
        const Layer *layer = &pass->layers[l];
        const float *input = layer->input, *keep = layer->keep, *slope = layer->slope;
        int count = layer->fan_in * stride;
        if (by_weight) weight_gradient(pass, layer, above, by_weight + layer->offset);
        if (!l && masks != MASKS_RELAXED) break;
        multiply((Matrix){weights + layer->offset, layer->fan_in, layer->fan_out, 1, layer->fan_in},
                 above, NULL, below, stride);
        if (masks == MASKS_RELAXED) {
            float logit = stack->logits[member * stack->layers + l], total = 0;
            float by_scale = inverse_keep_slope(logit) / layer->scale;
            float sharpness = 1 / stack->temperature;
#pragma omp simd reduction(+ : total)
            for (int i = 0; i < count; i++)
                total += below[i] * input[i] * (by_scale - (1 - keep[i]) * sharpness);
            by_logit[l] = total;
        }
        float scale = layer->scale;
        if (l && masks == MASKS_OFF)
            for (int i = 0; i < count; i++) below[i] *= slope[i];
        else if (l)
            for (int i = 0; i < count; i++) below[i] *= slope[i] * keep[i] * scale;
        float *done = above;
        above = below, below = done;
    }
}

static void add_kl_gradient(const Step *step, const Layer *layer, const float *weights, float logit,
                            float *by_weight, float *by_logit) {
    int count = layer->fan_in * layer->fan_out;
    float decay = step->kl_scale * square(step->length_scale), scale = inverse_keep(logit);
    for (int i = layer->offset; i < layer->offset + count; i++)
        by_weight[i] += decay * scale * weights[i];
    if (step->masks != MASKS_RELAXED) return;
    float entropy_slope = -logit * sigmoid(logit) * sigmoid(-logit);
    *by_logit += decay / 2 * squared_norm(weights + layer->offset, count) * inverse_keep_slope(logit)
                 - step->kl_scale * layer->fan_in * entropy_slope;
}

/* Writes outputs [member][output][row]. Like train_step, it returns 0 when memory runs out. */
int predict(const Stack *stack, const Batch *batch, int masks, float *outputs) {
    Pass pass;
    if (!open_pass(&pass, stack, batch->rows)) return 0;
    for (int member = 0; member < stack->members; member++) {
        forward(stack, &pass, member, batch, masks);
        for (int o = 0; o < pass.outputs; o++, outputs += pass.rows)
            memcpy(outputs, pass.output + o * pass.stride, pass.rows * sizeof(float));
    }
    free(pass.memory);
    return 1;
}

/* One Adam step of every member. With `heldout` rows, the logits step on those. */
int train_step(const Stack *stack, const Step *step, const Batch *batch, const Batch *heldout) {
    Pass pass = {0}, heldout_pass = {0};
    int ready = open_pass(&pass, stack, batch->rows);
    if (ready && heldout) ready = open_pass(&heldout_pass, stack, heldout->rows * step->samples);
    size_t count = pass.weight_count, layers = stack->layers;
    float *by_weight = ready ? malloc((count + layers) * sizeof(float)) : NULL;
    for (int member = 0; by_weight && member < stack->members; member++) {
        float *weights = stack->weights + member * count, *logits = stack->logits + member * layers;
        float *by_logit = by_weight + count;
        backward(stack, &pass, member, batch, step->masks, step->variance_floor, by_weight, by_logit);
        for (size_t l = 0; l < layers; l++)
            add_kl_gradient(step, &pass.layers[l], weights, logits[l], by_weight, by_logit + l);
        if (heldout)
            backward(stack, &heldout_pass, member, heldout, MASKS_RELAXED, step->variance_floor,
                     NULL, by_logit);

        float norm = sqrtf(squared_norm(by_weight, count));
        adam(&step->weight_adam, weights, by_weight, norm > step->clip ? step->clip / norm : 1,
             step->weight_moments + 2 * member * count, count);
        if (heldout || step->masks == MASKS_RELAXED)
            adam(&step->logit_adam, logits, by_logit, 1, step->logit_moments + 2 * member * layers,
                 layers);
        for (size_t l = 0; heldout && l < layers; l++)
            logits[l] = clamp(logits[l], step->lowest_logit, step->highest_logit);
    }
    ready = by_weight != NULL;
    free(by_weight), free(pass.memory), free(heldout_pass.memory);
    return ready;
}
