// Handles, the plugin that they load, and what a program can ask about its engines.
#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend.h"

#define PLUGIN_FILE "libmiopen_plugin.so"
#define VERSION "1.0.0"

const struct plugin* plugin;
static char plugin_path[PATH_MAX], extra_folder[PATH_MAX];
static bool only_extra_folder;
static int live_handles;

static bool load_from(const char* folder) {
    if (snprintf(plugin_path, sizeof plugin_path, "%s/" PLUGIN_FILE, folder) >= PATH_MAX) return false;
    // As in hipDNN 7.2. The plugin and its MIOpen then bind past anything that was preloaded.
    void* library = dlopen(plugin_path, RTLD_NOW | RTLD_DEEPBIND);
    return library && (plugin = dlsym(library, "stand_in_plugin"));
}

static bool load_plugin(void) {
    if (*extra_folder && load_from(extra_folder)) return true;
    if (only_extra_folder) return false;
    if (getenv("HIPDNN_PLUGIN_DIR")) return load_from(getenv("HIPDNN_PLUGIN_DIR"));
    Dl_info backend;
    char folder[PATH_MAX];
    dladdr(load_plugin, &backend);
    snprintf(folder, sizeof folder, "%s/hipdnn_plugins/engines", dirname(strdupa(backend.dli_fname)));
    return load_from(folder);
}

hipdnnStatus_t hipdnnCreate(hipdnnHandle_t* handle) {
    REQUIRE(handle, BAD_PARAM_NULL_POINTER);
    REQUIRE(plugin || load_plugin(), PLUGIN_ERROR);
    struct session* session = plugin->open();
    REQUIRE(session, PLUGIN_ERROR);
    *handle = calloc(1, sizeof **handle);
    (*handle)->session = session;
    live_handles++;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnDestroy(hipdnnHandle_t handle) {
    REQUIRE(handle, BAD_PARAM_NULL_POINTER);
    plugin->close(handle->session);
    free(handle);
    live_handles--;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnSetStream(hipdnnHandle_t handle, hipStream_t stream) {
    REQUIRE(handle, BAD_PARAM_NULL_POINTER);
    REQUIRE(plugin->set_stream(handle->session, stream), PLUGIN_ERROR);
    handle->stream = stream;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnGetStream(hipdnnHandle_t handle, hipStream_t* stream) {
    REQUIRE(handle && stream, BAD_PARAM_NULL_POINTER);
    *stream = handle->stream;
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t check_paths(size_t count, const char* const* paths) {
    REQUIRE(paths || !count, BAD_PARAM_NULL_POINTER);
    for (size_t i = 0; i < count; i++) REQUIRE(paths[i], BAD_PARAM_NULL_POINTER);
    REQUIRE(!live_handles, NOT_SUPPORTED);
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnSetEnginePluginPaths_ext(size_t count, const char* const* paths, hipdnnPluginLoadingMode_ext_t mode) {
    PASS_ON(check_paths(count, paths));
    snprintf(extra_folder, sizeof extra_folder, "%s", count ? paths[count - 1] : "");
    only_extra_folder = mode == HIPDNN_PLUGIN_LOADING_ABSOLUTE;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnSetHeuristicPluginPaths_ext(size_t count, const char* const* paths, hipdnnPluginLoadingMode_ext_t mode) {
    REQUIRE(mode <= HIPDNN_PLUGIN_LOADING_ABSOLUTE, BAD_PARAM);
    return check_paths(count, paths);
}

hipdnnStatus_t hipdnnSetPluginUnloadMode_ext(hipdnnPluginUnloadingMode_ext_t mode) {
    REQUIRE(mode <= HIPDNN_PLUGIN_UNLOAD_EAGER, BAD_PARAM);
    return HIPDNN_STATUS_SUCCESS;
}

// A null buffer asks for the length.
static hipdnnStatus_t give_text(const char* text, char* buffer, size_t* length) {
    REQUIRE(length, BAD_PARAM_NULL_POINTER);
    if (buffer) snprintf(buffer, *length, "%s", text);
    else *length = strlen(text) + 1;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnGetLoadedEnginePluginPaths_ext(hipdnnHandle_t handle, size_t* count, char** paths, size_t* length) {
    REQUIRE(handle && count, BAD_PARAM_NULL_POINTER);
    REQUIRE(!paths || (*count && paths[0]), BAD_PARAM);
    *count = 1;
    return give_text(plugin_path, paths ? paths[0] : NULL, length);
}

const char* engine_name(int64_t id) {
    struct engine engines[MAX_ENGINES];
    for (size_t i = plugin->list_engines(engines); i--;)
        if (engines[i].id == id) return engines[i].name;
    return NULL;
}

hipdnnStatus_t hipdnnGetEngineCount_ext(hipdnnHandle_t handle, size_t* count) {
    REQUIRE(handle && count, BAD_PARAM_NULL_POINTER);
    *count = plugin->list_engines((struct engine[MAX_ENGINES]){0});
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnGetEngineInfo_ext(hipdnnHandle_t handle, size_t index, int64_t* id, char* name, size_t* name_length,
                                       char* plugin_name, size_t* plugin_name_length, char* version, size_t* version_length,
                                       char* type, size_t* type_length) {
    struct engine engines[MAX_ENGINES];
    REQUIRE(handle, BAD_PARAM_NULL_POINTER);
    REQUIRE(index < plugin->list_engines(engines), BAD_PARAM);
    if (id) *id = engines[index].id;
    PASS_ON(give_text(engines[index].name, name, name_length));
    PASS_ON(give_text("miopen_plugin", plugin_name, plugin_name_length));
    PASS_ON(give_text(VERSION, version, version_length));
    return give_text("HIPDNN_PLUGIN_TYPE_ENGINE", type, type_length);
}

hipdnnStatus_t hipdnnGetEngineIdByName_ext(hipdnnHandle_t handle, const char* name, int64_t* id) {
    struct engine engines[MAX_ENGINES];
    REQUIRE(handle && name && id, BAD_PARAM_NULL_POINTER);
    for (size_t i = plugin->list_engines(engines); i--;) {
        if (strcmp(engines[i].name, name)) continue;
        *id = engines[i].id;
        return HIPDNN_STATUS_SUCCESS;
    }
    return fail(HIPDNN_STATUS_NOT_SUPPORTED, "no engine has this name");
}

hipdnnStatus_t hipdnnGetEngineNameById_ext(hipdnnHandle_t handle, int64_t id, char* name, size_t* length) {
    REQUIRE(handle, BAD_PARAM_NULL_POINTER);
    REQUIRE(engine_name(id), NOT_SUPPORTED);
    return give_text(engine_name(id), name, length);
}

hipdnnStatus_t hipdnnGetHeuristicPolicyCount_ext(hipdnnHandle_t handle, size_t* count) {
    REQUIRE(handle && count, BAD_PARAM_NULL_POINTER);
    *count = 1;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnGetHeuristicPolicyInfo_ext(hipdnnHandle_t handle, size_t index, int64_t* id, char* name, size_t* name_length,
                                                char* plugin_name, size_t* plugin_name_length, char* version, size_t* version_length,
                                                char* api_version, size_t* api_version_length) {
    REQUIRE(handle, BAD_PARAM_NULL_POINTER);
    REQUIRE(index == 0, BAD_PARAM);
    if (id) *id = 1;
    PASS_ON(give_text("StaticOrdering", name, name_length));
    PASS_ON(give_text("built_in", plugin_name, plugin_name_length));
    PASS_ON(give_text(VERSION, version, version_length));
    return give_text(VERSION, api_version, api_version_length);
}

// There is no autotune cache, which hipDNN reports in this way too.
hipdnnStatus_t hipdnnBackendWriteEngineRankingResults_ext(hipdnnHandle_t handle, hipdnnBackendDescriptor_t graph, const int64_t* ids,
                                                          size_t count, hipdnnAutotuneCacheWriteOutcome_ext_t* outcome) {
    REQUIRE(handle && graph && (ids || !count), BAD_PARAM_NULL_POINTER);
    if (outcome) *outcome = count ? HIPDNN_AUTOTUNE_CACHE_WRITE_DECLINED_DISABLED : HIPDNN_AUTOTUNE_CACHE_WRITE_DECLINED_NO_ENGINES;
    return HIPDNN_STATUS_SUCCESS;
}

const char* hipdnnVersionString_ext(void) { return VERSION; }

hipdnnStatus_t hipdnnGetVersion_ext(const char** version) {
    REQUIRE(version, BAD_PARAM_NULL_POINTER);
    *version = VERSION;
    return HIPDNN_STATUS_SUCCESS;
}
