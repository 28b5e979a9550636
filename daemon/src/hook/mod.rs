//! Answers batch schedulers from the snapshot.
