// One rank of a job, as Open MPI's variables say: job ID-FILE PLOT. Kernels run between the collectives, so that each
// result depends on what came before.
#include <rccl/rccl.h>

#include <string>
#include <vector>

#include "../common.h"

#define RCCL(call) EXPECT((call) == ncclSuccess)

int rank, size;
ncclComm_t world;
hipStream_t stream;
int *mine, *all, *other;

// Rank 0 leaves the id in a file.
ncclUniqueId shared_id(const std::string& path) {
    ncclUniqueId id;
    FILE* file;
    if (rank == 0) {
        RCCL(ncclGetUniqueId(&id));
        EXPECT((file = fopen((path + ".new").c_str(), "w")) && fwrite(&id, sizeof id, 1, file) && !fclose(file));
        EXPECT(!rename((path + ".new").c_str(), path.c_str()));
    }
    while (!(file = fopen(path.c_str(), "r"))) usleep(10000);
    EXPECT(fread(&id, sizeof id, 1, file) && !fclose(file));
    return id;
}

void stir(int* to, const int* from) { mix<<<1, N, 0, stream>>>(to, from, rank); }

void sum(ncclComm_t comm = world) {
    stir(mine, mine);
    RCCL(ncclAllReduce(mine, mine, N, ncclInt, ncclSum, comm, stream));
}

void report(const char* label) {
    CHECK(hipStreamSynchronize(stream));
    show(label, mine);
}

void pass_around() {
    RCCL(ncclGroupStart());
    RCCL(ncclSend(mine, N, ncclInt, (rank + 1) % size, world, stream));
    RCCL(ncclRecv(other, N, ncclInt, (rank + size - 1) % size, world, stream));
    RCCL(ncclGroupEnd());
    stir(mine, other);
}

void every_collective() {
    int last = size - 1;
    RCCL(ncclBroadcast(mine, other, N, ncclInt, last, world, stream));
    stir(mine, other);
    RCCL(ncclBcast(mine, N, ncclInt, 0, world, stream));
    stir(mine, mine);
    RCCL(ncclReduce(mine, rank == last ? mine : nullptr, N, ncclInt, ncclMax, last, world, stream));
    RCCL(ncclAllGather(mine, all, N, ncclInt, world, stream));
    stir(all, all + last * N);
    RCCL(ncclReduceScatter(all, mine, N, ncclInt, ncclSum, world, stream));
    RCCL(ncclGather(mine, all, N, ncclInt, 0, world, stream));
    stir(all, all + last * N);
    RCCL(ncclScatter(all, mine, N, ncclInt, 0, world, stream));
    RCCL(ncclAllToAll(all, other, N, ncclInt, world, stream));
    stir(all, other + last * N);
    // Rank i sends i + j + 1 numbers to rank j.
    std::vector<size_t> counts, places;
    for (int peer = 0; peer < size; peer++) counts.push_back(rank + peer + 1), places.push_back(peer * N);
    RCCL(ncclAllToAllv(all, counts.data(), places.data(), other, counts.data(), places.data(), ncclInt, world, stream));
    stir(mine, other + last * N);
    pass_around();
    report("collectives");
}

void in_halves() {
    ncclComm_t half;
    RCCL(ncclCommSplit(world, rank / 2, -rank, &half, nullptr));
    sum(half);
    report("half");
    RCCL(ncclCommDestroy(half));
}

void in_a_graph() {
    hipGraph_t graph = capture(stream, [] { sum(), pass_around(); });
    // PyTorch counts the nodes of each graph that it captures.
    size_t nodes;
    CHECK(hipGraphGetNodes(graph, nullptr, &nodes));
    hipGraphExec_t step = instantiate(graph);
    for (int i = 0; i < 3; i++) CHECK(hipGraphLaunch(step, stream));
    report("graph");
    CHECK(hipGraphExecDestroy(step));
    CHECK(hipGraphDestroy(graph));
}

// It is more than the recorder copies at once.
void in_rccls_memory() {
    const size_t count = (5 << 17) + 3;
    int* large;
    RCCL(ncclMemAlloc((void**)&large, count * sizeof(int)));
    CHECK(hipMemsetAsync(large, rank + 1, count * sizeof(int), stream));
    stir(large + count - N, mine);
    RCCL(ncclBroadcast(large, large, count, ncclInt, 0, world, stream));
    stir(mine, large + count - N);
    report("large");
    RCCL(ncclMemFree(large));
}

// Rank 0 starts the profiler while its collective waits for peers, who join only after that.
void held_by_peers(const std::string& sign) {
    if (rank == 0) sum();
    (void)hipProfilerStart(), (void)hipGetLastError();
    stir(other, other);
    if (rank == 0) EXPECT(!fclose(fopen(sign.c_str(), "w")));
    while (access(sign.c_str(), F_OK)) usleep(10000);
    if (rank != 0) sum();
    for (int step = 0; step < 100; step++) sum(), report("step"), usleep(10000);
}

void finish(ncclResult_t result) {
    while (result == ncclInProgress) {
        usleep(10000);
        RCCL(ncclCommGetAsyncError(world, &result));
    }
    RCCL(result);
}

int without_blocking(ncclUniqueId id) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    finish(ncclCommInitRankConfig(&world, size, id, rank, &config));
    for (int i = 0; i < 3; i++) {
        stir(mine, mine);
        finish(ncclAllReduce(mine, mine, N, ncclInt, ncclSum, world, stream));
    }
    stir(mine, mine);
    report("sum");
    finish(ncclCommFinalize(world));
    RCCL(ncclCommDestroy(world));
    return 0;
}

int main(int argc, char** argv) {
    EXPECT(argc == 3 && setvbuf(stdout, nullptr, _IOLBF, 0) == 0);
    std::string plot = argv[2];
    rank = atoi(getenv("OMPI_COMM_WORLD_RANK")), size = atoi(getenv("OMPI_COMM_WORLD_SIZE"));
    CHECK(hipSetDevice(rank));
    stream = new_stream(), mine = upload(rank + 1), all = device_ints(size * N), other = device_ints(size * N);
    for (int peer = 0; peer < size; peer++) upload(peer, all + peer * N), upload(-peer, other + peer * N);
    if (plot == "unblocked") return without_blocking(shared_id(argv[1]));
    RCCL(ncclCommInitRank(&world, size, shared_id(argv[1]), rank));
    sum();
    report("sum");
    if (plot == "everything") {
        every_collective();
        in_halves();
        in_a_graph();
    } else if (plot == "large") {
        in_rccls_memory();
    } else if (plot == "held") {
        held_by_peers(argv[1] + std::string(".sign"));
    } else if (plot == "skip" || plot == "skip-late") {
        for (int step = 0; plot == "skip-late" && step < 100; step++) sum(), report("step"), usleep(10000);
        if (rank == size - 1) return 0;
        sum();
        // The test stops the job once every rank that is left has said this.
        puts("launched");
        report("never");
    }
    RCCL(ncclCommDestroy(world));
}
