/* One member's forward and backward pass. Activations are [feature][row], with the rows padded to
 * whole vectors. */

enum { MASKS_OFF, MASKS_BERNOULLI, MASKS_RELAXED, MASKS_GAUSSIAN };

/* A weight gradient is made this many outputs at a time, so scratch grows with the width alone. */
enum { GRADIENT_LINES = 8 * BLOCK_ROWS };

/* The state of NumPy's SFC64. Stepping it here is four times as fast as calling NumPy. */
typedef struct { uint64_t a, b, c, counter; } Stream;

static void draw(Stream *stream, uint16_t *draws, int count) {
    Stream s = *stream;
    for (int i = 0; i < count; i += 4) {
        uint64_t word = s.a + s.b + s.counter;
        s = (Stream){s.b ^ s.b >> 11, s.c * 9, (s.c << 24 | s.c >> 40) + word, s.counter + 1};
        memcpy(draws + i, &word, sizeof word);
    }
    *stream = s;
}

/* A member's weights are its layers', then its free outputs, then its frequencies. */
typedef struct {
    int members, layers, free_outputs, silu, inputs, numbers, frequencies;
    const int *widths;
    float *weights, *logits;
    Stream **streams;
    const float *logistic, *normal; /* their quantiles, for each 16-bit draw */
    float temperature, turns;
} Stack;

typedef struct {
    int fan_in, fan_out, offset; /* offset: of its weights, then biases, in a member's row */
    float *input;                /* masked */
    float *unmasked, *slope;     /* the activation, and its derivative */
    float *mask;                 /* with any factor 1 / (1 - p) */
} Layer;

/* Scratch memory for one pass, which the members use in turn. */
typedef struct {
    int rows, stride, features, free_offset, weight_count;
    Layer *layers;
    Outputs outputs;
    float *output, *transposed, *product;
    uint16_t *draws;
    void *memory;
} Pass;

static int open_pass(Pass *pass, const Stack *stack, int rows, int samples) {
    size_t widest = 0, stride = padded(rows * samples);
    *pass = (Pass){.rows = rows * samples, .stride = stride};
    for (int l = 0; l <= stack->layers; l++) {
        size_t width = padded(stack->widths[l] + stack->free_outputs + 6);
        widest = width > widest ? width : widest;
        if (l < stack->layers) pass->features += stack->widths[l];
    }
    size_t floats = (5 * pass->features + 4 * widest) * stride + GRADIENT_LINES * widest;
    pass->memory = malloc(floats * sizeof(float) + sizeof(Vector) + stack->layers * sizeof(Layer));
    if (!pass->memory) return 0;

    pass->layers = pass->memory;
    float *free_space = aligned(pass->layers + stack->layers);
    for (int l = 0; l < stack->layers; l++) {
        Layer *layer = &pass->layers[l];
        *layer = (Layer){stack->widths[l], stack->widths[l + 1], pass->free_offset};
        layer->input = take(&free_space, layer->fan_in * stride);
        layer->unmasked = take(&free_space, layer->fan_in * stride);
        layer->slope = take(&free_space, layer->fan_in * stride);
        layer->mask = take(&free_space, layer->fan_in * stride);
        pass->free_offset += (layer->fan_in + 1) * layer->fan_out;
    }
    pass->weight_count =
        pass->free_offset + stack->free_outputs + stack->numbers * stack->frequencies;
    pass->output = take(&free_space, widest * stride);
    pass->outputs = (Outputs){rows, samples, stack->widths[stack->layers] + stack->free_outputs,
                              stride, pass->output};
    pass->outputs.gradient = take(&free_space, widest * stride);
    pass->outputs.spare = take(&free_space, widest * stride);
    pass->transposed = take(&free_space, widest * stride);
    pass->product = take(&free_space, GRADIENT_LINES * widest);
    pass->draws = (uint16_t *)free_space;
    return 1;
}

/* The batch's rows, once for each sample, with the sines and then the cosines of its numbers. */
static void embed(const Stack *stack, Pass *pass, const float *x, const float *frequencies) {
    int stride = pass->stride, inputs = stack->inputs, waves = stack->numbers * stack->frequencies;
    float *values = pass->layers[0].unmasked;
    for (int first = 0; first < pass->rows; first += pass->outputs.rows)
        transpose(x, pass->outputs.rows, inputs, inputs, values + first, stride);
    clear_padding(values, inputs, pass->rows, stride);
    for (int w = 0; w < waves; w++) {
        const float *restrict number = values + w / stack->frequencies * stride;
        float *restrict sine = values + (inputs + w) * stride, *cosine = sine + waves * stride;
        float turns = stack->turns * frequencies[w];
#pragma omp simd
        for (int r = 0; r < stride; r++) sine_and_cosine(turns * number[r], sine + r, cosine + r);
    }
}

static void activate(Layer *layer, int stride, int silu) {
    float *restrict value = layer->unmasked, *restrict slope = layer->slope;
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

/* Gaussian noise is drawn for the first half of the rows, and mirrored in the second. */
INLINE int drawn_rows(const Pass *pass, int masks) {
    return masks == MASKS_GAUSSIAN ? pass->rows / 2 : pass->rows;
}

static void drop(const Stack *stack, const Pass *pass, Layer *layer, const uint16_t *draws,
                 float logit, int masks) {
    float *restrict mask = layer->mask, *restrict input = layer->input;
    const float *restrict unmasked = layer->unmasked;
    const float *restrict logistic = stack->logistic, *restrict normal = stack->normal;
    float threshold = sigmoid(-logit) * 65536 - 0.5f, sharpness = -1 / stack->temperature;
    float scale = inverse_keep(logit), deviation = sqrtf(exponential(logit > 16 ? 16 : logit));
    int rows = drawn_rows(pass, masks), stride = pass->stride, count = layer->fan_in * stride;
    if (masks == MASKS_BERNOULLI && rows == stride) { /* The usual case, in one loop. */
        for (int i = 0; i < count; i++)
            input[i] = unmasked[i] * (mask[i] = draws[i] < threshold ? scale : 0);
        return;
    }
    for (int k = 0; k < layer->fan_in; k++) {
        const uint16_t *restrict unit = draws + k * rows;
        float *restrict line = mask + k * stride;
        if (masks == MASKS_BERNOULLI)
            for (int r = 0; r < rows; r++) line[r] = unit[r] < threshold ? scale : 0;
        else if (masks == MASKS_RELAXED)
            for (int r = 0; r < rows; r++) line[r] = logistic[unit[r]];
        else {
            for (int r = 0; r < rows; r++) line[r] = 1 + deviation * normal[unit[r]];
            for (int r = 0; r < rows; r++) line[rows + r] = 2 - line[r];
        }
    }
    clear_padding(mask, layer->fan_in, pass->rows, stride);
    if (masks == MASKS_RELAXED)
        for (int i = 0; i < count; i++) mask[i] = scale * sigmoid((mask[i] + logit) * sharpness);
    for (int i = 0; i < count; i++) input[i] = unmasked[i] * mask[i];
}

INLINE const float *input_of(const Layer *layer, int masks) {
    return masks == MASKS_OFF ? layer->unmasked : layer->input;
}

/* Fills pass->output. */
static void forward(const Stack *stack, Pass *pass, int member, const float *x, int masks) {
    const float *weights = stack->weights + (size_t)member * pass->weight_count;
    const float *free_outputs = weights + pass->free_offset;
    int rows = drawn_rows(pass, masks), stride = pass->stride;
    uint16_t *draws = pass->draws;
    if (masks != MASKS_OFF) draw(stack->streams[member], draws, pass->features * rows);
    embed(stack, pass, x, free_outputs + stack->free_outputs);
    for (int l = 0; l < stack->layers; l++) {
        Layer *layer = &pass->layers[l];
        if (l) activate(layer, stride, stack->silu);
        if (masks != MASKS_OFF)
            drop(stack, pass, layer, draws, stack->logits[member * stack->layers + l], masks);
        draws += layer->fan_in * rows;
        const float *matrix = weights + layer->offset;
        multiply((Matrix){matrix, layer->fan_out, layer->fan_in, layer->fan_in, 1},
                 input_of(layer, masks), matrix + layer->fan_out * layer->fan_in,
                 l + 1 < stack->layers ? layer[1].unmasked : pass->output, stride);
    }
    for (int f = 0; f < stack->free_outputs; f++)
        for (int r = 0; r < stride; r++)
            pass->output[(stack->widths[stack->layers] + f) * stride + r] = free_outputs[f];
}

static void weight_gradient(Pass *pass, const Layer *layer, int masks, const float *gradient,
                            float *result) {
    int fan_in = layer->fan_in, fan_out = layer->fan_out, width = padded(fan_in);
    transpose_vectors(input_of(layer, masks), fan_in, pass->stride, pass->transposed);
    for (int o = 0; o < fan_out; o++) {
        int line = o % GRADIENT_LINES, lines = clamp(fan_out - o, 0, GRADIENT_LINES);
        if (!line)
            multiply((Matrix){gradient + o * pass->stride, lines, pass->rows, pass->stride, 1},
                     pass->transposed, NULL, pass->product, width);
        memcpy(result + o * fan_in, pass->product + line * width, fan_in * sizeof(float));
        result[fan_out * fan_in + o] = sum(gradient + o * pass->stride, pass->stride);
    }
}

/* From the gradient by the layer's masked input. */
static float logit_gradient(const Stack *stack, const Layer *layer, int count, float logit,
                            int masks, const float *restrict by_input) {
    const float *restrict unmasked = layer->unmasked, *restrict mask = layer->mask;
    float total = 0, keep = 1 / inverse_keep(logit), sharpness = 1 / stack->temperature;
    float by_scale = inverse_keep_slope(logit) * keep;
    if (masks == MASKS_GAUSSIAN) {
#pragma omp simd reduction(+ : total)
        for (int i = 0; i < count; i++) total += by_input[i] * unmasked[i] * (mask[i] - 1);
        return logit > 16 ? 0 : total / 2;
    }
#pragma omp simd reduction(+ : total)
    for (int i = 0; i < count; i++)
        total += by_input[i] * layer->input[i] * (by_scale - (1 - mask[i] * keep) * sharpness);
    return total;
}

static void frequency_gradient(const Stack *stack, const Pass *pass, const float *by_value,
                               float *result) {
    int stride = pass->stride, waves = stack->numbers * stack->frequencies;
    const float *values = pass->layers[0].unmasked;
    for (int w = 0; w < waves; w++) {
        const float *number = values + w / stack->frequencies * stride;
        int sine = (stack->inputs + w) * stride, cosine = sine + waves * stride;
        float total = 0;
#pragma omp simd reduction(+ : total)
        for (int r = 0; r < stride; r++)
            total += number[r] * (by_value[sine + r] * values[cosine + r]
                                  - by_value[cosine + r] * values[sine + r]);
        result[w] = 6.28318531f * stack->turns * total;
    }
}

/* From pass->outputs.gradient. `by_weight` may be NULL; smooth masks fill `by_logit`. */
static void backward(const Stack *stack, Pass *pass, int member, int masks, float *by_weight,
                     float *by_logit) {
    const float *weights = stack->weights + (size_t)member * pass->weight_count;
    int stride = pass->stride, smooth = masks == MASKS_RELAXED || masks == MASKS_GAUSSIAN;
    int embedded = by_weight && stack->numbers && stack->frequencies;
    float *above = pass->outputs.gradient, *below = pass->outputs.spare;
    for (int f = 0; by_weight && f < stack->free_outputs; f++)
        by_weight[pass->free_offset + f] =
            sum(above + (stack->widths[stack->layers] + f) * stride, stride);
    for (int l = stack->layers - 1; l >= 0; l--) {
        const Layer *layer = &pass->layers[l];
        const float *mask = layer->mask, *slope = layer->slope;
        int count = layer->fan_in * stride;
        if (by_weight) weight_gradient(pass, layer, masks, above, by_weight + layer->offset);
        if (!l && !smooth && !embedded) break;
        multiply((Matrix){weights + layer->offset, layer->fan_in, layer->fan_out, 1, layer->fan_in},
                 above, NULL, below, stride);
        float logit = stack->logits[member * stack->layers + l];
        if (smooth) by_logit[l] = logit_gradient(stack, layer, count, logit, masks, below);
        if (l && masks != MASKS_OFF)
            for (int i = 0; i < count; i++) below[i] *= slope[i] * mask[i];
        else if (l || (embedded && masks != MASKS_OFF))
            for (int i = 0; i < count; i++) below[i] *= (l ? slope : mask)[i];
        float *done = above;
        above = below, below = done;
    }
    if (embedded)
        frequency_gradient(stack, pass, above, by_weight + pass->free_offset + stack->free_outputs);
}
