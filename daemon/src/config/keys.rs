//! The config as a flat list of dotted keys.

use gpunode_core::config::Config;
use serde_json::Value;

/// Every key with its value, which is null where it is unset.
pub(super) fn flatten(config: &Config) -> Vec<(String, Value)> {
    fn walk(key: String, value: Value, found: &mut Vec<(String, Value)>) {
        match value {
            Value::Object(table) if !table.is_empty() => {
                for (name, value) in table {
                    walk(
                        if key.is_empty() {
                            name
                        } else {
                            format!("{key}.{name}")
                        },
                        value,
                        found,
                    );
                }
            }
            value => found.push((key, value)),
        }
    }

    let mut found = Vec::new();
    walk(
        String::new(),
        serde_json::to_value(config).unwrap_or_default(),
        &mut found,
    );
    found
}

/// Rewords serde's complaint about an unknown field, with the key that was probably meant.
pub(super) fn explain_unknown(key: &str, complaint: &str) -> Option<String> {
    let (_, expected) = complaint
        .strip_prefix("unknown field `")?
        .split_once("`, ")?;
    let allowed: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
    let typed = key.rsplit('.').next()?.to_lowercase().replace('_', "-");

    let elsewhere = || {
        let known = flatten(&Config::default());
        let table = known
            .iter()
            .find_map(|(known, _)| known.strip_suffix(&typed)?.strip_suffix('.'))?;
        Some(format!(
            "unknown key here; it belongs under [{}]",
            if table.starts_with("jobs.") {
                "jobs.NAME"
            } else {
                table
            }
        ))
    };
    let likeness = |name: &str| strsim::jaro_winkler(&typed, name);
    let nearest = |least: f64| {
        let name = allowed
            .iter()
            .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
            .filter(|name| likeness(name) >= least)?;
        Some(format!("unknown key; did you mean {name}?"))
    };
    nearest(0.95)
        .or_else(elsewhere)
        .or_else(|| nearest(0.8))
        .or_else(|| {
            Some(format!(
                "unknown key; the keys here are {}",
                allowed.join(", ")
            ))
        })
}
