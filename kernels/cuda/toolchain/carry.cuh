// Carry and borrow chains.

// CUDA 7.0 on Maxwell took a borrow from the middle word when the subtrahend was zero.
PROBE(subtract96, 6, 3) {
    u32 low, middle, high;
    asm volatile("sub.cc.u32 %0, %3, %6;\n\t"
                 "subc.cc.u32 %1, %4, %7;\n\t"
                 "subc.u32 %2, %5, %8;"
                 : "=r"(low), "=r"(middle), "=r"(high)
                 : "r"(in[0]), "r"(in[1]), "r"(in[2]), "r"(in[3]), "r"(in[4]), "r"(in[5]));
    out[0] = low;
    out[1] = middle;
    out[2] = high;
}

#define STRAIGHT(chain, WORDS)  \
    copy<WORDS>(result, a);     \
    out[WORDS] = chain(result, b); \
    copy<WORDS>(out, result);   \
    out += WORDS + 1;

PROBE(carry_straight, 12, 38) {
    u32 a[6], b[6], result[6];
    copy<6>(a, in);
    copy<6>(b, in + 6);
    STRAIGHT(add64, 2)
    STRAIGHT(sub64, 2)
    STRAIGHT(add96, 3)
    STRAIGHT(sub96, 3)
    STRAIGHT(add128, 4)
    STRAIGHT(sub128, 4)
    STRAIGHT(add192, 6)
    STRAIGHT(sub192, 6)
}

// Each thread of a warp leaves the loop at another time.
PROBE(carry_loop, 9, 9) {
    u32 a[4], b[4], flags = 0;
    copy<4>(a, in);
    copy<4>(b, in + 4);
#pragma unroll 1
    for (u32 round = 0; round <= (in[8] & 15); round++) {
        flags = 3 * flags + add128(a, b);
        flags = 3 * flags + sub128(b, a);
    }
    copy<4>(out, a);
    copy<4>(out + 4, b);
    out[8] = flags;
}

PROBE(carry_divergent, 13, 7) {
    u32 a[6], b[6], flag;
    copy<6>(a, in);
    copy<6>(b, in + 6);
    switch (in[12] & 3) {
    case 0: flag = add192(a, b); break;
    case 1: flag = sub192(a, b); break;
    case 2: flag = sub96(a, b) ? add96(a + 3, b + 3) : sub96(a + 3, b + 3); break;
    default: flag = add64(a, b) ? sub128(a + 2, b + 2) : add128(a + 2, b + 2);
    }
    copy<6>(out, a);
    out[6] = flag;
}

PROBE(carry_multiply_add, 9, 6) {
    u32 sum[6];
    copy<3>(sum, in + 6);
    multiply_add96(sum, in, in + 3);
    copy<6>(out, sum);
}
