//! Loads, stores and atomics. A store is proved by loading it back, at an address that the compiler
//! cannot know to be the same.

use crate::burn::chains::{
    family::{Family, Instruction, Support, op},
    lane::Lane,
    operand::{
        B32, F32,
        Space::{self, Constant, Local, NearTable, Scratch, Shared, Table},
        WORD,
    },
};

pub(super) fn load(name: &str, space: Space, words: usize) -> Instruction {
    op(name, WORD.times(words), &[space.common(4 * words as u32)])
        .code("$op $r, [$a];")
        .host(|lane| lane.load(lane.words()[0], 4))
}

pub(super) fn stored(lane: &mut Lane<'_>) -> u128 {
    lane.operands()[1]
}

fn store(name: &str, load: &str, space: Space, words: usize) -> Instruction {
    let same_address = match space.is_global() {
        true => format!("mad.wide.u32 %rd_t0, %zero, 1, $a;\n{load} $r, [%rd_t0];"),
        false => format!("add.u32 %t0, $a, %zero;\n{load} $r, [%t0];"),
    };
    let operands = [space.own(4 * words as u32), B32.times(words)];
    op(name, WORD.times(words), &operands)
        .code(&format!("$op [$a], $b;\n{same_address}"))
        .host(stored)
}

pub(super) fn shared_memory() -> Family {
    let instructions = [
        load("ld.shared.u32", Shared, 1),
        load("ld.shared.v4.u32", Shared, 4),
        store("st.shared.u32", "ld.shared.u32", Shared, 1),
        op("st.u32", WORD, &[Shared.own(4), B32])
            .code(&format!(
                "{GENERIC_ADDRESS}
                $op [%rd_t0], $b;
                mad.wide.u32 %rd_t0, %zero, 1, %rd_t0;
                ld.u32 $r, [%rd_t0];"
            ))
            .host(stored),
    ];
    Family::new("shared-memory", instructions)
}

/// Makes `%rd_t0` a generic address for `$a`, whose space the compiler cannot tell.
const GENERIC_ADDRESS: &str = "cvt.u64.u32 %rd_t0, $a;
    cvta.shared.u64 %rd_t0, %rd_t0;
    mov.b64 {%t0, %t1}, %rd_t0;
    xor.b32 %t1, %t1, %zero;
    mov.b64 %rd_t0, {%t0, %t1};";

pub(super) fn constant_memory() -> Family {
    Family::new("constant-memory", [load("ld.const.u32", Constant, 1)]).with(Support::Constants)
}

pub(super) fn l1_cache() -> Family {
    let instructions = [
        load("ld.global.ca.u32", NearTable, 1),
        load("ld.global.nc.v4.u32", NearTable, 4),
        store("st.local.u32", "ld.local.u32", Local, 1),
    ];
    Family::new("l1-cache", instructions)
}

pub(super) fn l2_cache() -> Family {
    let instructions = [
        load("ld.global.cg.u32", Table, 1),
        store("st.global.cg.u32", "ld.global.cg.u32", Scratch, 1),
    ];
    Family::new("l2-cache", instructions)
}

/// Gives what the address held, and leaves there what `change` makes of that and the operand.
fn updated(lane: &mut Lane<'_>, change: fn(u32, u32) -> u32) -> u128 {
    let [address, operand, ..] = lane.words();
    lane.update(address, |old| change(old, operand)).into()
}

pub(super) fn atomics() -> Family {
    let atomic =
        |name, space: Space| op(name, WORD, &[space.own(4), B32]).code("$op $r, [$a], $b;");
    let moderate = F32.within(-12, 12);
    let instructions = [
        atomic("atom.shared.add.u32", Shared).host(|lane| updated(lane, u32::wrapping_add)),
        atomic("atom.shared.xor.b32", Shared).host(|lane| updated(lane, |old, new| old ^ new)),
        // Two lanes contend for each word.
        atomic("red.shared.max.u32", Shared)
            .code(
                "st.shared.u32 [$a], 0;
                and.b32 %t0, $a, -8;
                bar.warp.sync -1;
                $op [%t0], $b;
                bar.warp.sync -1;
                ld.shared.u32 $r, [%t0];
                bar.warp.sync -1;",
            )
            .host(|lane| lane.operands()[1].max(lane.warp[lane.number ^ 1][1])),
        atomic("atom.global.add.u32", Scratch).host(|lane| updated(lane, u32::wrapping_add)),
        // One exchange reads the sum and leaves the next addend. The first is any word, and the
        // maximum hides which NaN that may give.
        op(
            "red.global.add.f32",
            WORD,
            &[moderate, moderate, Scratch.own(4)],
        )
        .code(
            "$op [$c], $b;
                atom.global.exch.b32 $r, [$c], $a;
                max.f32 $r, $r, 0fff800000;",
        )
        .host(|lane| {
            let [next, addend, address, _] = lane.words();
            let sum = f32::from_bits(lane.update(address, |_| next)) + f32::from_bits(addend);
            let sum = if sum.is_nan() { f32::NEG_INFINITY } else { sum };
            sum.to_bits().into()
        }),
    ];
    Family::new("atomics", instructions)
}
