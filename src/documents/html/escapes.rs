//! Keeps `htmd` from escaping the characters that are common in names and URLs.
//!
//! The Markdown is read by a model and never rendered. A model that copies `snake\_case` or `?a=1\&b=2` gets it wrong. So
//! while `htmd` works, Unicode's noncharacters, which are set aside for such a use, stand in for these characters.

use dom_query::Selection;

const STAND_INS: [(char, char); 7] = [
    ('_', '\u{fdd0}'),
    ('&', '\u{fdd1}'),
    ('<', '\u{fdd2}'),
    ('>', '\u{fdd3}'),
    ('[', '\u{fdd4}'),
    (']', '\u{fdd5}'),
    ('~', '\u{fdd6}'),
];

pub(super) fn hide_characters(content: &Selection) {
    let hide = |text: &str| -> String {
        text.chars().map(|found| STAND_INS.iter().find(|pair| pair.0 == found).map_or(found, |pair| pair.1)).collect()
    };
    for node in content.nodes().iter().flat_map(|root| root.descendants()) {
        if node.is_text() {
            node.set_text(hide(&node.text()));
        }
        for attribute in ["href", "src", "alt"] {
            if let Some(value) = node.attr(attribute) {
                node.set_attr(attribute, &hide(&value));
            }
        }
    }
}

pub(super) fn restore_characters(markdown: &str) -> String {
    // `htmd` writes a line break within a link or a heading as an entity.
    let markdown = markdown.replace("&#10;&#10;", " ").replace("&#10;", " ");
    markdown.chars().map(|found| STAND_INS.iter().find(|pair| pair.1 == found).map_or(found, |pair| pair.0)).collect()
}
