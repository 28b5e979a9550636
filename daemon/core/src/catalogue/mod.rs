//! One entry for each test, check and remedy. It knows nothing of any node's state.

mod check;
mod own_name;
mod test;

pub use check::CheckName;
pub use own_name::OwnName;
pub use test::{Profile, Selection, Test};
