//! Works out the labels of list items. A document does not store them, though its text refers to them, as in "see
//! clause 4.2".

use std::collections::{HashMap, HashSet};

use super::xml::{Element, attribute, child, children, property};

const LEVELS: usize = 9;
const ROMAN_DIGITS: [(usize, &str); 13] = [
    (1000, "m"),
    (900, "cm"),
    (500, "d"),
    (400, "cd"),
    (100, "c"),
    (90, "xc"),
    (50, "l"),
    (40, "xl"),
    (10, "x"),
    (9, "ix"),
    (5, "v"),
    (4, "iv"),
    (1, "i"),
];

pub(super) struct ListNumbering<'a> {
    /// The `num` elements, by id. Each names a definition, and may override some of its levels.
    lists: HashMap<&'a str, Element<'a>>,
    /// The `abstractNum` elements, by id.
    definitions: HashMap<&'a str, Element<'a>>,
    /// The last number at each level, by definition. Lists that share a definition continue each other.
    counters: HashMap<&'a str, [Option<usize>; LEVELS]>,
    /// The lists and levels that have had an item, after which an overridden start no longer applies.
    begun: HashSet<(String, usize)>,
}

impl<'a> ListNumbering<'a> {
    pub fn new(root: Element<'a>) -> Self {
        let by_id = |name, id| children(root, name).filter_map(|it| Some((attribute(it, id)?, it))).collect();
        Self {
            lists: by_id("num", "numId"),
            definitions: by_id("abstractNum", "abstractNumId"),
            counters: HashMap::new(),
            begun: HashSet::new(),
        }
    }

    /// Counts one more item of a list, and returns its label. Returns `None` if there is no such list or level.
    pub fn next_label(&mut self, list_id: &str, level: usize) -> Option<String> {
        let list = *self.lists.get(list_id).filter(|_| level < LEVELS)?;
        let definition_id = property(list, &["abstractNumId"])?;
        let definition = *self.definitions.get(definition_id)?;
        let format_at = |level| {
            let overridden = at_level(list, "lvlOverride", level).and_then(|it| child(it, "lvl"));
            overridden.or_else(|| at_level(definition, "lvl", level))
        };
        let start_at = |level| format_at(level).and_then(|it| property(it, &["start"])?.parse().ok()).unwrap_or(1);
        let format = format_at(level)?;

        let is_first_item = self.begun.insert((list_id.into(), level));
        let restart =
            at_level(list, "lvlOverride", level).and_then(|it| property(it, &["startOverride"])?.parse().ok());
        let counters = self.counters.entry(definition_id).or_default();
        let next = counters[level].map_or_else(|| start_at(level), |last| last.saturating_add(1));
        counters[level] = Some(restart.filter(|_| is_first_item).unwrap_or(next));
        counters[level + 1..].fill(None);

        if property(format, &["numFmt"]) == Some("bullet") {
            return Some("-".into());
        }
        let mut label = property(format, &["lvlText"])?.to_owned();
        for (outer, counter) in counters.iter().enumerate().take(level + 1) {
            // Legal numbering shows every level in digits.
            let style = format_at(outer).filter(|_| child(format, "isLgl").is_none());
            let style = style.and_then(|it| property(it, &["numFmt"])).unwrap_or_default();
            let number = counter.unwrap_or_else(|| start_at(outer));
            label = label.replace(&format!("%{}", outer + 1), &spell(number, style));
        }
        Some(label)
    }
}

fn at_level<'a>(parent: Element<'a>, name: &'static str, level: usize) -> Option<Element<'a>> {
    children(parent, name).find(|it| attribute(*it, "ilvl").and_then(|found| found.parse().ok()) == Some(level))
}

fn spell(number: usize, style: &str) -> String {
    let is_in_range = (1..4000).contains(&number);
    let lower_case = match style {
        "none" => String::new(),
        "decimalZero" => format!("{number:02}"),
        // After z come aa, bb and so on.
        "lowerLetter" | "upperLetter" if is_in_range => {
            char::from(b'a' + ((number - 1) % 26) as u8).to_string().repeat(number.div_ceil(26))
        }
        "lowerRoman" | "upperRoman" if is_in_range => roman(number),
        _ => number.to_string(),
    };
    if style.starts_with("upper") { lower_case.to_uppercase() } else { lower_case }
}

fn roman(mut number: usize) -> String {
    let mut text = String::new();
    for (value, digits) in ROMAN_DIGITS {
        text += &digits.repeat(number / value);
        number %= value;
    }
    text
}
