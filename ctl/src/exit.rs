//! Exit statuses, and which error gives which.

use std::io;

use gpunode_core::{node::Refusal, report::Verdict};
use gpunoded::{config::ConfigError, outputs::bus::ClientError};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    /// Healthy, degraded or done.
    Done,
    /// Drained, failed or refused.
    Failed,
    /// Usage or configuration.
    Usage,
    /// Could not tell.
    Unknown,
    /// A hook follows its caller's convention.
    Code(u8),
}

/// An error that chose its exit status.
#[derive(Debug)]
struct Chosen(Exit, String);

impl std::fmt::Display for Chosen {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Chosen {}

impl Exit {
    /// An error that prints `message` and exits with this status. Other errors exit `Unknown`.
    pub(crate) fn because(self, message: impl Into<String>) -> anyhow::Error {
        Chosen(self, message.into()).into()
    }

    pub(crate) fn of_verdict(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Healthy | Verdict::Degraded => Self::Done,
            Verdict::Drained => Self::Failed,
            Verdict::Unknown => Self::Unknown,
        }
    }

    pub(crate) fn of_error(error: &anyhow::Error) -> Self {
        if let Some(Chosen(exit, _)) = error.downcast_ref() {
            return *exit;
        }
        match (error.downcast_ref(), error.downcast_ref()) {
            (Some(ClientError::Invalid(_)), _) | (_, Some(Refusal::Invalid(_))) => Self::Usage,
            (Some(ClientError::Denied | ClientError::Refused(_)), _)
            | (_, Some(Refusal::Refused(_))) => Self::Failed,
            _ if error.is::<ConfigError>() => Self::Usage,
            _ => Self::Unknown,
        }
    }

    pub(crate) fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Failed => 1,
            Self::Usage => 2,
            Self::Unknown => 3,
            Self::Code(code) => code,
        }
    }
}

/// Whether the reader went away, as `head` does, which needs no message.
pub(crate) fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
