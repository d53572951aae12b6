// Gives PyTorch's CPU build a caching allocator over pinned memory, and kernels for custom operators.
#include <c10/core/CPUAllocator.h>

#include <map>
#include <vector>

#include "../common.h"

namespace {
constexpr size_t POOL = 1 << 20, STEP = 512;
char* pool;
size_t used;
auto& sizes = *new std::map<void*, size_t>;
auto& cached = *new std::map<size_t, std::vector<void*>>;

struct Caching : c10::Allocator {
    c10::DataPtr allocate(size_t size) override {
        size = (size + STEP - 1) / STEP * STEP;
        if (size == 0) return {nullptr, c10::DeviceType::CPU};
        std::vector<void*>& blocks = cached[size];
        if (blocks.empty()) {
            TORCH_CHECK_WITH(OutOfMemoryError, used + size <= POOL, "the pool is full");
            sizes[blocks.emplace_back(pool + used)] = size;
            used += size;
        }
        void* block = blocks.back();
        blocks.pop_back();
        return {block, block, [](void* freed) { cached[sizes[freed]].push_back(freed); }, c10::DeviceType::CPU};
    }

    void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }
};
}  // namespace

__global__ void twice(float* out, const float* in) { out[threadIdx.x] = 2 * in[threadIdx.x]; }

extern "C" void use_pool() {
    CHECK(hipHostMalloc(&pool, POOL));
    c10::SetCPUAllocator(new Caching, 255);
}

extern "C" void launch_twice(float* out, const float* in, int count) {
    twice<<<1, count>>>(out, in);
    CHECK(hipDeviceSynchronize());
}
