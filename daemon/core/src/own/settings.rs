//! The `[tests.own.NAME]` tables.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::catalogue::OwnName;
use crate::{
    catalogue::{CheckName, Profile, Selection, Test},
    kernel_log,
    text::shorten,
    time::Period,
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct OwnTests(BTreeMap<String, Program>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[serde(expecting = "a table [tests.own.NAME] with a command")]
pub struct Program {
    /// For `/bin/sh`.
    pub command: String,
    /// For one run on one GPU.
    pub timeout: Period,
}

impl Default for Program {
    fn default() -> Self {
        Self {
            command: String::new(),
            timeout: Period::minutes(5),
        }
    }
}

impl OwnTests {
    /// In name order, under the site's spelling.
    pub fn iter(&self) -> impl Iterator<Item = (OwnName, &Program)> {
        let entries = self.0.iter();
        entries.filter_map(|(name, program)| Some((OwnName::new(name)?, program)))
    }

    pub fn get(&self, wanted: OwnName) -> Option<&Program> {
        self.iter()
            .find_map(|(name, program)| (name == wanted).then_some(program))
    }

    /// Whether `test` is a site's own that the config does not have.
    pub(crate) fn lacks(&self, test: Test) -> bool {
        matches!(test, Test::Own(name) if self.get(name).is_none())
    }

    /// Reads one word after `diag`. An error lists every word that would do.
    pub fn select(&self, word: &str) -> Result<Selection, String> {
        match word.parse() {
            Ok(Selection::Test(test)) if self.lacks(test) => Err(self.unknown(word)),
            parsed => parsed.map_err(|_| self.unknown(word)),
        }
    }

    /// Refuses a name that is neither built in nor configured.
    pub(crate) fn check(&self, what: &[Selection]) -> Result<(), String> {
        what.iter()
            .try_for_each(|selection| self.select(&selection.to_string()).map(drop))
    }

    fn unknown(&self, word: &str) -> String {
        let built_in = [Test::WORDS, Profile::WORDS].concat().join(", ");
        let own = Vec::from_iter(self.0.keys().map(String::as_str)).join(", ");
        let own = match own.as_str() {
            "" => String::new(),
            names => format!("; nor one of this site's own: {names}"),
        };
        format!("{:?} is not one of: {built_in}{own}", shorten(word, 60))
    }

    pub(crate) fn validate(&self) -> Result<(), String> {
        for (key, program) in &self.0 {
            let refuse = |part: &str, rule: &str| {
                Err(format!("tests.own.{}{part}: {rule}", shorten(key, 60)))
            };
            let Some(name) = OwnName::new(key) else {
                return refuse("", OwnName::RULE);
            };
            if let Some(owner) = taken_by(name) {
                return refuse("", &format!("this name is {owner}; choose another"));
            }
            let is_twin = |other: &&String| *other != key && OwnName::new(other) == Some(name);
            if let Some(twin) = self.0.keys().find(is_twin) {
                let rule = format!("this name differs from {twin} only in case, or in - and _");
                return refuse("", &rule);
            }
            if program.command.trim().is_empty() {
                return refuse(".command", "give the command to run");
            }
            if !(Period::seconds(1)..=Period::days(1)).contains(&program.timeout) {
                return refuse(".timeout", "must be from 1s to 1d");
            }
        }
        Ok(())
    }
}

/// A fault is named after its test, so under another fault's name the two would merge.
fn taken_by(name: OwnName) -> Option<&'static str> {
    let word = name.as_str().to_lowercase().replace('_', "-");
    match word.parse() {
        Ok(Selection::Profile(_)) => Some("a profile's"),
        Ok(Selection::Test(test)) if !test.is_own() => Some("a built-in test's"),
        _ if word.parse::<CheckName>().is_ok() => Some("a check's"),
        _ if kernel_log::names_a_fault(&word) || word.starts_with("drill-") => {
            Some("that of a fault from the kernel log")
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> OwnTests {
        toml::from_str(text).unwrap()
    }

    #[test]
    fn a_name_that_is_taken_or_odd_is_refused() {
        let long = "x".repeat(33);
        for (name, cause) in [
            ("memory", "a built-in test's"),
            ("GEMM_FP64", "a built-in test's"),
            ("Burn_In", "a profile's"),
            ("nccl", "a built-in test's"),
            ("temperature", "a check's"),
            ("xid79", "kernel log"),
            ("drill-xid79", "kernel log"),
            ("", "a name is"),
            ("-v", "a name is"),
            ("a b", "a name is"),
            ("a,b", "a name is"),
            ("größe", "a name is"),
            (&long, "a name is"),
        ] {
            let error = read(&format!("'{name}'.command = 'x'")).validate();
            assert!(error.unwrap_err().contains(cause), "{name}");
        }
    }

    #[test]
    fn a_senseless_entry_is_refused_by_its_key() {
        for (text, key) in [
            ("a.timeout = '1m'", "tests.own.a.command:"),
            (
                "a = { command = 'x', timeout = '0s' }",
                "tests.own.a.timeout:",
            ),
            ("a-b.command = 'x'\nA_B.command = 'x'", "tests.own.A_B:"),
        ] {
            assert!(
                read(text).validate().unwrap_err().starts_with(key),
                "{text}"
            );
        }
    }

    #[test]
    fn a_name_is_found_as_people_type_it_and_a_wrong_one_lists_them_all() {
        let own = read("ResNet_50.command = 'x'");
        assert_eq!(own.validate(), Ok(()));
        assert_eq!(own.select("resnet-50"), "ResNet_50".parse());
        for word in ["resnet", "res net!"] {
            let error = own.select(word).unwrap_err();
            assert!(error.contains("memory") && error.contains("burn-in"));
            assert!(error.ends_with("own: ResNet_50"), "{error}");
        }
    }
}
