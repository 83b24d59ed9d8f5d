/* One member's forward and backward pass. Activations are [unit][row], with the rows padded to
 * whole vectors. The padding holds finite values, and its gradient is 0. */

/* An MlpStack. A member's weights are its layers', then its free outputs, then its frequencies. */
typedef struct {
    int members, layers, free_outputs, silu, inputs, numbers, frequencies;
    const int *widths;
    float *weights, *logits;
    Stream *streams;
    const float *normal; /* the normal distribution's quantile for each 16-bit draw */
    float temperature, turns;
} Stack;

/* A member works on a padded copy of its weights, in which each line of a matrix, each bias and
 * the rest begin at a whole vector. Its gradient and Adam's moments have the same places. */
typedef struct {
    int fan_in, fan_out;
    size_t line, matrix, bias; /* the length of a matrix's line, and where the two begin */
    Units input;
} Layer;

/* Scratch memory for one pass, which the members use in turn. */
typedef struct {
    int rows, units;     /* the rows of all samples, and the inputs of all layers */
    size_t stride;       /* the padded number of rows */
    size_t free_outputs; /* where these, and the frequencies, begin in the padded weights */
    size_t frequencies, weight_count;
    Layer *layers;
    Outputs outputs;
    float *embedded, *transposed;
    uint16_t *draws;
    void *memory;
} Pass;

/* The length of a member's padded weights. */
size_t padded_weight_count(const Stack *stack) {
    size_t count = padded(stack->free_outputs) + padded(stack->numbers * stack->frequencies);
    for (int l = 0; l < stack->layers; l++)
        count += (size_t)padded(stack->widths[l]) * stack->widths[l + 1] + padded(stack->widths[l + 1]);
    return count;
}

INLINE float *aligned(void *address) {
    return (float *)(((uintptr_t)address + sizeof(Vector) - 1) / sizeof(Vector) * sizeof(Vector));
}

INLINE float *take(float **free_space, size_t count) {
    *free_space += count;
    return *free_space - count;
}

/* Allocates the scratch memory of a pass, and divides it up. Returns 0 when memory runs out. */
static int open_pass(Pass *pass, const Stack *stack, int rows, int samples) {
    size_t widest = 0, stride = padded(rows * samples);
    *pass = (Pass){.rows = rows * samples, .stride = stride};
    for (int l = 0; l <= stack->layers; l++) {
        size_t width = padded(stack->widths[l] + stack->free_outputs + SPARE_LINES);
        if (width > widest) widest = width;
        if (l < stack->layers) pass->units += stack->widths[l];
    }
    size_t floats = (4 * (size_t)pass->units + 5 * widest) * stride;
    pass->memory = malloc(stack->layers * sizeof(Layer) + sizeof(Vector) + floats * sizeof(float));
    if (!pass->memory) return 0;

    pass->layers = pass->memory;
    float *free_space = aligned(pass->layers + stack->layers);
    pass->embedded = take(&free_space, widest * stride);
    size_t place = 0;
    for (int l = 0; l < stack->layers; l++) {
        Layer *layer = &pass->layers[l];
        *layer = (Layer){stack->widths[l], stack->widths[l + 1], padded(stack->widths[l]), place};
        layer->bias = layer->matrix + layer->fan_out * layer->line;
        place = layer->bias + padded(layer->fan_out);
        layer->input = (Units){layer->fan_in, stride};
        layer->input.values = take(&free_space, layer->fan_in * stride);
        layer->input.slope = take(&free_space, layer->fan_in * stride);
        layer->input.logit_slope = take(&free_space, layer->fan_in * stride);
        layer->input.before = l ? layer->input.values : pass->embedded;
    }
    pass->free_outputs = place;
    pass->frequencies = place + padded(stack->free_outputs);
    pass->weight_count = padded_weight_count(stack);
    pass->outputs = (Outputs){rows, samples, stack->widths[stack->layers] + stack->free_outputs, stride};
    pass->outputs.values = take(&free_space, widest * stride);
    pass->outputs.gradient = take(&free_space, widest * stride);
    pass->outputs.spare = take(&free_space, widest * stride);
    pass->transposed = take(&free_space, widest * stride);
    pass->draws = (uint16_t *)free_space;
    /* The padding of these two is read without being written. */
    memset(pass->embedded, 0, stack->inputs * stride * sizeof(float));
    memset(pass->transposed, 0, widest * stride * sizeof(float));
    return 1;
}

enum { TO_PADDED, FROM_PADDED };

/* Copies `count` weights, and returns the place of the next ones in the stack. */
INLINE float *copy_part(float *stored, float *in_padded, int count, int direction) {
    if (direction == TO_PADDED) memcpy(in_padded, stored, count * sizeof(float));
    else memcpy(stored, in_padded, count * sizeof(float));
    return stored + count;
}

/* Copies a member's weights between the stack and their padded copy. */
static void copy_weights(const Stack *stack, const Pass *pass, int member, float *weights,
                         int direction) {
    int waves = stack->numbers * stack->frequencies;
    size_t count = stack->free_outputs + waves;
    for (int l = 0; l < stack->layers; l++)
        count += (stack->widths[l] + (size_t)1) * stack->widths[l + 1];
    float *stored = stack->weights + member * count;
    for (const Layer *layer = pass->layers; layer < pass->layers + stack->layers; layer++) {
        for (int o = 0; o < layer->fan_out; o++)
            stored = copy_part(stored, weights + layer->matrix + o * layer->line, layer->fan_in, direction);
        stored = copy_part(stored, weights + layer->bias, layer->fan_out, direction);
    }
    stored = copy_part(stored, weights + pass->free_outputs, stack->free_outputs, direction);
    copy_part(stored, weights + pass->frequencies, waves, direction);
}

/* Fills pass->embedded with the batch's rows, once for each sample, and with the sines and then the
 * cosines of its numbers. */
static void embed(const Stack *stack, Pass *pass, const float *weights, const float *x) {
    size_t stride = pass->stride, waves = stack->numbers * stack->frequencies;
    for (int first = 0; first < pass->rows; first += pass->outputs.rows)
        transpose(x, pass->outputs.rows, stack->inputs, pass->embedded + first, stride);
    const float *number = pass->embedded, *frequency = weights + pass->frequencies;
    float *sine = pass->embedded + stack->inputs * stride, *cosine = sine + waves * stride;
    for (int n = 0; n < stack->numbers; n++, number += stride)
        for (int f = 0; f < stack->frequencies; f++, sine += stride, cosine += stride) {
            float turns = stack->turns * *frequency++;
#pragma omp simd
            for (size_t r = 0; r < whole_vectors(stride); r++)
                sine_and_cosine(turns * number[r], sine + r, cosine + r);
        }
}

/* Runs a member's layers on pass->embedded, and leaves the result in pass->outputs.values. */
static void forward(const Stack *stack, Pass *pass, int member, const float *weights, int masks) {
    size_t rows = masks == MASKS_GAUSSIAN ? pass->rows / 2 : pass->rows;
    if (masks != MASKS_OFF) draw(&stack->streams[member], pass->draws, pass->units * rows);
    Dropout dropout = {masks, 0, stack->temperature, rows, pass->draws, stack->normal, pass->transposed};
    for (int l = 0; l < stack->layers; l++) {
        const Layer *layer = &pass->layers[l];
        int activation = stack->silu ? SILU : RELU;
        dropout.logit = stack->logits[member * stack->layers + l];
        fill_units(layer->input, l ? activation : IDENTITY, &dropout);
        dropout.draws += layer->fan_in * rows;
        multiply((Product){
            .a = {weights + layer->matrix, layer->fan_out, layer->fan_in, layer->line, 1},
            .b = layer->input.values,
            .bias = weights + layer->bias,
            .result = l + 1 < stack->layers ? layer[1].input.values : pass->outputs.values,
            .stride = pass->stride,
        });
    }
    float *line = pass->outputs.values + stack->widths[stack->layers] * pass->stride;
    for (int f = 0; f < stack->free_outputs; f++, line += pass->stride)
#pragma omp simd
        for (size_t r = 0; r < whole_vectors(pass->stride); r++)
            line[r] = weights[pass->free_outputs + f];
}

/* Sets the gradient of a layer's matrix and bias, from the gradient of its output. */
static void weight_gradient(Pass *pass, const Layer *layer, const float *by_output, float *by_weight) {
    for (int o = 0; o < layer->fan_out; o++)
        by_weight[layer->bias + o] = sum(by_output + o * pass->stride, pass->stride);
    transpose_vectors(layer->input.values, layer->fan_in, pass->stride, pass->transposed);
    multiply((Product){
        .a = {by_output, layer->fan_out, pass->rows, pass->stride, 1},
        .b = pass->transposed,
        .result = by_weight + layer->matrix,
        .stride = layer->line,
    });
}

/* Sets the gradient of the embedding's frequencies, from the gradient of its output. */
static void frequency_gradient(const Stack *stack, const Pass *pass, const float *by_embedded,
                               float *by_frequency) {
    size_t vectors = pass->stride / LANES, waves = stack->numbers * stack->frequencies;
    const Vector *value = (const Vector *)pass->embedded, *by_value = (const Vector *)by_embedded;
    for (size_t w = 0; w < waves; w++) {
        size_t number = w / stack->frequencies * vectors;
        size_t sine = (stack->inputs + w) * vectors, cosine = sine + waves * vectors;
        Vector total = {0};
        for (size_t v = 0; v < vectors; v++)
            total += value[number + v] * (by_value[sine + v] * value[cosine + v]
                                          - by_value[cosine + v] * value[sine + v]);
        by_frequency[w] = 6.28318531f * stack->turns * sum_of_lanes(total);
    }
}

/* Backpropagates pass->outputs.gradient into `by_weight`, unless that is NULL, and under relaxed or
 * Gaussian masks into `by_logit`. */
static void backward(const Stack *stack, Pass *pass, const float *weights, int masks,
                     float *by_weight, float *by_logit) {
    size_t stride = pass->stride;
    int learns_rates = masks == MASKS_RELAXED || masks == MASKS_GAUSSIAN;
    float *above = pass->outputs.gradient, *below = pass->outputs.spare;
    for (int f = 0; by_weight && f < stack->free_outputs; f++)
        by_weight[pass->free_outputs + f] = sum(above + (stack->widths[stack->layers] + f) * stride, stride);
    for (int l = stack->layers - 1; l >= 0; l--) {
        const Layer *layer = &pass->layers[l];
        if (by_weight) weight_gradient(pass, layer, above, by_weight);
        /* The plain inputs need a gradient only for their rate. */
        size_t first = l || learns_rates ? 0 : stack->inputs;
        multiply((Product){
            .a = {weights + layer->matrix + first, layer->fan_in - first, layer->fan_out, 1, layer->line},
            .b = above,
            .factor = learns_rates ? NULL : layer->input.slope + first * stride,
            .result = below + first * stride,
            .stride = stride,
        });
        if (learns_rates) {
            by_logit[l] = dot(below, layer->input.logit_slope, layer->fan_in * stride);
#pragma omp simd
            for (size_t i = 0; i < whole_vectors(layer->fan_in * stride); i++)
                below[i] *= layer->input.slope[i];
        }
        float *done = above;
        above = below;
        below = done;
    }
    if (by_weight) frequency_gradient(stack, pass, above, by_weight + pass->frequencies);
}
