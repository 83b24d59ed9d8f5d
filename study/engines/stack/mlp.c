/* The arithmetic of MlpStack.forward and TorchSteps, one member at a time.
 *
 * A small network fits in the cache, and stays there for many steps. That beats the hundred tensor
 * operations that a step takes in torch. The Python code is the definition: this draws the same
 * masks from the same streams, and tests/engines holds it to the same results.
 */
#include "arithmetic.h"
#include "losses.h"
#include "passes.h"

/* Like Stack, Adam and Noise, these mirror the ctypes structures in library.py. */
typedef struct {
    int rows, count; /* of a batch, and how many batches each member has */
    const float *x;
    const float *values;   /* the targets of a regression, */
    const int64_t *labels; /* or those of a classification */
} Batches;

typedef struct {
    int masks, samples, jackknife, every, rate_warmup_steps;
    float kl_scale, length_scale, frequency_precision, clip, lowest_logit, highest_logit;
    Noise noise;
    Adam weight_adam, logit_adam; /* at their peak rates, and before these steps */
    float *weight_moments, *logit_moments;
    const float *floors; /* each member's further floor on the noise's variance */
    const float *shares; /* the schedule's, at each step */
    const float *logit_path; /* if there is one, each member's logits after each step */
    float *losses;           /* each member's sum over the steps */
} Steps;

/* The gradients of the NLL of a member's batch. Several samples make one combined prediction.
 * Of a single sample, it returns the loss. */
static float differentiate(const Stack *stack, const Steps *steps, Pass *pass, int member,
                           const Batches *batches, int batch, int masks, float *by_weight,
                           float *by_logit) {
    static const Group plain[] = {{0, 1, 1}}, jackknife[] = {{0, 1, 2}, {0, 2, -.5}, {1, 2, -.5}};
    size_t first = ((size_t)member * batches->count + batch) * batches->rows;
    forward(stack, pass, member, batches->x + first * stack->inputs, masks);

    Outputs *out = &pass->outputs;
    Noise noise = steps->noise;
    noise.variance_floor += steps->floors[member];
    memset(out->gradient, 0, out->count * out->stride * sizeof(float));
    float loss = batches->labels ? softmax(out, batches->labels + first) : 0;
    int groups = out->samples > 1 && steps->jackknife ? 3 : 1;
    for (int g = 0; g < groups; g++) {
        Group group = (groups > 1 ? jackknife : plain)[g];
        if (batches->labels) add_categorical_gradient(out, batches->labels + first, group);
        else if (out->samples > 1) add_combined_gradient(out, batches->values + first, &noise, group);
        else loss = regression_gradient(out, batches->values + first, &noise);
    }
    backward(stack, pass, member, masks, by_weight, by_logit);
    return loss;
}

static void add_kl_gradient(const Stack *stack, const Steps *steps, const Pass *pass,
                            const float *restrict weights, const float *logits,
                            float *restrict by_weight, float *by_logit) {
    float decay = steps->kl_scale * square(steps->length_scale);
    for (int l = 0; l < stack->layers; l++) {
        const Layer *layer = &pass->layers[l];
        int count = layer->fan_in * layer->fan_out;
        float logit = logits[l], scale = inverse_keep(logit);
        for (int i = layer->offset; i < layer->offset + count; i++)
            by_weight[i] += decay * scale * weights[i];
        if (steps->masks != MASKS_RELAXED) continue;
        float norm = squared_norm(weights + layer->offset, count);
        float entropy_slope = -logit * sigmoid(logit) * sigmoid(-logit);
        by_logit[l] += decay / 2 * norm * inverse_keep_slope(logit)
                       - steps->kl_scale * layer->fan_in * entropy_slope;
    }
    for (int i = pass->free_offset + stack->free_outputs; i < pass->weight_count; i++)
        by_weight[i] += decay * steps->frequency_precision * weights[i];
}

static void train_member(const Stack *stack, const Steps *steps, int member, Pass *pass,
                         const Batches *batches, Pass *heldout_pass, const Batches *heldout,
                         float *by_weight) {
    size_t count = pass->weight_count, layers = stack->layers;
    float *weights = stack->weights + member * count, *logits = stack->logits + member * layers;
    float *by_logit = by_weight + count;
    Adam weight_adam = steps->weight_adam, logit_adam = steps->logit_adam;
    for (int step = 0, heldout_step = 0; step < batches->count; step++) {
        int steps_rates = heldout && weight_adam.step % steps->every == 0;
        steps->losses[member] +=
            differentiate(stack, steps, pass, member, batches, step, steps->masks, by_weight, by_logit);
        add_kl_gradient(stack, steps, pass, weights, logits, by_weight, by_logit);
        float norm = sqrtf(squared_norm(by_weight, count)), share = steps->shares[step];
        float highest[layers];
        if (steps_rates) {
            differentiate(stack, steps, heldout_pass, member, heldout, heldout_step++,
                          MASKS_GAUSSIAN, NULL, by_logit);
            for (size_t l = 0; l < layers; l++) {
                by_logit[l] *= exponential(-logits[l]);
                highest[l] = weight_adam.step < steps->rate_warmup_steps ? logits[l] : INFINITY;
            }
        }
        adam(&weight_adam, share, weights, by_weight, norm > steps->clip ? steps->clip / norm : 1,
             steps->weight_moments + 2 * member * count, count);
        if (steps_rates || steps->masks == MASKS_RELAXED)
            adam(&logit_adam, share, logits, by_logit, 1, steps->logit_moments + 2 * member * layers,
                 layers);
        for (size_t l = 0; steps_rates && l < layers; l++)
            logits[l] = clamp(logits[l] > highest[l] ? highest[l] : logits[l], steps->lowest_logit,
                              steps->highest_logit);
        if (steps->logit_path)
            memcpy(logits, steps->logit_path + ((size_t)member * batches->count + step) * layers,
                   layers * sizeof(float));
    }
}

/* Writes outputs [member][output][row]. Like `train`, it returns 0 when memory runs out. */
int predict(const Stack *stack, const Batches *batch, int masks, float *outputs) {
    Pass pass;
    if (!open_pass(&pass, stack, batch->rows, 1)) return 0;
    for (int member = 0; member < stack->members; member++) {
        forward(stack, &pass, member, batch->x + (size_t)member * batch->rows * stack->inputs, masks);
        for (int o = 0; o < pass.outputs.count; o++, outputs += pass.rows)
            memcpy(outputs, pass.output + o * pass.stride, pass.rows * sizeof(float));
    }
    free(pass.memory);
    return 1;
}

/* An Adam step of every member for each batch. With `heldout` batches, the logits step on those. */
int train(const Stack *stack, const Steps *steps, const Batches *batches, const Batches *heldout) {
    Pass pass = {0}, heldout_pass = {0};
    int ready = open_pass(&pass, stack, batches->rows, 1);
    if (ready && heldout) ready = open_pass(&heldout_pass, stack, heldout->rows, steps->samples);
    float *gradients = ready ? malloc((pass.weight_count + stack->layers) * sizeof(float)) : NULL;
    for (int member = 0; gradients && member < stack->members; member++)
        train_member(stack, steps, member, &pass, batches, &heldout_pass, heldout, gradients);
    ready = gradients != NULL;
    free(gradients), free(pass.memory), free(heldout_pass.memory);
    return ready;
}
