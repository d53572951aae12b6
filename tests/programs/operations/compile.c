// Compiles one program that is right and one that is not, and asks for the log only if it is given an argument.
#include <hip/hiprtc.h>
#include <stdio.h>

static hiprtcResult compile(const char* source, int asks_for_log) {
    const char *header = "#define FACTOR 31337", *header_name = "factor.h", *options[] = {"-O1", "-DLIMIT=7"}, *lowered;
    hiprtcProgram program;
    size_t size;
    if (hiprtcCreateProgram(&program, source, "scale.hip", 1, &header, &header_name)) exit(1);
    if (hiprtcAddNameExpression(program, "scale<int>")) exit(1);
    hiprtcResult result = hiprtcCompileProgram(program, 2, options);
    if (!result && !hiprtcGetLoweredName(program, "scale<int>", &lowered)) puts(lowered);
    if (result && asks_for_log && !hiprtcGetProgramLogSize(program, &size)) {
        char* log = calloc(size + 1, 1);
        if (!hiprtcGetProgramLog(program, log)) printf("%s", log);
    }
    if (hiprtcDestroyProgram(&program)) exit(1);
    return result;
}

int main(int argc, char**) {
#define KERNEL(body) "#include \"factor.h\"\ntemplate <class T> __global__ void scale(T* secret_data) { " body " }"
    puts(hiprtcGetErrorString(compile(KERNEL("*secret_data *= FACTOR + LIMIT;"), argc > 1)));
    puts(hiprtcGetErrorString(compile(KERNEL("*secret_data *= factor;"), argc > 1)));
}
