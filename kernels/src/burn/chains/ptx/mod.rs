//! Writes a family's kernel. `host` does the same arithmetic in Rust.
//!
//! An instruction's code may use `%t0` to `%t2`, `%rd_t0`, `%rd_t1` and `%p_t0` to `%p_t2` as it
//! likes, and read the registers that the prologues set.

mod kernel;
mod operands;

use kernel::{Kernel, vector};
use operands::{TILE_BYTES, capacity};

use super::{
    family::{Family, Instruction, Support},
    hash::{GOLDEN, ODD, STEPS_PER_SCALE, TURN},
    operand::{Float, Operand, Place, Registers, STRIDES, Space, Values, WARP},
};
use crate::burn::facts::Facts;

/// A newer GPU's driver compiles the code for the last of these.
const TARGETS: [u32; 8] = [50, 60, 61, 70, 75, 80, 89, 90];
/// An SM has this many registers, and `long-kernel` needs a few of them beside a block of ours.
const REGISTERS_PER_SM: u32 = 64 << 10;
const SPARE_REGISTERS: u32 = 8 << 10;
const MOST_REGISTERS_PER_THREAD: u32 = 255;

/// The offsets are those of `Chains`, which the address of the tensor map and a zero follow.
const PROLOGUE: &str = "
    .reg .b32 %thread, %lane, %block, %sm, %seed, %effort, %zero, %start, %tick, %last_tick, %next_scale;
    .reg .b32 %shared, %shared_bytes, %table_bytes, %scratch_bytes, %upset, %upset_bits, %t<3>;
    .reg .b64 %rd_record, %rd_table, %rd_scratch, %rd_t<2>;
    .reg .pred %p_t<3>;
    mov.u32 %thread, %tid.x;
    and.b32 %lane, %thread, 31;
    mov.u32 %block, %ctaid.x;
    mov.u32 %sm, %smid;
    mov.u32 %shared, shared_memory;
    ld.param.u64 %rd_record, [job];
    ld.param.u32 %seed, [job+8];
    ld.param.u32 %effort, [job+16];
    ld.param.u32 %zero, [job+88];
    ld.param.u32 %shared_bytes, [job+24];
    ld.param.u64 %rd_table, [job+32];
    ld.param.u32 %table_bytes, [job+40];
    ld.param.u32 %scratch_bytes, [job+48];
    mad.lo.u32 %t0, %block, %scratch_bytes, %table_bytes;
    cvt.u64.u32 %rd_scratch, %t0;
    add.u64 %rd_scratch, %rd_scratch, %rd_table;
    ld.param.u32 %t0, [job+56];
    ld.param.u32 %upset, [job+64];
    ld.param.u32 %upset_bits, [job+72];
    setp.eq.u32 %p_t0, %t0, %sm;
    setp.eq.and.u32 %p_t0, %thread, 0, %p_t0;
    selp.b32 %upset_bits, %upset_bits, 0, %p_t0;";

const TENSOR_MAP_PROLOGUE: &str = "
    .reg .b64 %rd_map;
    ld.param.u64 %rd_map, [job+80];
    prefetch.tensormap [%rd_map];";

const BARRIERS_PROLOGUE: &str = "
    .reg .b32 %barrier, %parity;
    .shared .align 8 .b64 barriers[32];
    shr.u32 %t0, %thread, 5;
    mov.u32 %barrier, barriers;
    mad.lo.u32 %barrier, %t0, 8, %barrier;
    mov.u32 %parity, 0;
    setp.eq.u32 %p_t0, %lane, 0;
    @%p_t0 mbarrier.init.shared::cta.b64 [%barrier], 1;
    fence.mbarrier_init.release.cluster;";

/// The PTX of `family` for this GPU and driver. Its kernel is called `chains`.
pub fn module(family: &Family, facts: &Facts) -> String {
    let mut kernel = Kernel {
        family,
        body: String::new(),
        registers: 0,
    };
    let record_bytes = family.record_bytes(facts);
    kernel.emit(PROLOGUE);
    if family.support == Support::BulkCopies {
        kernel.emit(TENSOR_MAP_PROLOGUE);
    }
    if family.support.has_barriers() {
        kernel.emit(BARRIERS_PROLOGUE);
    }
    kernel.emit(&format!(
        "mad.wide.u32 %rd_record, %block, {record_bytes}, %rd_record;
        not.b32 %start, %seed;
        add.u32 %start, %start, %thread;"
    ));
    kernel.scramble("%start");
    for (index, instruction) in family.instructions(facts).enumerate() {
        kernel.chain(index, instruction);
    }
    kernel.emit("add.u32 %t0, %sm, 1;\nst.global.u32 [%rd_record], %t0;\nret;");
    let Kernel {
        body, registers, ..
    } = kernel;
    format!(
        "{}{{
    .reg .b32 %h<{}>, %r<{registers}>;
    .reg .b16 %rs<{registers}>;
    .reg .b64 %rd<{registers}>;
{body}}}\n",
        header(family, facts),
        family.chains,
    )
}

fn header(family: &Family, facts: &Facts) -> String {
    let version = match facts.cuda_version {
        12_040.. => "8.4",
        12_010.. => "8.1",
        _ => "8.0",
    };
    let known = TARGETS
        .into_iter()
        .rfind(|&one| one <= facts.architecture());
    let target = known.unwrap_or(TARGETS[0]);
    let mut registers = (REGISTERS_PER_SM - SPARE_REGISTERS) / family.threads;
    if family.chains as u32 > registers {
        registers = MOST_REGISTERS_PER_THREAD;
    }
    let constants = format!(
        ".const .align 8 .b8 constants[{}];\n",
        Space::CONSTANT_BYTES
    );
    let (suffix, globals, directives) = match family.support {
        Support::Nothing | Support::BulkCopies => ("", "", ""),
        Support::Constants => ("", constants.as_str(), ""),
        Support::Clusters => ("", "", ".reqnctapercluster 2, 1, 1\n"),
        Support::Warpgroups => ("a", "", ""),
    };
    format!(
        "// The {} family, generated from kernels/src/burn/chains.
.version {version}
.target sm_{target}{suffix}
.address_size 64
.extern .shared .align 1024 .b8 shared_memory[];
{globals}.visible .entry chains(.param .align 8 .b8 job[96])
.maxnreg {registers}
{directives}",
        family.name
    )
}

impl Kernel<'_> {
    fn barrier(&mut self) {
        self.emit(match self.family.support {
            Support::Clusters => "barrier.cluster.arrive.aligned;\nbarrier.cluster.wait.aligned;",
            Support::BulkCopies | Support::Warpgroups => "fence.proxy.async;\nbar.sync 0;",
            _ => "bar.sync 0;",
        });
    }

    /// Runs one instruction's steps, and adds the thread's signature to the block's.
    fn chain(&mut self, index: usize, instruction: &Instruction) {
        let (family, per_step) = (self.family, self.family.effort_per_step(instruction));
        self.emit(&format!("// {}\n{{", instruction.name));
        let uses_memory = self.fill_memory(instruction);
        self.emit(&format!(
            "setp.eq.u32 %p_t0, %upset, {index};
            selp.b32 %t0, %upset_bits, 0, %p_t0;
            xor.b32 %t0, %t0, %start;"
        ));
        for chain in 0..family.chains as u32 {
            let factor = GOLDEN.wrapping_mul(2 * chain + 1);
            self.emit(&format!("mul.lo.u32 %h{chain}, %t0, {factor:#x};"));
        }
        // The threads that share a tick. A warpgroup's warps must all have the same descriptors.
        let sharing = |operand: &Operand| match operand.values {
            Values::Uniform => family.threads,
            Values::Tile(_) => 4 * WARP,
            _ => WARP,
        };
        let group = match instruction.operands.iter().map(sharing).max() {
            Some(threads) if threads < family.threads => {
                format!("div.u32 %t0, %thread, {threads};")
            }
            _ => "mov.u32 %t0, 0;".into(),
        };
        self.emit(&format!(
            "add.u32 %t1, %effort, {};
            div.u32 %t1, %t1, {per_step};
            {group}
            shr.u32 %tick, %seed, 1;
            mad.lo.u32 %tick, %t0, %t1, %tick;
            add.u32 %last_tick, %tick, %t1;
            SCALES:
            .pragma \"nounroll\";",
            per_step - 1
        ));
        let scales = self.scales(instruction);
        let has_scales = scales.iter().any(|scale| !scale.is_empty());
        if has_scales {
            self.emit(&format!(
                "add.u32 %next_scale, %tick, {STEPS_PER_SCALE};
                min.u32 %next_scale, %next_scale, %last_tick;
                STEP:
                .pragma \"nounroll\";"
            ));
        }
        self.step(instruction, &scales);
        self.emit("add.u32 %tick, %tick, 1;");
        if has_scales {
            self.emit("setp.lt.u32 %p_t0, %tick, %next_scale;\n@%p_t0 bra.uni STEP;");
        }
        self.emit("setp.lt.u32 %p_t0, %tick, %last_tick;\n@%p_t0 bra.uni SCALES;");
        for chain in 1..family.chains {
            self.emit(&format!("mad.lo.u32 %h0, %h0, {ODD:#x}, %h{chain};"));
        }
        self.scramble("%h0");
        let signature = 8 * (1 + index);
        self.emit(&format!(
            "red.global.add.u32 [%rd_record+{signature}], %h0;"
        ));
        if uses_memory {
            self.barrier();
        }
        self.emit("}");
    }

    /// Gives the writable memory that `instruction` uses its first contents, and says if it has any.
    fn fill_memory(&mut self, instruction: &Instruction) -> bool {
        let mut filled = Vec::new();
        for operand in &instruction.operands {
            let (space, numbers) = match operand.values {
                Values::Address(Place { space, .. }) => (space, None),
                Values::Tile(float) => (Space::Shared, Some(float)),
                _ => continue,
            };
            match space {
                _ if filled.contains(&space) => continue,
                Space::Shared | Space::Scratch => self.fill(space, numbers),
                Space::Local => {
                    let bytes = Space::LOCAL_BYTES;
                    self.emit(&format!(".local .align 16 .b8 local_memory[{bytes}];"));
                }
                _ => continue,
            }
            filled.push(space);
        }
        if !filled.is_empty() {
            self.barrier();
        }
        !filled.is_empty()
    }

    fn fill(&mut self, space: Space, numbers: Option<Float>) {
        let index = self.compute(32, "mov.u32", "%thread");
        self.emit("{\nFILL:\n.pragma \"nounroll\";");
        let mut word = self.compute(32, "add.u32", &format!("%seed, {index}"));
        self.scramble(&word);
        if let Some(float) = numbers {
            let tile = self.compute(32, "div.u32", &format!("{index}, {}", TILE_BYTES / 4));
            let tick = self.compute(32, "add.u32", &format!("{tile}, %seed"));
            let fraction = self.compute(32, "mul.lo.u32", &format!("{tick}, {:#x}", STRIDES[0]));
            let scale = self.scale(float, &fraction, &[]);
            let exponents = self.exponents(float, &scale);
            word = self.float_word(float, &exponents, &word);
        }
        let (store, address) = match space {
            Space::Shared => (
                "shared",
                self.compute(32, "mad.lo.u32", &format!("{index}, 4, %shared")),
            ),
            _ => (
                "global",
                self.compute(64, "mad.wide.u32", &format!("{index}, 4, %rd_scratch")),
            ),
        };
        self.emit(&format!(
            "st.{store}.u32 [{address}], {word};
            mov.u32 %t0, %ntid.x;
            add.u32 {index}, {index}, %t0;
            shl.b32 %t0, {index}, 2;
            setp.lt.u32 %p_t0, %t0, {};
            @%p_t0 bra FILL;
            }}",
            capacity(space)
        ));
    }

    fn step(&mut self, instruction: &Instruction, scales: &[String]) {
        let count = self.family.executions(instruction);
        let operands = self.operands(instruction, count, scales);
        let Registers { bits, count: size } = instruction.result;
        let mut result = |_| Vec::from_iter((0..size).map(|_| self.register(bits)));
        let results = Vec::from_iter((0..count).map(&mut result));
        for phase in &instruction.phases {
            for (execution, result) in results.iter().enumerate() {
                let mut code = phase.replace("$r", &vector(result));
                for (place, variants) in operands.iter().enumerate() {
                    let variant = &variants[instruction.variant(place, execution, count)];
                    code = code.replace(["$a", "$b", "$c", "$d"][place], variant);
                }
                self.emit(&code);
            }
        }
        let mut words = Vec::new();
        for register in results.into_iter().flatten() {
            match bits {
                16 => words.push(self.compute(32, "cvt.u32.u16", &register)),
                32 => words.push(register),
                _ => {
                    let halves = [self.register(32), self.register(32)];
                    self.emit(&format!("mov.b64 {}, {register};", vector(&halves)));
                    words.extend(halves);
                }
            }
        }
        for row in words.chunks(self.family.chains) {
            let first = self.compute(32, "mov.b32", "%h0");
            let ring = (1..row.len()).map(|chain| format!("%h{chain}"));
            for (chain, (hash, word)) in ring.chain([first]).zip(row).enumerate() {
                self.emit(&match chain % 2 {
                    0 => format!("mad.lo.u32 %h{chain}, {hash}, {ODD:#x}, {word};"),
                    _ => format!(
                        "shf.l.wrap.b32 %t0, {hash}, {hash}, {TURN};
                        add.u32 %h{chain}, %t0, {word};"
                    ),
                });
            }
        }
    }
}
