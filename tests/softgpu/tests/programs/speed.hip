// The benchmark's work.
#include "check.h"

#include <algorithm>
#include <chrono>

constexpr int SIZE = 512, TILE = 16;

extern "C" __global__ void plain_product(const float *a, const float *b, float *c, int size) {
    int row = blockIdx.y * TILE + threadIdx.y, column = blockIdx.x * TILE + threadIdx.x;
    float sum = 0;
    for (int k = 0; k < size; k++) sum += a[row * size + k] * b[k * size + column];
    c[row * size + column] = sum;
}

extern "C" __global__ void tiled_product(const float *a, const float *b, float *c, int size) {
    __shared__ float tile_a[TILE][TILE], tile_b[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float sum = 0;
    for (int start = 0; start < size; start += TILE) {
        tile_a[y][x] = a[row * size + start + x];
        tile_b[y][x] = b[(start + y) * size + column];
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += tile_a[y][k] * tile_b[k][x];
        __syncthreads();
    }
    c[row * size + column] = sum;
}

CASE(products) {
    std::vector<float> a(SIZE * SIZE), expected(SIZE * SIZE);
    for (float &value : a) value = rand() % 9 - 4;
    for (int i = 0; i < SIZE; i++)
        for (int k = 0; k < SIZE; k++)
            for (int j = 0; j < SIZE; j++) expected[i * SIZE + j] += a[i * SIZE + k] * a[k * SIZE + j];
    for (auto product : {plain_product, tiled_product}) {
        float *factor = upload(a), *result = on_device<float>(a.size());
        product<<<dim3(SIZE / TILE, SIZE / TILE), dim3(TILE, TILE)>>>(factor, factor, result, SIZE);
        EXPECT(download(result, a.size()) == expected);
    }
}

// Prints the median nanoseconds of a launch.
CASE(launches) {
    int *value = on_device<int>(1);
    std::vector<double> batches(200);
    for (double &nanoseconds : batches) {
        auto start = std::chrono::steady_clock::now();
        for (int i = 0; i < 1000; i++) add<<<1, 1>>>(value, 1);
        finish();
        nanoseconds = (std::chrono::steady_clock::now() - start).count() / 1000.;
    }
    std::sort(batches.begin(), batches.end());
    printf("%.0f", batches[batches.size() / 2]);
}
