// Each warp multiplies with mma.sync, from operands that stay in its registers.

#include "operands.cuh"

struct Engine {
    typedef float Sums[32];

    // By groups of 8 rows and of 8 numbers along a row.
    u32 a[4][4], b[4][4];

    __device__ Engine(const Operands &operands) {
        const u32 row = threadIdx.x % 32 / 4, k = threadIdx.x % 4 * 2;
#pragma unroll 1
        for (u32 index = 0; index < 16; index++) {
            const u32 own_row = index / 4 * 8 + row, own_k = index % 4 * 8 + k;
            shared[index * THREADS + threadIdx.x] = operands.pair(A, own_row, own_k);
            shared[(16 + index) * THREADS + threadIdx.x] = operands.pair(B, threadIdx.x / 32 * ORDER + own_row, own_k);
        }
#pragma unroll
        for (u32 index = 0; index < 16; index++) {
            a[index / 4][index % 4] = shared[index * THREADS + threadIdx.x];
            b[index / 4][index % 4] = shared[(16 + index) * THREADS + threadIdx.x];
        }
    }

    // Adds to a tile of 16 x 8 sums.
    __device__ void add(float *sums, int rows, int columns, int k) const {
#if __CUDA_ARCH__ >= 800
        if (k % 2) return;
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                     : "r"(a[rows][k]), "r"(a[rows + 1][k]), "r"(a[rows][k + 1]), "r"(a[rows + 1][k + 1]),
                       "r"(b[columns][k]), "r"(b[columns][k + 1]));
#else
        asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                     : "r"(a[rows][k]), "r"(a[rows + 1][k]), "r"(b[columns][k]));
#endif
    }

    __device__ void multiply(Sums &sums, u32 rounds_left) const {
        start_sums(sums, rounds_left);
#pragma unroll 1
        for (int repeat = 0; repeat < REPEATS; repeat++) {
#pragma unroll
            for (int step = 0; step < 32; step++) add(sums + step % 8 * 4, step % 2 * 2, step % 8 / 2, step / 8);
        }
    }
};

#include "load.cuh"
