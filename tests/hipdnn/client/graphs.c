// The client's graphs, and their results on the CPU. A tensor's uid is its index, and the last one is the output.
#include <string.h>

#include "client.h"

enum { CHANNELS = 4, SIDE = 8 };

static int64_t add_tensor(struct graph* graph, const char* name, int64_t n, int64_t c, int64_t side) {
    struct tensor* tensor = &graph->tensors[graph->tensor_count];
    *tensor = (struct tensor){.uid = graph->tensor_count, .dims = {n, c, side, side}, .strides = {c * side * side, side * side, side, 1}};
    strcpy(tensor->name, name);
    return graph->tensor_count++;
}

static int64_t add_node(struct graph* graph, struct node node, const char* output) {
    node.output = add_tensor(graph, output, 1, CHANNELS, SIDE);
    graph->tensors[node.output].is_virtual = strcmp(output, "y");
    graph->nodes[graph->node_count++] = node;
    return node.output;
}

static int64_t add_pointwise(struct graph* graph, const char* name, hipdnnPointwiseMode_t mode, int64_t a, int64_t b, const char* output) {
    struct node node = {.kind = POINTWISE, .mode = mode, .inputs = {a, b}};
    strcpy(node.name, name);
    return add_node(graph, node, output);
}

// Begins the graph with its input, whose uid is 0.
static int64_t add_convolution(struct graph* graph) {
    int64_t x = add_tensor(graph, "x", 1, CHANNELS, SIDE), w = add_tensor(graph, "w", CHANNELS, CHANNELS, 3);
    struct node node = {"conv", CONVOLUTION, {x, w}, .padding = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}};
    return add_node(graph, node, "features");
}

struct graph convolution_and_relu(void) {
    struct graph graph = {.name = "conv_relu"};
    add_pointwise(&graph, "relu", HIPDNN_POINTWISE_RELU_FWD, add_convolution(&graph), NO_TENSOR, "y");
    return graph;
}

struct graph scaled_convolution(void) {
    struct graph graph = {.name = "scaled_conv"};
    int64_t features = add_convolution(&graph), factor = add_tensor(&graph, "factor", 1, 1, 1);
    graph.tensors[factor].by_value = true;
    add_pointwise(&graph, "scale", HIPDNN_POINTWISE_MUL, features, factor, "y");
    return graph;
}

struct graph residual_block(void) {
    struct graph graph = {.name = "residual_block"};
    int64_t features = add_convolution(&graph), bias = add_tensor(&graph, "bias", 1, CHANNELS, 1);
    int64_t biased = add_pointwise(&graph, "add_bias", HIPDNN_POINTWISE_ADD, features, bias, "biased");
    int64_t active = add_pointwise(&graph, "relu", HIPDNN_POINTWISE_RELU_FWD, biased, NO_TENSOR, "active");
    add_pointwise(&graph, "skip", HIPDNN_POINTWISE_ADD, active, 0, "y");
    return graph;
}

static float convolved(const float* x, const float* w, int channel, int row, int column) {
    float sum = 0;
    for (int c = 0; c < CHANNELS; c++)
        for (int r = row - 1; r <= row + 1; r++)
            for (int s = column - 1; s <= column + 1; s++)
                if (r >= 0 && r < SIDE && s >= 0 && s < SIDE)
                    sum += x[(c * SIDE + r) * SIDE + s] * w[((channel * CHANNELS + c) * 3 + r - row + 1) * 3 + s - column + 1];
    return sum;
}

void compute_on_cpu(const struct graph* graph, float* values[MAX_TENSORS]) {
    const int count = CHANNELS * SIDE * SIDE;
    for (const struct node* node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        const float* a = values[node->inputs[0]];
        for (int i = 0; i < count; i++) {
            float* result = &values[node->output][i];
            if (node->kind == CONVOLUTION) {
                *result = convolved(a, values[node->inputs[1]], i / (SIDE * SIDE), i / SIDE % SIDE, i % SIDE);
            } else if (node->mode == HIPDNN_POINTWISE_RELU_FWD) {
                *result = a[i] > 0 ? a[i] : 0;
            } else {
                float b = values[node->inputs[1]][i * elements_of(&graph->tensors[node->inputs[1]]) / count];
                *result = node->mode == HIPDNN_POINTWISE_ADD ? a[i] + b : a[i] * b;
            }
        }
    }
}
