// What the probes share. Old toolkits compile this too, so it keeps to C++98 and uses no header.

typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define BLOCK 128
#define INLINE static __device__ __forceinline__

// One thread answers one case: it reads INPUTS words from `in` and writes OUTPUTS words to `out`.
// Numbers wider than a word have their lowest word first.
#define PROBE(name, INPUTS, OUTPUTS)                                          \
    INLINE void name##_case(const u32 *in, u32 *out);                         \
    extern "C" __global__ void name(const u32 *inputs, u32 *outputs) {        \
        u32 index = blockIdx.x * blockDim.x + threadIdx.x;                    \
        name##_case(inputs + index * (INPUTS), outputs + index * (OUTPUTS));  \
    }                                                                         \
    INLINE void name##_case(const u32 *in, u32 *out)

INLINE u64 load64(const u32 *words) { return (u64)words[1] << 32 | words[0]; }

INLINE void store64(u32 *words, u64 value) {
    words[0] = (u32)value;
    words[1] = (u32)(value >> 32);
}

template <int WORDS> INLINE void copy(u32 *to, const u32 *from) {
#pragma unroll
    for (int word = 0; word < WORDS; word++) to[word] = from[word];
}

// add64(a, b) to sub192(a, b) leave their result in `a`, and return 1 for a carry, -1 for a
// borrow, or 0. Each chain is one statement, since PTX keeps the flag only in straight code.
#define CHAINS(op)                                                            \
    INLINE u32 op##64(u32 *a, const u32 *b) {                                 \
        u32 flag;                                                             \
        asm volatile(#op ".cc.u32 %1, %1, %3;\n\t"                            \
                     #op "c.cc.u32 %2, %2, %4;\n\t"                           \
                     #op "c.u32 %0, 0, 0;"                                    \
                     : "=r"(flag), "+r"(a[0]), "+r"(a[1])                     \
                     : "r"(b[0]), "r"(b[1]));                                 \
        return flag;                                                          \
    }                                                                         \
    INLINE u32 op##96(u32 *a, const u32 *b) {                                 \
        u32 flag;                                                             \
        asm volatile(#op ".cc.u32 %1, %1, %4;\n\t"                            \
                     #op "c.cc.u32 %2, %2, %5;\n\t"                           \
                     #op "c.cc.u32 %3, %3, %6;\n\t"                           \
                     #op "c.u32 %0, 0, 0;"                                    \
                     : "=r"(flag), "+r"(a[0]), "+r"(a[1]), "+r"(a[2])         \
                     : "r"(b[0]), "r"(b[1]), "r"(b[2]));                      \
        return flag;                                                          \
    }                                                                         \
    INLINE u32 op##128(u32 *a, const u32 *b) {                                \
        u32 flag;                                                             \
        asm volatile(#op ".cc.u32 %1, %1, %5;\n\t"                            \
                     #op "c.cc.u32 %2, %2, %6;\n\t"                           \
                     #op "c.cc.u32 %3, %3, %7;\n\t"                           \
                     #op "c.cc.u32 %4, %4, %8;\n\t"                           \
                     #op "c.u32 %0, 0, 0;"                                    \
                     : "=r"(flag), "+r"(a[0]), "+r"(a[1]), "+r"(a[2]),        \
                       "+r"(a[3])                                             \
                     : "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]));           \
        return flag;                                                          \
    }                                                                         \
    INLINE u32 op##192(u32 *a, const u32 *b) {                                \
        u32 flag;                                                             \
        asm volatile(#op ".cc.u32 %1, %1, %7;\n\t"                            \
                     #op "c.cc.u32 %2, %2, %8;\n\t"                           \
                     #op "c.cc.u32 %3, %3, %9;\n\t"                           \
                     #op "c.cc.u32 %4, %4, %10;\n\t"                          \
                     #op "c.cc.u32 %5, %5, %11;\n\t"                          \
                     #op "c.cc.u32 %6, %6, %12;\n\t"                          \
                     #op "c.u32 %0, 0, 0;"                                    \
                     : "=r"(flag), "+r"(a[0]), "+r"(a[1]), "+r"(a[2]),        \
                       "+r"(a[3]), "+r"(a[4]), "+r"(a[5])                     \
                     : "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]), "r"(b[4]), \
                       "r"(b[5]));                                            \
        return flag;                                                          \
    }

CHAINS(add)
CHAINS(sub)

// sum[0..4] = sum[0..3] + a[0..3] * b
INLINE void multiply_row(u32 *sum, const u32 *a, u32 b) {
    asm volatile("mad.lo.cc.u32 %0, %4, %7, %0;\n\t"
                 "madc.lo.cc.u32 %1, %5, %7, %1;\n\t"
                 "madc.lo.cc.u32 %2, %6, %7, %2;\n\t"
                 "addc.u32 %3, 0, 0;\n\t"
                 "mad.hi.cc.u32 %1, %4, %7, %1;\n\t"
                 "madc.hi.cc.u32 %2, %5, %7, %2;\n\t"
                 "madc.hi.u32 %3, %6, %7, %3;"
                 : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "=r"(sum[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(b));
}

// sum[0..6] = sum[0..3] + a[0..3] * b[0..3]
INLINE void multiply_add96(u32 *sum, const u32 *a, const u32 *b) {
    multiply_row(sum, a, b[0]);
    multiply_row(sum + 1, a, b[1]);
    multiply_row(sum + 2, a, b[2]);
}
