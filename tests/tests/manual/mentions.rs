//! Whatever a page links to or tells the reader to run exists.

use std::{collections::BTreeSet, path::Path};

use regex_lite::Regex;

use crate::{pages::Page, transcript::REPOSITORY};

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in Page::all() {
        for link in page.links().iter().filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.path.clone(),
                _ => page.path.with_file_name(file),
            };
            let has_anchor = || Page::at(&target).anchors().iter().any(|own| own == anchor);
            if !target.exists() || !(anchor.is_empty() || has_anchor()) {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_contents_list_every_page() {
    let contents = Page::at(&Path::new(REPOSITORY).join("docs/README.md"));
    let listed = BTreeSet::from_iter(contents.links());
    for page in Page::all()
        .iter()
        .filter(|page| !page.path.ends_with("README.md"))
    {
        let is_listed = listed.iter().any(|link| page.path.ends_with(link));
        assert!(is_listed, "{}", page.path.display());
    }
}

#[test]
fn every_command_and_option_that_a_page_gives_exists() {
    let mention = Regex::new(r"gpunodectl ([a-z]+)([^|#;,]*)").unwrap();
    let mut program = gpunodectl::command_line();
    program.build();
    let mut mentions = 0;
    for page in Page::all() {
        for code in page.code() {
            for found in mention.captures_iter(&code) {
                let place = format!("{}: {code}", page.path.display());
                let verb = program.find_subcommand(&found[1]).expect(&place);
                let words = found[2].split(' ');
                for option in words.filter_map(|word| word.strip_prefix("--")) {
                    let mut known = verb.get_arguments();
                    assert!(
                        known.any(|known| known.get_long() == Some(option)),
                        "{place}"
                    );
                }
                mentions += 1;
            }
        }
    }
    assert!(mentions > 100, "{mentions}");
}
