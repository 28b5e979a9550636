// nvrtc: -arch=compute_70
// Each warp multiplies with wmma, which hides the odd layout of Volta's mma.sync.

#include "operands.cuh"

// One thread's part of a 16 x 16 matrix of halves.
struct Fragment {
    u32 pairs[8];
};

#define EIGHT(kind, array)                                                                         \
    kind(array[0]), kind(array[1]), kind(array[2]), kind(array[3]), kind(array[4]), kind(array[5]), \
        kind(array[6]), kind(array[7])
#define LOAD_FRAGMENT(matrix, fragment, address)                                                   \
    asm volatile("wmma.load." matrix ".m16n16k16.f16 {%0,%1,%2,%3,%4,%5,%6,%7}, [%8], 32;"         \
                 : EIGHT("=r", fragment.pairs)                                                     \
                 : "l"(address)                                                                    \
                 : "memory")

struct Engine {
    typedef float Sums[32];

    Fragment a[4], b[4];

    __device__ Engine(const Operands &operands) {
        constexpr u32 ROW_WORDS = ORDER / 2;
#pragma unroll 1
        for (u32 word = threadIdx.x; word < (ORDER + COLUMNS) * ROW_WORDS; word += THREADS) {
            const u32 row = word / ROW_WORDS;
            shared[word] = operands.pair(row < ORDER ? A : B, row < ORDER ? row : row - ORDER, word % ROW_WORDS * 2);
        }
        __syncthreads();
#pragma unroll
        for (int tile = 0; tile < 4; tile++) {
            const u32 *corner = shared + tile / 2 * 16 * ROW_WORDS + tile % 2 * 8;
            LOAD_FRAGMENT("a.sync.aligned.row", a[tile], corner);
            LOAD_FRAGMENT("b.sync.aligned.col", b[tile], corner + (1 + threadIdx.x / 32) * ORDER * ROW_WORDS);
        }
    }

    __device__ void multiply(Sums &sums, u32 rounds_left) const {
        start_sums(sums, rounds_left);
#pragma unroll 1
        for (int repeat = 0; repeat < REPEATS; repeat++) {
#pragma unroll
            for (int step = 0; step < 8; step++) {
                const int tile = step % 4, half = step / 4;
                float *own = sums + 8 * tile;
                asm volatile("wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32 {%0,%1,%2,%3,%4,%5,%6,%7}, "
                             "{%8,%9,%10,%11,%12,%13,%14,%15}, {%16,%17,%18,%19,%20,%21,%22,%23}, "
                             "{%0,%1,%2,%3,%4,%5,%6,%7};"
                             : EIGHT("+f", own)
                             : EIGHT("r", a[tile / 2 * 2 + half].pairs), EIGHT("r", b[tile % 2 * 2 + half].pairs));
            }
        }
    }
};

#include "load.cuh"
