// With no kernel, HIP first uses its event thread as it shuts down. That thread is slow here, as on a busy machine.
#define _GNU_SOURCE
#define __HIP_PLATFORM_AMD__
#include <dlfcn.h>
#include <hip/hip_runtime_api.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

static atomic_bool has_returned;

int pthread_mutex_unlock(void* mutex) {
    static int (*unlock)(void*);
    if (!unlock) unlock = dlsym(RTLD_NEXT, "pthread_mutex_unlock");
    int status = unlock(mutex);
    if (has_returned && gettid() != getpid()) usleep(1000);
    return status;
}

// The last that HIP does, after its devices have gone.
int hsa_shut_down(void) { return usleep(300000); }

int main(void) {
    int sent = 7, back = 0;
    void* device;
    if (hipMalloc(&device, sizeof sent) || hipMemcpy(device, &sent, sizeof sent, hipMemcpyHostToDevice) ||
        hipMemcpy(&back, device, sizeof back, hipMemcpyDeviceToHost))
        return 3;
    printf("%d\n", back);
    has_returned = 1;
}
