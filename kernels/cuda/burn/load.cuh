// The kernel of `tensor` and `power`. Each block has an SM to itself, multiplies matrices that it
// keeps there, and hashes every sum. While a product is under way it can also verify and invert a
// chunk of memory.
//
// The including file defines Engine, which has the Sums of one thread and does
// multiply(sums, rounds_left). Its product must change from round to round, and in the last one be
// the plain A x B, as many times over as src/burn/engine.rs says.

struct Load {
    // For each block: one more than its SM's number, the hash, and the last round's signature.
    u64 *records;
    Operands operands;
    u64 rounds;
    Span span;
    // The memory holds this, and is left holding its inverse.
    Pattern expect;
    Tally *tally;
    // Bits to flip in one sum of one SM, for the self-test.
    u64 upset_sm, upset_round, upset_bits;
};

constexpr u32 ODD = 0x2c1b3c6d;
constexpr int SUMS = sizeof(Engine::Sums) / sizeof(float);

extern "C" __global__ void __launch_bounds__(THREADS, 1) multiply_and_hash(const Load job) {
    const Engine engine(job.operands);
    const u32 upset = threadIdx.x == 0 && sm_id() == job.upset_sm ? job.upset_bits : 0;
    Engine::Sums sums;
    u32 hashes[4] = {threadIdx.x, 1, 2, 3};
    u64 checked = 0;
#pragma unroll 1
    for (u32 round = 0; round < u32(job.rounds); round++) {
        const u64 start = (u64(round) * gridDim.x + blockIdx.x) * CHUNK_WORDS;
        const u64 first = start + threadIdx.x * 2;
        const bool streams = start < job.span.words;
        Words found = {}, words;
        if (streams) load(found, job.span, first);
        __syncwarp();
        engine.multiply(sums, u32(job.rounds) - 1 - round);
        if (round == u32(job.upset_round)) hashes[0] += upset;
#pragma unroll
        for (int index = 0; index < SUMS; index++) {
            hashes[index % 4] = hashes[index % 4] * ODD + __float_as_uint(sums[index]);
        }
        // Without this, two errors in a top bit would cancel.
#pragma unroll
        for (int index = 0; index < 4; index++) hashes[index] = __funnelshift_l(hashes[index], hashes[index], 13);
        if (streams) {
            generate(words, {RANDOM, job.expect.key, job.expect.invert}, job.span.origin + first);
            if (verify(found, words, job.span, first, job.tally)) {
                for_each_word([&](int word) { words[word] = ~words[word]; });
                store(words, job.span, first);
            }
            checked += min(u64(CHUNK_WORDS), job.span.words - start);
        }
    }

    u64 hash = 0, signature = 0;
#pragma unroll
    for (int index = 0; index < 4; index++) hash = mix(hash + hashes[index]);
    // The host cannot tell which thread holds which sum. Adding zero turns -0 into +0.
#pragma unroll
    for (int index = 0; index < SUMS; index++) {
        const u64 bits = __float_as_uint(__fadd_rn(sums[index], 0.0f));
        signature += bits * (bits ^ ODD);
    }
    u64 *record = job.records + 3 * blockIdx.x;
    atomicAdd(record + 1, hash);
    atomicAdd(record + 2, signature);
    if (threadIdx.x == 0) {
        record[0] = sm_id() + 1;
        atomicAdd(&job.tally->checked, checked);
    }
}
