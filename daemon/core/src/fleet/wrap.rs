//! Breaks a long report into lines, since pdsh passes on only the last 128 KiB of a line.

/// A line ends at the first chance after this, which leaves room for the longest test.
const LONG: usize = 48 << 10;
/// Stands between two checks or tests. With its bare quotes, it cannot be part of a string.
const BETWEEN: &str = r#"},{"name":"#;
const LINE_END: &str = "},";

/// The same JSON as `json`, which is compact.
pub fn wrap(mut json: &str) -> String {
    let mut wrapped = String::new();
    loop {
        let from = json.ceil_char_boundary(LONG);
        let Some(further) = json[from..].find(BETWEEN) else {
            return wrapped + json;
        };
        let (line, rest) = json.split_at(from + further + LINE_END.len());
        wrapped.extend([line, "\n"]);
        json = rest;
    }
}
