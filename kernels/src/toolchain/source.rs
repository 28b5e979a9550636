//! The probes' CUDA source, for toolkits to compile and for people to reproduce a failure with.

use gpunode_core::toolchain::WrongAnswer;

use super::probes::{self, BLOCK};

const SHARED: &str = include_str!("../../cuda/toolchain/probe.cuh");
const KERNELS: [&str; 5] = [
    include_str!("../../cuda/toolchain/carry.cuh"),
    include_str!("../../cuda/toolchain/cooperation.cuh"),
    include_str!("../../cuda/toolchain/floating.cuh"),
    include_str!("../../cuda/toolchain/integer.cuh"),
    include_str!("../../cuda/toolchain/mersenne.cuh"),
];

/// Every kernel, as one file that includes no other.
pub fn all_kernels() -> String {
    format!("{SHARED}\n{}", KERNELS.join("\n"))
}

/// A whole program that asks for one wrong answer again, and exits with 1 if it comes.
pub fn reproducer(wrong: &WrongAnswer, seed: u64) -> Option<String> {
    let probe = probes::kernels().find(|probe| probe.name == wrong.probe)?;
    let definition = format!("PROBE({},", probe.name);
    let kernels = KERNELS.iter().find(|file| file.contains(&definition))?;
    let threads = if probe.group == 1 { 1 } else { BLOCK };
    let inputs = probe.generate(seed);
    let mut blocks = inputs.chunks(threads * probe.inputs);
    let block = blocks.nth(wrong.case / threads)?;
    let inputs: Vec<String> = block.iter().map(|word| format!("{word:08x}")).collect();
    let (name, outputs, word) = (probe.name, probe.outputs, wrong.word);
    let (inputs, offset) = (inputs.join(", 0x"), wrong.case % threads * outputs + word);
    let (expected, seen) = (wrong.expected.get(word)?, wrong.actual.get(word)?);
    Some(format!(
        r#"{SHARED}
{kernels}
#include <stdio.h>

int main() {{
    const u32 inputs[] = {{0x{inputs}}};
    u32 actual = 0, *in, *out;
    cudaMalloc(&in, sizeof inputs);
    cudaMalloc(&out, {threads} * {outputs} * sizeof actual);
    cudaMemcpy(in, inputs, sizeof inputs, cudaMemcpyHostToDevice);
    {name}<<<1, {threads}>>>(in, out);
    cudaMemcpy(&actual, out + {offset}, sizeof actual, cudaMemcpyDeviceToHost);
    cudaError_t error = cudaGetLastError();
    if (error) return puts(cudaGetErrorString(error)), 2;
    printf("word {word}: expected {expected}, got %08x\n", actual);
    return actual == 0x{seen};
}}
"#
    ))
}
