//! Comparisons, selections, minima and maxima.

use rustc_apfloat::{
    Float,
    ieee::{BFloat, Double, Half, Single},
};

use super::reference::{halves, numbers, words};
use crate::burn::chains::{
    family::{Family, op},
    operand::{B32, BF16X2, F16X2, F32, F64, Format, WORD},
};

pub(super) fn compare() -> Family {
    let integers = |name| op(name, WORD, &[B32, B32]);
    let floats = |name, format: Format| {
        let (a, b) = (format.any(), format.near());
        op(name, a.registers, &[a, b])
    };
    let instructions = [
        op("selp.b32", WORD, &[B32, B32, B32])
            .code("setp.lt.s32 %p_t0, $a, $b;\n$op $r, $c, $a, %p_t0;")
            .host(numbers!(i32, |a, b, c| if a < b { c } else { a })),
        op("selp.b32 by the bits of a word", WORD, &[B32, B32])
            .code(&(0..4).fold("mov.b32 $r, $b;".to_owned(), |code, bit| {
                format!(
                    "{code}
                    and.b32 %t0, $a, {};
                    setp.ne.u32 %p_t0, %t0, 0;
                    @%p_t0 xor.b32 $r, $r, {};",
                    1 << bit,
                    0x0101_0101 << bit
                )
            }))
            .host(words!(|a, b| b ^ (a % 16 * 0x0101_0101))),
        integers("min.s32").host(numbers!(i32, |a, b| a.min(b))),
        integers("max.s32").host(numbers!(i32, |a, b| a.max(b))),
        op("max.u32", WORD, &[B32, B32, B32])
            .code("add.u32 %t0, $a, $b;\n$op $r, %t0, $c;")
            .host(words!(|a, b, c| a.wrapping_add(b).max(c))),
        floats("selp.f32", F32)
            .code("setp.gt.f32 %p_t0, $a, $b;\n$op $r, $a, 0f3f800000, %p_t0;")
            .host(numbers!(f32, |a, b| if a > b { a } else { 1.0 })),
        floats("set.ge.f32.f32", F32).host(numbers!(f32, |a, b| f32::from(a >= b))),
        floats("min.f32", F32).host(numbers!(Single, |a, b| a.minimum(b))),
        floats("max.f32", F32).host(numbers!(Single, |a, b| a.maximum(b))),
        floats("selp.f64", F64)
            .code("setp.le.f64 %p_t0, $a, $b;\n$op $r, $a, $b, %p_t0;")
            .host(numbers!(f64, |a, b| if a <= b { a } else { b })),
        floats("max.f64", F64).host(numbers!(Double, |a, b| a.maximum(b))),
        floats("setp.lt.f16x2", F16X2)
            .since(60)
            .code(
                "$op %p_t0|%p_t1, $a, $b;
                selp.b32 %t0, 1, 0, %p_t0;
                selp.b32 %t1, 0x10000, 0, %p_t1;
                or.b32 $r, %t0, %t1;",
            )
            .host(halves!(Half, |a, b| u16::from(a < b))),
        floats("set.gt.u32.f16x2", F16X2)
            .since(60)
            .host(halves!(Half, |a, b| u16::MAX * u16::from(a > b))),
        floats("max.f16x2", F16X2)
            .since(80)
            .host(halves!(Half, |a, b| a.maximum(b))),
        floats("min.bf16x2", BF16X2)
            .since(80)
            .host(halves!(BFloat, |a, b| a.minimum(b))),
    ];
    Family::new("compare", instructions)
}
