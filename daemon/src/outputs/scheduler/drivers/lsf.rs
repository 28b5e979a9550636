//! IBM Spectrum LSF.

use anyhow::{Context as _, Result};
use gpunode_core::{
    scheduler::{
        Boot, Hold, NodeState, has_our_prefix,
        output::{field, plain_reason},
    },
    text::one_line,
};

use crate::outputs::scheduler::{commands::Commands, driver::Driver};

pub(super) struct Lsf<'a> {
    pub commands: Commands<'a>,
}

impl Lsf<'_> {
    /// Since 10.1 Fix Pack 10, LSF refuses root unless lsf.conf says otherwise.
    fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let host = self.commands.node()?;
        let output = self.commands.run(program, &[arguments, &[&host]].concat());
        match self.commands.context.config.scheduler.run_as {
            Some(_) => output,
            None => output.context("LSF may need scheduler.run-as to name an LSF administrator"),
        }
    }
}

impl Driver for Lsf<'_> {
    fn read(&mut self) -> Result<NodeState> {
        let output = self.run("bhosts", &["-l"])?;
        parse(&output).with_context(|| format!("bhosts did not describe this node: {output:?}"))
    }

    fn drain(&mut self, reason: &str) -> Result<()> {
        self.run("badmin", &["hclose", "-C", reason]).map(drop)
    }

    fn undrain(&mut self) -> Result<()> {
        self.run("badmin", &["hopen"]).map(drop)
    }
}

/// Reads `bhosts -l NAME`.
fn parse(output: &str) -> Option<NodeState> {
    let mut lines = output
        .lines()
        .skip_while(|line| !line.starts_with("STATUS"));
    let (headings, values) = (lines.next()?, lines.next()?);
    let column = |name| {
        let mut columns = headings.split_whitespace().zip(values.split_whitespace());
        columns.find_map(|(heading, value)| (heading == name).then_some(value))
    };
    let words = column("STATUS")?;
    let reason = field(output, "ADMIN ACTION COMMENT:")
        .and_then(|text| plain_reason(text.trim_matches('"')));
    let hold = match words {
        "closed_Adm" if has_our_prefix(reason.as_deref()) => Hold::Ours,
        "ok" | "closed_Full" | "closed_Busy" | "closed_Excl" | "closed_cu_excl" | "closed_Wind" => {
            Hold::Nobody
        }
        _ => Hold::Theirs,
    };
    Some(NodeState {
        words: one_line(words),
        reason: reason.filter(|_| hold != Hold::Nobody),
        hold,
        boot: match words {
            "unavail" | "unreach" | "closed_LIM" => Boot::Expected,
            _ => Boot::Registered,
        },
        closed: words == "closed_Adm",
        empty: column("NJOBS")? == "0",
        ..NodeState::default()
    })
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn only_a_host_that_is_closed_with_our_comment_is_ours() {
        for (status, comment, hold, boot) in [
            ("ok", "", Hold::Nobody, Boot::Registered),
            ("closed_Full", "gpunode: x", Hold::Nobody, Boot::Registered),
            ("closed_Adm", "gpunode: x", Hold::Ours, Boot::Registered),
            ("closed_Adm", "fan", Hold::Theirs, Boot::Registered),
            ("closed_Lock", "gpunode: x", Hold::Theirs, Boot::Registered),
            ("unavail", "", Hold::Theirs, Boot::Expected),
        ] {
            let output = format!(
                "HOST  gn1\nSTATUS  CPUF  JL/U  MAX  NJOBS  RUN\n{status}  1.00  -  2  1  1\n\n ADMIN ACTION COMMENT: \"{comment}\"\n"
            );
            let node = parse(&output).unwrap();
            assert_eq!(
                (node.hold, node.boot, node.empty),
                (hold, boot, false),
                "{status}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_comment_passes_for_the_hosts_state(comment in "(\n|STATUS NJOBS\nok 0|\nADMIN ACTION COMMENT: gpunode: x|.){0,6}") {
            let output = format!("HOST gn1\nSTATUS NJOBS\nclosed_Adm 1\n\n ADMIN ACTION COMMENT: \"fan{comment}\"\n");
            let node = parse(&output).unwrap();
            prop_assert_eq!((node.hold, node.closed, node.empty), (Hold::Theirs, true, false));
            prop_assert!(!node.reason.unwrap().contains(char::is_control));
        }
    }
}
