// nvrtc: -arch=compute_50

// With more, a pass on Hopper is 5% slower than a copy.
constexpr int PAIRS = 1;
#include "chunk.cuh"

// Blocks count into many tallies, since one address takes too few atomics a second.
constexpr int TALLIES = 256;

struct MemoryPass {
    Span span;
    Pattern expect, write;
    u64 descending;
    Tally *tallies;
};

extern "C" __global__ void __launch_bounds__(THREADS) memory_pass(const MemoryPass pass) {
    const u64 start = u64(pass.descending ? gridDim.x - 1 - blockIdx.x : blockIdx.x) * CHUNK_WORDS;
    const u64 first = start + threadIdx.x * 2;
    Words words;
    bool right = true;
    if (pass.expect.kind != NONE) {
        Words found = {};
        load(found, pass.span, first);
        generate(words, pass.expect, pass.span.origin + first);
        right = verify(found, words, pass.span, first, pass.tallies);
    }
    if (right && pass.write.kind != NONE) {
        generate(words, pass.write, pass.span.origin + first);
        store(words, pass.span, first);
    }
    // Lets the host prove that every block ran.
    if (threadIdx.x == 0) {
        atomicAdd(&pass.tallies[blockIdx.x % TALLIES].checked, min(u64(CHUNK_WORDS), pass.span.words - start));
    }
}
