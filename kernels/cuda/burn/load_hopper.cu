// nvrtc: -arch=compute_90a
// Two warpgroups, each with 64 rows of A and all of B. One multiplies while the other hashes.

#include "operands.cuh"

#define EIGHT(at)                                                                                  \
    "+f"(sums[at]), "+f"(sums[at + 1]), "+f"(sums[at + 2]), "+f"(sums[at + 3]), "+f"(sums[at + 4]), \
        "+f"(sums[at + 5]), "+f"(sums[at + 6]), "+f"(sums[at + 7])
#define THIRTY_TWO(at) EIGHT(at), EIGHT(at + 8), EIGHT(at + 16), EIGHT(at + 24)
#define ALL_SUMS THIRTY_TWO(0), THIRTY_TWO(32), THIRTY_TWO(64), THIRTY_TWO(96)
#define TEN(tens) "%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4,%" #tens "5,%" #tens "6,%" #tens "7,%" #tens "8,%" #tens "9,"

struct Engine {
    typedef float Sums[128];
    // A slice is 16 numbers of every row of A and every column of B, in blocks of 8 rows of 16 bytes.
    static constexpr u32 SLICES = 16, A_ROWS = 128, ROWS = A_ROWS + 256, ROW_BYTES = 32;

    u64 a, b;

    __device__ Engine(const Operands &operands) {
#pragma unroll 1
        for (u32 word = threadIdx.x; word < SLICES * ROWS * 8; word += THREADS) {
            const u32 row = word / 64 * 8 % ROWS + word / 4 % 8;
            const u32 k = word / (ROWS * 8) * 16 + word / 32 % 2 * 8 + word % 4 * 2;
            shared[word] = operands.pair(row < A_ROWS ? A : B, row < A_ROWS ? row : row - A_ROWS, k);
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncthreads();
        // The shuffle tells the compiler that the whole warp has one value.
        a = descriptor(__shfl_sync(~0u, threadIdx.x / 128, 0) * 64);
        b = descriptor(A_ROWS);
    }

    __device__ static u64 descriptor(u32 row) {
        const u32 address = __cvta_generic_to_shared(shared) + row * ROW_BYTES;
        return (address & 0x3ffff) >> 4 | u64(128 >> 4) << 16 | u64(256 >> 4) << 32;
    }

    __device__ void multiply(Sums &sums, u32 rounds_left) const {
        constexpr u32 SLICE_STRIDE = ROWS * ROW_BYTES >> 4;
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (u32 slice = 0; slice < SLICES; slice++) {
            asm volatile("{ .reg .pred add; setp.ne.b32 add, %130, 0;\n"
                         "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {" TEN() TEN(1) TEN(2) TEN(3) TEN(4)
                             TEN(5) TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11)
                         "%120,%121,%122,%123,%124,%125,%126,%127}, %128, %129, add, 1, 1, 0, 0; }"
                         : ALL_SUMS
                         : "l"(a + (slice + rounds_left) % SLICES * SLICE_STRIDE), "l"(b + slice * SLICE_STRIDE),
                           "r"(slice));
        }
        asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;" : ALL_SUMS::"memory");
    }
};

#include "load.cuh"
