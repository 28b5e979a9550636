//! What the catalogue says of a kernel record.

use gpunode_core::{
    kernel_log::{self, Kind, Rating, Settings, Topic},
    text::one_line,
};
use serde_json::{Value, json};

/// As JSON and as text; `None` if `typed` names no record.
pub(super) fn explain(typed: &str, settings: &Settings) -> Option<(Value, String)> {
    let meanings = [parse_name(typed), parse_code(typed)].into_iter().flatten();
    let readings = meanings
        .map(|(kind, code)| kernel_log::explain(kind, code, settings))
        .find(|readings| !readings.is_empty())?;
    // A code with several readings leads with the gravest.
    let mut value = as_json(readings.iter().max_by_key(|(_, rating)| rating.response)?);
    value["readings"] = readings.iter().map(as_json).collect();
    Some((value, readings.iter().map(as_text).collect()))
}

fn parse_name(typed: &str) -> Option<(Kind, Option<u32>)> {
    let kind = typed.parse().ok()?;
    (!matches!(kind, Kind::Xid | Kind::Sxid)).then_some((kind, None))
}

/// Takes `79`, `Xid 79` and a fault's name such as `xid79`.
fn parse_code(typed: &str) -> Option<(Kind, Option<u32>)> {
    let start = typed.find(|c: char| c.is_ascii_digit())?;
    let code = typed[start..].parse().ok()?;
    let kind = match &typed[..start] {
        // Every SXid has five digits, and no Xid more than three.
        "" if code >= 10_000 => Kind::Sxid,
        "" => Kind::Xid,
        word => word
            .trim_end_matches([' ', '-', '_', ':', '='])
            .parse()
            .ok()?,
    };
    matches!(kind, Kind::Xid | Kind::Sxid).then_some((kind, Some(code)))
}

fn as_json((topic, rating): &(Topic, Rating<'_>)) -> Value {
    let mut value = json!(rating);
    value["kind"] = json!(topic.kind);
    value["code"] = json!(topic.code);
    value["action"] = json!(rating.action());
    value["drains"] = json!(rating.response.drains());
    value["clears"] = json!(rating.advice().map(|advice| advice.clears.to_string()));
    value
}

fn as_text((topic, rating): &(Topic, Rating<'_>)) -> String {
    let unknown = if rating.known {
        ""
    } else {
        " (not in the catalogue)"
    };
    let source = if rating.overridden {
        " (set in the config)"
    } else {
        ""
    };
    let storm =
        (rating.in_a_storm()).map_or(String::new(), |storm| format!("\n           {storm}"));
    let clears = rating
        .advice()
        .map(|advice| format!("  clears:  {}\n", advice.clears));
    format!(
        "{topic}: {}{unknown}\n  blame:   {}\n  gpunode: {}{source}{storm}\n  action:  {}\n{}\n",
        one_line(rating.meaning),
        rating.blame,
        rating.response.effect(),
        one_line(&rating.action()),
        clears.unwrap_or_default(),
    )
}
