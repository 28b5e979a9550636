//! `compile-ptx SOURCE.cu`: prints the PTX of one kernel file. `generate-ptx` calls it.
//!
//! The source's first line is `// nvrtc: OPTIONS`, which names at least its target.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use cudarc::nvrtc::{CompileError, CompileOptions, compile_ptx_with_opts};

fn main() -> Result<()> {
    let path = PathBuf::from(
        std::env::args_os()
            .nth(1)
            .context("usage: compile-ptx SOURCE.cu")?,
    );
    let source = std::fs::read_to_string(&path)?;
    let options = source
        .lines()
        .next()
        .and_then(|line| line.strip_prefix("// nvrtc:"))
        .context("the first line must be like `// nvrtc: -arch=compute_50`")?;
    let options = CompileOptions {
        options: options.split_whitespace().map(String::from).collect(),
        include_paths: Vec::from_iter(path.parent().map(|folder| folder.display().to_string())),
        name: path.file_name().map(|name| name.display().to_string()),
        ..CompileOptions::default()
    };
    match compile_ptx_with_opts(&source, options) {
        Ok(ptx) => print!("{}", ptx.to_src()),
        Err(CompileError::CompileError { log, .. }) => bail!("{}", log.to_string_lossy()),
        Err(other) => bail!("{other}"),
    }
    Ok(())
}
