// Every kernel takes one struct of 64-bit fields, which mirrors one in src/burn/arguments.rs.

typedef unsigned int u32;
typedef unsigned long long u64;

struct Tally {
    u64 checked, wrong, index, actual;
    // Of the SMs that found wrong answers: the highest number, and the highest inverted number.
    u32 last_sm, first_sm_inverted;
};

__device__ inline u32 sm_id() {
    u32 id;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
    return id;
}

// Counts wrong answers and keeps the first to arrive.
__device__ inline void report(Tally *tally, u64 count, u64 index, u64 actual) {
    if (atomicAdd(&tally->wrong, count) == 0) {
        tally->index = index;
        tally->actual = actual;
    }
    atomicMax(&tally->last_sm, sm_id());
    atomicMax(&tally->first_sm_inverted, ~sm_id());
}

// A bijection in which every bit of the input reaches every bit of the output.
__device__ inline u64 mix(u64 x) {
    x *= 0x9e3779b97f4a7c15ull;
    x ^= x >> 32;
    x *= 0xd6e8feb86659fd93ull;
    return x ^ (x >> 32);
}
