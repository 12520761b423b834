//! Matches a word against known words, and suggests the nearest known word for a "did you mean" message.

/// Returns the known word that `word` is most likely a typo for, if any is close.
pub fn nearest_word<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = normalize_word(word);
    let scored = known.into_iter().filter_map(|candidate| {
        let other = normalize_word(candidate);
        let (short, long) = if word.len() < other.len() { (&word, &other) } else { (&other, &word) };
        if long.len() > 4 * short.len() {
            return None;
        }
        let distance = strsim::osa_distance(short, long);
        let is_typo = distance <= long.len().div_ceil(4);
        let is_part = short.len() >= 4 && long.contains(short.as_str());
        // A typo ranks above a part of a word, and a smaller distance above a larger distance.
        let score = (!is_typo, distance);
        (is_typo || is_part).then_some((score, candidate))
    });
    scored.min_by_key(|&(score, _)| score).map(|(_, candidate)| candidate)
}

/// Removes letter case and separators, so that `systemPrompt` and `system-prompt` are equal.
pub(super) fn normalize_word(word: &str) -> String {
    word.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Returns the end of a message about a word that is not among the `known` words.
pub(super) fn suggest(word: &str, known: &[&str]) -> String {
    match nearest_word(word, known.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("use one of: {}", known.join(", ")),
    }
}

/// Returns the value of the choice that `word` names. Letter case and separators do not matter.
pub fn choose<T: Clone>(word: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| normalize_word(name) == normalize_word(word));
    found.map(|(_, value)| value.clone()).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
        format!("`{}` is unknown; {}", word.escape_debug(), suggest(word, &names))
    })
}

#[cfg(test)]
mod tests {
    use super::nearest_word;

    #[test]
    fn typos_and_parts_are_matched_and_unrelated_words_are_not() {
        let words = ["sytem_prompt", "SystemPrompt", "prompt", "nmae", "timeout_seconds", "colour", "", "x"];
        let found = words.map(|word| nearest_word(word, ["name", "system_prompt", "max_timeout", "timeout"]));
        let prompt = Some("system_prompt");
        assert_eq!(found, [prompt, prompt, prompt, Some("name"), Some("timeout"), None, None, None]);
    }
}
