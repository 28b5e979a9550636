//! Imports run one way: no module imports a sibling that, in any number of steps, imports it back.
//!
//! A folder imports whatever a module inside it does. A module may use what its parent defines.

mod source;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use source::Crate;

/// A line for each import between siblings that is part of a circle, with the modules behind it.
fn circles(root: &Path) -> Vec<String> {
    let mut imports = BTreeMap::new();
    for (user, used) in Crate::read(root).dependencies() {
        if let Some(fork) = user.iter().zip(&used).position(|(a, b)| a != b) {
            let siblings = (user[..=fork].join("::"), used[..=fork].join("::"));
            imports.insert(siblings, (user.join("::"), used.join("::")));
        }
    }
    let leads_to = |start: &String, goal: &String| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![start]);
        while let Some(module) = next.pop() {
            let onward = imports.keys().filter(|(from, _)| from == module);
            next.extend(onward.map(|(_, to)| to).filter(|&to| seen.insert(to)));
        }
        seen.contains(goal)
    };
    imports
        .iter()
        .filter(|((from, to), _)| leads_to(to, from))
        .map(|((from, to), (user, used))| format!("{from} -> {to} ({user} uses {used})"))
        .collect()
}

/// The root file of each crate that has modules.
const CRATES: &[&str] = &[
    "ctl/src/lib.rs",
    "daemon/src/lib.rs",
    "daemon/core/src/lib.rs",
    "kernels/src/lib.rs",
    "packaging/manual/src/main.rs",
    "tests/src/lib.rs",
    "tests/examples/burn-benchmark/main.rs",
];

#[test]
fn no_crate_has_a_circle() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut found = Vec::new();
    for root in CRATES {
        let lines = circles(&workspace.join(root)).into_iter();
        found.extend(lines.map(|line| format!("{root}: {line}")));
    }
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

fn circles_in(lib: &str) -> Vec<String> {
    let src = tempfile::tempdir().expect("a temporary folder");
    let root = src.path().join("lib.rs");
    fs::write(&root, lib).expect("a writable folder");
    circles(&root)
}

#[test]
fn a_circle_is_found_however_it_is_written() {
    for back in [
        "use super::a::A;",
        "use crate::{a::{self as first}};",
        "use super::Renamed;",
        "fn f() { crate::a::g() }",
        "fn f() { use crate::Renamed; }",
        "fn f() -> Vec<super::Renamed> {}",
        "fn f() { println!(\"{}\", (super::a::g())) }",
        "mod inner { use crate::a::A; }",
    ] {
        let lib = format!("use a::A as Renamed; mod a {{ use crate::b::B; }} mod b {{ {back} }}");
        assert_eq!(circles_in(&lib).len(), 2, "{back}");
    }
}

#[test]
fn a_long_circle_inside_a_folder_is_named_without_its_bystanders() {
    let lib = "mod f {
        mod a { use super::b::B; }
        mod b { mod deep { use crate::f::c::C; } }
        mod c { use super::{a::A, d::D}; }
        mod d {}
    }";
    assert_eq!(
        circles_in(lib),
        [
            "f::a -> f::b (f::a uses f::b)",
            "f::b -> f::c (f::b::deep uses f::c)",
            "f::c -> f::a (f::c uses f::a)",
        ]
    );
}

#[test]
fn a_parents_own_item_a_test_and_another_crates_namesake_make_no_circle() {
    for back in [
        "use super::Shared;",
        "#[cfg(test)] mod tests { use crate::a::A; }",
        "use other::a; fn f() { a::g() }",
    ] {
        let lib = format!("struct Shared; mod a {{ use crate::b::B; }} mod b {{ {back} }}");
        assert_eq!(circles_in(&lib), [""; 0], "{back}");
    }
}
