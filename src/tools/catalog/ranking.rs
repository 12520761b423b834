//! Decides which tools of the catalog match a query, and in which order `search_tools` lists them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::tools::registered_tool::RegisteredTool;

/// A word of at least this length also matches a longer word that starts with it. So `file` matches `files`.
const MIN_STEM_BYTES: usize = 4;
/// A word of at least this length is taken to be a technical term, unlike `page` or `time`.
const MIN_TERM_BYTES: usize = 7;
/// Tools with the same tags form a family. Only this many tools of a family keep their rank, so that a large family
/// leaves room for other tools.
const MAX_RANKED_PER_FAMILY: usize = 4;

/// Words that say nothing of a tool's subject. They affect the order, but are not enough for a match.
const COMMON_WORDS: &str = "a an and are as at by can do for from how i in into is it me my of on or some that the this \
                            to what with add call check create data delete download fetch file files find get list load look \
                            make new read run search send set show tool tools up update use write";

/// A catalog tool that matches a query.
pub struct CatalogMatch<'a> {
    pub tool: &'a RegisteredTool,
    /// One sentence for each reason why the tool cannot run.
    pub unmet: Vec<String>,
}

/// The words by which one tool can be found.
struct IndexedTool<'a> {
    tool: &'a RegisteredTool,
    name: BTreeSet<String>,
    tags: BTreeSet<String>,
    description: BTreeSet<String>,
}

impl<'a> IndexedTool<'a> {
    fn new(tool: &'a RegisteredTool) -> Self {
        Self {
            tool,
            name: words(&tool.spec.name),
            tags: words(&tool.attributes.tags.join(" ")),
            description: words(&tool.spec.description),
        }
    }

    /// Returns whether the word is in the tool's name or tags.
    fn has_label(&self, word: &str) -> bool {
        has_word(&self.name, word) || has_word(&self.tags, word)
    }

    fn mentions(&self, word: &str) -> bool {
        self.has_label(word) || has_word(&self.description, word)
    }

    fn score(&self, query: &BTreeSet<String>) -> usize {
        let hits = |field| query.iter().filter(|word| has_word(field, word)).count();
        4 * hits(&self.name) + 2 * hits(&self.tags) + hits(&self.description)
    }
}

/// Returns the tools that match, ordered by score and then by name. A query with no words matches every tool.
///
/// The keywords of a query are its words that are not common words. A tool matches if it mentions two keywords, or the
/// only keyword. Whether a single keyword out of several is enough depends on how many of the keywords occur anywhere
/// in the catalog, since a query with unknown words is probably about something else.
pub fn matching_tools<'a>(catalog: &'a [Arc<RegisteredTool>], query: &str) -> Vec<&'a RegisteredTool> {
    let query_words = words(query);
    let mut keywords: Vec<&String> = query_words.iter().filter(|word| !is_common(word)).collect();
    if keywords.is_empty() {
        keywords.extend(&query_words);
    }
    let mut tools: Vec<_> = catalog.iter().map(|tool| IndexedTool::new(tool)).collect();
    let known_keywords = keywords.iter().filter(|word| tools.iter().any(|tool| tool.mentions(word))).count();
    tools.retain(|tool| {
        let mentioned: Vec<_> = keywords.iter().filter(|word| tool.mentions(word)).collect();
        match mentioned.as_slice() {
            _ if mentioned.len() >= keywords.len().min(2) => true,
            [word] if tool.has_label(word) => 2 * known_keywords >= keywords.len(),
            [word] => keywords.len() == 2 && (known_keywords == 2 || word.len() >= MIN_TERM_BYTES),
            _ => false,
        }
    });
    tools.sort_by_cached_key(|indexed| (Reverse(indexed.score(&query_words)), &indexed.tool.spec.name));
    tools.into_iter().map(|indexed| indexed.tool).collect()
}

/// Returns the first `limit` matches to show. A tool that the query names comes first, followed by the tools that can
/// run.
pub fn select_best<'a>(mut candidates: Vec<CatalogMatch<'a>>, query: &str, limit: usize) -> Vec<CatalogMatch<'a>> {
    let rank = |candidate: &CatalogMatch| {
        (!candidate.tool.spec.name.eq_ignore_ascii_case(query.trim()), !candidate.unmet.is_empty())
    };
    candidates.sort_by_key(rank);
    let mut family_sizes = BTreeMap::<&[String], usize>::new();
    let (mut shown, rest): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|candidate| {
        let tags = &candidate.tool.attributes.tags;
        let size = family_sizes.entry(tags).or_default();
        *size += 1;
        tags.is_empty() || *size <= MAX_RANKED_PER_FAMILY
    });
    shown.extend(rest);
    shown.truncate(limit);
    shown.sort_by_key(rank);
    shown
}

/// Splits a text into lower-case words. `countWords` yields `count`, `words` and `countwords`.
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

/// Returns whether the field has the word, or another form of the word.
fn has_word(field: &BTreeSet<String>, word: &str) -> bool {
    field.iter().any(|other| {
        // `database` is not a form of `data`.
        let shares_stem = other.starts_with(word) || (word.starts_with(other.as_str()) && !is_common(other));
        other == word || (other.len().min(word.len()) >= MIN_STEM_BYTES && shares_stem)
    })
}
