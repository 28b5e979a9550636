//! Conversions between formats.

use rustc_apfloat::{
    Float, FloatConvert,
    ieee::{BFloat, Float8E4M3FN, Float8E5M2, Half, Single},
};

use super::reference::{Number, numbers, words};
use crate::burn::{
    chains::{
        family::{Family, op},
        operand::{B32, B64, DOUBLE_WORD, E4M3X4, F16X2, F32, F64, HALF_WORD, WORD},
    },
    facts::Facts,
};

pub(super) fn conversion() -> Family {
    // Each range reaches from below the result's subnormals to above its largest number.
    let (to_half, to_e4m3, to_e5m2) = (
        F32.within(-27, 17),
        F32.within(-12, 10),
        F32.within(-19, 17),
    );
    let instructions = [
        op("cvt.rn.f16.f32", HALF_WORD, &[to_half])
            .host(numbers!(Single, |a| convert::<_, Half>(a))),
        op("cvt.rn.f16x2.f32", WORD, &[to_half, to_half])
            .since(80)
            .host(numbers!(Single, |a, b| pack::<Half>(a, b))),
        op("cvt.rn.bf16x2.f32", WORD, &[F32.any(), F32.any()])
            .since(80)
            .host(numbers!(Single, |a, b| pack::<BFloat>(a, b))),
        op(
            "cvt.rn.satfinite.e4m3x2.f32",
            HALF_WORD,
            &[to_e4m3, to_e4m3],
        )
        .only(has_fp8)
        .host(numbers!(f32, |a, b| saturate::<Float8E4M3FN>(a, b, 448.0))),
        op(
            "cvt.rn.satfinite.e5m2x2.f32",
            HALF_WORD,
            &[to_e5m2, to_e5m2],
        )
        .only(has_fp8)
        .host(numbers!(f32, |a, b| saturate::<Float8E5M2>(a, b, 57344.0))),
        op("cvt.rn.f16x2.e4m3x2", WORD, &[E4M3X4.any().low_half()])
            .only(has_fp8)
            .host(words!(|a| {
                let widen = |byte: u32| convert::<_, Half>(Float8E4M3FN::read(byte.into())).bits();
                (widen(a >> 8) << 16 | widen(a)) as u32
            })),
        op("cvt.f32.f16", WORD, &[F16X2.any().low_half()])
            .host(numbers!(Half, |a| convert::<_, Single>(a))),
        op("cvt.rn.f32.f64", WORD, &[F64.within(-152, 129)]).host(numbers!(f64, |a| a as f32)),
        op("cvt.f64.f32", DOUBLE_WORD, &[F32.any()]).host(numbers!(f32, |a| f64::from(a))),
        op("cvt.rzi.s32.f32", WORD, &[F32.within(-2, 32)]).host(numbers!(f32, |a| a as i32)),
        op("cvt.rni.s64.f64", DOUBLE_WORD, &[F64.within(-2, 64)])
            .host(numbers!(f64, |a| a.round_ties_even() as i64)),
        op("cvt.rn.f32.s32", WORD, &[B32]).host(numbers!(i32, |a| a as f32)),
        op("cvt.rn.f64.s64", DOUBLE_WORD, &[B64]).host(numbers!(i64, |a| a as f64)),
        op("cvt.rni.f32.f32", WORD, &[F32.within(-2, 25)])
            .host(numbers!(f32, |a| a.round_ties_even())),
        op("cvt.pack.sat.s8.s32.b32", WORD, &[B32, B32, B32])
            .since(75)
            .code("shr.s32 %t0, $a, 23;\nshr.s32 %t1, $b, 23;\n$op $r, %t0, %t1, $c;")
            .host(numbers!(i32, |a, b, c| {
                let byte = |value: i32| (value >> 23).clamp(-128, 127) & 0xff;
                c << 16 | byte(a) << 8 | byte(b)
            })),
    ];
    Family::new("conversion", instructions)
}

/// Ada has these conversions from PTX 8.1 on.
fn has_fp8(facts: &Facts) -> bool {
    facts.architecture() >= 90 || facts.architecture() == 89 && facts.cuda_version >= 12_010
}

fn convert<From: FloatConvert<To>, To: Float>(number: From) -> To {
    number.convert(&mut false).value
}

fn pack<To: Float>(high: Single, low: Single) -> u32
where
    Single: FloatConvert<To>,
{
    let [high, low] = [high, low].map(|number| convert::<_, To>(number).to_bits() as u32);
    high << To::BITS | low
}

fn saturate<To: Float>(high: f32, low: f32, largest: f32) -> u32
where
    Single: FloatConvert<To>,
{
    let [high, low] =
        [high, low].map(|number| Single::read(number.clamp(-largest, largest).bits()));
    pack::<To>(high, low)
}
