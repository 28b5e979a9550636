// Threads that work together: shuffles, votes, atomics and barriers.

#if defined(__CUDACC_VER_MAJOR__) && __CUDACC_VER_MAJOR__ >= 9
#define WARP(operation, ...) __##operation##_sync(0xffffffff, __VA_ARGS__)
#else
#define WARP(operation, ...) __##operation(__VA_ARGS__)
#endif

PROBE(warp, 2, 8) {
    int value = in[0];
    u32 selector = in[1], lane = selector & 31;
    out[0] = WARP(shfl, value, lane);
    out[1] = WARP(shfl_up, value, lane);
    out[2] = WARP(shfl_down, value, lane);
    out[3] = WARP(shfl, value, lane & 7, 8);
    u32 sum = value;
    for (int distance = 16; distance; distance /= 2) sum += WARP(shfl_xor, (int)sum, distance);
    out[4] = sum;
    out[5] = WARP(ballot, value & 1);
    out[6] = WARP(any, selector >> 26 == 5) != 0;
    out[7] = WARP(all, selector >> 26 != 6) != 0;
}

// The threads of a block contend for the answers of its first 16. Every operation commutes, so
// the order does not matter.
PROBE(atomic, 2, 8) {
    __shared__ u32 shared_sum[BLOCK], shared_product[BLOCK];
    u32 value = in[0], target = in[1] & 15;
    for (int word = 0; word < 6; word++) out[word] = 0;
    shared_sum[threadIdx.x] = 0;
    shared_product[threadIdx.x] = 1;
    __syncthreads();

    u32 *bin = out + 8 * ((int)target - (int)threadIdx.x);
    atomicAdd((u64 *)bin, load64(in));
    atomicAdd(bin + 2, value);
    atomicMax((int *)bin + 3, (int)value);
    atomicMin((int *)bin + 4, (int)value);
    atomicXor(bin + 5, value);
    atomicAdd(shared_sum + target, value);
    // An attempt fails only when another thread's succeeds, which bounds the loop.
    u32 seen = 1;
#pragma unroll 1
    for (int attempt = 0; attempt <= BLOCK; attempt++) {
        u32 found = atomicCAS(shared_product + target, seen, seen * (value | 1));
        if (found == seen) break;
        seen = found;
    }
    __syncthreads();
    out[6] = shared_sum[threadIdx.x];
    out[7] = shared_product[threadIdx.x];
}

// A prefix sum across the block, read from both ends.
PROBE(barrier, 1, 3) {
    __shared__ u32 sums[BLOCK];
    u32 sum = in[0];
    sums[threadIdx.x] = sum;
#pragma unroll 1
    for (u32 distance = 1; distance < BLOCK; distance *= 2) {
        __syncthreads();
        if (threadIdx.x >= distance) sum += sums[threadIdx.x - distance];
        __syncthreads();
        sums[threadIdx.x] = sum;
    }
    out[0] = __syncthreads_count(in[0] & 1);
    out[1] = sum;
    out[2] = sums[BLOCK - 1 - threadIdx.x];
}
