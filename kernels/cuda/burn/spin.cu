// nvrtc: -arch=compute_50
// One thread that steps a generator until its time is up or the host raises a flag.

#include "common.cuh"

constexpr int STEPS_PER_ROUND = 4096;
// Ends the kernel even if the timer stands still.
constexpr u64 MOST_ROUNDS = 1 << 23;

struct Spin {
    u64 nanoseconds, seed;
    // Gets the number of steps, the last state and the nanoseconds that it ran.
    u64 *answer;
};

__device__ inline u64 now() {
    u64 nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

extern "C" __global__ void spin(const Spin job, const volatile u64 *stop) {
    const u64 start = now();
    u64 state = job.seed, rounds = 0;
    do {
#pragma unroll 1
        for (int step = 0; step < STEPS_PER_ROUND; step++) state = state * 6364136223846793005ull + 1;
    } while (++rounds < MOST_ROUNDS && !*stop && now() - start < job.nanoseconds);
    job.answer[0] = rounds * STEPS_PER_ROUND;
    job.answer[1] = state;
    job.answer[2] = now() - start;
}
