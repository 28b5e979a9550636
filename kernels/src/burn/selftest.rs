//! `selftest`: plants errors on the device between computing and checking, and counts those that
//! the other tests' own checks catch. Each kind ends with a clean run, which must pass.

use fastrand::Rng;
use gpunode_core::burn::{Halt, Mismatch, Shape};

use super::{
    chains::Family,
    device::{Device, Engine, Output, POISON, Region, Result, Upset},
    gemm::{Rounds, Slot},
    load::{Multiplier, Work},
    memory::{self, Checker},
    pattern::Pattern,
    precision::Precision,
    sm::Launcher,
    trial::{Allocation, Trial, read_bits},
};

/// Neither side is a whole number of the checking kernels' tiles.
const SHAPE: Shape = Shape {
    m: 20,
    n: 36,
    k: 16,
};
const MEMORY_BYTES: u64 = 40 << 10;

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    let mut score = Score::default();
    let mut random = Rng::with_seed(trial.seed);
    // First, since the driver may still be wiping what the memory test has freed.
    let library = trial.load_library();
    let mut multiplier = Multiplier::new(trial, Engine::all_on(trial.device.facts()))?;
    plant_in_memory(trial, &mut multiplier, &mut score, &mut random)?;
    // One or two SMs cannot outvote a bad one.
    if trial.device.facts().sms > 2 {
        plant_in_sums(trial, &multiplier, &mut score, &mut random)?;
        plant_in_chains(trial, &mut score, &mut random)?;
    }
    // One of each type of output.
    for precision in [Precision::Fp64, Precision::Fp32, Precision::Int8] {
        if trial.device.facts().compute_capability < precision.least_compute_capability() {
            continue;
        }
        match library
            .clone()
            .and_then(|()| plant_in_products(trial, precision, &mut score, &mut random))
        {
            Err(Halt::Unsupported(reason)) => {
                trial
                    .measured
                    .notes
                    .push(format!("matrix products left out: {reason}"));
                break;
            }
            other => other?,
        }
    }
    let caught = score.injected - score.missed.len();
    trial.metric("injected", score.injected as f64);
    trial.metric("caught", caught as f64);
    trial.measured.work = score.injected as f64;
    trial.measured.coverage = format!("caught {caught} of {} planted errors", score.injected);
    trial.measured.missed = score.missed;
    Ok(())
}

#[derive(Default)]
struct Score {
    injected: usize,
    missed: Vec<String>,
}

impl Score {
    fn count(&mut self, error: String, caught: bool) {
        self.injected += 1;
        self.missed.extend((!caught).then_some(error));
    }

    /// Counts `error` as caught if the check ended in a mismatch that `names_it` accepts.
    fn expect<T>(
        &mut self,
        error: String,
        checked: Result<T>,
        names_it: impl Fn(&Mismatch) -> bool,
    ) -> Result<()> {
        let caught = match checked {
            Ok(_) => false,
            Err(Halt::Mismatch(mismatch)) => names_it(&mismatch),
            Err(other) => return Err(other),
        };
        self.count(error, caught);
        Ok(())
    }
}

fn change(device: &dyn Device, address: u64, bytes: u64, how: impl Fn(u64) -> u64) -> Result<()> {
    let bits = how(read_bits(device, address, bytes)?);
    device.write(address, &bits.to_le_bytes()[..bytes as usize])
}

fn plant_in_memory(
    trial: &Trial<'_>,
    multiplier: &mut Multiplier<'_>,
    score: &mut Score,
    random: &mut Rng,
) -> Result<()> {
    let device = trial.device;
    let checker = Checker::new(device)?;
    let memory = Allocation::new(device, MEMORY_BYTES)?;
    let (region, noise) = (memory.region, Pattern::random(random.u64(..)));
    let own_address = Pattern::address(region.address);
    let patterns = [
        own_address,
        Pattern::ZEROS,
        Pattern::ZEROS.inverse(),
        Pattern::walking(1),
        noise,
    ];
    let write = |pattern| checker.pass(region, Pattern::NONE, pattern);
    let verify = |pattern: Pattern| checker.pass(region, pattern, pattern.inverse());
    let stream = Work::streaming(
        device.facts(),
        memory::span(region, 0, region.words()),
        noise,
    );

    let flips = (0..64)
        .map(|bit| 1 << bit)
        .chain([0b11, u64::MAX, 0x0101_0101_0101_0101]);
    for (flip, pattern) in flips.zip(patterns.into_iter().cycle()) {
        let address = region.address + 8 * random.u64(..region.words());
        let there = |mismatch: &Mismatch| {
            mismatch.address == Some(format!("{address:#x}"))
                && mismatch.reread_repeats == Some(true)
        };
        write(pattern)?;
        change(device, address, 8, |bits| bits ^ flip)?;
        score.expect(format!("bits {flip:#x} in memory"), verify(pattern), there)?;
        write(noise)?;
        change(device, address, 8, |bits| bits ^ flip)?;
        score.expect(
            format!("bits {flip:#x} in the power kernel's memory"),
            multiplier.run(trial, stream),
            there,
        )?;
        trial.pulse()?;
    }
    for line in 3..MEMORY_BYTES.ilog2() {
        write(own_address)?;
        device.copy(region.address, region.slice(1 << line, 8))?;
        score.expect(
            format!("an alias in address bit {line}"),
            verify(own_address),
            |_| true,
        )?;
    }
    write(noise)?;
    verify(noise)?;
    change(device, region.address + MEMORY_BYTES - 8, 8, |bits| !bits)?;
    score.expect(
        "a lost write to memory".into(),
        verify(noise.inverse()),
        |_| true,
    )?;
    write(noise)?;
    multiplier.run(trial, stream)?;
    verify(noise.inverse())
}

/// Flips `bits` on `sm`, and requires that `launch` blames that SM alone, for `instruction`.
fn upset(
    score: &mut Score,
    (instruction, when, bits): (&str, u64, u64),
    sm: u32,
    launch: impl Fn(Upset) -> Result<Vec<u32>>,
) -> Result<()> {
    let launched = launch(Upset {
        sm: sm.into(),
        when,
        bits,
    });
    // An SM that took no block had nothing planted in it.
    if launched.as_ref().is_ok_and(|sms| !sms.contains(&sm)) {
        return Ok(());
    }
    score.expect(
        format!("bits {bits:#x} of {instruction} on SM {sm}"),
        launched,
        |found| found.sms.iter().eq([&sm]) && found.instruction.as_deref() == Some(instruction),
    )
}

fn plant_in_sums(
    trial: &mut Trial<'_>,
    multiplier: &Multiplier<'_>,
    score: &mut Score,
    random: &mut Rng,
) -> Result<()> {
    const ROUNDS: u64 = 4;
    let launch = |upset| {
        Ok(multiplier
            .launch(
                Work {
                    upset,
                    ..Work::products(ROUNDS)
                },
                false,
            )?
            .1)
    };
    trial.try_family(multiplier.engine.family(), || {
        let sms = launch(Upset::default())?;
        (0..32).try_for_each(|bit| {
            let error = (
                multiplier.engine.instruction(),
                random.u64(..ROUNDS),
                1 << bit,
            );
            upset(score, error, sms[random.usize(..sms.len())], launch)
        })
    })?;
    Ok(())
}

fn plant_in_chains(trial: &mut Trial<'_>, score: &mut Score, random: &mut Rng) -> Result<()> {
    const EFFORT: u64 = 1 << 10;
    let facts = trial.device.facts();
    let mut launcher = Launcher::new(trial.device, facts.shared_bytes)?;
    launcher.reseed(random.u64(..))?;
    for family in Family::all_on(facts) {
        let launch = |upset| launcher.examine(family, None, EFFORT, upset);
        trial.try_family(family.name, || {
            let sms = launch(Upset::default())?;
            (0..)
                .zip(family.instructions(facts))
                .try_for_each(|(number, instruction)| {
                    let error = (instruction.name.as_str(), number, 1 << random.u32(..32));
                    upset(score, error, sms[random.usize(..sms.len())], launch)
                })
        })?;
        trial.pulse()?;
    }
    Ok(())
}

/// A way to spoil an element, given its bits.
type Spoil = Box<dyn Fn(u64) -> u64>;

/// Changes a round's outputs, given the row and column of an element.
type Tamper<'a> = dyn Fn(&Slot, (u64, u64)) -> Result<()> + 'a;

fn ways_to_spoil(kind: Output) -> Vec<(String, Spoil)> {
    let flips = (0..8 * kind.bytes())
        .map(|bit| 1 << bit)
        .chain([0b11, 0x8000_0001, 0x00ff_ff00]);
    let mut ways: Vec<(String, Spoil)> = Vec::new();
    for flip in flips {
        ways.push((format!("bits {flip:#x}"), Box::new(move |bits| bits ^ flip)));
    }
    for value in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY]
        .into_iter()
        .filter(|_| kind != Output::Integer)
    {
        ways.push((value.to_string(), Box::new(move |_| kind.bits(value))));
    }
    ways.push((
        "a lost write".into(),
        Box::new(|_| u64::from(POISON) * 0x1_0000_0001),
    ));
    ways
}

fn plant_in_products(
    trial: &Trial<'_>,
    precision: Precision,
    score: &mut Score,
    random: &mut Rng,
) -> Result<()> {
    let (device, kind) = (trial.device, precision.output());
    let memory = Allocation::new(device, 4 * Slot::bytes(precision, SHAPE))?;
    let mut rounds = Rounds::prepare(trial, precision, SHAPE, memory.region, random.u64(..))?;
    let rotation = rounds.rotation;
    let at = |output: Region, (row, column): (u64, u64)| {
        output.address + (column * SHAPE.m + row) * kind.bytes()
    };
    let spoil = |address, how: &dyn Fn(u64) -> u64| change(device, address, kind.bytes(), how);
    let rotated = |(row, column): (u64, u64)| ((row + SHAPE.m - rotation) % SHAPE.m, column);

    // An element that is not zero, whose sign therefore matters.
    let mut choose = |slot: &Slot| -> Result<(u64, u64)> {
        loop {
            let element = (random.u64(..SHAPE.m), random.u64(..SHAPE.n - 1));
            if kind.value(read_bits(device, at(slot.exact_c, element), kind.bytes())?) != 0.0 {
                break Ok(element);
            }
        }
    };
    rounds.run(trial, 1, &mut |_| Ok(()))?;
    let mut plant = |error: String, located: bool, tamper: &Tamper<'_>| {
        let mut element = None;
        let checked = rounds.run(trial, 1, &mut |slot| {
            tamper(slot, *element.insert(choose(slot)?))
        });
        trial.pulse()?;
        score.expect(format!("{error} in {precision:?}"), checked, |found| {
            !located || found.element == element
        })
    };

    for (error, how) in ways_to_spoil(kind) {
        plant(format!("{error}, exact"), true, &|slot, element| {
            spoil(at(slot.exact_c, element), &how)
        })?;
        plant(format!("{error}, full-mantissa"), true, &|slot, element| {
            spoil(at(slot.full_c, element), &how)
        })?;
        plant(format!("{error}, rotated"), true, &|slot, element| {
            spoil(at(slot.rotated_c, rotated(element)), &how)
        })?;
    }
    let add = |amount: f64| move |bits| kind.bits(kind.value(bits) + amount);
    plant(
        "two errors that cancel in a plain sum".into(),
        true,
        &|slot, (row, column)| {
            spoil(at(slot.exact_c, (row, column)), &add(1.0))?;
            spoil(at(slot.exact_c, (row, column + 1)), &add(-1.0))
        },
    )?;
    plant(
        "the same error in every product".into(),
        true,
        &|slot, element| {
            let places = [
                at(slot.exact_c, element),
                at(slot.full_c, element),
                at(slot.rotated_c, rotated(element)),
            ];
            places
                .into_iter()
                .try_for_each(|address| spoil(address, &add(1.0)))
        },
    )?;
    plant(
        "both copies of a product all NaN".into(),
        false,
        &|slot, _| {
            device.fill(slot.full_c, POISON)?;
            device.fill(slot.rotated_c, POISON)
        },
    )?;
    plant("a product all zero".into(), false, &|slot, _| {
        device.fill(slot.exact_c, 0)
    })?;

    rounds.run(trial, 1, &mut |_| Ok(()))?;
    // A product that never ran would leave what the last check wrote.
    let next = rounds.next_slot();
    for output in [next.exact_c, next.full_c, next.rotated_c] {
        let mut words = vec![0u32; output.bytes as usize / 4];
        device.read(output.address, bytemuck::cast_slice_mut(&mut words))?;
        score.count(
            format!("a stale {precision:?} product"),
            words.iter().all(|&word| word == POISON),
        );
    }
    Ok(())
}
