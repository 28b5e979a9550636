// Loads the arithmetic units and the memory at once. While a chunk is on its way, every warp adds
// up the same product of two small integer matrices, which is exact and known to the host.

constexpr int PAIRS = 4;
#include "chunk.cuh"

constexpr int CHUNKS = 16;
constexpr int ORDER = 32;

struct PowerPass {
    Span span;
    // The memory holds this, and is left holding its inverse.
    Pattern expect;
    // The rows of A, then the columns of B.
    const float *operands;
    // Products for each chunk.
    u64 repeats;
    u64 signature;
    // Bits to flip in one sum, for the self-test.
    u64 upset;
    // One for the memory and one for the arithmetic.
    Tally *tallies;
};

// A thread's part of the 32 x 32 sums.
typedef float Sums[4][8];

#if __CUDA_ARCH__ >= 700

#define LOAD_FRAGMENT(matrix, fragment, address)                                                  \
    asm volatile("wmma.load." matrix ".m16n16k16.f16 {%0,%1,%2,%3,%4,%5,%6,%7}, [%8], 32;"        \
                 : "=r"(fragment.pairs[0]), "=r"(fragment.pairs[1]), "=r"(fragment.pairs[2]),     \
                   "=r"(fragment.pairs[3]), "=r"(fragment.pairs[4]), "=r"(fragment.pairs[5]),     \
                   "=r"(fragment.pairs[6]), "=r"(fragment.pairs[7])                               \
                 : "l"(address)                                                                   \
                 : "memory")

struct Multiplier {
    Fragment a[4], b[4];

    __device__ Multiplier(const float *operands) {
        __shared__ __align__(32) unsigned short halves[2 * ORDER * ORDER];
        for (int index = threadIdx.x; index < 2 * ORDER * ORDER; index += THREADS) {
            asm("cvt.rn.f16.f32 %0, %1;" : "=h"(halves[index]) : "f"(operands[index]));
        }
        __syncthreads();
#pragma unroll
        for (int tile = 0; tile < 4; tile++) {
            const unsigned short *corner = halves + tile / 2 * 16 * ORDER + tile % 2 * 16;
            LOAD_FRAGMENT("a.sync.aligned.row", a[tile], corner);
            LOAD_FRAGMENT("b.sync.aligned.col", b[tile], corner + ORDER * ORDER);
        }
    }

    __device__ void add_product(Sums &sums) const {
#pragma unroll
        for (int step = 0; step < 8; step++) {
            const int tile = step % 4, half = step / 4;
            tensor_multiply_add(sums[tile], a[tile / 2 * 2 + half], b[tile % 2 * 2 + half]);
        }
    }
};

#else

struct Multiplier {
    // Transposed, so that a thread's operands for one step lie side by side.
    const float *columns;

    __device__ Multiplier(const float *operands) {
        __shared__ __align__(16) float transposed[2 * ORDER * ORDER];
        for (int index = threadIdx.x; index < 2 * ORDER * ORDER; index += THREADS) {
            transposed[index % ORDER * 2 * ORDER + index / ORDER] = operands[index];
        }
        __syncthreads();
        columns = transposed;
    }

    __device__ void add_product(Sums &sums) const {
        const float *a = columns + threadIdx.x % 8 * 4;
        const float *b = columns + ORDER + threadIdx.x % 32 / 8 * 8;
#pragma unroll 4
        for (int k = 0; k < ORDER; k++, a += 2 * ORDER, b += 2 * ORDER) {
#pragma unroll
            for (int index = 0; index < 32; index++) {
                sums[index / 8][index % 8] += a[index / 8] * b[index % 8];
            }
        }
    }
};

#endif

// Independent of which thread holds which sum, since the tensor cores keep that to themselves.
__device__ inline u64 warp_signature(const Sums &sums) {
    u64 signature = 0;
#pragma unroll
    for (int index = 0; index < 32; index++) {
        // Adding zero turns -0 into +0.
        signature += mix(__float_as_uint(__fadd_rn(sums[index / 8][index % 8], 0.0f)));
    }
    for (int distance = 16; distance > 0; distance /= 2) {
        signature += __shfl_xor_sync(~0u, signature, distance);
    }
    return signature;
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) power_pass(const PowerPass pass) {
    const Multiplier multiplier(pass.operands);
    const u64 start = u64(blockIdx.x) * CHUNKS * CHUNK_WORDS;
    Sums sums = {};
#pragma unroll 1
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        const u64 first = start + chunk * CHUNK_WORDS + threadIdx.x * 2;
        Words found = {}, words;
        load(found, pass.span, first);
        __syncwarp();
#pragma unroll 1
        for (u32 repeat = 0; repeat < u32(pass.repeats); repeat++) multiplier.add_product(sums);
        generate(words, {RANDOM, pass.expect.key, pass.expect.invert}, pass.span.origin + first);
        if (verify(found, words, pass.span, first, &pass.tallies[0])) {
            for_each_word([&](int word) { words[word] = ~words[word]; });
            store(words, pass.span, first);
        }
    }
    count_words(&pass.tallies[0], pass.span, start, CHUNKS * CHUNK_WORDS);

    if (blockIdx.x == 0 && threadIdx.x == 0) {
        sums[0][0] = __uint_as_float(__float_as_uint(sums[0][0]) ^ u32(pass.upset));
    }
    const u64 signature = warp_signature(sums);
    if (threadIdx.x % 32 == 0) {
        atomicAdd(&pass.tallies[1].checked, 1ull);
        if (signature != pass.signature) report(&pass.tallies[1], 1, sm_id(), signature);
    }
}
