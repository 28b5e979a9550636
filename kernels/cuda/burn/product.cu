// nvrtc: -arch=compute_50
// Lays out the inputs of matrix products and checks their outputs, which are column-major.
// A check poisons the outputs of the next round, so that its own survive as evidence.

#include "common.cuh"

constexpr int THREADS = 256;
// A thread checks this many elements of one row, in groups whose loads overlap.
constexpr u32 COLUMNS = 32;
constexpr u32 GROUP = 8;
// NaN as a float or a double, and out of bounds as an integer.
constexpr u64 POISON = 0x7fffffff7fffffffull;

enum : u64 { DOUBLE, FLOAT, INTEGER };

struct Spread {
    u64 *matrix;
    const u64 *pool;
    u64 rows, row_words, step, rotation;
};

// Row r is the window of the pool that starts at word ((r + rotation) mod rows) x step.
extern "C" __global__ void spread(const Spread job) {
    const u64 *from = job.pool + (blockIdx.x + job.rotation) % job.rows * job.step;
    u64 *to = job.matrix + blockIdx.x * job.row_words;
    for (u64 word = threadIdx.x; word < job.row_words; word += blockDim.x) to[word] = __ldg(from + word);
}

struct Weigh {
    u64 *sums;
    // Whole numbers.
    const double *pool;
    const u64 *weights;
    u64 count, terms, sum_stride, term_stride;
};

constexpr u64 WEIGHED_TERMS = 1024;

// sums[s] += weights[t] x pool[s x sum_stride + t x term_stride] for every term t, modulo 2^64.
// Neighbouring threads take what lies side by side in the pool.
extern "C" __global__ void __launch_bounds__(THREADS) weigh(const Weigh job) {
    const bool by_terms = job.term_stride == 1;
    const u32 lanes = by_terms ? 32 : 1;
    const u64 sum = (blockIdx.x * THREADS + threadIdx.x) / lanes;
    if (sum >= job.count) return;
    const u64 end = min(job.terms, (blockIdx.y + 1) * WEIGHED_TERMS * lanes);
    u64 total = 0;
#pragma unroll 4
    for (u64 term = blockIdx.y * WEIGHED_TERMS * lanes + threadIdx.x % lanes; term < end; term += lanes) {
        const long long value = __ldg(job.pool + sum * job.sum_stride + term * job.term_stride);
        total += u64(value) * __ldg(job.weights + term);
    }
    atomicAdd(job.sums + sum, total);
}

struct Outputs {
    u64 kind, rows, columns;
    // No right element is larger.
    double bound;
};

struct CheckExact {
    Outputs outputs;
    const void *product;
    void *poison;
    const u64 *weights;
    u64 *row_sums;
    Tally *tally;
};

struct CheckRotated {
    Outputs outputs;
    const void *product, *rotated;
    void *poison, *poison_rotated;
    u64 rotation;
    double rounding;
    // One for elements that cannot be right, and one for those that differ as rounding might.
    Tally *tallies;
};

__device__ inline u64 bits_of(double value) { return __double_as_longlong(value); }
__device__ inline u64 bits_of(float value) { return __float_as_uint(value); }
__device__ inline u64 bits_of(int value) { return u32(value); }

__device__ inline void poison(double *element) { *(u64 *)element = POISON; }
template <typename Element> __device__ inline void poison(Element *element) { *(u32 *)element = u32(POISON); }

// False for NaN.
template <typename Element> __device__ inline bool within(Element value, Element bound) {
    return value >= -bound && value <= bound;
}

// One thread's findings, so that it reports once.
struct Findings {
    u32 count = 0, column = 0;
    u64 actual = 0;

    __device__ void add(u32 at, u64 bits) {
        if (count++ == 0) column = at, actual = bits;
    }

    __device__ void send(Tally *tally, const Outputs &outputs, u64 row) const {
        if (count) report(tally, count, column * outputs.rows + row, actual);
    }
};

__device__ inline void count_elements(Tally *tally, const Outputs &outputs) {
    const u64 rows = min(u64(THREADS), outputs.rows - blockIdx.x * THREADS);
    const u64 columns = min(u64(COLUMNS), outputs.columns - blockIdx.y * COLUMNS);
    if (threadIdx.x == 0) atomicAdd(&tally->checked, rows * columns);
}

template <typename Element, typename Integer> __device__ void check_exact_as(const CheckExact &job, u64 row) {
    const u64 rows = job.outputs.rows;
    const u32 end = min(u32(job.outputs.columns), (blockIdx.y + 1) * COLUMNS);
    const Element bound = job.outputs.bound;
    Findings wrong;
    u64 sum = 0;
#pragma unroll 1
    for (u32 first = blockIdx.y * COLUMNS; first < end; first += GROUP) {
        Element values[GROUP];
#pragma unroll
        for (u32 index = 0; index < GROUP; index++) {
            values[index] = __ldg((const Element *)job.product + min(first + index, end - 1) * rows + row);
        }
#pragma unroll
        for (u32 index = 0; index < GROUP; index++) {
            const u32 column = first + index;
            if (column >= end) break;
            const Element value = values[index];
            const Integer whole = value;
            // The conversion would hide a flip below the binary point.
            if (!within(value, bound) || Element(whole) != value) wrong.add(column, bits_of(value));
            sum += u64((long long)whole) * __ldg(job.weights + column);
            if (job.poison) poison((Element *)job.poison + column * rows + row);
        }
    }
    atomicAdd(job.row_sums + row, sum);
    wrong.send(job.tally, job.outputs, row);
}

extern "C" __global__ void __launch_bounds__(THREADS) check_exact(const CheckExact job) {
    const u64 row = blockIdx.x * THREADS + threadIdx.x;
    if (row >= job.outputs.rows) return;
    if (job.outputs.kind == DOUBLE) check_exact_as<double, long long>(job, row);
    if (job.outputs.kind == FLOAT) check_exact_as<float, int>(job, row);
    if (job.outputs.kind == INTEGER) check_exact_as<int, int>(job, row);
    count_elements(job.tally, job.outputs);
}

// `row` is a row of the rotated product.
template <typename Element> __device__ void check_rotated_as(const CheckRotated &job, u64 row) {
    const u64 rows = job.outputs.rows;
    const u32 twin_row = u32(row + job.rotation) % u32(rows);
    const u32 end = min(u32(job.outputs.columns), (blockIdx.y + 1) * COLUMNS);
    const Element bound = job.outputs.bound;
    Findings wrong, rounded;
#pragma unroll 1
    for (u32 first = blockIdx.y * COLUMNS; first < end; first += GROUP) {
        Element values[GROUP], twins[GROUP];
#pragma unroll
        for (u32 index = 0; index < GROUP; index++) {
            const u64 start = min(first + index, end - 1) * rows;
            values[index] = __ldg((const Element *)job.rotated + start + row);
            twins[index] = __ldg((const Element *)job.product + start + twin_row);
        }
#pragma unroll
        for (u32 index = 0; index < GROUP; index++) {
            const u32 column = first + index;
            if (column >= end) break;
            const Element value = values[index], twin = twins[index];
            if (!within(value, bound)) {
                wrong.add(column, bits_of(value));
            } else if (bits_of(value) != bits_of(twin)) {
                if (fabs(double(value) - double(twin)) <= job.rounding) {
                    rounded.add(column, bits_of(value));
                } else {
                    wrong.add(column, bits_of(value));
                }
            }
            poison((Element *)job.poison + column * rows + row);
            poison((Element *)job.poison_rotated + column * rows + row);
        }
    }
    wrong.send(&job.tallies[0], job.outputs, row);
    rounded.send(&job.tallies[1], job.outputs, row);
}

extern "C" __global__ void __launch_bounds__(THREADS) check_rotated(const CheckRotated job) {
    const u64 row = blockIdx.x * THREADS + threadIdx.x;
    if (row >= job.outputs.rows) return;
    if (job.outputs.kind == DOUBLE) check_rotated_as<double>(job, row);
    if (job.outputs.kind == FLOAT) check_rotated_as<float>(job, row);
    if (job.outputs.kind == INTEGER) check_rotated_as<int>(job, row);
    count_elements(&job.tallies[0], job.outputs);
}
