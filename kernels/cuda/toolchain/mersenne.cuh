// Trial factoring: f divides 2^p - 1 if 2^p mod f is 1. Candidates have 65 to 94 bits.

// Subtracts f from `value` unless it is smaller, and says whether it did.
INLINE u32 reduce_once(u32 *value, const u32 *f) {
    u32 difference[3];
    copy<3>(difference, value);
    if (sub96(difference, f)) return 0;
    copy<3>(value, difference);
    return 1;
}

INLINE void twice(u32 *value) {
    u32 same[3];
    copy<3>(same, value);
    add96(value, same);
}

// result = a * b >> 64 + shift, for a shift under 32
INLINE void top_of_product(u32 *result, u32 *product, const u32 *a, const u32 *b, u32 shift) {
    product[0] = product[1] = product[2] = 0;
    multiply_add96(product, a, b);
    result[0] = __funnelshift_r(product[2], product[3], shift);
    result[1] = __funnelshift_r(product[3], product[4], shift);
    result[2] = __funnelshift_r(product[4], product[5], shift);
}

// Barrett's reduction, whose estimate of the quotient is short by at most 2.
INLINE void square_modulo(u32 *value, const u32 *f, const u32 *reciprocal, u32 length) {
    u32 square[6], product[6], top[3], quotient[3];
    top_of_product(top, square, value, value, length - 65);
    top_of_product(quotient, product, top, reciprocal, length - 63);
    product[0] = product[1] = product[2] = 0;
    multiply_add96(product, quotient, f);
    copy<3>(value, square);
    sub96(value, product);
    reduce_once(value, f);
    reduce_once(value, f);
}

PROBE(mersenne, 4, 4) {
    u32 exponent = in[0], f[3];
    copy<3>(f, in + 1);
    u32 length = 96 - __clz((int)f[2]);

    // 2^(2 * length) / f, by long division.
    u32 reciprocal[3] = {0, 0, 0}, remainder[3] = {1, 0, 0};
#pragma unroll 1
    for (u32 bit = 0; bit < 2 * length; bit++) {
        twice(remainder);
        twice(reciprocal);
        reciprocal[0] |= reduce_once(remainder, f);
    }

    u32 power[3] = {1, 0, 0};
#pragma unroll 1
    for (int bit = 31; bit >= 0; bit--) {
        square_modulo(power, f, reciprocal, length);
        if (exponent >> bit & 1) {
            twice(power);
            reduce_once(power, f);
        }
    }
    copy<3>(out, power);
    out[3] = power[0] == 1 && power[1] == 0 && power[2] == 0;
}
