// The matrices that the engines of load.cuh multiply.

constexpr int PAIRS = 4;
#include "chunk.cuh"

enum Matrix : u64 { A, B };

struct Operands {
    u64 seed;
    // Small integers, whose product the host knows, in place of nearly Gaussian numbers.
    u64 exact;

    // `row` is a row of A, or a column of B.
    __device__ float at(Matrix matrix, u32 row, u32 k) const {
        const u64 bits = mix(seed + (matrix << 32 | row << 16 | k));
        if (exact) return int(u32(bits) % 91) - 45;
        const u32 low = bits, high = bits >> 32;
        return (int((low & 0xffff) + (low >> 16) + (high & 0xffff) + (high >> 16)) - 131070) * (1.0f / 37837);
    }

#if __CUDA_ARCH__ >= 700
    // Two neighbours, in BF16 where the GPU has it and else in FP16.
    __device__ u32 pair(Matrix matrix, u32 row, u32 k) const {
        u32 pair;
#if __CUDA_ARCH__ >= 800
        asm("cvt.rn.bf16x2.f32 %0, %2, %1;"
#else
        asm("{ .reg .f16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2; mov.b32 %0, {low, high}; }"
#endif
            : "=r"(pair)
            : "f"(at(matrix, row, k)), "f"(at(matrix, row, k + 1)));
        return pair;
    }
#endif
};

extern __shared__ __align__(1024) u32 shared[];

// In the engines whose warps work alone, each takes 32 rows of A and its own 32 columns of B, both
// this long.
constexpr int ORDER = 32;
constexpr int COLUMNS = THREADS / 32 * ORDER;
// How often a tensor core adds the product up before the sums are hashed.
constexpr int REPEATS = 16;

template <int COUNT> __device__ inline void start_sums(float (&sums)[COUNT], u32 rounds_left) {
#pragma unroll
    for (int index = 0; index < COUNT; index++) sums[index] = rounds_left % 256;
}
