// One piece of work on buffers: as a stream's call, as a graph's node, and on the CPU's model of them.
#pragma once
#include <hip/hip_ext.h>

#include <cstring>
#include <vector>

#include "seeded.h"

// Only copies and host functions use the last two.
enum class Kind { device, pooled, mapped, managed, staging, registered };

struct Buffer {
    Kind kind;
    unsigned* at;
    // What it holds once all queued work has run.
    Words model;
    // The slot of the stream whose later work follows all uses of it, or HOST if they have finished.
    int owner;

    bool is_on_host() const { return kind >= Kind::mapped; }
    bool is_for_kernels() const { return kind <= Kind::managed; }
};

constexpr int HOST = -1;

// Running it twice, out of order or not at all gives another result.
__global__ void mix(unsigned* dst, const unsigned* src, unsigned salt) {
    dst[threadIdx.x] = dst[threadIdx.x] * 3 + src[threadIdx.x] + salt;
}

struct Operands {
    unsigned salt;
    unsigned* dst;
    const unsigned* src;
};

__global__ void mix_operands(Operands all) {
    all.dst[threadIdx.x] = all.dst[threadIdx.x] * 3 + all.src[threadIdx.x] + all.salt;
}

inline void stir(void* words) {
    for (int i = 0; i < WORDS; i++) ((unsigned*)words)[i] = ((unsigned*)words)[i] * 5 + i;
}

struct Work {
    enum { kernel, copy, fill, host_function } type;
    Buffer *dst, *src;
    unsigned salt;
    bool is_enabled = true;

    bool uses(const Buffer* buffer) const { return dst == buffer || src == buffer; }
    bool conflicts_with(const Work& other) const { return uses(other.dst) || uses(other.src); }

    void model() const {
        if (!is_enabled) return;
        if (type == host_function) return stir(dst->model.data());
        for (int i = 0; i < WORDS; i++) {
            unsigned& word = dst->model[i];
            word = type == kernel ? word * 3 + src->model[i] + salt
                   : type == copy ? src->model[i]
                                  : (salt & 0xff) * 0x01010101;
        }
    }

    // With `form` 0, a kernel is `mix`.
    void queue(hipStream_t stream, int form = 0) const {
        if (type == host_function) {
            CHECK(hipLaunchHostFunc(stream, stir, dst->at));
        } else if (type == fill) {
            CHECK(hipMemsetAsync(dst->at, salt & 0xff, BYTES, stream));
        } else if (type == copy && form == 1) {
            CHECK(hipMemcpy2DAsync(dst->at, 32, src->at, 32, 32, BYTES / 32, hipMemcpyDefault, stream));
        } else if (type == copy) {
            CHECK(hipMemcpyAsync(dst->at, src->at, BYTES, hipMemcpyDefault, stream));
        } else if (form == 1) {
            mix_operands<<<1, WORDS, 0, stream>>>({salt, dst->at, src->at});
        } else {
            CHECK(hipLaunchKernel((void*)mix, 1, WORDS, arguments().data(), 0, stream));
        }
    }

    std::array<void*, 3> arguments() const { return {&dst->at, &src->at, (void*)&salt}; }

    template <typename Use>
    void with_kernel_params(Use use) const {
        auto pointers = arguments();
        hipKernelNodeParams params = {dim3(WORDS), nullptr, (void*)mix, dim3(1), pointers.data(), 0};
        use(&params);
    }

    hipGraphNode_t add_to(hipGraph_t graph, const std::vector<hipGraphNode_t>& after) const {
        hipGraphNode_t node;
        if (type == kernel) {
            with_kernel_params([&](auto* p) { CHECK(hipGraphAddKernelNode(&node, graph, after.data(), after.size(), p)); });
        } else if (type == copy) {
            CHECK(hipGraphAddMemcpyNode1D(&node, graph, after.data(), after.size(), dst->at, src->at, BYTES, hipMemcpyDefault));
        } else if (type == fill) {
            hipMemsetParams params = {dst->at, 1, 1, BYTES, salt & 0xff, BYTES};
            CHECK(hipGraphAddMemsetNode(&node, graph, after.data(), after.size(), &params));
        } else {
            hipHostNodeParams params = {stir, dst->at};
            CHECK(hipGraphAddHostNode(&node, graph, after.data(), after.size(), &params));
        }
        return node;
    }
};
