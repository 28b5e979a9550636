//! The probes' CUDA source, for toolkits to compile and for people to reproduce a failure with.

use gpunode_core::toolchain::WrongAnswer;

use super::probes::{self, BLOCK, CUBLAS};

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

/// A whole program that asks for one wrong answer again, and exits with 1 if it is still wrong.
pub fn reproducer(wrong: &WrongAnswer, seed: u64) -> Option<String> {
    let mut probes = probes::kernels().chain([&CUBLAS]);
    let probe = probes.find(|probe| probe.name == wrong.probe)?;
    let definition = format!("PROBE({},", probe.name);
    let kernels = KERNELS.iter().find(|file| file.contains(&definition))?;
    let threads = if probe.group == 1 { 1 } else { BLOCK };
    let inputs = probe.generate(seed);
    let mut blocks = inputs.chunks(threads * probe.inputs);
    let block = blocks.nth(wrong.case / threads)?;
    let inputs: Vec<String> = block.iter().map(|word| format!("{word:08x}")).collect();
    let (name, outputs, thread) = (probe.name, probe.outputs, wrong.case % threads);
    let (inputs, expected) = (inputs.join(", 0x"), wrong.expected.join(", 0x"));
    Some(format!(
        r#"{SHARED}
{kernels}
#include <stdio.h>

int main() {{
    const u32 inputs[] = {{0x{inputs}}};
    const u32 expected[] = {{0x{expected}}};
    u32 actual[{outputs}] = {{0}}, *in, *out;
    cudaMalloc(&in, sizeof inputs);
    cudaMalloc(&out, {threads} * sizeof actual);
    cudaMemcpy(in, inputs, sizeof inputs, cudaMemcpyHostToDevice);
    {name}<<<1, {threads}>>>(in, out);
    cudaMemcpy(actual, out + {thread} * {outputs}, sizeof actual, cudaMemcpyDeviceToHost);
    cudaError_t error = cudaGetLastError();
    if (error) return puts(cudaGetErrorString(error)), 2;
    int wrong = 0;
    for (int word = 0; word < {outputs}; word++) {{
        if (actual[word] == expected[word]) continue;
        printf("word %d: expected %08x, got %08x\n", word, expected[word], actual[word]);
        wrong = 1;
    }}
    return wrong;
}}
"#
    ))
}
