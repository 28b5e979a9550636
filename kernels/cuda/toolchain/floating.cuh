// IEEE arithmetic, conversions and the math library.

INLINE float load_float(const u32 *words) { return __int_as_float((int)words[0]); }
INLINE double load_double(const u32 *words) { return __longlong_as_double((i64)load64(words)); }
INLINE void store_float(u32 *words, float value) { words[0] = __float_as_int(value); }
INLINE void store_double(u32 *words, double value) { store64(words, __double_as_longlong(value)); }

// A case's last word chooses its rounding mode.
#define IN_MODE(word, STEPS)     \
    switch ((word) & 3) {        \
    case 0: STEPS(rn, "rn") break; \
    case 1: STEPS(rz, "rz") break; \
    case 2: STEPS(ru, "rp") break; \
    default: STEPS(rd, "rm")     \
    }

#define SINGLE(mode, ptx)                          \
    store_float(out, __fadd_##mode(a, b));         \
    store_float(out + 1, __fmul_##mode(a, b));     \
    store_float(out + 2, __fmaf_##mode(a, b, c));  \
    store_float(out + 3, __fdiv_##mode(a, b));     \
    store_float(out + 4, __fsqrt_##mode(a));

PROBE(ieee_single, 4, 5) {
    float a = load_float(in), b = load_float(in + 1), c = load_float(in + 2);
    IN_MODE(in[3], SINGLE)
}

#define DOUBLE(mode, ptx)                          \
    store_double(out, __dadd_##mode(a, b));        \
    store_double(out + 2, __dmul_##mode(a, b));    \
    store_double(out + 4, __fma_##mode(a, b, c));  \
    store_double(out + 6, __ddiv_##mode(a, b));    \
    store_double(out + 8, __dsqrt_##mode(a));

PROBE(ieee_double, 7, 10) {
    double a = load_double(in), b = load_double(in + 2), c = load_double(in + 4);
    IN_MODE(in[6], DOUBLE)
}

// In PTX, which defines a conversion that overflows as saturating; C++ leaves it undefined.
#define CONVERT(mode, ptx)                                                   \
    asm("cvt." ptx ".f32.f64 %0, %1;" : "=f"(narrowed) : "d"(wide));         \
    asm("cvt." ptx ".f16.f32 %0, %1;" : "=h"(halved) : "f"(narrow));         \
    asm("cvt." ptx ".f32.s64 %0, %1;" : "=f"(from_signed) : "l"(whole));     \
    asm("cvt." ptx ".f64.u64 %0, %1;" : "=d"(from_unsigned) : "l"(whole));   \
    asm("cvt." ptx "i.s32.f32 %0, %1;" : "=r"(to_word) : "f"(narrow));       \
    asm("cvt." ptx "i.s64.f64 %0, %1;" : "=l"(to_long) : "d"(wide));

PROBE(convert, 6, 10) {
    float narrow = load_float(in), narrowed, from_signed;
    double wide = load_double(in + 1), from_unsigned;
    u64 whole = load64(in + 3), to_long;
    u32 to_word;
    unsigned short halved;
    IN_MODE(in[5], CONVERT)
    store_float(out, narrowed);
    out[1] = halved;
    store_float(out + 2, from_signed);
    store_double(out + 3, from_unsigned);
    out[5] = to_word;
    store64(out + 6, to_long);
    store_double(out + 8, (double)narrow);
}

PROBE(math_single, 2, 5) {
    float x = load_float(in), y = load_float(in + 1);
    store_float(out, expf(x));
    store_float(out + 1, logf(x));
    store_float(out + 2, sinf(x));
    store_float(out + 3, atan2f(x, y));
    store_float(out + 4, rsqrtf(x));
}

PROBE(math_double, 2, 6) {
    double x = load_double(in);
    store_double(out, exp(x));
    store_double(out + 2, log(x));
    store_double(out + 4, cbrt(x));
}
