//! Decides which tools of the catalog match a query, and in which order `search_tools` lists them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::tools::entry::Entry;

/// A word of at least this length also matches one that it begins, as `file` does `files`.
const MIN_STEM_BYTES: usize = 4;
/// A word of at least this length is taken to be a term of some field, unlike `page` or `time`.
const MIN_TERM_BYTES: usize = 7;
/// Tools with the same tags are a family. So that a large one leaves room for others, only this many keep their places.
const BEST_OF_A_FAMILY: usize = 4;

/// Words that say nothing of a tool's subject. They affect the order, but are not enough for a match.
const COMMON_WORDS: &str = "a an and are as at by can do for from how i in into is it me my of on or some that the this \
                            to what with add call check create data delete download fetch file files find get list load look \
                            make new read run search send set show tool tools up update use write";

/// A tool that matches, with a sentence for each thing that keeps it from running.
pub struct Found<'a> {
    pub entry: &'a Entry,
    pub lacking: Vec<String>,
}

/// The words by which one tool can be found.
struct Indexed<'a> {
    entry: &'a Entry,
    name: BTreeSet<String>,
    tags: BTreeSet<String>,
    description: BTreeSet<String>,
}

impl<'a> Indexed<'a> {
    fn new(entry: &'a Entry) -> Self {
        Self {
            entry,
            name: words(&entry.spec.name),
            tags: words(&entry.traits.tags.join(" ")),
            description: words(&entry.spec.description),
        }
    }

    fn is_labelled(&self, word: &str) -> bool {
        contains(&self.name, word) || contains(&self.tags, word)
    }

    fn mentions(&self, word: &str) -> bool {
        self.is_labelled(word) || contains(&self.description, word)
    }

    fn score(&self, query: &BTreeSet<String>) -> usize {
        let hits = |field| query.iter().filter(|word| contains(field, word)).count();
        4 * hits(&self.name) + 2 * hits(&self.tags) + hits(&self.description)
    }
}

/// The tools that match, the best first and equals by name. A query with no words matches all.
///
/// The keywords of a query are its words that are not common ones. A tool matches if it mentions two of them, or all.
/// Whether one out of several is enough depends on how many of the keywords occur anywhere in the catalog, since a
/// query with unknown words is likely about something else.
pub fn matches<'a>(catalog: &'a [Arc<Entry>], query: &str) -> Vec<&'a Entry> {
    let query_words = words(query);
    let mut keywords: Vec<&String> = query_words.iter().filter(|word| !is_common(word)).collect();
    if keywords.is_empty() {
        keywords.extend(&query_words);
    }
    let mut tools: Vec<_> = catalog.iter().map(|entry| Indexed::new(entry)).collect();
    let known = keywords.iter().filter(|word| tools.iter().any(|tool| tool.mentions(word))).count();
    tools.retain(|tool| {
        let mentioned: Vec<_> = keywords.iter().filter(|word| tool.mentions(word)).collect();
        match mentioned.as_slice() {
            _ if mentioned.len() >= keywords.len().min(2) => true,
            [word] if tool.is_labelled(word) => 2 * known >= keywords.len(),
            [word] => keywords.len() == 2 && (known == 2 || word.len() >= MIN_TERM_BYTES),
            _ => false,
        }
    });
    tools.sort_by_cached_key(|tool| (Reverse(tool.score(&query_words)), &tool.entry.spec.name));
    tools.into_iter().map(|tool| tool.entry).collect()
}

/// The first `limit` to show. A tool that the query names comes first, and then those that can run.
pub fn best<'a>(mut found: Vec<Found<'a>>, query: &str, limit: usize) -> Vec<Found<'a>> {
    let rank = |found: &Found| (!found.entry.spec.name.eq_ignore_ascii_case(query.trim()), !found.lacking.is_empty());
    found.sort_by_key(rank);
    let mut family_sizes = BTreeMap::<&[String], usize>::new();
    let (mut shown, rest): (Vec<_>, Vec<_>) = found.into_iter().partition(|found| {
        let tags = &found.entry.traits.tags;
        let size = family_sizes.entry(tags).or_default();
        *size += 1;
        tags.is_empty() || *size <= BEST_OF_A_FAMILY
    });
    shown.extend(rest);
    shown.truncate(limit);
    shown.sort_by_key(rank);
    shown
}

/// In lower case. `countWords` gives `count`, `words` and `countwords`.
fn words(text: &str) -> BTreeSet<String> {
    let mut words = BTreeSet::new();
    for word in text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()) {
        let letters: Vec<char> = word.chars().collect();
        let parts = letters.chunk_by(|a, b| !(a.is_lowercase() && b.is_uppercase()));
        words.extend(parts.map(|part| String::from_iter(part).to_lowercase()).chain([word.to_lowercase()]));
    }
    words
}

fn is_common(word: &str) -> bool {
    COMMON_WORDS.split_whitespace().any(|common| common == word)
}

fn contains(field: &BTreeSet<String>, word: &str) -> bool {
    field.iter().any(|other| {
        // `database` is not a form of `data`.
        let shares_stem = other.starts_with(word) || (word.starts_with(other.as_str()) && !is_common(other));
        other == word || (other.len().min(word.len()) >= MIN_STEM_BYTES && shares_stem)
    })
}
