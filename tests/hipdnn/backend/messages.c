// Errors and the log.
#include <stdio.h>

#include "backend.h"

static _Thread_local char last_error[HIPDNN_ERROR_STRING_MAX_LENGTH];
static hipdnnSeverity_t global_level = HIPDNN_SEV_OFF;
static struct {
    void (*callback)(void* data, hipdnnSeverity_t severity, const char* message);
    hipdnnSeverity_t level;
    void* data;
} listener;

static void tell(hipdnnSeverity_t severity, const char* message) {
    if (listener.callback && severity >= global_level && severity >= listener.level) listener.callback(listener.data, severity, message);
}

hipdnnStatus_t fail(hipdnnStatus_t status, const char* message) {
    snprintf(last_error, sizeof last_error, "%s", message);
    tell(HIPDNN_SEV_ERROR, message);
    return status;
}

const char* hipdnnGetErrorString(hipdnnStatus_t status) {
#define NAME(name) [name] = #name,
    static const char* const names[] = {EACH_hipdnnStatus_t(NAME)};
    return status < COUNT(names) ? names[status] : "HIPDNN_STATUS_UNKNOWN";
}

void hipdnnPeekLastErrorString_ext(char* message, size_t capacity) {
    if (message) snprintf(message, capacity, "%s", last_error);
}

void hipdnnGetLastErrorString(char* message, size_t capacity) {
    if (message) snprintf(message, capacity, "%s", last_error);
    *last_error = 0;
}

void hipdnnLoggingCallback_ext(hipdnnSeverity_t severity, const char* message) {
    if (message) tell(severity, message);
}

hipdnnStatus_t hipdnnSetUserLogCallback_ext(void* callback, hipdnnSeverity_t level, hipdnnLogCallbackMode_t mode, void* data) {
    REQUIRE(callback && data && mode <= HIPDNN_LOG_CALLBACK_ASYNC, BAD_PARAM);
    listener.callback = level == HIPDNN_SEV_OFF ? NULL : callback;
    listener.level = level;
    listener.data = data;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnBackendSetGlobalLogLevel_ext(hipdnnSeverity_t level) {
    REQUIRE(level <= HIPDNN_SEV_OFF, BAD_PARAM);
    global_level = level;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnBackendGetGlobalLogLevel_ext(hipdnnSeverity_t* level) {
    REQUIRE(level, BAD_PARAM_NULL_POINTER);
    *level = global_level;
    return HIPDNN_STATUS_SUCCESS;
}
