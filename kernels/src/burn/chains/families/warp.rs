//! Instructions that move data between the lanes of a warp.

use crate::burn::chains::{
    family::{Family, op},
    lane::Lane,
    operand::{B32, Space::Shared, WORD, bits},
};

/// The first operand of every lane.
fn all(lane: &Lane<'_>) -> [u32; 32] {
    lane.warp.map(|operands| operands[0] as u32)
}

/// The first operand of the lane that `source` picks, given this lane and its second operand. A
/// lane whose source lies outside the warp keeps its own.
fn shuffled(lane: &Lane<'_>, source: fn(usize, usize) -> usize) -> u128 {
    let source = source(lane.number, lane.words()[1] as usize);
    lane.warp.get(source).unwrap_or(&lane.operands())[0]
}

fn ballot(lane: &Lane<'_>, says_yes: impl Fn(u32) -> bool) -> u128 {
    let votes = all(lane).map(says_yes).into_iter().enumerate();
    votes.map(|(lane, yes)| u128::from(yes) << lane).sum()
}

pub(super) fn shuffle() -> Family {
    let shuffle = |name, limit: u32| {
        op(name, WORD, &[B32, bits(31)]).code(&format!("$op $r, $a, $b, {limit}, -1;"))
    };
    let reduce = |name| op(name, WORD, &[B32]).code("$op $r, $a, -1;").since(80);
    let instructions = [
        shuffle("shfl.sync.idx.b32", 31).host(|lane| shuffled(lane, |_, other| other)),
        shuffle("shfl.sync.bfly.b32", 31).host(|lane| shuffled(lane, |own, mask| own ^ mask)),
        shuffle("shfl.sync.up.b32", 0).host(|lane| shuffled(lane, usize::wrapping_sub)),
        shuffle("shfl.sync.down.b32", 31).host(|lane| shuffled(lane, usize::wrapping_add)),
        op("vote.sync.ballot.b32", WORD, &[B32])
            .code("setp.lt.s32 %p_t0, $a, 0;\n$op $r, %p_t0, -1;")
            .host(|lane| ballot(lane, |word| word.cast_signed() < 0)),
        // It takes a turn for each value that the warp holds.
        op("match.any.sync.b32", WORD, &[bits(1 << 20)])
            .since(70)
            .code("$op $r, $a, -1;")
            .host(|lane| ballot(lane, |word| word == lane.words()[0])),
        reduce("redux.sync.add.u32")
            .host(|lane| all(lane).into_iter().fold(0, u32::wrapping_add).into()),
        reduce("redux.sync.max.u32").host(|lane| all(lane).into_iter().fold(0, u32::max).into()),
    ];
    Family::new("shuffle", instructions)
}

/// In an 8 × 8 matrix of halves, a lane holds two neighbours of row `lane / 4`.
pub(super) fn matrix_move() -> Family {
    let instructions = [
        op(
            "ldmatrix.sync.aligned.m8n8.x4.shared.b16",
            WORD.times(4),
            &[Shared.common(16)],
        )
        .code("$op $r, [$a];")
        .host(|lane| {
            let (rows, (row, pair)) = (all(lane), (lane.number / 4, lane.number as u32 % 4));
            let part =
                |matrix: usize| lane.load(rows[8 * matrix + row] + 4 * pair, 1) << (32 * matrix);
            (0..4).map(part).sum()
        }),
        op(
            "ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16",
            WORD,
            &[Shared.common(16)],
        )
        .code("$op {$r}, [$a];")
        .host(|lane| {
            let rows = all(lane);
            transposed(lane, |row, pair| lane.load(rows[row] + 4 * pair as u32, 1))
        }),
        op("movmatrix.sync.aligned.m8n8.trans.b16", WORD, &[B32])
            .host(|lane| transposed(lane, |row, pair| lane.warp[4 * row + pair][0])),
        op(
            "stmatrix.sync.aligned.m8n8.x2.shared.b16",
            WORD.times(2),
            &[Shared.own(16), B32.times(2)],
        )
        .since(90)
        .code(
            "$op [$a], $b;
                bar.warp.sync -1;
                shr.u32 %t0, %lane, 1;
                shfl.sync.idx.b32 %t0, $a, %t0, 31, -1;
                and.b32 %t1, %lane, 1;
                mad.lo.u32 %t0, %t1, 8, %t0;
                ld.shared.v2.u32 $r, [%t0];
                bar.warp.sync -1;",
        )
        .host(|lane| {
            let (matrix, first) = (lane.number / 16, lane.number % 16 * 2);
            let word = |index: usize| lane.warp[first + index][1] >> (32 * matrix) & 0xffff_ffff;
            word(0) | word(1) << 32
        }),
    ];
    Family::new("matrix-move", instructions).since(75)
}

/// This lane's two halves of the transpose. `pair` gives a word of the matrix, by row and place.
fn transposed(lane: &Lane<'_>, pair: impl Fn(usize, usize) -> u128) -> u128 {
    let (column, first_row) = (lane.number / 4, lane.number % 4 * 2);
    let element = |row| pair(row, column / 2) >> (column % 2 * 16) & 0xffff;
    element(first_row) | element(first_row + 1) << 16
}
