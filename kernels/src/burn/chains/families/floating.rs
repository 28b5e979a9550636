//! Floating-point arithmetic and the special functions.

use rustc_apfloat::{
    Float, Round,
    ieee::{BFloat, Half, Single},
};

use super::reference::{halves, numbers};
use crate::burn::chains::{
    family::{Family, Instruction, op},
    operand::{BF16X2, F16X2, F32, F64, Format, Operand},
};

/// Its result has the format of its operands.
fn float(name: &str, operands: &[Operand]) -> Instruction {
    op(name, operands[0].registers, operands)
}

fn fma(name: &str, format: Format) -> Instruction {
    float(name, &[format.any(), format.factor(), format.addend()])
}

fn add(name: &str, format: Format) -> Instruction {
    float(name, &[format.any(), format.near()])
}

fn mul(name: &str, format: Format) -> Instruction {
    float(name, &[format.any(), format.factor()])
}

pub(super) fn fp32() -> Family {
    // Further out, a division takes a slow path through instructions that are tested anyway.
    let moderate = F32.within(-50, 50);
    let instructions = [
        fma("fma.rn.f32", F32)
            .share(4.0)
            .host(numbers!(f32, |a, b, c| a.mul_add(b, c))),
        fma("fma.rm.f32", F32).host(numbers!(Single, |a, b, c| {
            a.mul_add_r(b, c, Round::TowardNegative).value
        })),
        add("add.rn.f32", F32).host(numbers!(f32, |a, b| a + b)),
        mul("mul.rn.f32", F32).host(numbers!(f32, |a, b| a * b)),
        float("div.rn.f32", &[moderate, moderate]).host(numbers!(f32, |a, b| a / b)),
    ];
    Family::new("fp32", instructions)
}

pub(super) fn fp64() -> Family {
    let instructions = [
        fma("fma.rn.f64", F64)
            .share(2.0)
            .host(numbers!(f64, |a, b, c| a.mul_add(b, c))),
        add("add.rn.f64", F64).host(numbers!(f64, |a, b| a + b)),
        mul("mul.rn.f64", F64).host(numbers!(f64, |a, b| a * b)),
    ];
    Family::new("fp64", instructions)
}

pub(super) fn fp16() -> Family {
    let instructions = [
        fma("fma.rn.f16x2", F16X2).host(halves!(Half, |a, b, c| a.mul_add(b, c).value)),
        add("add.rn.f16x2", F16X2).host(halves!(Half, |a, b| (a + b).value)),
        mul("mul.rn.f16x2", F16X2).host(halves!(Half, |a, b| (a * b).value)),
    ];
    Family::new("fp16", instructions).since(60)
}

pub(super) fn bf16() -> Family {
    let instructions = [
        fma("fma.rn.bf16x2", BF16X2).host(halves!(BFloat, |a, b, c| a.mul_add(b, c).value)),
        add("add.rn.bf16x2", BF16X2)
            .since(90)
            .host(halves!(BFloat, |a, b| (a + b).value)),
        mul("mul.rn.bf16x2", BF16X2)
            .since(90)
            .host(halves!(BFloat, |a, b| (a * b).value)),
    ];
    Family::new("bf16", instructions).since(80)
}

/// Each gets the range in which its result still depends on its operand.
pub(super) fn special_function() -> Family {
    let instructions = [
        float("rcp.approx.ftz.f32", &[F32.any()]),
        float("rsqrt.approx.ftz.f32", &[F32.any().positive()]),
        float("sqrt.approx.ftz.f32", &[F32.any().positive()]),
        float("lg2.approx.ftz.f32", &[F32.any().positive()]),
        float("ex2.approx.ftz.f32", &[F32.within(-12, 7)]),
        float("sin.approx.ftz.f32", &[F32.within(-14, 8)]),
        float("cos.approx.ftz.f32", &[F32.within(-10, 8)]),
        float("tanh.approx.f32", &[F32.within(-24, 3)]).since(75),
        float("tanh.approx.f16", &[F16X2.within(-15, 2).low_half()]).since(75),
        float("ex2.approx.f16", &[F16X2.within(-8, 4).low_half()]).since(75),
        float("tanh.approx.bf16", &[BF16X2.within(-16, 2).low_half()]).since(90),
        float("rcp.approx.ftz.f64", &[F64.any()]),
        float("rsqrt.approx.ftz.f64", &[F64.any().positive()]),
    ];
    Family::new("special-function", instructions)
}
