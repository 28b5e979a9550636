//! Compiles the simulated node's NVML, which the library embeds.

use std::{env, error::Error, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    let source = "src/node/nvml.c";
    println!("cargo::rerun-if-changed={source}");
    let library = PathBuf::from(env::var("OUT_DIR")?).join("libnvidia-ml.so");
    let status = cc::Build::new()
        .try_get_compiler()?
        .to_command()
        .args(["-shared", source, "-o"])
        .arg(library)
        .status()?;
    Ok(status
        .success()
        .then_some(())
        .ok_or("cannot compile NVML")?)
}
