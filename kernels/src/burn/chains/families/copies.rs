//! Copies that run beside the threads, and the shared memory of another SM.

use super::memory::{load, stored};
use crate::burn::chains::{
    family::{Family, Instruction, Support, op},
    lane::Lane,
    operand::{
        B32,
        Space::{self, NearTable, Scratch, Shared, Table},
        WORD,
    },
};

pub(super) fn async_copy() -> Family {
    let copy = |name, from: Space, words: usize, load: &str| {
        let bytes = 4 * words as u32;
        op(
            name,
            WORD.times(words),
            &[Shared.own(bytes), from.common(bytes)],
        )
        .code(&format!("$op [$a], [$b], {bytes};"))
        .then(&format!("cp.async.wait_all;\n{load} $r, [$a];"))
        .copy()
        .host(|lane| lane.load(lane.words()[1], 4))
    };
    let instructions = [
        copy("cp.async.ca.shared.global", NearTable, 1, "ld.shared.u32"),
        copy("cp.async.cg.shared.global", Table, 4, "ld.shared.v4.u32"),
    ];
    Family::new("async-copy", instructions).since(80)
}

/// A warp copies the 512 bytes in which its lanes' addresses lie. This leaves their start in shared
/// memory in `%t0`, in global memory in `%rd_t0`, and as a tensor's row in `%t1`. `%p_t0` is true
/// in the lane that is to start the copy.
const WARP_STARTS: &str = "and.b32 %t0, $a, -512;
    sub.u64 %rd_t0, $b, %rd_table;
    and.b64 %rd_t0, %rd_t0, -512;
    cvt.u32.u64 %t1, %rd_t0;
    shr.u32 %t1, %t1, 7;
    add.u64 %rd_t0, %rd_t0, %rd_table;
    bar.warp.sync -1;
    elect.sync _|%p_t0, -1;";

/// A copy that never arrives must not make an endless kernel.
const AWAIT_COPY: &str = "{
    mov.u32 %t1, 0;
    WAIT:
    mbarrier.try_wait.parity.shared::cta.b64 %p_t1, [%barrier], %parity;
    add.u32 %t1, %t1, 1;
    setp.lt.and.u32 %p_t2, %t1, 0x100000, !%p_t1;
    @%p_t2 nanosleep.u32 20;
    @%p_t2 bra WAIT;
    @!%p_t1 trap;
    xor.b32 %parity, %parity, 1;
    }";

fn bulk_load(name: &str, source: &str) -> Instruction {
    let loaded = |lane: &mut Lane<'_>| {
        let [to, from, ..] = lane.words();
        lane.load(from / 512 * 512 + to % 512, 4)
    };
    op(name, WORD.times(4), &[Shared.own(16), Table.common(16)])
        .code(&format!(
            "{WARP_STARTS}
            @%p_t0 mbarrier.arrive.expect_tx.shared::cta.b64 _, [%barrier], 512;
            @%p_t0 $op.mbarrier::complete_tx::bytes [%t0], {source}, [%barrier];
            {AWAIT_COPY}
            ld.shared.v4.u32 $r, [$a];"
        ))
        .copy()
        .host(loaded)
}

/// Sends `$c` through shared memory to the scratch memory, and loads what is there afterwards.
fn bulk_store(name: &str) -> Instruction {
    op(
        name,
        WORD.times(4),
        &[Shared.own(16), Scratch.own(16), B32.times(4)],
    )
    .code("st.shared.v4.u32 [$a], $c;")
    .then(&format!(
        "fence.proxy.async.shared::cta;
            {WARP_STARTS}
            @%p_t0 $op.bulk_group [%rd_map, {{%zero, %t1}}], [%t0];"
    ))
    .then(
        "cp.async.bulk.commit_group;
            cp.async.bulk.wait_group 0;
            bar.warp.sync -1;
            sub.u64 %rd_t0, $b, %rd_table;
            and.b64 %rd_t0, %rd_t0, -512;
            add.u64 %rd_t0, %rd_t0, %rd_table;
            and.b32 %t0, $a, 511;
            mad.wide.u32 %rd_t0, %t0, 1, %rd_t0;
            ld.volatile.global.v4.u32 $r, [%rd_t0];",
    )
    .copy()
}

fn added_in_bulk(lane: &mut Lane<'_>) -> u128 {
    let ([from, to, ..], addends) = (lane.words(), lane.operands()[2]);
    let word = |index: u32| {
        let add = |old: u32| old.wrapping_add((addends >> (32 * index)) as u32);
        let old = lane.update(to / 512 * 512 + from % 512 + 4 * index, add);
        u128::from(add(old)) << (32 * index)
    };
    (0..4).map(word).sum()
}

pub(super) fn bulk_copy() -> Family {
    let instructions = [
        bulk_load("cp.async.bulk.shared::cluster.global", "[%rd_t0], 512"),
        bulk_load(
            "cp.async.bulk.tensor.2d.shared::cluster.global",
            "[%rd_map, {%zero, %t1}]",
        ),
        bulk_store("cp.async.bulk.tensor.2d.global.shared::cta").host(|lane| lane.operands()[2]),
        bulk_store("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add").host(added_in_bulk),
    ];
    let family = Family::new("bulk-copy", instructions);
    family.since(90).with(Support::BulkCopies)
}

/// Leaves in `%t0` the address `$a` in the other block of the pair.
const IN_THE_OTHER_BLOCK: &str = "mov.u32 %t0, %cluster_ctarank;
    xor.b32 %t0, %t0, 1;
    mapa.shared::cluster.u32 %t0, $a, %t0;";

pub(super) fn cluster() -> Family {
    let instructions = [
        load("ld.shared::cluster.u32", Shared, 1)
            .code(&format!("{IN_THE_OTHER_BLOCK}\n$op $r, [%t0];")),
        op("st.shared::cluster.u32", WORD, &[Shared.own(4), B32])
            .code(&format!(
                "{IN_THE_OTHER_BLOCK}
                $op [%t0], $b;
                add.u32 %t0, %t0, %zero;
                ld.shared::cluster.u32 $r, [%t0];"
            ))
            .host(stored),
        // To the block's own memory, since the other's warps keep their own pace.
        op(
            "st.async.shared::cluster",
            WORD.times(4),
            &[Shared.own(16), B32.times(4)],
        )
        .only(|gpu| gpu.cuda_version >= 12_010)
        .code(
            "setp.eq.u32 %p_t0, %lane, 0;
                @%p_t0 mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%barrier], 512;
                $op.mbarrier::complete_tx::bytes.v4.u32 [$a], $b, [%barrier];",
        )
        .then(&format!(
            "bar.warp.sync -1;
                @%p_t0 mbarrier.arrive.shared::cta.b64 _, [%barrier];
                {AWAIT_COPY}
                ld.shared.v4.u32 $r, [$a];"
        ))
        .copy()
        .host(stored),
    ];
    let family = Family::new("cluster", instructions);
    family.since(90).with(Support::Clusters)
}
