//! Carries an operator's drain or pause from one copy of the state to another.

use super::Stored;
use crate::report::Hold;

impl Stored {
    /// A state that knows nothing but whether the node is paused.
    pub fn with_pause(pause: Option<Hold>) -> Self {
        Self {
            pause,
            ..Self::default()
        }
    }

    /// Adds the drain and the pause of `other`, where this state has none.
    pub fn adopt_holds(&mut self, other: Self) {
        self.drain = self.drain.take().or(other.drain);
        self.pause = self.pause.take().or(other.pause);
    }
}
