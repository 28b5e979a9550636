//! The records of the kernels on which the SMs vote.
//!
//! Where the host knows the answer, a sound SM gives that. Elsewhere it gives some number on which
//! sound SMs agree, since a real run's billions of results would take a CPU minutes.

use gpunode_kernels::burn::{
    chains::{self, Family, WARP},
    device::{Chains, Engine, Facts, Load, Upset},
    pattern::mix,
};

use super::DeviceFault;

/// One signature as a sound SM gives it, and the warp results that went into it.
struct Answer {
    sound: u64,
    results: u64,
}

pub(super) fn chains(
    facts: &Facts,
    family: &Family,
    threads: u32,
    job: &Chains,
    faults: &[DeviceFault],
) -> Vec<u64> {
    let answers = (0..)
        .zip(family.instructions(facts))
        .map(|(number, instruction)| {
            let known = (threads == WARP).then(|| chains::signature(family, instruction, job));
            let steps = family.steps(instruction, job.effort as u32);
            let results = steps * family.results_per_step(instruction) / (family.threads / threads);
            Answer {
                sound: known.flatten().unwrap_or(mix(job.seed ^ mix(number))),
                results: results.into(),
            }
        });
    records(
        facts,
        family.name,
        &Vec::from_iter(answers),
        job.upset,
        faults,
    )
}

pub(super) fn load(facts: &Facts, engine: Engine, job: &Load, faults: &[DeviceFault]) -> Vec<u64> {
    let last_product = match job.exact {
        0 => mix(!job.seed),
        _ => engine.exact_signature(job.seed),
    };
    let answers = [(mix(job.seed), 8 * job.rounds), (last_product, 8)];
    let answers = answers.map(|(sound, results)| Answer { sound, results });
    // An upset in any round reaches the first answer, the hash.
    let upset = Upset {
        when: 0,
        ..job.upset
    };
    records(facts, engine.family(), &answers, upset, faults)
}

fn records(
    facts: &Facts,
    family: &str,
    answers: &[Answer],
    upset: Upset,
    faults: &[DeviceFault],
) -> Vec<u64> {
    let running = facts.sms - u32::from(faults.contains(&DeviceFault::DeadSm));
    let mut records = Vec::new();
    for own in (0..running).cycle().take(facts.sms as usize) {
        records.push(u64::from(own) + 1);
        for (number, answer) in (0..).zip(answers) {
            let error = |fault: &DeviceFault| match *fault {
                DeviceFault::BadSm { sm, unit } if (sm, unit.0) == (own, family) => 1,
                DeviceFault::RarelyWrong { sm, unit, rarity } if (sm, unit.0) == (own, family) => {
                    strikes(answer, rarity).into()
                }
                DeviceFault::Miscompiled(unit) if unit.0 == family => 2,
                DeviceFault::Race(unit) if unit.0 == family => fastrand::u32(..).into(),
                _ => 0,
            };
            let planted = u64::from((upset.sm, upset.when) == (own.into(), number)) * upset.bits;
            records.push(answer.sound ^ (faults.iter().map(error).sum::<u64>() + planted));
        }
    }
    records
}

/// Whether any of the results went wrong. It is a matter of chance, which the seed decides.
fn strikes(answer: &Answer, rarity: u32) -> bool {
    let spared = (-(answer.results as f64) / f64::from(rarity).exp2()).exp();
    fastrand::Rng::with_seed(answer.sound).f64() >= spared
}
