// Graphs in hipDNN's FlatBuffers schema. The numbers below are the slots of its tables.
#include <assert.h>
#include <string.h>

#include "graph.h"

enum { SCHEMA_FLOAT = 1, SCHEMA_CROSS_CORRELATION = 2 };

// Offsets point forwards, so a parent is written first, and linked to each child once that has a place.
static size_t reserve(struct blob* blob, size_t size) {
    size_t start = (blob->size + 7) & ~7ul;
    assert(start + size <= MAX_BLOB);
    memset(blob->bytes + blob->size, 0, start + size - blob->size);
    blob->size = start + size;
    return start;
}

static void store(struct blob* blob, size_t at, int64_t value, size_t size) { memcpy(blob->bytes + at, &value, size); }

struct table {
    struct blob* blob;
    size_t vtable, start;
};

static struct table add_table(struct blob* blob, size_t slots) {
    struct table table = {blob, reserve(blob, 4 + 2 * slots), 0};
    table.start = reserve(blob, 8 + 8 * slots);
    store(blob, table.vtable, 4 + 2 * slots, 2);
    store(blob, table.vtable + 2, 8 + 8 * slots, 2);
    store(blob, table.start, table.start - table.vtable, 4);
    return table;
}

static size_t use_slot(struct table table, size_t slot) {
    store(table.blob, table.vtable + 4 + 2 * slot, 8 + 8 * slot, 2);
    return table.start + 8 + 8 * slot;
}

// A value that equals the default is left out, as flatc's code does.
static void put_number(struct table table, size_t slot, int64_t value, int64_t absent) {
    if (value != absent) store(table.blob, use_slot(table, slot), value, 8);
}

static void link_to(struct blob* blob, size_t from, size_t target) { store(blob, from, target - from, 4); }

static size_t put_vector(struct table table, size_t slot, const void* elements, size_t count, size_t size) {
    // The spare byte ends a string.
    size_t first = reserve(table.blob, 8 + count * size + 1) + 8;
    store(table.blob, first - 4, count, 4);
    if (elements) memcpy(table.blob->bytes + first, elements, count * size);
    link_to(table.blob, use_slot(table, slot), first - 4);
    return first;
}

static void put_text(struct table table, size_t slot, const char* text) { put_vector(table, slot, text, strlen(text), 1); }

static struct table add_root(struct blob* blob, size_t slots) {
    blob->size = 0;
    reserve(blob, 8);
    struct table root = add_table(blob, slots);
    link_to(blob, 0, root.start);
    return root;
}

static size_t add_tensor(struct blob* blob, const struct tensor* tensor) {
    struct table table = add_table(blob, 9);
    put_number(table, 0, tensor->uid, 0);
    put_text(table, 1, tensor->name);
    put_number(table, 2, SCHEMA_FLOAT, 0);
    put_vector(table, 3, tensor->strides, RANK, 8);
    put_vector(table, 4, tensor->dims, RANK, 8);
    put_number(table, 5, tensor->is_virtual, 0);
    put_number(table, 8, tensor->by_value, 0);
    return table.start;
}

static size_t add_attributes(struct blob* blob, const struct node* node) {
    struct table table = add_table(blob, node->kind == CONVOLUTION ? 8 : 9);
    if (node->kind == CONVOLUTION) {
        put_number(table, 0, node->inputs[0], 0);
        put_number(table, 1, node->inputs[1], 0);
        put_number(table, 2, node->output, 0);
        const int64_t* vectors[] = {node->padding, node->padding, node->stride, node->dilation};
        for (size_t i = 0; i < COUNT(vectors); i++) put_vector(table, 3 + i, vectors[i], SPATIAL_RANK, 8);
        put_number(table, 7, SCHEMA_CROSS_CORRELATION, 0);
    } else {
        put_number(table, 0, node->mode, 0);
        put_number(table, 5, node->inputs[0], 0);
        put_number(table, 6, node->inputs[1], NO_TENSOR);
        put_number(table, 8, node->output, 0);
    }
    return table.start;
}

static size_t add_node(struct blob* blob, const struct node* node, enum node_layout layout) {
    size_t tag = layout == EARLY_NODES ? 1 : 2;
    struct table table = add_table(blob, tag + 2);
    put_text(table, 0, node->name);
    if (layout == CURRENT_NODES) put_number(table, 1, SCHEMA_FLOAT, 0);
    put_number(table, tag, node->kind, 0);
    link_to(blob, use_slot(table, tag + 1), add_attributes(blob, node));
    return table.start;
}

void write_flatbuffer(const struct graph* graph, enum node_layout layout, struct blob* blob) {
    struct table root = add_root(blob, 6);
    put_text(root, 0, graph->name);
    for (size_t slot = 1; slot <= 3; slot++) put_number(root, slot, SCHEMA_FLOAT, 0);
    size_t tensors = put_vector(root, 4, NULL, graph->tensor_count, 4);
    size_t nodes = put_vector(root, 5, NULL, graph->node_count, 4);
    for (size_t i = 0; i < graph->tensor_count; i++) link_to(blob, tensors + 4 * i, add_tensor(blob, &graph->tensors[i]));
    for (size_t i = 0; i < graph->node_count; i++) link_to(blob, nodes + 4 * i, add_node(blob, &graph->nodes[i], layout));
}

void write_container(const struct blob* graph, const struct blob* plan, struct blob* container) {
    struct table root = add_root(container, 2);
    memcpy(container->bytes + 4, "HDGP", 4);
    put_vector(root, 0, graph->bytes, graph->size, 1);
    if (plan->size) put_vector(root, 1, plan->bytes, plan->size, 1);
}

struct reader {
    const uint8_t* bytes;
    size_t size;
    bool bad;
};

static int64_t load(struct reader* reader, size_t at, size_t size) {
    int64_t value = 0;
    if (at > reader->size || size > reader->size - at) reader->bad = true;
    else memcpy(&value, reader->bytes + at, size);
    return value;
}

static size_t follow(struct reader* reader, size_t at) { return at + load(reader, at, 4); }

// Where the slot's value is, or 0.
static size_t field(struct reader* reader, size_t table, size_t slot) {
    size_t vtable = table - (int32_t)load(reader, table, 4);
    size_t offset = 4 + 2 * slot < (size_t)load(reader, vtable, 2) ? load(reader, vtable + 4 + 2 * slot, 2) : 0;
    return offset ? table + offset : 0;
}

static int64_t get_number(struct reader* reader, size_t table, size_t slot, size_t size, int64_t absent) {
    size_t at = field(reader, table, slot);
    return at ? load(reader, at, size) : absent;
}

// Where the first element is.
static size_t get_vector(struct reader* reader, size_t table, size_t slot, size_t capacity, size_t* count) {
    size_t at = field(reader, table, slot);
    *count = at ? load(reader, follow(reader, at), 4) : 0;
    if (*count > capacity) reader->bad = true, *count = 0;
    return at ? follow(reader, at) + 4 : 0;
}

static size_t get_bytes(struct reader* reader, size_t table, size_t slot, void* bytes, size_t capacity) {
    size_t count, first = get_vector(reader, table, slot, capacity, &count);
    for (size_t i = 0; i < count; i++) ((uint8_t*)bytes)[i] = load(reader, first + i, 1);
    return count;
}

static void get_numbers(struct reader* reader, size_t table, size_t slot, int64_t* numbers, size_t expected) {
    size_t count, first = get_vector(reader, table, slot, expected, &count);
    reader->bad |= count != expected;
    for (size_t i = 0; i < count; i++) numbers[i] = load(reader, first + 8 * i, 8);
}

static void read_tensor(struct reader* reader, size_t table, struct tensor* tensor) {
    tensor->uid = get_number(reader, table, 0, 8, 0);
    get_bytes(reader, table, 1, tensor->name, MAX_NAME - 1);
    reader->bad |= get_number(reader, table, 2, 1, 0) != SCHEMA_FLOAT;
    get_numbers(reader, table, 3, tensor->strides, RANK);
    get_numbers(reader, table, 4, tensor->dims, RANK);
    tensor->is_virtual = get_number(reader, table, 5, 1, 0);
    tensor->by_value = get_number(reader, table, 8, 1, 0);
}

static void read_node(struct reader* reader, size_t table, struct node* node) {
    size_t tag = field(reader, table, 3) ? 2 : 1;
    get_bytes(reader, table, 0, node->name, MAX_NAME - 1);
    node->kind = get_number(reader, table, tag, 1, 0);
    size_t attributes = follow(reader, field(reader, table, tag + 1));
    if (node->kind == CONVOLUTION) {
        node->inputs[0] = get_number(reader, attributes, 0, 8, 0);
        node->inputs[1] = get_number(reader, attributes, 1, 8, 0);
        node->output = get_number(reader, attributes, 2, 8, 0);
        get_numbers(reader, attributes, 3, node->padding, SPATIAL_RANK);
        get_numbers(reader, attributes, 5, node->stride, SPATIAL_RANK);
        get_numbers(reader, attributes, 6, node->dilation, SPATIAL_RANK);
    } else {
        reader->bad |= node->kind != POINTWISE;
        node->mode = get_number(reader, attributes, 0, 1, 0);
        node->inputs[0] = get_number(reader, attributes, 5, 8, 0);
        node->inputs[1] = get_number(reader, attributes, 6, 8, NO_TENSOR);
        node->output = get_number(reader, attributes, 8, 8, 0);
    }
}

bool read_container(const uint8_t* bytes, size_t size, struct blob* graph, struct blob* plan) {
    if (size < 8 || memcmp(bytes + 4, "HDGP", 4)) return false;
    struct reader reader = {bytes, size, false};
    graph->size = get_bytes(&reader, follow(&reader, 0), 0, graph->bytes, MAX_BLOB);
    plan->size = get_bytes(&reader, follow(&reader, 0), 1, plan->bytes, MAX_BLOB);
    return !reader.bad;
}

bool read_flatbuffer(const uint8_t* bytes, size_t size, struct graph* graph) {
    struct blob inner, plan;
    if (read_container(bytes, size, &inner, &plan)) return read_flatbuffer(inner.bytes, inner.size, graph);
    struct reader reader = {bytes, size, false};
    size_t root = follow(&reader, 0);
    memset(graph, 0, sizeof *graph);
    get_bytes(&reader, root, 0, graph->name, MAX_NAME - 1);
    size_t tensors = get_vector(&reader, root, 4, MAX_TENSORS, &graph->tensor_count);
    size_t nodes = get_vector(&reader, root, 5, MAX_NODES, &graph->node_count);
    for (size_t i = 0; i < graph->tensor_count; i++) read_tensor(&reader, follow(&reader, tensors + 4 * i), &graph->tensors[i]);
    for (size_t i = 0; i < graph->node_count; i++) read_node(&reader, follow(&reader, nodes + 4 * i), &graph->nodes[i]);
    return !reader.bad && graph->node_count;
}
