//! The table of probe family against route.

use gpunode_core::job::TestResult;

/// What `diag` prints below its table of tests; empty if no result has such a table.
pub(crate) fn text(_results: &[TestResult]) -> String {
    String::new()
}
