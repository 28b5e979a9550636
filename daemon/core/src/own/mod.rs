//! A site's own tests: deterministic programs whose outputs equal GPUs must share.
//!
//! `trial` holds what the program gave on one GPU, `vote` says what to run next and what it all
//! means, and `result` puts that into words.

mod result;
mod settings;
mod trial;
mod vote;

pub use result::results;
pub use settings::{OwnTests, Program};
pub use trial::{Answer, Breakage, Cutoff, Execution, Trial};
pub use vote::next_to_run;
