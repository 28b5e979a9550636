// Multiplies, division, bit operations and local memory.

PROBE(multiply, 4, 13) {
    u32 x = in[0], y = in[2], high24;
    u64 a = load64(in), b = load64(in + 2);
    asm("mul24.hi.u32 %0, %1, %2;" : "=r"(high24) : "r"(x), "r"(y));
    out[0] = __umulhi(x, y);
    out[1] = __mulhi((int)x, (int)y);
    out[2] = __umul24(x, y);
    out[3] = __mul24((int)x, (int)y);
    out[4] = high24;
    store64(out + 5, (i64)(int)x * (int)y);
    store64(out + 7, a * b);
    store64(out + 9, __umul64hi(a, b));
    store64(out + 11, __mul64hi((i64)a, (i64)b));
}

// The host sends no divisor whose low word is zero, and no quotient that overflows.
PROBE(divide, 4, 12) {
    u64 a = load64(in), b = load64(in + 2);
    store64(out, a / b);
    store64(out + 2, a % b);
    store64(out + 4, (i64)a / (i64)b);
    store64(out + 6, (i64)a % (i64)b);
    store64(out + 8, a / 1000000007);
    out[10] = (u32)a / (u32)b;
    out[11] = (u32)a % (u32)b;
}

PROBE(bits, 3, 17) {
    u32 low = in[0], high = in[1], selector = in[2], shift = selector & 63;
    u64 both = load64(in);
    store64(out, both << shift);
    store64(out + 2, both >> shift);
    store64(out + 4, (i64)both >> shift);
    out[6] = __funnelshift_l(low, high, shift);
    out[7] = __funnelshift_r(low, high, shift);
    out[8] = __funnelshift_lc(low, high, shift);
    out[9] = __funnelshift_rc(low, high, shift);
    out[10] = __popc(low);
    out[11] = __popcll(both);
    out[12] = __clz((int)low);
    out[13] = __clzll((i64)both);
    out[14] = __ffs((int)low);
    out[15] = __brev(low);
    out[16] = __byte_perm(low, high, selector & 0x7777);
}

// Indexes known only at run time keep the table out of registers.
PROBE(spill, 2, 2) {
    u32 table[64], state = in[0], step = in[1], digest = 0;
#pragma unroll 1
    for (u32 slot = 0; slot < 64; slot++) table[slot] = state + slot * step;
#pragma unroll 1
    for (u32 slot = 0; slot < 64; slot++) {
        state = state * 1664525 + 1013904223;
        u32 taken = table[state >> 26];
        table[state >> 26] = table[slot] ^ state;
        table[slot] = taken;
        digest = digest * 31 + taken;
    }
    out[0] = digest;
    out[1] = table[step & 63];
}
