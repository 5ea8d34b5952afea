/* The semi-supervised model's training step for 16 lineages at once, one in each vector lane.
 *
 * It is about the most that a core can do: the weights stay in cache, a layer's backward product and its
 * update share one pass, and nothing is drawn or recorded. Compile with -DFACTS=n -DHIDDEN=h. It prints
 * the seconds that one step of one lineage takes.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { LANES = 16, EXAMPLES = 64, AUTO_STEPS = 20, ITERATIONS = 4000, TRIALS = 5 };
typedef float Lanes __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t Integers __attribute__((vector_size(LANES * sizeof(int32_t))));
#define INLINE static inline __attribute__((always_inline))

/* Each layer's last row is its bias. */
typedef struct {
    Lanes first[(FACTS + 1) * HIDDEN], second[(HIDDEN + 1) * FACTS];
    Lanes hidden[HIDDEN], output[FACTS];
} Network;

static Network encoder, decoder;
static Lanes examples[EXAMPLES][FACTS];

INLINE Lanes choose(Integers mask, Lanes yes, float no) {
    return (Lanes)((mask & (Integers)yes) | (~mask & (Integers)((Lanes){0} + no)));
}

/* exp(-z) is 2^whole times a series in the remainder. Adding 1.5 * 2^23 rounds to a whole number. */
INLINE Lanes sigmoid(Lanes z) {
    Lanes power = z * -1.442695f;
    power = choose(power < 120, power, 120);
    power = choose(power > -120, power, -120);
    Lanes shifted = power + 12582912.0f, r = power - (shifted - 12582912.0f);
    Lanes series = 1 + r * (0.6931472f + r * (0.2402265f + r * (0.0555033f + r * (0.0096181f + r * (0.0013399f + r * 0.000154f)))));
    return 1 / (1 + (Lanes)((Integers)series + ((Integers)shifted << 23)));
}

INLINE void layer(const Lanes *weights, const Lanes *x, int inputs, Lanes *y, int units) {
    Lanes sums[units];
    for (int j = 0; j < units; j++) sums[j] = weights[inputs * units + j];
    for (int i = 0; i < inputs; i++)
        for (int j = 0; j < units; j++) sums[j] += x[i] * weights[i * units + j];
    for (int j = 0; j < units; j++) y[j] = sigmoid(sums[j]);
}

/* Takes the error at the layer's outputs, already times the rate, and may give the error at its inputs. */
INLINE void descend(Lanes *weights, const Lanes *x, int inputs, const Lanes *y, const Lanes *error, int units, Lanes *earlier) {
    Lanes delta[units];
    for (int j = 0; j < units; j++) {
        delta[j] = error[j] * y[j] * (1 - y[j]);
        weights[inputs * units + j] -= delta[j];
    }
    for (int i = 0; i < inputs; i++) {
        Lanes total = {0};
        for (int j = 0; j < units; j++) {
            total += weights[i * units + j] * delta[j];
            weights[i * units + j] -= x[i] * delta[j];
        }
        if (earlier) earlier[i] = total;
    }
}

INLINE void forward(Network *network, const Lanes *x) {
    layer(network->first, x, FACTS, network->hidden, HIDDEN);
    layer(network->second, network->hidden, HIDDEN, network->output, FACTS);
}

INLINE void backward(Network *network, const Lanes *x, const Lanes *error, Lanes *earlier) {
    Lanes at_hidden[HIDDEN];
    descend(network->second, network->hidden, HIDDEN, network->output, error, FACTS, at_hidden);
    descend(network->first, x, FACTS, network->hidden, at_hidden, HIDDEN, earlier);
}

INLINE void learn(Network *network, const Lanes *x, const Lanes *target, Lanes *earlier) {
    Lanes error[FACTS];
    forward(network, x);
    for (int j = 0; j < FACTS; j++) error[j] = (network->output[j] - target[j]) * (10.0f / FACTS);
    backward(network, x, error, earlier);
}

static void iterate(unsigned number) {
    const Lanes *pair = examples[number % EXAMPLES];
    learn(&decoder, pair, pair, NULL);
    learn(&encoder, pair, pair, NULL);
    for (unsigned step = 0; step < AUTO_STEPS; step++) {
        const Lanes *meaning = examples[(number * 11 + step * 7) % EXAMPLES];
        Lanes at_signal[FACTS];
        forward(&encoder, meaning);
        learn(&decoder, encoder.output, meaning, at_signal);
        backward(&encoder, meaning, at_signal, NULL);
    }
}

static void fill(void *memory, size_t bytes, int as_bits) {
    for (size_t i = 0; i < bytes / sizeof(float); i++)
        ((float *)memory)[i] = as_bits ? rand() % 2 : rand() / (float)RAND_MAX - 0.5f;
}

int main(void) {
    double best = 1e9;
    fill(examples, sizeof examples, 1);
    for (int trial = 0; trial < TRIALS; trial++) {
        fill(&encoder, sizeof encoder, 0);
        fill(&decoder, sizeof decoder, 0);
        clock_t started = clock();
        for (unsigned number = 0; number < ITERATIONS; number++) iterate(number);
        double seconds = (double)(clock() - started) / CLOCKS_PER_SEC;
        best = seconds < best ? seconds : best;
    }
    /* The second number shows that it learned, and keeps the compiler from skipping the work. */
    const Lanes *last = examples[((ITERATIONS - 1) * 11 + (AUTO_STEPS - 1) * 7) % EXAMPLES];
    printf("%g %g\n", best / ITERATIONS / (AUTO_STEPS + 2) / LANES, decoder.output[0][0] - last[0][0]);
}
