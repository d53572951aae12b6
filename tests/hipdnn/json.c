// Graphs in hipDNN's JSON form. The reader takes only the spacing and order that the writer gives.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "graph.h"

// Each pattern serves both printf and scanf, which spell only a string differently.
#define PRINTED "%s"
#define SCANNED "%31[^\"]"
#define GRAPH(TEXT) "{\"name\":\"" TEXT "\",\"io_data_type\":\"float\",\"tensors\":["
#define TENSOR(TEXT)                                                                                  \
    "{\"uid\":%ld,\"name\":\"" TEXT "\",\"data_type\":\"float\",\"dims\":[%ld,%ld,%ld,%ld],"           \
    "\"strides\":[%ld,%ld,%ld,%ld],\"virtual\":" TEXT "\"is_runtime_pass_by_value\":"
#define CONVOLUTION_NODE(TEXT)                                                                        \
    "{\"name\":\"" TEXT "\",\"type\":\"ConvolutionFwdAttributes\","                                    \
    "\"inputs\":{\"x_tensor_uid\":%ld,\"w_tensor_uid\":%ld},\"outputs\":{\"y_tensor_uid\":%ld},"       \
    "\"parameters\":{\"pre_padding\":[%ld,%ld],\"post_padding\":[%ld,%ld],\"stride\":[%ld,%ld],"       \
    "\"dilation\":[%ld,%ld],\"conv_mode\":\"CROSS_CORRELATION\"}}"
#define POINTWISE_NODE(TEXT)                                                                          \
    "{\"name\":\"" TEXT "\",\"type\":\"PointwiseAttributes\",\"outputs\":{\"out_0_tensor_uid\":%ld},"  \
    "\"inputs\":{\"operation\":\"" TEXT "\",\"in_0_tensor_uid\":%ld,\"in_1_tensor_uid\":"

static const char* const MODES[] = {
    [HIPDNN_POINTWISE_ADD] = "add", [HIPDNN_POINTWISE_MUL] = "mul", [HIPDNN_POINTWISE_RELU_FWD] = "relu_fwd"};

void write_json(const struct graph* graph, struct blob* blob) {
    FILE* out = fmemopen(blob->bytes, MAX_BLOB, "w");
    fprintf(out, GRAPH(PRINTED), graph->name);
    for (const struct tensor* t = graph->tensors; t < graph->tensors + graph->tensor_count; t++) {
        if (t > graph->tensors) fputc(',', out);
        fprintf(out, TENSOR(PRINTED) "%s}", t->uid, t->name, t->dims[0], t->dims[1], t->dims[2], t->dims[3], t->strides[0],
                t->strides[1], t->strides[2], t->strides[3], t->is_virtual ? "true," : "false,", t->by_value ? "true" : "false");
    }
    fputs("],\"nodes\":[", out);
    for (const struct node* n = graph->nodes; n < graph->nodes + graph->node_count; n++) {
        if (n > graph->nodes) fputc(',', out);
        if (n->kind == CONVOLUTION) {
            fprintf(out, CONVOLUTION_NODE(PRINTED), n->name, n->inputs[0], n->inputs[1], n->output, n->padding[0], n->padding[1],
                    n->padding[0], n->padding[1], n->stride[0], n->stride[1], n->dilation[0], n->dilation[1]);
        } else {
            fprintf(out, POINTWISE_NODE(PRINTED), n->name, n->output, MODES[n->mode], n->inputs[0]);
            n->inputs[1] == NO_TENSOR ? fputs("null}}", out) : fprintf(out, "%ld}}", n->inputs[1]);
        }
    }
    fputs("]}", out);
    // The size counts the NUL.
    blob->size = ftell(out) + 1;
    fclose(out);
}

// Moves past the pattern, and the comma after it, if all of it matches.
#define TAKE(text, pattern, ...)                             \
    ({                                                       \
        int length = 0;                                      \
        sscanf(text, pattern "%n", __VA_ARGS__, &length);    \
        if (length) text += length + (text[length] == ','); \
        length > 0;                                          \
    })

static bool take_tensor(const char** text, struct tensor* t) {
    char is_virtual[MAX_NAME] = "", by_value[MAX_NAME] = "";
    bool taken = TAKE((*text), TENSOR(SCANNED) "%5[a-z]}", &t->uid, t->name, &t->dims[0], &t->dims[1], &t->dims[2], &t->dims[3],
                      &t->strides[0], &t->strides[1], &t->strides[2], &t->strides[3], is_virtual, by_value);
    t->is_virtual = *is_virtual == 't';
    t->by_value = *by_value == 't';
    return taken;
}

static bool take_node(const char** text, struct node* n) {
    n->kind = CONVOLUTION;
    if (TAKE((*text), CONVOLUTION_NODE(SCANNED), n->name, &n->inputs[0], &n->inputs[1], &n->output, &n->padding[0], &n->padding[1],
             &n->padding[0], &n->padding[1], &n->stride[0], &n->stride[1], &n->dilation[0], &n->dilation[1]))
        return true;
    n->kind = POINTWISE;
    char mode[MAX_NAME], second[MAX_NAME];
    if (!TAKE((*text), POINTWISE_NODE(SCANNED) "%31[^}]}}", n->name, &n->output, mode, &n->inputs[0], second)) return false;
    n->inputs[1] = strcmp(second, "null") ? atol(second) : NO_TENSOR;
    for (size_t i = 0; i < COUNT(MODES); i++)
        if (MODES[i] && !strcmp(MODES[i], mode)) n->mode = i;
    return true;
}

bool read_json(const char* unterminated, size_t size, struct graph* graph) {
    const char* text = strndupa(unterminated, size < MAX_BLOB ? size : MAX_BLOB);
    char key[MAX_NAME];
    memset(graph, 0, sizeof *graph);
    if (!TAKE(text, GRAPH(SCANNED), graph->name)) return false;
    while (graph->tensor_count < MAX_TENSORS && take_tensor(&text, &graph->tensors[graph->tensor_count])) graph->tensor_count++;
    if (!TAKE(text, "],\"" SCANNED "\":[", key)) return false;
    while (graph->node_count < MAX_NODES && take_node(&text, &graph->nodes[graph->node_count])) graph->node_count++;
    return !strcmp(text, "]}") && graph->node_count;
}
