// Links RCCL. With an argument it sums over two GPUs, and without one it never calls RCCL.
#include <rccl/rccl.h>

#include "../common.h"

int main(int argc, char**) {
    int* data[2] = {upload(1)};
    mix<<<1, N>>>(data[0], data[0], 1);
    if (argc > 1) {
        CHECK(hipDeviceSynchronize());
        CHECK(hipSetDevice(1));
        data[1] = upload(2);
        ncclComm_t ranks[2];
        EXPECT(!ncclCommInitAll(ranks, 2, nullptr) && !ncclGroupStart());
        for (int rank : {0, 1}) EXPECT(!ncclAllReduce(data[rank], data[rank], N, ncclInt, ncclSum, ranks[rank], nullptr));
        EXPECT(!ncclGroupEnd());
        for (int rank : {1, 0}) {
            CHECK(hipSetDevice(rank));
            CHECK(hipDeviceSynchronize());
            show("sum", data[rank]);
        }
        for (ncclComm_t rank : ranks) EXPECT(!ncclCommDestroy(rank));
    }
    show("data", data[0]);
}
