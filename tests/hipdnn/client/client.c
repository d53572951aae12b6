// A program that uses hipDNN's backend. Each argument names a case, and they run in turn on one handle.
#include <string.h>

#include "client.h"

hipdnnHandle_t handle;

static void by_heuristics(struct graph graph, enum workspace workspace) {
    run(&graph, plan_of(config_by_heuristics(from_descriptors(&graph))), workspace);
}

static void by_id(int64_t engine) {
    struct graph graph = convolution_and_relu();
    run(&graph, plan_of(config_by_id(from_descriptors(&graph), engine)), ENOUGH_WORKSPACE);
}

static void serialized(struct graph graph, enum node_layout layout) {
    struct blob blob;
    write_flatbuffer(&graph, layout, &blob);
    run(&graph, plan_of(config_by_heuristics(from_bytes(&blob))), ENOUGH_WORKSPACE);
}

static void json(void) {
    struct graph graph = convolution_and_relu();
    struct blob blob;
    write_json(&graph, &blob);
    run(&graph, plan_of(config_by_heuristics(from_json(&blob))), ENOUGH_WORKSPACE);
}

// Asks for the size, and then for the bytes.
#define FETCH(function, blob, type, ...)                  \
    CHECK(function(__VA_ARGS__, 0, &(blob).size, NULL)); \
    EXPECT((blob).size <= MAX_BLOB);                      \
    CHECK(function(__VA_ARGS__, (blob).size, &(blob).size, (type*)(blob).bytes))

static void saved_plan(void) {
    struct graph graph = convolution_and_relu();
    descriptor plan = plan_of(config_by_heuristics(from_descriptors(&graph)));
    struct blob blob;
    FETCH(hipdnnBackendGetSerializedExecutionPlan_ext, blob, uint8_t, plan);
    DESTROY(plan);
    CHECK(hipdnnBackendCreateAndDeserializeExecutionPlan_ext(handle, &plan, blob.bytes, blob.size));
    run(&graph, plan, ENOUGH_WORKSPACE);
}

static void count_message(void* count, hipdnnSeverity_t severity, const char* message) {
    *(int*)count += severity >= HIPDNN_SEV_WARN && *message;
}

static void tour_of_settings(void) {
    const char *version, *folders[] = {"/no/plugins/here", "/nor/here"};
    CHECK(hipdnnGetVersion_ext(&version));
    EXPECT(!strcmp(version, hipdnnVersionString_ext()));
    CHECK(hipdnnSetEnginePluginPaths_ext(COUNT(folders), folders, HIPDNN_PLUGIN_LOADING_ADDITIVE));
    CHECK(hipdnnSetHeuristicPluginPaths_ext(1, folders, HIPDNN_PLUGIN_LOADING_ADDITIVE));
    CHECK(hipdnnSetPluginUnloadMode_ext(HIPDNN_PLUGIN_UNLOAD_LAZY));
}

static void tour_of_messages(void) {
    int messages = 0;
    hipdnnSeverity_t level;
    char peeked[64], taken[64];
    CHECK(hipdnnSetUserLogCallback_ext(count_message, HIPDNN_SEV_WARN, HIPDNN_LOG_CALLBACK_SYNC, &messages));
    CHECK(hipdnnBackendSetGlobalLogLevel_ext(HIPDNN_SEV_WARN));
    CHECK(hipdnnBackendGetGlobalLogLevel_ext(&level));
    hipdnnLoggingCallback_ext(level, "on tour");
    // Refused, because a handle is alive.
    hipdnnStatus_t refused = hipdnnSetEnginePluginPaths_ext(0, NULL, HIPDNN_PLUGIN_LOADING_ADDITIVE);
    EXPECT(!strcmp(hipdnnGetErrorString(refused), "HIPDNN_STATUS_NOT_SUPPORTED") && messages == 2);
    hipdnnPeekLastErrorString_ext(peeked, sizeof peeked);
    hipdnnGetLastErrorString(taken, sizeof taken);
    EXPECT(*taken && !strcmp(peeked, taken));
    hipdnnPeekLastErrorString_ext(peeked, sizeof peeked);
    EXPECT(!*peeked);
    CHECK(hipdnnSetUserLogCallback_ext(count_message, HIPDNN_SEV_OFF, HIPDNN_LOG_CALLBACK_SYNC, &messages));
}

static void tour_of_engines(void) {
    size_t count, lengths[4];
    char texts[4][64];
    int64_t id, same_id;
    CHECK(hipdnnGetLoadedEnginePluginPaths_ext(handle, &count, NULL, lengths));
    char path[lengths[0]], *paths[] = {path};
    CHECK(hipdnnGetLoadedEnginePluginPaths_ext(handle, &count, paths, lengths));
    EXPECT(count == 1 && strstr(path, "hipdnn_plugins/engines/"));
#define LENGTHS NULL, &lengths[0], NULL, &lengths[1], NULL, &lengths[2], NULL, &lengths[3]
#define TEXTS texts[0], &lengths[0], texts[1], &lengths[1], texts[2], &lengths[2], texts[3], &lengths[3]
    CHECK(hipdnnGetEngineCount_ext(handle, &count));
    for (size_t i = 0; i < count; i++) {
        CHECK(hipdnnGetEngineInfo_ext(handle, i, NULL, LENGTHS));
        CHECK(hipdnnGetEngineInfo_ext(handle, i, &id, TEXTS));
        CHECK(hipdnnGetEngineIdByName_ext(handle, texts[0], &same_id));
        CHECK(hipdnnGetEngineNameById_ext(handle, id, texts[1], lengths));
        EXPECT(id == same_id && !strcmp(texts[0], texts[1]));
        printf("engine %ld is %s\n", id, texts[0]);
    }
    CHECK(hipdnnGetHeuristicPolicyCount_ext(handle, &count));
    CHECK(hipdnnGetHeuristicPolicyInfo_ext(handle, count - 1, NULL, LENGTHS));
    CHECK(hipdnnGetHeuristicPolicyInfo_ext(handle, count - 1, &id, TEXTS));
}

// What a descriptor gives out is the caller's to destroy, and is still there after the descriptors that set it are gone.
static void tour_of_getters(descriptor graph) {
    descriptor operation, tensor;
    int64_t count, dims[2];
    char name[MAX_NAME];
    GET(graph, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 1, &count, &operation);
    GET(operation, OPERATION_CONVOLUTION_FORWARD_W, BACKEND_DESCRIPTOR, 1, NULL, &tensor);
    DESTROY(operation);
    GET(tensor, TENSOR_DIMENSIONS, INT64, COUNT(dims), &count, dims);
    EXPECT(count == RANK && dims[1] == 4);
    GET(tensor, TENSOR_NAME_EXT, CHAR, sizeof name, &count, name);
    EXPECT(count == 2 && !strcmp(name, "w"));
    DESTROY(tensor);
}

// Takes one graph through every form that it can have.
static void tour_of_forms(void) {
    struct graph graph = convolution_and_relu();
    struct blob blob;
    int32_t contents;
    hipdnnAutotuneCacheWriteOutcome_ext_t outcome;
    descriptor built = from_descriptors(&graph);
    tour_of_getters(built);
    FETCH(hipdnnBackendGetSerializedJsonGraph_ext, blob, char, built);
    descriptor parsed = from_json(&blob);
    FETCH(hipdnnBackendGetSerializedBinaryGraph_ext, blob, uint8_t, parsed);
    DESTROY(parsed);
    descriptor plan = plan_of(config_by_heuristics(from_bytes(&blob)));
    CHECK(hipdnnBackendWriteEngineRankingResults_ext(handle, built, (int64_t[]){STAGED_ENGINE, DIRECT_ENGINE}, 2, &outcome));
    FETCH(hipdnnBackendGetSerializedBinaryGraphAndPlan_ext, blob, uint8_t, built, plan);
    DESTROY(built);
    DESTROY(plan);
    CHECK(hipdnnBackendGetSerializedBinaryContents_ext(blob.bytes, blob.size, &contents));
    EXPECT(contents == (HIPDNN_SERIALIZED_CONTENT_GRAPH | HIPDNN_SERIALIZED_CONTENT_EXECUTION_PLAN));
    DESTROY(from_bytes(&blob));
    CHECK(hipdnnBackendCreateAndDeserializeExecutionPlan_ext(handle, &plan, blob.bytes, blob.size));
    run(&graph, plan, ENOUGH_WORKSPACE);
}

static void run_case(const char* name) {
#define CASE(text) (!strcmp(name, text))
    if CASE("descriptors") by_heuristics(convolution_and_relu(), ENOUGH_WORKSPACE);
    else if CASE("serialized") serialized(convolution_and_relu(), CURRENT_NODES);
    else if CASE("early-serialized") serialized(convolution_and_relu(), EARLY_NODES);
    else if CASE("json") json();
    else if CASE("direct") by_id(DIRECT_ENGINE);
    else if CASE("staged") by_id(STAGED_ENGINE);
    else if CASE("plan") saved_plan();
    else if CASE("scalar") by_heuristics(scaled_convolution(), ENOUGH_WORKSPACE);
    else if CASE("serialized-scalar") serialized(scaled_convolution(), CURRENT_NODES);
    else if CASE("residual") by_heuristics(residual_block(), ENOUGH_WORKSPACE);
    else if CASE("null-workspace") by_heuristics(convolution_and_relu(), NULL_WORKSPACE);
    else if CASE("short-workspace") by_heuristics(convolution_and_relu(), SHORT_WORKSPACE);
    else if CASE("tour") tour_of_messages(), tour_of_engines(), tour_of_forms(), saved_plan();
    else fprintf(stderr, "no case is named %s\n", name), exit(2);
}

int main(int argc, char** argv) {
    hipStream_t stream;
    for (int i = 1; i < argc; i++)
        if (!strcmp(argv[i], "tour")) tour_of_settings();
    CHECK(hipdnnCreate(&handle));
    CHECK(hipStreamCreate(&stream));
    CHECK(hipdnnSetStream(handle, stream));
    for (int i = 1; i < argc; i++) run_case(argv[i]);
    CHECK(hipdnnDestroy(handle));
    CHECK(hipStreamDestroy(stream));
}
