//! The manual's pages, read as Markdown.

use std::{
    fs,
    path::{Path, PathBuf},
};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::transcript::REPOSITORY;

pub(crate) struct Page {
    pub path: PathBuf,
    pub text: String,
}

impl Page {
    pub(crate) fn at(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            text: fs::read_to_string(path).unwrap(),
        }
    }

    pub(crate) fn reference(name: &str) -> Self {
        Self::at(&Path::new(REPOSITORY).join(format!("docs/reference/{name}.md")))
    }

    pub(crate) fn all() -> Vec<Self> {
        let root = Path::new(REPOSITORY);
        let folders = ["docs", "docs/guides", "docs/reference", "docs/development"];
        let files = (folders.iter()).flat_map(|folder| fs::read_dir(root.join(folder)).unwrap());
        (files.map(|file| file.unwrap().path()))
            .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
            .chain([root.join("README.md")])
            .map(|path| Self::at(&path))
            .collect()
    }

    fn events(&self) -> Parser<'_> {
        Parser::new_ext(&self.text, Options::ENABLE_TABLES)
    }

    pub(crate) fn links(&self) -> Vec<String> {
        let target = |event| match event {
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                Some(dest_url.into_string())
            }
            _ => None,
        };
        self.events().filter_map(target).collect()
    }

    /// The headings' anchors, as GitHub makes them.
    pub(crate) fn anchors(&self) -> Vec<String> {
        let anchor = |heading: String| {
            let kept = |c: &char| c.is_alphanumeric() || "-_".contains(*c);
            (heading.to_lowercase().replace(' ', "-").chars())
                .filter(kept)
                .collect()
        };
        let headings = self.texts_in(|tag| matches!(tag, Tag::Heading { .. }));
        headings.into_iter().map(anchor).collect()
    }

    /// Code spans, and the lines of code blocks.
    pub(crate) fn code(&self) -> Vec<String> {
        let blocks = self.texts_in(|tag| matches!(tag, Tag::CodeBlock(_)));
        let lines = blocks
            .iter()
            .flat_map(|block| block.lines().map(String::from));
        lines.chain(self.events().filter_map(code_span)).collect()
    }

    /// The code spans in the first column of the tables whose first title is `title`.
    pub(crate) fn keys_under(&self, title: &str) -> Vec<String> {
        let (mut keys, mut is_wanted) = (Vec::new(), false);
        let mut events = self.events();
        while let Some(event) = events.next() {
            if let Event::Start(row @ (Tag::TableHead | Tag::TableRow)) = event {
                let mut cell =
                    (events.by_ref()).take_while(|event| *event != Event::End(TagEnd::TableCell));
                match row {
                    Tag::TableHead => {
                        is_wanted = cell.any(|event| text(event).as_deref() == Some(title))
                    }
                    _ if is_wanted => keys.extend(cell.filter_map(code_span)),
                    _ => {}
                }
            }
        }
        keys
    }

    fn texts_in(&self, is_wanted: impl Fn(&Tag<'_>) -> bool) -> Vec<String> {
        let (mut texts, mut events) = (Vec::new(), self.events());
        while let Some(event) = events.next() {
            if let Event::Start(tag) = event
                && is_wanted(&tag)
            {
                let end = Event::End(tag.to_end());
                let inside = events.by_ref().take_while(|event| *event != end);
                texts.push(inside.filter_map(text).collect());
            }
        }
        texts
    }
}

fn text(event: Event<'_>) -> Option<String> {
    match event {
        Event::Text(text) | Event::Code(text) => Some(text.into_string()),
        _ => None,
    }
}

fn code_span(event: Event<'_>) -> Option<String> {
    matches!(event, Event::Code(_)).then(|| text(event))?
}
