//! Reads a crate's source into its modules, and finds the module that defines what a path names.

use std::{collections::BTreeMap, fs, path::Path};

use proc_macro2::{TokenStream, TokenTree};
use syn::{
    Attribute, Item, UseTree,
    visit::{self, Visit},
};

/// The segments of a path. A module is known by its path from the crate's root.
pub(crate) type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    /// What each name that a `use` brings in stands for.
    imports: BTreeMap<String, Segments>,
    /// Every path in the module's own code, as it is written.
    paths: Vec<Segments>,
    globs: Vec<Segments>,
}

/// A crate without its `#[cfg(test)]` modules, which may import what they like.
#[derive(Default)]
pub(crate) struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    pub(crate) fn read(root: &Path) -> Self {
        let mut read = Self::default();
        read.add(Vec::new(), &items_of(root), &root.with_file_name(""));
        read
    }

    /// Each module, with each module that defines something that it names.
    pub(crate) fn dependencies(&self) -> Vec<(Segments, Segments)> {
        let mut found = Vec::new();
        for (name, module) in &self.0 {
            for glob in &module.globs {
                assert!(
                    self.resolve(name, glob)
                        .is_none_or(|item| !self.0.contains_key(&item)),
                    "{name:?} imports all of {glob:?}, which hides what it uses"
                );
            }
            let items = module.paths.iter();
            for mut item in items.filter_map(|path| self.resolve(name, path)) {
                while !self.0.contains_key(&item) {
                    item.pop();
                }
                found.push((name.clone(), item));
            }
        }
        found
    }

    /// Where the item that `path` names in `module` is defined, past any re-exports. `None` for
    /// another crate's.
    fn resolve(&self, module: &[String], path: &[String]) -> Option<Segments> {
        let mut at = module.to_vec();
        for (place, segment) in path.iter().enumerate() {
            let inner = [&at[..], std::slice::from_ref(segment)].concat();
            let import = self.0.get(&at).and_then(|here| here.imports.get(segment));
            match (segment.as_str(), import) {
                ("crate", _) => at.clear(),
                ("super", _) => drop(at.pop()),
                ("self", _) => {}
                _ if self.0.contains_key(&inner) => at = inner,
                // `use glob::glob` names the crate, and not itself.
                (_, Some(import)) if import[0] != *segment => at = self.resolve(&at, import)?,
                _ if place == 0 => return None,
                _ => return Some(inner),
            }
        }
        Some(at)
    }

    fn add(&mut self, name: Segments, items: &[Item], folder: &Path) {
        let mut module = Module::default();
        for item in items {
            match item {
                Item::Mod(child) if child.attrs.iter().any(is_cfg_test) => {}
                Item::Mod(child) => {
                    let word = child.ident.to_string();
                    let folder = folder.join(&word);
                    let file = folder.with_extension("rs");
                    let items = match &child.content {
                        Some((_, items)) => items,
                        None if file.exists() => &items_of(&file),
                        None => &items_of(&folder.join("mod.rs")),
                    };
                    self.add([name.clone(), vec![word]].concat(), items, &folder);
                }
                item => module.visit_item(item),
            }
        }
        self.0.insert(name, module);
    }
}

fn items_of(file: &Path) -> Vec<Item> {
    let text = fs::read_to_string(file).unwrap_or_else(|error| panic!("{file:?}: {error}"));
    let parsed = syn::parse_file(&text).unwrap_or_else(|error| panic!("{file:?}: {error}"));
    parsed.items
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    let list = attribute.meta.require_list();
    list.is_ok_and(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree) {
        let (last, rename) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            UseTree::Group(group) => {
                let trees = group.items.iter();
                return trees.for_each(|tree| self.add_use(path.clone(), tree));
            }
            UseTree::Glob(_) => {
                self.paths.push(path.clone());
                return self.globs.push(path);
            }
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        if last != "self" {
            path.push(last.to_string());
        }
        if let Some(name) = rename.or_else(|| path.last().cloned()) {
            self.imports.insert(name, path.clone());
        }
        self.paths.push(path);
    }

    /// A macro's arguments are bare tokens, in which a path is names with `::` between them.
    fn add_paths_among(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Vec::new(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(name) if colons == 2 => {
                    path.push(name.to_string());
                    self.paths.push(path.clone());
                }
                TokenTree::Ident(name) => path = vec![name.to_string()],
                TokenTree::Group(group) => self.add_paths_among(group.stream()),
                TokenTree::Punct(_) | TokenTree::Literal(_) => path.clear(),
            }
            colons = 0;
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter();
        self.paths
            .push(segments.map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.add_paths_among(call.tokens.clone());
        visit::visit_macro(self, call);
    }
}
