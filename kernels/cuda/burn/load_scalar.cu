// nvrtc: -arch=compute_50
// For a GPU with no tensor cores: each thread multiplies with FP32 operands from shared memory.

#include "operands.cuh"

struct Engine {
    typedef float Sums[32];
    static constexpr u32 ROWS = ORDER + COLUMNS;

    // Transposed, so that a thread's operands for one step lie side by side.
    __device__ Engine(const Operands &operands) {
#pragma unroll 1
        for (u32 word = threadIdx.x; word < ROWS * ORDER; word += THREADS) {
            const u32 row = word % ROWS;
            shared[word] = __float_as_uint(operands.at(row < ORDER ? A : B, row < ORDER ? row : row - ORDER, word / ROWS));
        }
        __syncthreads();
    }

    __device__ void multiply(Sums &sums, u32 rounds_left) const {
        const float *a = (const float *)shared + threadIdx.x % 8 * 4;
        const float *b = (const float *)shared + ORDER + threadIdx.x / 8 * 8;
        start_sums(sums, rounds_left);
#pragma unroll 4
        for (int k = 0; k < ORDER; k++, a += ROWS, b += ROWS) {
#pragma unroll
            for (int index = 0; index < 32; index++) sums[index] += a[index / 8] * b[index % 8];
        }
    }
};

#include "load.cuh"
