//! One config file, checked by itself so that an error can name its line.

use std::{collections::BTreeMap, fs::File, io::Read, path::Path};

use gpunode_core::{config::Config, text::shorten};
use toml::de::{DeTable, Deserializer};

use super::{ConfigError, Place, keys};

const SIZE_LIMIT: u64 = 1 << 20;

pub(super) struct Fragment {
    pub table: toml::Table,
    /// Where each dotted key stands.
    pub places: BTreeMap<String, Place>,
}

struct Source<'a> {
    file: &'a Path,
    text: &'a str,
    line_ends: Vec<usize>,
}

impl Fragment {
    pub(super) fn read(file: &Path) -> Result<Self, ConfigError> {
        let mut bytes = Vec::new();
        File::open(file)
            .and_then(|opened| opened.take(SIZE_LIMIT + 1).read_to_end(&mut bytes))
            .map_err(|error| ConfigError::in_file(file, error))?;
        if bytes.len() as u64 > SIZE_LIMIT {
            return Err(ConfigError::in_file(file, "larger than the limit of 1 MiB"));
        }
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        Source {
            file,
            text: &text,
            line_ends,
        }
        .parse()
    }
}

impl Source<'_> {
    fn parse(&self) -> Result<Fragment, ConfigError> {
        let root = DeTable::parse(self.text).map_err(|error| self.syntax_error(&error))?;
        let mut places = BTreeMap::new();
        self.locate("", root.get_ref(), &mut places)?;
        serde_path_to_error::deserialize::<_, Config>(Deserializer::from(root)).map_err(
            |error| {
                let (key, cause) = (error.path().to_string(), error.inner());
                let problem = keys::explain_unknown(&key, cause.message())
                    .unwrap_or_else(|| shorten(cause.message(), 400));
                ConfigError {
                    place: self.place(cause.span().map(|span| span.start)),
                    problem: format!("{}: {problem}", shorten(&key, 120)),
                }
            },
        )?;
        let table = self
            .text
            .parse()
            .map_err(|error| self.syntax_error(&error))?;
        Ok(Fragment { table, places })
    }

    fn locate(
        &self,
        prefix: &str,
        table: &DeTable,
        places: &mut BTreeMap<String, Place>,
    ) -> Result<(), ConfigError> {
        for (name, value) in table {
            let key = format!("{prefix}{}", name.get_ref());
            let place = self.place(Some(name.span().start));
            if let Some(inner) = value.get_ref().as_table() {
                self.locate(&format!("{key}."), inner, places)?;
            } else if self.text[value.span()].contains(char::REPLACEMENT_CHARACTER) {
                return Err(ConfigError {
                    place,
                    problem: format!("{key}: the value is not UTF-8; save the file as UTF-8"),
                });
            }
            places.insert(key, place);
        }
        Ok(())
    }

    /// Quotes the line, since a broken one has no key to name.
    fn syntax_error(&self, error: &toml::de::Error) -> ConfigError {
        let place = self.place(error.span().map(|span| span.start));
        let line = place
            .line
            .and_then(|line| self.text.lines().nth(line - 1))
            .unwrap_or_default();
        let hint = if line.contains(['“', '”', '‘', '’', '\u{a0}']) {
            "; it has curly quotes or a no-break space"
        } else {
            ""
        };
        ConfigError {
            place,
            problem: format!(
                "{} in `{}`{hint}",
                error.message(),
                shorten(line.trim(), 80)
            ),
        }
    }

    fn place(&self, offset: Option<usize>) -> Place {
        let line = offset.map(|offset| 1 + self.line_ends.partition_point(|&end| end < offset));
        Place {
            file: self.file.to_owned(),
            line,
        }
    }
}
