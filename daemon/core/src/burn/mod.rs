//! Plans burn-in tests and judges what they measured.

mod judge;
mod measurement;
mod plan;
mod settings;
mod shmoo;
mod speed;
mod telemetry;
mod unproven;

pub(crate) use judge::left_a_family_out;
pub use judge::{Recurrence, StepRun, Target, judge, judge_peers};
pub use measurement::{
    FamilyCoverage, FaultyUnit, Halt, LeftOut, Measurement, Mismatch, PeerCopy, Shape, SmMap,
    SweepPoint,
};
pub(crate) use plan::includes;
pub use plan::{Step, instance_steps, own_steps, steps, tests_in};
pub use settings::Settings;
pub use shmoo::{Clocks, ShmooPoint, judge_shmoo, shmoo_grid, shmoo_steps};
pub(crate) use speed::is_slow;
pub use speed::{RateMetric, Slowness, rate_metric, slowness};
pub use telemetry::{Reading, Telemetry};
pub use unproven::{MOST_LEFT_OUT, excuse, is_worth_a_retry};
