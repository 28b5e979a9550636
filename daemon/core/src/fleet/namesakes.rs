//! Tells apart the machines that share a name. They cannot share a card.

use std::collections::HashMap;

/// A report, whole or cut down.
pub(super) trait Namesake {
    fn uuids(&self) -> impl Iterator<Item = &str>;

    /// Takes from an older report of the same machine what this one does not say.
    fn inherit(&mut self, older: Self);
}

/// The newest report of each machine, in the order in which the machines first reported.
pub(super) fn newest_of_each<R: Namesake>(oldest_first: impl IntoIterator<Item = R>) -> Vec<R> {
    let mut machines: Vec<R> = Vec::new();
    let mut owners: HashMap<String, usize> = HashMap::new();
    for report in oldest_first {
        let by_card = report.uuids().filter_map(|uuid| owners.get(uuid).copied());
        // A report without cards could be anyone's, and counts as the first machine's.
        let has_none = |report: &R| report.uuids().next().is_none();
        let by_default = (machines.first()).filter(|first| has_none(first) || has_none(&report));
        let place = (by_card.min().or(by_default.map(|_| 0))).unwrap_or(machines.len());
        if let Some(machine) = machines.get_mut(place) {
            let older = std::mem::replace(machine, report);
            for uuid in older.uuids() {
                if owners.get(uuid) == Some(&place) {
                    owners.remove(uuid);
                }
            }
            machine.inherit(older);
        } else {
            machines.push(report);
        }
        owners.extend(machines[place].uuids().map(|uuid| (uuid.to_owned(), place)));
    }
    machines
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Its cards, and a count of how often anyone's were asked for.
    struct Counted<'a>(String, &'a Cell<usize>);

    impl Namesake for Counted<'_> {
        fn uuids(&self) -> impl Iterator<Item = &str> {
            self.1.set(self.1.get() + 1);
            self.0.split_whitespace()
        }

        fn inherit(&mut self, _: Self) {}
    }

    #[test]
    fn the_work_for_a_report_does_not_grow_with_its_namesakes() {
        let asked = Cell::new(0);
        let reports = (0..4000).map(|number| Counted((number % 2000).to_string(), &asked));
        assert_eq!(newest_of_each(reports).len(), 2000);
        assert!(asked.get() < 10 * 4000);
    }

    #[test]
    fn a_machine_stays_itself_when_it_changes_a_card_or_shows_none() {
        let asked = Cell::new(0);
        let machines = |reports: &[&str]| {
            let reports = reports.iter().map(|&cards| Counted(cards.into(), &asked));
            Vec::from_iter(newest_of_each(reports).into_iter().map(|machine| machine.0))
        };
        assert_eq!(
            machines(&["a b", "c d", "a e", "b f"]),
            ["a e", "c d", "b f"]
        );
        assert_eq!(machines(&["a", "", "b"]), ["b"]);
        assert_eq!(machines(&["a", "b", "", "b"]), ["", "b"]);
    }
}
