//! `chains-ptx FOLDER ARCHITECTURE CUDA`, such as `out 90 12040`: writes the PTX that `sm` gives
//! the driver of such a GPU, a file for each family.

use std::{fs, path::Path};

use anyhow::{Result, bail};
use gpunode_kernels::burn::{
    chains::{Family, module},
    device::Facts,
};

fn main() -> Result<()> {
    let [_, folder, architecture, cuda] = &Vec::from_iter(std::env::args())[..] else {
        bail!("usage: chains-ptx FOLDER ARCHITECTURE CUDA");
    };
    let architecture: u32 = architecture.parse()?;
    let facts = Facts {
        compute_capability: (architecture / 10, architecture % 10),
        cuda_version: cuda.parse()?,
        ..Facts::default()
    };
    fs::create_dir_all(folder)?;
    for family in Family::all_on(&facts) {
        let file = Path::new(folder).join(format!("{}.ptx", family.name));
        fs::write(file, module(family, &facts))?;
    }
    Ok(())
}
