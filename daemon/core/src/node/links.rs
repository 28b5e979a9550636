//! An operator's word that a link is narrow or down on purpose.

use super::{Refusal, State, faults::id_of};
use crate::{finding::Check, rules::can_accept_link, text::shorten};

impl State {
    pub(super) fn accept_link(&mut self, id: &str, by: &str) -> Result<String, Refusal> {
        let id_of = |check: &Check| id_of(&check.name, &check.subject);
        let checks = self.seen.iter().flat_map(|seen| &seen.checks);
        let links = checks.filter(|check| can_accept_link(check));
        let named = |check: &&Check| id_of(check).eq_ignore_ascii_case(id);
        let Some(link) = links.clone().find(named).cloned() else {
            let others = match links.map(id_of).collect::<Vec<_>>().join(", ") {
                ids if ids.is_empty() => "the last poll showed none".into(),
                ids => format!("these are: {ids}"),
            };
            return Err(Refusal::Refused(format!(
                "{:?} is no link that is narrow or down; {others}",
                shorten(id, 80)
            )));
        };
        self.stored.checks.accept_link(&link);
        self.close_faults(&format!("accepted by {by}"), |fault| fault.is_about(&link));
        // The next look sets what the link is held to.
        self.stop_all_work();
        self.seen = None;
        let outcome = format!("accepted {} as it is", id_of(&link));
        self.record("operator", link.subject, &format!("{by} {outcome}"));
        Ok(outcome)
    }
}
