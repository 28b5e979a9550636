//! The one list of proofs owed.
//!
//! A boot, an unpause, a new driver or card, a fault, a repair, a doubt from the kernel log and a
//! host that went down under a test each add a debt. Only a pass ends one: on that very card, in a
//! run that began after the debt was made. An operator may waive it.

mod cause;
mod debt;
mod list;
mod sparing;
mod terms;
#[cfg(test)]
mod tests;

pub(crate) use cause::Cause;
pub(crate) use debt::{Debt, Pace, Stamp};
pub(crate) use list::Owed;
pub(crate) use terms::Terms;
