// nvrtc: -arch=compute_50

// Writes what a rank gives to a collective, or verifies what it got.

#include "common.cuh"

constexpr int THREADS = 256;
constexpr int ROUNDS = 16;

struct Addends {
    float *address;
    u64 elements, segments, origin, first_rank, ranks, seed, bits;
    // One for each segment. With none, the kernel writes.
    Tally *tallies;
};

// Whole numbers of few bits, on a scale that the ranks share, so that a sum is exact in any order.
__device__ inline float sum(const Addends &job, u64 first_rank, u64 index) {
    int whole = 0;
    for (u64 rank = first_rank; rank < first_rank + job.ranks; rank++) {
        whole += (long long)mix(job.seed + (rank << 40) + index) >> (64 - job.bits);
    }
    const u32 exponent = 64 + (mix(~job.seed + index) >> 57);
    return whole * __uint_as_float(exponent << 23);
}

extern "C" __global__ void __launch_bounds__(THREADS) addends(const Addends job) {
    const u64 segment = blockIdx.y, start = u64(blockIdx.x) * THREADS * ROUNDS;
    const u64 end = min(start + THREADS * ROUNDS, job.elements);
    float *elements = job.address + segment * job.elements;
    for (u64 index = start + threadIdx.x; index < end; index += THREADS) {
        const float expected = sum(job, job.first_rank + segment, job.origin + index);
        if (!job.tallies) {
            elements[index] = expected;
        } else if (const u32 found = __float_as_uint(elements[index]); found != __float_as_uint(expected)) {
            report(&job.tallies[segment], 1, index, found);
        }
    }
    // Lets the host prove that every block ran.
    if (job.tallies && threadIdx.x == 0) atomicAdd(&job.tallies[segment].checked, end - start);
}
