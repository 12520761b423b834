//! Reads the crate's source, and finds where each name that a file uses is defined. Tests are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Item, ItemUse, Local, Pat, PatType, UseTree, Visibility};

/// The segments of a path, such as `["engine", "commands"]`.
type Segments = Vec<String>;

/// The modules of a crate, by their paths from its root.
pub struct Source(BTreeMap<Segments, Module>);

#[derive(Default)]
pub struct Module {
    /// What each `use` brings into scope, by its name there.
    imports: BTreeMap<String, Segments>,
    /// Every path in its code, and in its private `use` lines. A re-export is no use of the item.
    pub paths: BTreeSet<Segments>,
    /// The lines on which a `let` or a parameter binds several values that were only packed into a tuple.
    pub packed_bindings: Vec<usize>,
    pub matches: Vec<Match>,
    pub is_async: bool,
}

/// A `match` expression.
#[derive(Default)]
pub struct Match {
    pub line: usize,
    /// The enum and the variant of each path in its patterns.
    pub variants: BTreeSet<(String, String)>,
    pub has_wildcard_arm: bool,
}

/// One module's use of an item that another module defines.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dependency {
    pub user: String,
    pub item: String,
    pub definer: String,
}

impl Source {
    /// `root` is the folder that holds `lib.rs`.
    pub fn read(root: &Path) -> Self {
        let mut source = Self(BTreeMap::new());
        source.add(root, Vec::new());
        source
    }

    pub fn modules(&self) -> impl Iterator<Item = (String, &Module)> {
        self.0.iter().filter(|(path, _)| !path.is_empty()).map(|(path, module)| (path.join("::"), module))
    }

    pub fn dependencies(&self) -> BTreeSet<Dependency> {
        let mut found = BTreeSet::new();
        for (user, module) in self.0.iter().filter(|(path, _)| !path.is_empty()) {
            for (definer, item) in module.paths.iter().filter_map(|path| self.definition(user, path)) {
                if definer != *user {
                    found.insert(Dependency { user: user.join("::"), item, definer: definer.join("::") });
                }
            }
        }
        found
    }

    fn add(&mut self, root: &Path, path: Segments) {
        let folder = root.join(path.join("/"));
        let candidates = [folder.join("lib.rs"), folder.join("mod.rs"), folder.with_extension("rs")];
        let text = candidates.iter().find_map(|file| fs::read_to_string(file).ok());
        let text = text.unwrap_or_else(|| panic!("no file holds the module {}", path.join("::")));
        let lines: Vec<_> = text.lines().collect();
        let mut module = Module::default();
        for item in syn::parse_file(&text).unwrap().items.iter().filter(|item| !is_for_tests(item)) {
            match item {
                Item::Mod(child) if child.content.is_none() => {
                    self.add(root, [&path[..], &[child.ident.to_string()]].concat());
                }
                Item::Use(_) => module.visit_item(item),
                _ => {
                    module.visit_item(item);
                    let span = syn::spanned::Spanned::span(item);
                    let code = lines[span.start().line - 1..span.end().line].join("\n");
                    module.note_paths(code.parse().unwrap());
                }
            }
        }
        self.0.insert(path, module);
    }

    /// Follows a path through any imports and re-exports, to the module that defines its item and the item's name.
    /// Returns `None` for a path that names a module, another crate's item or something of the user's own.
    fn definition(&self, user: &Segments, path: &[String]) -> Option<(Segments, String)> {
        let mut at = user.clone();
        for (index, segment) in path.iter().enumerate() {
            let child = [&at[..], std::slice::from_ref(segment)].concat();
            let is_last = index + 1 == path.len();
            // An import such as `include_dir::include_dir` does not refer to itself.
            let is_usable = |import: &&Segments| import[0] != *segment || self.0.contains_key(&child);
            let import = self.0[&at].imports.get(segment).filter(is_usable);
            match (segment.as_str(), import) {
                ("crate", _) => at.clear(),
                ("super", _) => at.truncate(at.len().saturating_sub(1)),
                ("self", _) => {}
                _ if self.0.contains_key(&child) && !(is_last && import.is_some()) => at = child,
                (_, Some(import)) => return self.definition(&at, &[import, &path[index + 1..]].concat()),
                (_, None) => return (index > 0).then(|| (at, segment.clone())),
            }
        }
        None
    }
}

impl Module {
    /// Reads tokens, so that it also sees the paths within macros.
    fn note_paths(&mut self, tokens: TokenStream) {
        let mut path = Vec::new();
        let mut punctuation = String::new();
        for token in tokens {
            match token {
                TokenTree::Punct(mark) => punctuation.push(mark.as_char()),
                TokenTree::Ident(name) => {
                    self.is_async |= name == "async";
                    if punctuation != "::" {
                        self.paths.insert(std::mem::take(&mut path));
                    }
                    // A name after a dot is that of a field or a method.
                    if punctuation != "." {
                        path.push(name.to_string());
                    }
                    punctuation.clear();
                }
                TokenTree::Group(group) => self.note_paths(group.stream()),
                TokenTree::Literal(_) => punctuation.clear(),
            }
        }
        self.paths.insert(path);
    }

    fn note_import(&mut self, tree: &UseTree, prefix: &[String], is_private: bool) {
        let extended = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        let (name, path) = match tree {
            UseTree::Path(path) => return self.note_import(&path.tree, &extended(&path.ident), is_private),
            UseTree::Group(group) => {
                return group.items.iter().for_each(|member| self.note_import(member, prefix, is_private));
            }
            UseTree::Name(own) if own.ident == "self" => (prefix[prefix.len() - 1].clone(), prefix.to_vec()),
            UseTree::Name(name) => (name.ident.to_string(), extended(&name.ident)),
            UseTree::Rename(own) if own.ident == "self" => (own.rename.to_string(), prefix.to_vec()),
            UseTree::Rename(rename) => (rename.rename.to_string(), extended(&rename.ident)),
            UseTree::Glob(_) => {
                assert!(is_private, "a re-export of {}::* hides where its names come from", prefix.join("::"));
                ("*".to_owned(), [prefix, &["*".to_owned()]].concat())
            }
        };
        if is_private {
            self.paths.insert(path.clone());
        }
        if name != "_" && name != "*" {
            self.imports.insert(name, path);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, import: &ItemUse) {
        self.note_import(&import.tree, &[], matches!(import.vis, Visibility::Inherited));
    }

    fn visit_local(&mut self, local: &Local) {
        let is_packed = local.init.as_ref().is_some_and(|init| match &*init.expr {
            Expr::Tuple(_) => init.diverge.is_none(),
            Expr::Call(call) => matches!(&*call.func, Expr::Path(it) if it.path.segments[0].ident == "Default"),
            _ => false,
        });
        let pattern = if let Pat::Type(typed) = &local.pat { &typed.pat } else { &local.pat };
        if is_packed && matches!(pattern, Pat::Tuple(_)) {
            self.packed_bindings.push(local.let_token.span.start().line);
        }
        visit::visit_local(self, local);
    }

    fn visit_expr_assign(&mut self, assignment: &syn::ExprAssign) {
        if matches!((&*assignment.left, &*assignment.right), (Expr::Tuple(_), Expr::Tuple(_))) {
            self.packed_bindings.push(assignment.eq_token.span.start().line);
        }
        visit::visit_expr_assign(self, assignment);
    }

    fn visit_expr_match(&mut self, expression: &syn::ExprMatch) {
        let mut found = Match { line: expression.match_token.span.start().line, ..Match::default() };
        for arm in &expression.arms {
            found.has_wildcard_arm |= matches!(arm.pat, Pat::Wild(_)) && arm.guard.is_none();
            found.visit_pat(&arm.pat);
        }
        self.matches.push(found);
        visit::visit_expr_match(self, expression);
    }

    fn visit_fn_arg(&mut self, parameter: &syn::FnArg) {
        if let syn::FnArg::Typed(PatType { pat, colon_token, .. }) = parameter
            && matches!(**pat, Pat::Tuple(_))
        {
            self.packed_bindings.push(colon_token.span.start().line);
        }
    }
}

impl Visit<'_> for Match {
    fn visit_path(&mut self, path: &syn::Path) {
        let mut names = path.segments.iter().rev().map(|segment| segment.ident.to_string());
        if let Some((variant, owner)) = names.next().zip(names.next()) {
            self.variants.insert((owner, variant));
        }
    }
}

fn is_for_tests(item: &Item) -> bool {
    let attributes: &[Attribute] = match item {
        Item::Mod(it) => &it.attrs,
        Item::Use(it) => &it.attrs,
        Item::Fn(it) => &it.attrs,
        Item::Impl(it) => &it.attrs,
        _ => &[],
    };
    let mut conditions = attributes.iter().filter_map(|it| it.meta.require_list().ok());
    conditions.any(|list| {
        let condition = list.tokens.to_string();
        list.path.is_ident("cfg") && (condition == "test" || condition.starts_with("all (test"))
    })
}
