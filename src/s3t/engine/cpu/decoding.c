// A Llama block for the few tokens of a decoding step, in one call. From Python, calling each kernel would take longer
// than running it.

#include <stdlib.h>
#include <string.h>

#include "products.h"

enum { HEAD = 64, HEAD_VECTORS = HEAD / 16, LORA_PANEL = 64 };

void linear(bf16 *out, const Term *main, const bf16 *bias, const Term *low_rank, const bf16 *mask, long rows, long columns);
void rms_norm(bf16 *out, const bf16 *x, const bf16 *weight, long count, long width, float epsilon);
void rotate(bf16 *out, const bf16 *x, const bf16 *cos, const bf16 *sin, long count, long width, float direction);
void swiglu(bf16 *out, const bf16 *gate, const bf16 *up, long count);

// The weight and LoRA's two factors are packed. Without LoRA the rank is 0, and otherwise it is even.
typedef struct { const __m512i *weight, *a, *b; const bf16 *bias; long inputs, outputs, rank; } Layer;
typedef struct { Layer q, k, v, o, gate, up, down; const bf16 *attention_norm, *mlp_norm; float epsilon, scale; } Block;

static void project(bf16 *out, const bf16 *x, const Layer *layer, long rows) {
    const long rank = layer->rank, padded_rank = (rank + LORA_PANEL - 1) / LORA_PANEL * LORA_PANEL;
    bf16 *low = malloc(rows * padded_rank * sizeof(bf16));
    const Term none = {0}, main = {(const uint32_t *)x, 0, layer->weight, 0, layer->inputs / 2};
    const Term down = {(const uint32_t *)x, 0, layer->a, 0, layer->inputs / 2}, up = {(const uint32_t *)low, 0, layer->b, 0, rank / 2};
    if (rank) linear(low, &down, 0, &none, 0, rows, padded_rank);
    for (long row = 1; row < rows; row++) memmove(low + row * rank, low + row * padded_rank, rank * sizeof(bf16));
    linear(out, &main, layer->bias, &up, 0, rows, layer->outputs);
    free(low);
}

// One head of one token. Only the slots that it sees are read, so unused ones and finished rows cost nothing.
static void attend(bf16 *out, const bf16 *query, const bf16 *keys, const bf16 *values, long stride, const long *seen,
                   long count, float scale) {
    float *scores = malloc((count + 16) * sizeof(float)), highest = -1e30f, total = 0;
    __m512 q[HEAD_VECTORS], sum[HEAD_VECTORS];
    EACH(v, HEAD_VECTORS) q[v] = load(query + 16 * v) * (scale * LOG2_E), sum[v] = ZERO;
    for (long i = 0; i < count; i++) {
        __m512 dot = ZERO;
        EACH(v, HEAD_VECTORS) dot += q[v] * load(keys + seen[i] * stride + 16 * v);
        scores[i] = _mm512_reduce_add_ps(dot);
        highest = scores[i] > highest ? scores[i] : highest;
    }
    memset(scores + count, 0, 16 * sizeof(float));
    for (long i = 0; i < count; i += 16) _mm512_storeu_ps(scores + i, exp2_of(_mm512_loadu_ps(scores + i) - highest));
    for (long i = 0; i < count; i++) {
        total += scores[i];
        EACH(v, HEAD_VECTORS) sum[v] += scores[i] * load(values + seen[i] * stride + 16 * v);
    }
    EACH(v, HEAD_VECTORS) store(out + 16 * v, sum[v] / (total + 1e-30f));
    free(scores);
}

static void add(bf16 *out, const bf16 *left, const bf16 *right, long count) {
    for (long i = 0; i < count; i += 16) store(out + i, load(left + i) + load(right + i));
}

// The tokens' keys and values go into their `slots`. Token t sees the slots from seen[starts[t]] up to seen[starts[t + 1]].
void decode_block(bf16 *out, const bf16 *hidden, const Block *block, const bf16 *cos, const bf16 *sin, bf16 *keys,
                  bf16 *values, const long *slots, const long *seen, const long *starts, long rows) {
    const long width = block->q.inputs, q_width = block->q.outputs, kv_width = block->k.outputs, mlp_width = block->up.outputs;
    const long widest = rows * (width + q_width + mlp_width);
    bf16 *x = malloc(3 * widest * sizeof(bf16)), *y = x + widest, *z = y + widest;

    rms_norm(x, hidden, block->attention_norm, rows * width, width, block->epsilon);
    project(y, x, &block->k, rows);
    rotate(y, y, cos, sin, rows * kv_width, kv_width, 1);
    project(z, x, &block->v, rows);
    for (long row = 0; row < rows; row++) {
        memcpy(keys + slots[row] * kv_width, y + row * kv_width, kv_width * sizeof(bf16));
        memcpy(values + slots[row] * kv_width, z + row * kv_width, kv_width * sizeof(bf16));
    }
    project(y, x, &block->q, rows);
    rotate(y, y, cos, sin, rows * q_width, q_width, 1);

#pragma omp parallel for collapse(2) schedule(guided)
    for (long row = 0; row < rows; row++)
        for (long head = 0; head < q_width / HEAD; head++) {
            const long at = row * q_width + head * HEAD, kv_at = head / (q_width / kv_width) * HEAD;
            attend(z + at, y + at, keys + kv_at, values + kv_at, kv_width, seen + starts[row], starts[row + 1] - starts[row], block->scale);
        }
    project(x, z, &block->o, rows);
    add(out, hidden, x, rows * width);

    rms_norm(x, out, block->mlp_norm, rows * width, width, block->epsilon);
    project(y, x, &block->gate, rows);
    project(z, x, &block->up, rows);
    swiglu(y, y, z, rows * mlp_width);
    project(x, y, &block->down, rows);
    add(out, out, x, rows * width);
    free(x);
}
