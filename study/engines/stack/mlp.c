/* The arithmetic of MlpStack.forward and TorchSteps, one member at a time.
 *
 * A small network fits in the cache, and stays there for many steps. That beats the hundred tensor
 * operations that a step takes in torch. The Python code is the definition: this draws the same
 * masks from the same streams, and tests/engines holds it to the same results.
 *
 * Python calls `train`, `predict` and `padded_weight_count`. Throughout, `by_x` is the gradient of
 * the loss with respect to x, a "line" is one row of a matrix in memory, a "row" is one example of
 * a batch, and a "stride" is the length of a line after padding to whole SIMD vectors.
 */
#include "arithmetic.h"
#include "losses.h"
#include "matrices.h"
#include "units.h"
#include "passes.h"

/* Like Stack, Adam and Noise, these mirror the ctypes structures in library.py. */
typedef struct {
    int rows, count;       /* the rows in a batch, and the batches for each member */
    const float *x;        /* [member][batch][row][input] */
    const float *values;   /* a regression's targets, or NULL */
    const int64_t *labels; /* a classification's targets, or NULL */
} Batches;

/* The settings and the optimisers' state for a block of steps. CompiledSteps fills it in. */
typedef struct {
    int masks, samples, jackknife, every, rate_warmup_steps;
    float kl_scale, length_scale, frequency_precision, clip, lowest_logit, highest_logit;
    float prior_weight, shrinkage, usual_rate;
    Noise noise;
    Adam weight_adam, logit_adam; /* with the peak learning rates, and the steps done so far */
    float *weight_moments, *logit_moments; /* those of the weights are padded */
    const float *floors; /* each member's further floor on the noise's variance */
    const float *shares; /* the share of the peak learning rates at each step */
    const float *logit_path; /* a schedule's logits, [member][step][layer], or NULL */
    float *losses;           /* output: each member's loss, summed over the steps */
} Steps;

/* The member that is in training, with its padded weights. */
typedef struct {
    int number;
    float *weights, *by_weight, *logits, *by_logit;
} Member;

/* Computes the gradients of the NLL of a member's batch. Several samples make one combined
 * prediction, and give only the logits a gradient. Returns the loss if there is a single sample. */
static float differentiate(const Stack *stack, const Steps *steps, Pass *pass, const Member *member,
                           const Batches *batches, int batch, int masks) {
    /* The jackknife is twice the loss of all samples, less the mean loss of their two halves. */
    static const Group plain[] = {{0, 1, 1}}, jackknife[] = {{0, 1, 2}, {0, 2, -.5}, {1, 2, -.5}};
    size_t first = ((size_t)member->number * batches->count + batch) * batches->rows;
    embed(stack, pass, member->weights, batches->x + first * stack->inputs);
    forward(stack, pass, member->number, member->weights, masks);

    Outputs *out = &pass->outputs;
    Noise noise = steps->noise;
    noise.variance_floor += steps->floors[member->number];
    memset(out->gradient, 0, out->count * out->stride * sizeof(float));
    float loss = batches->labels ? softmax(out, batches->labels + first) : 0;
    int groups = out->samples > 1 && steps->jackknife ? 3 : 1;
    for (int g = 0; g < groups; g++) {
        Group group = (groups > 1 ? jackknife : plain)[g];
        if (batches->labels) add_categorical_gradient(out, batches->labels + first, group);
        else if (out->samples > 1) add_combined_gradient(out, batches->values + first, &noise, group);
        else loss = regression_gradient(out, batches->values + first, &noise);
    }
    float *by_weight = out->samples > 1 ? NULL : member->by_weight;
    backward(stack, pass, member->weights, masks, by_weight, member->by_logit);
    return loss;
}

/* Adds the gradient of the KL term to the weights and, under relaxed masks, to the logits. */
static void add_kl_gradient(const Stack *stack, const Steps *steps, const Pass *pass,
                            const Member *member) {
    float decay = steps->kl_scale * square(steps->length_scale);
    for (int l = 0; l < stack->layers; l++) {
        const Layer *layer = &pass->layers[l];
        const float *matrix = member->weights + layer->matrix;
        float *by_matrix = member->by_weight + layer->matrix;
        size_t count = layer->fan_out * layer->line;
        float logit = member->logits[l], layer_decay = decay * inverse_keep(logit);
#pragma omp simd
        for (size_t i = 0; i < whole_vectors(count); i++) by_matrix[i] += layer_decay * matrix[i];
        if (steps->masks != MASKS_RELAXED) continue;
        float entropy_slope = -logit * sigmoid(logit) * sigmoid(-logit);
        member->by_logit[l] += decay / 2 * dot(matrix, matrix, count) * inverse_keep_slope(logit)
                               - steps->kl_scale * layer->fan_in * entropy_slope;
    }
    for (size_t i = pass->frequencies; i < pass->weight_count; i++)
        member->by_weight[i] += decay * steps->frequency_precision * member->weights[i];
}

/* Adds the gradient of the prior on the rates: RatePrior.gradient, without pretrained rates. */
static void add_prior_gradient(const Stack *stack, const Steps *steps, const Member *member) {
    float shared = 0;
    for (int l = 0; l < stack->layers; l++) shared += member->logits[l] / stack->layers;
    for (int l = 0; l < stack->layers; l++) {
        float pull = steps->prior_weight * (sigmoid(member->logits[l]) - steps->usual_rate);
        float offset = member->logits[l] - shared;
        member->by_logit[l] += (pull + steps->shrinkage * offset) / stack->layers;
    }
}

/* Takes all steps of a block for one member. */
static void train_member(const Stack *stack, const Steps *steps, const Member *member, Pass *pass,
                         const Batches *batches, Pass *heldout_pass, const Batches *heldout) {
    size_t count = pass->weight_count, layers = stack->layers, number = member->number;
    float *logits = member->logits, *by_logit = member->by_logit, *by_weight = member->by_weight;
    Adam weight_adam = steps->weight_adam, logit_adam = steps->logit_adam;
    for (int step = 0, heldout_step = 0; step < batches->count; step++) {
        int steps_rates = heldout && weight_adam.step % steps->every == 0;
        steps->losses[number] += differentiate(stack, steps, pass, member, batches, step, steps->masks);
        add_kl_gradient(stack, steps, pass, member);
        float norm = sqrtf(dot(by_weight, by_weight, count)), share = steps->shares[step];
        float highest[layers]; /* During the rates' warm-up, no logit may rise. */
        if (steps_rates) {
            differentiate(stack, steps, heldout_pass, member, heldout, heldout_step++, MASKS_GAUSSIAN);
            add_prior_gradient(stack, steps, member);
            for (size_t l = 0; l < layers; l++) {
                if (steps->prior_weight == 0) by_logit[l] *= exponential(-logits[l]);
                highest[l] = weight_adam.step < steps->rate_warmup_steps ? logits[l] : INFINITY;
            }
        }
        float clipping = norm > steps->clip ? steps->clip / norm : 1;
        adam(&weight_adam, share, member->weights, by_weight, clipping,
             steps->weight_moments + 2 * number * count, count);
        if (steps_rates || steps->masks == MASKS_RELAXED)
            adam(&logit_adam, share, logits, by_logit, 1, steps->logit_moments + 2 * number * layers,
                 layers);
        for (size_t l = 0; steps_rates && l < layers; l++)
            logits[l] = clamp(smaller(logits[l], highest[l]), steps->lowest_logit, steps->highest_logit);
        if (steps->logit_path)
            memcpy(logits, steps->logit_path + (number * batches->count + step) * layers,
                   layers * sizeof(float));
    }
}

/* Writes outputs [sample][member][output][row], as that many passes in a row would give them.
 * Like `train`, it returns 0 when memory runs out. */
int predict(const Stack *stack, const Batches *batch, int masks, int samples, float *outputs) {
    Pass pass;
    if (!open_pass(&pass, stack, batch->rows, 1)) return 0;
    void *memory = calloc(pass.weight_count + LANES, sizeof(float));
    float *weights = aligned(memory);
    size_t rows = batch->rows, count = pass.outputs.count;
    for (int member = 0; memory && member < stack->members; member++) {
        copy_weights(stack, &pass, member, weights, TO_PADDED);
        embed(stack, &pass, weights, batch->x + member * rows * stack->inputs);
        for (size_t sample = 0; sample < (size_t)samples; sample++) {
            forward(stack, &pass, member, weights, masks);
            float *result = outputs + (sample * stack->members + member) * count * rows;
            for (size_t o = 0; o < count; o++)
                memcpy(result + o * rows, pass.outputs.values + o * pass.stride, rows * sizeof(float));
        }
    }
    int succeeded = memory != NULL;
    free(memory);
    free(pass.memory);
    return succeeded;
}

/* Takes an Adam step of every member for each batch. The logits step on any `heldout` batches. */
int train(const Stack *stack, const Steps *steps, const Batches *batches, const Batches *heldout) {
    Pass pass = {0}, heldout_pass = {0};
    int ready = open_pass(&pass, stack, batches->rows, 1);
    if (ready && heldout) ready = open_pass(&heldout_pass, stack, heldout->rows, steps->samples);
    size_t count = pass.weight_count, bytes = (2 * count + stack->layers + LANES) * sizeof(float);
    void *memory = ready ? malloc(bytes) : NULL;
    for (int number = 0; memory && number < stack->members; number++) {
        memset(memory, 0, bytes); /* A member that diverges may leave NaNs in the padding. */
        float *weights = aligned(memory), *logits = stack->logits + number * stack->layers;
        Member member = {number, weights, weights + count, logits, weights + 2 * count};
        copy_weights(stack, &pass, number, weights, TO_PADDED);
        train_member(stack, steps, &member, &pass, batches, &heldout_pass, heldout);
        copy_weights(stack, &pass, number, weights, FROM_PADDED);
    }
    int succeeded = memory != NULL;
    free(memory);
    free(pass.memory);
    free(heldout_pass.memory);
    return succeeded;
}
