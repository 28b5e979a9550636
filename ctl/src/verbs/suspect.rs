//! `suspect`, and the same on behalf of a stand-alone `diag`.

use anyhow::Result;
use gpunode_core::{
    finding::{Blame, Outcome},
    report::Report,
    run::TestResult,
    text::{one_line, shorten},
};
use gpunoded::{
    Context,
    outputs::bus::{Client, ClientError},
    testing::reservation::claims,
};
use serde_json::json;

use crate::{Exit, Session, session::remark};

/// With the other arguments, it has to fit into an ordinary user's call.
const REASON_LIMIT: usize = 200;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Only this GPU: its number in gpunodectl status, PCI address, serial number or UUID. By default, all of your job's
    #[arg(long, value_name = "ID")]
    gpu: Option<String>,
    /// What you saw, such as "the loss became NaN". The first 200 bytes are kept
    #[arg(long, value_name = "TEXT")]
    reason: String,
}

pub(crate) fn run(arguments: &Arguments, session: &Session) -> Result<Exit> {
    let gpu = arguments.gpu.as_deref().map(str::trim);
    if gpu == Some("") {
        return Err(
            Exit::Usage.because("--gpu needs a GPU's number, PCI address, serial number or UUID")
        );
    }
    let reason = shorten(&one_line(&arguments.reason), REASON_LIMIT);
    let job = claims::own_batch_job().unwrap_or_default();
    let answer = session
        .client()?
        .suspect(gpu.unwrap_or_default(), &reason, &job, "")?;
    session.show(&json!({"message": answer}), || format!("{answer}."))?;
    Ok(Exit::Done)
}

/// A stand-alone run drains nothing, so the daemon is asked to see each failure for itself.
pub(super) fn pass_on_failures(report: &Report, context: &Context) {
    let blames_the_node = |test: &&TestResult| {
        let advice = test
            .advice
            .as_ref()
            .filter(|_| test.outcome == Outcome::Fail);
        advice.is_some_and(|advice| matches!(advice.blame, Blame::Hardware | Blame::Driver))
    };
    let failures = report.tests.iter().filter(blames_the_node);
    let failures =
        Vec::from_iter(failures.filter_map(|test| Some((test.subject.gpu.as_ref()?, test.name))));
    if failures.is_empty() {
        return;
    }
    let client = Client::connect(&*context.platform, &context.config.paths);
    let job = claims::own_batch_job().unwrap_or_default();
    for (gpu, test) in failures {
        let ask = |client: &Client| {
            client.suspect(
                gpu,
                &format!("gpunodectl diag failed {test}"),
                &job,
                test.word(),
            )
        };
        remark(&match client.as_ref().map(ask) {
            Err(ClientError::NoDaemon(_)) => return,
            Ok(Ok(answer)) => {
                format!("This run drains nothing, so gpunoded has been told: {answer}.")
            }
            Ok(Err(error)) => untold(&error),
            Err(error) => untold(error),
        });
    }
}

fn untold(error: &ClientError) -> String {
    format!(
        "This run drains nothing, and gpunoded could not be told ({error}). Ask an admin to run gpunodectl diag."
    )
}
