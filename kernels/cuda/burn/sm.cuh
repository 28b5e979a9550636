// One chain for each unit of an SM. Every step feeds the unit's result back into the thread's
// state, so one wrong bit changes the whole signature. Every block computes the same signatures.
// src/burn/signature.rs is the host's version of these chains.

#include "common.cuh"

enum { INTEGER, FP32, FP64, REGISTERS, SHARED_MEMORY, SHUFFLE, ATOMICS, SPECIAL, TENSOR, UNITS };

constexpr int SHORT_CHAIN = 8;
constexpr int LONG_CHAIN = 64;
constexpr int LIVE_REGISTERS = 40;
constexpr u32 ODD = 0x2c1b3c6d;

struct Record {
    // One more than the SM's number, so that zero means that the block never ran.
    u64 sm;
    u64 signatures[UNITS];
};

struct Signatures {
    Record *records;
    u64 blocks, seed, shared_words;
    // Bits to flip in one result of one unit of one SM, for the self-test.
    u64 upset_sm, upset_unit, upset_bits;
};

extern __shared__ u32 shared[];

__device__ inline u64 join(u32 high, u32 low) { return u64(high) << 32 | low; }
__device__ inline u64 rotate(u64 x, int bits) { return x << bits | x >> (64 - bits); }

// Any sign and mantissa, and a size from 1/8 to 2.
__device__ inline float to_float(u32 bits) { return __uint_as_float(bits & 0x81ffffff | 0x3e000000); }
__device__ inline double to_double(u64 bits) {
    return __longlong_as_double(bits & 0x803fffffffffffffull | 0x3fc0000000000000ull);
}

__device__ inline u64 integer(u64 state) {
    const u32 low = state, high = state >> 32;
    const u32 counts = __popc(low) << 8 | __clz(high);
    return __umul64hi(state, rotate(state, 29)) + join(__brev(low), high / (low >> 16 | 1)) + counts;
}

__device__ inline u64 fp32(u64 state) {
    const float a = to_float(state), b = to_float(state >> 32), c = to_float(state >> 16);
    return join(__float_as_uint(__fmaf_rn(a, b, c)), __float_as_uint(__fadd_rn(__fmul_rn(a, c), b)));
}

__device__ inline u64 fp64(u64 state) {
    const double a = to_double(state), b = to_double(rotate(state, 21)), c = to_double(rotate(state, 42));
    return __double_as_longlong(__fma_rn(a, b, c)) ^
           rotate(__double_as_longlong(__dadd_rn(__dmul_rn(a, c), b)), 32);
}

__device__ inline u64 registers(u64 state) {
    u32 values[LIVE_REGISTERS];
#pragma unroll
    for (int index = 0; index < LIVE_REGISTERS; index++) {
        values[index] = u32(state) + index * u32(state >> 32);
    }
    // A real loop keeps them all alive at once.
#pragma unroll 1
    for (int round = 0; round < 4; round++) {
#pragma unroll
        for (int index = 0; index < LIVE_REGISTERS; index++) {
            values[index] = values[index] * ODD + (values[(index + 1) % LIVE_REGISTERS] >> 7);
        }
    }
    u64 result = 0;
#pragma unroll
    for (int index = 0; index < LIVE_REGISTERS; index++) result = result * ODD + values[index];
    return result;
}

// Every word is written by one thread and read by another.
__device__ inline u64 shared_memory(u64 state, u32 words) {
#pragma unroll 1
    for (u32 index = threadIdx.x; index < words; index += blockDim.x) {
        shared[index] = (state * (2 * index + 1)) >> 32;
    }
    __syncthreads();
    u64 result = 0;
#pragma unroll 1
    for (u32 index = threadIdx.x; index < words; index += blockDim.x) {
        result = result * ODD + shared[words - 1 - index];
    }
    __syncthreads();
    return result;
}

__device__ inline u64 shuffle(u64 state) {
    const u32 low = state, high = state >> 32;
    return join(__shfl_sync(~0u, high, low % 32), __shfl_xor_sync(~0u, low, 21)) +
           __ballot_sync(~0u, high & 1);
}

__device__ inline u64 atomics(u64 state) {
    const u32 low = state, high = state >> 32, lane = threadIdx.x % 32;
    if (threadIdx.x < 32) shared[lane] = shared[32 + lane] = shared[64 + lane] = 0;
    __syncthreads();
    atomicAdd(&shared[low % 32], high);
    atomicXor(&shared[32 + high % 32], low);
    atomicMax(&shared[64 + low / 32 % 32], high);
    __syncthreads();
    const u64 result = join(shared[lane], shared[32 + lane]) + shared[64 + lane];
    __syncthreads();
    return result;
}

#define APPROXIMATE(function)                                                                     \
    asm(function ".approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));                                   \
    result = result * ODD + __float_as_uint(y)

__device__ inline u64 special(u64 state) {
    const float x = fabsf(to_float(state));
    float y;
    u64 result = 0;
    APPROXIMATE("ex2");
    APPROXIMATE("lg2");
    APPROXIMATE("sin");
    APPROXIMATE("cos");
    APPROXIMATE("rsqrt");
    APPROXIMATE("rcp");
    return result;
}

#if __CUDA_ARCH__ >= 700
__device__ inline u64 tensor(u64 state) {
    Fragment a, b;
    float sums[8];
#pragma unroll
    for (int index = 0; index < 8; index++) {
        const u64 bits = rotate(state, 7 * index + 1);
        a.pairs[index] = u32(bits) & 0x8fff8fff | 0x30003000;
        b.pairs[index] = u32(bits >> 32) & 0x8fff8fff | 0x30003000;
        sums[index] = to_float(bits >> 16);
    }
    tensor_multiply_add(sums, a, b);
    u64 result = 0;
#pragma unroll
    for (int index = 0; index < 8; index++) result = result * ODD + __float_as_uint(sums[index]);
    return result;
}
#endif

template <typename Operation>
__device__ inline void chain(const Signatures &job, int unit, int steps, Operation operation) {
    u64 upset = threadIdx.x == 0 && unit == job.upset_unit && sm_id() == job.upset_sm ? job.upset_bits : 0;
    u64 state = mix(job.seed + join(unit, threadIdx.x));
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        state = mix(state + (operation(state) ^ upset));
        upset = 0;
    }
    atomicAdd(&job.records[blockIdx.x].signatures[unit], state);
}

extern "C" __global__ void __launch_bounds__(1024, 1) signatures(const Signatures job) {
    chain(job, INTEGER, LONG_CHAIN, integer);
    chain(job, FP32, LONG_CHAIN, fp32);
    chain(job, FP64, LONG_CHAIN, fp64);
    chain(job, REGISTERS, SHORT_CHAIN, registers);
    chain(job, SHARED_MEMORY, SHORT_CHAIN, [&](u64 state) { return shared_memory(state, job.shared_words); });
    chain(job, SHUFFLE, LONG_CHAIN, shuffle);
    chain(job, ATOMICS, SHORT_CHAIN, atomics);
    chain(job, SPECIAL, LONG_CHAIN, special);
#if __CUDA_ARCH__ >= 700
    chain(job, TENSOR, LONG_CHAIN, tensor);
#endif
    if (threadIdx.x == 0) job.records[blockIdx.x].sm = sm_id() + 1;
}
