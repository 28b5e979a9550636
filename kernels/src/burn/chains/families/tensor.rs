//! Matrix products on the tensor cores, in each type.

use super::integer::dot_product;
use crate::burn::chains::{
    family::{Family, Support, op},
    lane::Lane,
    operand::{B32, BF16X2, E4M3X4, E5M2X4, F16X2, F32, F64, Operand, WORD},
};

pub(super) fn tensor() -> Family {
    // The registers of A, B and C.
    let mma = |shape: &str, types: &str, operands: [Operand; 3], counts: [usize; 3]| {
        let operands = [0, 1, 2].map(|place| operands[place].times(counts[place]));
        let name = format!("mma.sync.aligned.{shape}.row.col.{types}");
        // Even one register of a matrix stands in braces.
        let [a, b] = [("$a", counts[0]), ("$b", counts[1])].map(|(name, count)| match count {
            1 => format!("{{{name}}}"),
            _ => name.into(),
        });
        op(&name, operands[2].registers, &operands).code(&format!("$op $r, {a}, {b}, $c;"))
    };
    let halves = [F16X2.any(), F16X2.any(), F32.addend()];
    let to_halves = [F16X2.any(), F16X2.within(-15, -2), F16X2.addend()];
    let doubles = [F64.any(), F64.factor(), F64.addend()];
    let instructions = [
        mma("m8n8k4", "f32.f16.f16.f32", halves, [2, 2, 8])
            .only(|gpu| (70..75).contains(&gpu.architecture())),
        mma("m16n8k8", "f32.f16.f16.f32", halves, [2, 1, 4]).only(|gpu| gpu.architecture() == 75),
        mma("m8n8k16", "s32.s8.s8.s32", [B32; 3], [1, 1, 2]).only(|gpu| gpu.architecture() == 75),
        mma("m16n8k16", "f32.f16.f16.f32", halves, [4, 2, 4]).since(80),
        mma("m16n8k8", "f16.f16.f16.f16", to_halves, [2, 1, 2]).since(75),
        mma(
            "m16n8k16",
            "f32.bf16.bf16.f32",
            [BF16X2.any(), BF16X2.factor(), F32.addend()],
            [4, 2, 4],
        )
        .since(80),
        mma(
            "m16n8k8",
            "f32.tf32.tf32.f32",
            [F32.any(), F32.factor(), F32.addend()],
            [4, 2, 4],
        )
        .since(80),
        mma("m16n8k32", "s32.s8.s8.s32", [B32; 3], [4, 2, 4])
            .since(80)
            .host(byte_product),
        mma(
            "m16n8k32",
            "f32.e4m3.e5m2.f32",
            [E4M3X4.any(), E5M2X4.any(), F32.addend()],
            [4, 2, 4],
        )
        .since(89)
        .only(|gpu| gpu.cuda_version >= 12_040),
        mma("m8n8k4", "f64.f64.f64.f64", doubles, [1, 1, 2]).since(80),
        mma("m16n8k4", "f64.f64.f64.f64", doubles, [2, 1, 4]).since(90),
    ];
    Family::new("tensor", instructions).threads(512)
}

/// A lane holds four bytes of a row of A or a column of B in each word, and two neighbours of rows
/// `lane / 4` and 8 more of C.
fn byte_product(lane: &mut Lane<'_>) -> u128 {
    let word = |lane_number: usize, place: usize, index: usize| {
        (lane.warp[lane_number][place] >> (32 * index)) as u32
    };
    let element = |index: usize| {
        let (row, column) = (lane.number / 4, lane.number % 4 * 2 + index % 2);
        let term = |part: usize| {
            let (quarter, half) = (part % 4, part / 4);
            let a = word(4 * row + quarter, 0, index / 2 + 2 * half);
            dot_product(a, word(4 * column + quarter, 1, half))
        };
        let sum = (0..8)
            .map(term)
            .fold(word(lane.number, 2, index), u32::wrapping_add);
        u128::from(sum) << (32 * index)
    };
    (0..4).map(element).sum()
}

/// A result is the finished sum of two products, each of A in registers and a B in shared memory.
pub(super) fn warpgroup_tensor() -> Family {
    let wgmma = |types: &str, a: Operand, b: Operand, options: &str| {
        let name = format!("wgmma.mma_async.sync.aligned.m64n32{types}");
        op(&name, WORD.times(16), &[a.times(4), b.tile(), b.tile()])
            .code(&format!(
                "setp.ne.u32 %p_t0, 0, 0;
                setp.eq.u32 %p_t1, 0, 0;
                wgmma.fence.sync.aligned;
                $op $r, $a, $b, %p_t0{options};
                $op $r, $a, $c, %p_t1{options};
                wgmma.commit_group.sync.aligned;
                wgmma.wait_group.sync.aligned 0;"
            ))
            .share(0.0625)
    };
    let (scaled, upright) = (", 1, 1", ", 1, 1, 0");
    let instructions = [
        wgmma(
            "k16.f32.bf16.bf16",
            BF16X2.within(-127, 112),
            BF16X2.within(-12, 12),
            upright,
        ),
        wgmma("k16.f32.f16.f16", F16X2.any(), F16X2.any(), upright),
        wgmma(
            "k8.f32.tf32.tf32",
            F32.within(-127, 112),
            F32.within(-12, 12),
            scaled,
        ),
        wgmma("k32.f32.e4m3.e4m3", E4M3X4.any(), E4M3X4.any(), scaled),
        wgmma("k32.f32.e5m2.e5m2", E5M2X4.any(), E5M2X4.any(), scaled),
        // As integers, these are nearly all bytes.
        wgmma("k32.s32.s8.s8", B32, E5M2X4.any(), ""),
    ];
    let on_hopper = instructions.map(|one| one.only(|gpu| gpu.architecture() == 90));
    let family = Family::new("warpgroup-tensor", on_hopper);
    family.threads(512).with(Support::Warpgroups)
}
