// One child is forked before HIP starts, and launches kernels that its parent registered. Another is a new program.
// checked: 768
#include <sys/wait.h>

#include "common.h"

void work(int seed) {
    int* data = upload(seed);
    mix<<<1, N>>>(data, data, seed);
    show("data", data);
    fflush(stdout);
}

int main(int argc, char** argv) {
    for (int child = 0; argc == 1 && child < 2; child++) {
        if (fork() == 0) {
            if (child == 1) execl(argv[0], argv[0], "again", nullptr);
            work(7);
            _exit(0);
        }
        int status;
        EXPECT(wait(&status) > 0 && status == 0);
    }
    work(argc);
}
