//! These need a GPU: `cargo test -p gpunode-kernels -- --ignored --test-threads 1`.

use std::time::{Duration, Instant};

use gpunode_core::{burn::Step, catalogue::Test};

use super::*;
use crate::burn::{chains::Family, device::Upset, sm::Launcher};

/// The GPU as one of an older generation, whose kernels its driver compiles too.
fn posing_as(generation: (u32, u32), shared_kib: u32) -> Option<Cuda> {
    let context = driver::open(0).unwrap();
    let real = facts(&context).unwrap();
    let older = Facts {
        compute_capability: generation,
        shared_bytes: real.shared_bytes.min(shared_kib << 10),
        ..real
    };
    (real.compute_capability >= generation).then(|| Cuda::new(context, older, &[]))
}

fn pass_as_each_generation(tests: &[Test]) {
    let generations = [
        ((5, 0), 48),
        ((6, 1), 48),
        ((7, 0), 96),
        ((7, 5), 64),
        ((8, 0), 163),
        ((8, 9), 99),
    ];
    for (generation, shared_kib) in generations {
        let Some(cuda) = posing_as(generation, shared_kib) else {
            continue;
        };
        let device: [Box<dyn Device>; 1] = [Box::new(cuda)];
        let has = |test: &&Test| **test != Test::Tensor || generation >= (7, 0);
        for &test in tests.iter().filter(has) {
            let step = Step {
                test,
                duration: Duration::from_millis(200),
                complete: true,
                takes_spare_time: false,
            };
            let measured = crate::burn::run(&device, step, 1, &|_| Ok(()));
            println!("{generation:?} {test}: {}", measured.coverage);
            let troubles = (measured.halt, measured.left_out, measured.missed);
            assert_eq!(troubles, (None, vec![], vec![]), "{test} as {generation:?}");
            assert!(measured.work > 0.0, "{test} as {generation:?}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_kernels_for_older_generations_pass() {
    pass_as_each_generation(&[Test::Sm, Test::Tensor, Test::Power]);
}

#[test]
#[ignore = "needs a GPU"]
fn the_kernels_for_older_generations_catch_planted_errors() {
    pass_as_each_generation(&[Test::Selftest]);
}

/// A run follows only a few steps, so a reference that is wrong in a corner would warn now and then.
#[test]
#[ignore = "needs a GPU"]
fn every_reference_matches_over_thousands_of_steps() {
    let device = open(0, &[]).unwrap();
    let mut launcher = Launcher::new(&*device, device.facts().shared_bytes).unwrap();
    launcher.reseed(fastrand::u64(..)).unwrap();
    let check = |family: &'static Family| {
        let followed = launcher.examine(family, Some(1 << 19), 1, Upset::default());
        let start = Instant::now();
        let voted = launcher.examine(family, None, 1 << 21, Upset::default());
        println!("{:20} {:.1?}", family.name, start.elapsed());
        followed.and(voted).err()
    };
    assert_eq!(
        Vec::from_iter(Family::all_on(device.facts()).filter_map(check)),
        []
    );
}
