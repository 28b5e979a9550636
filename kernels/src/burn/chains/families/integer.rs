//! Integer arithmetic and logic, the registers, and the flow of control.

use super::reference::{numbers, words};
use crate::burn::chains::{
    family::{Family, op},
    operand::{B32, B64, DOUBLE_WORD, UNIFORM, WORD, bits},
};

pub(super) fn integer() -> Family {
    let unary = |name| op(name, WORD, &[B32]);
    let binary = |name| op(name, WORD, &[B32, B32]);
    let ternary = |name| op(name, WORD, &[B32, B32, B32]);
    let shift = |name| op(name, WORD, &[B32, bits(31)]);
    let instructions = [
        // First, since every hash is made with it.
        ternary("mad.lo.s32").host(words!(|a, b, c| a.wrapping_mul(b).wrapping_add(c))),
        binary("mul.lo.s32").host(words!(|a, b| a.wrapping_mul(b))),
        binary("mul.hi.u32").host(words!(|a, b| ((u64::from(a) * u64::from(b)) >> 32) as u32)),
        op("mul.wide.s32", DOUBLE_WORD, &[B32, B32])
            .host(numbers!(i32, |a, b| i64::from(a) * i64::from(b))),
        binary("add.s32").host(words!(|a, b| a.wrapping_add(b))),
        binary("sub.s32").host(words!(|a, b| a.wrapping_sub(b))),
        op("add.s64", DOUBLE_WORD, &[B64, B64]).host(numbers!(u64, |a, b| a.wrapping_add(b))),
        unary("abs.s32").host(numbers!(i32, |a| a.wrapping_abs())),
        ternary("sad.u32").host(words!(|a, b, c| a.abs_diff(b).wrapping_add(c))),
        binary("and.b32").host(words!(|a, b| a & b)),
        binary("or.b32").host(words!(|a, b| a | b)),
        binary("xor.b32").host(words!(|a, b| a ^ b)),
        ternary("lop3.b32")
            .code("$op $r, $a, $b, $c, 0xe8;")
            .host(words!(|a, b, c| a & b | a & c | b & c)),
        shift("shl.b32").host(words!(|a, b| a << b)),
        shift("shr.u32").host(words!(|a, b| a >> b)),
        shift("shr.s32").host(numbers!(i32, |a, b| a >> b)),
        ternary("shf.r.wrap.b32").host(words!(|a, b, c| (join(a, b) >> (c % 32)) as u32)),
        ternary("prmt.b32").host(words!(|a, b, c| permute(a, b, c))),
        unary("bfe.s32")
            .code("$op $r, $a, 3, 21;")
            .host(numbers!(i32, |a| a << 8 >> 11)),
        op("bmsk.clamp.b32", WORD, &[bits(15), bits(15)])
            .since(70)
            .host(words!(|a, b| ((1 << b) - 1) << a)),
        unary("popc.b32").host(words!(|a| a.count_ones())),
        unary("clz.b32").host(words!(|a| a.leading_zeros())),
        unary("brev.b32").host(words!(|a| a.reverse_bits())),
        ternary("dp4a.s32.s32")
            .since(61)
            .host(words!(|a, b, c| dot_product(a, b).wrapping_add(c))),
    ];
    Family::new("integer", instructions)
}

fn join(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// Each four bits of `selector` choose a byte, or its sign.
fn permute(low: u32, high: u32, selector: u32) -> u32 {
    let bytes = join(low, high).to_le_bytes();
    u32::from_le_bytes([0, 4, 8, 12].map(|shift| {
        let byte = bytes[(selector >> shift) as usize % 8];
        match selector >> shift & 8 {
            0 => byte,
            _ => (byte.cast_signed() >> 7).cast_unsigned(),
        }
    }))
}

/// Of four signed bytes.
pub(super) fn dot_product(a: u32, b: u32) -> u32 {
    let [a, b] = [a, b].map(|word| word.to_le_bytes().map(|byte| i32::from(byte.cast_signed())));
    let sum: i32 = a.iter().zip(b).map(|(a, b)| a * b).sum();
    sum.cast_unsigned()
}

/// 256 threads of 255 registers fill the file. All but those that count the steps hold a hash.
pub(super) fn registers() -> Family {
    let turn = op("every register", WORD, &[B32])
        .code("shf.l.wrap.b32 $r, $a, $a, 7;")
        .share(4.0)
        .host(words!(|a| a.rotate_left(7)));
    Family {
        chains: 244,
        ..Family::new("registers", [turn]).threads(256)
    }
}

/// The scalar unit, which computes what is the same for a whole warp. The compiler uses it only
/// where the next instruction can take its result, hence each last line.
pub(super) fn uniform() -> Family {
    let instructions = [
        op("uniform arithmetic", WORD, &[UNIFORM, UNIFORM, B32])
            .code(
                "shl.b32 %t0, $a, 5;
                add.u32 %t0, %t0, $b;
                mul.lo.u32 %t0, %t0, $b;
                xor.b32 $r, %t0, $c;",
            )
            .host(words!(
                |a, b, c| (a << 5).wrapping_add(b).wrapping_mul(b) ^ c
            )),
        op("uniform logic", WORD, &[UNIFORM, UNIFORM, B32])
            .code(
                "prmt.b32 %t0, $a, $b, 0x2563;
                shr.u32 %t1, $b, 9;
                setp.lt.u32 %p_t0, $a, $b;
                selp.b32 %t0, %t1, %t0, %p_t0;
                xor.b32 $r, %t0, $c;",
            )
            .host(words!(|a, b, c| c ^ if a < b {
                b >> 9
            } else {
                permute(a, b, 0x2563)
            })),
    ];
    Family::new("uniform", instructions).since(75)
}

/// Lanes that part and meet again.
pub(super) fn branch() -> Family {
    let divergent_loop = op("bra", WORD, &[B32, B32])
        .code(
            "{
            xor.b32 %t0, $a, $b;
            mov.b32 $r, $b;
            and.b32 %t1, %t0, 1;
            AGAIN:
            .pragma \"nounroll\";
            mad.lo.u32 $r, $r, %t0, $a;
            setp.ne.u32 %p_t0, %t1, 0;
            and.b32 %t1, %t1, %zero;
            @%p_t0 bra AGAIN;
            }",
        )
        .host(words!(|a, b| {
            let again = |result: u32, _| result.wrapping_mul(a ^ b).wrapping_add(a);
            (0..=(a ^ b) & 1).fold(b, again)
        }));
    Family::new("branch", [divergent_loop])
}
