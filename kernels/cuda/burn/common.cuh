// Every kernel takes one struct of 64-bit fields, which mirrors one in src/burn/device.rs.

typedef unsigned int u32;
typedef unsigned long long u64;

struct Tally {
    u64 checked, wrong, index, actual;
};

// Counts wrong answers and keeps the first to arrive.
__device__ inline void report(Tally *tally, u64 count, u64 index, u64 actual) {
    if (atomicAdd(&tally->wrong, count) == 0) {
        tally->index = index;
        tally->actual = actual;
    }
}

// A bijection in which every bit of the input reaches every bit of the output.
__device__ inline u64 mix(u64 x) {
    x *= 0x9e3779b97f4a7c15ull;
    x ^= x >> 32;
    x *= 0xd6e8feb86659fd93ull;
    return x ^ (x >> 32);
}

__device__ inline u32 sm_id() {
    u32 id;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
    return id;
}

#if __CUDA_ARCH__ >= 700
// One thread's part of a 16 x 16 matrix of halves.
struct Fragment {
    u32 pairs[8];
};

// sum += a x b on the tensor cores, by a whole warp.
__device__ inline void tensor_multiply_add(float (&sum)[8], const Fragment &a, const Fragment &b) {
    asm volatile(
        "wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32 {%0,%1,%2,%3,%4,%5,%6,%7}, "
        "{%8,%9,%10,%11,%12,%13,%14,%15}, {%16,%17,%18,%19,%20,%21,%22,%23}, "
        "{%0,%1,%2,%3,%4,%5,%6,%7};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]), "+f"(sum[4]), "+f"(sum[5]),
          "+f"(sum[6]), "+f"(sum[7])
        : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "r"(a.pairs[4]),
          "r"(a.pairs[5]), "r"(a.pairs[6]), "r"(a.pairs[7]), "r"(b.pairs[0]), "r"(b.pairs[1]),
          "r"(b.pairs[2]), "r"(b.pairs[3]), "r"(b.pairs[4]), "r"(b.pairs[5]), "r"(b.pairs[6]),
          "r"(b.pairs[7]));
}
#endif
