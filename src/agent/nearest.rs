//! "Did you mean".

/// The known word that `word` is most likely a slip for, if any is close.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = letters(word);
    let scored = known.into_iter().filter_map(|candidate| {
        let other = letters(candidate);
        let (short, long) = if word.len() < other.len() { (&word, &other) } else { (&other, &word) };
        if long.len() > 4 * short.len() {
            return None;
        }
        let distance = strsim::osa_distance(short, long);
        let slip = distance <= long.len().div_ceil(4);
        let part = short.len() >= 4 && long.contains(short.as_str());
        (slip || part).then_some(((!slip, distance), candidate))
    });
    scored.min_by_key(|&(score, _)| score).map(|(_, candidate)| candidate)
}

/// Without letter case and separators, so that `systemPrompt` and `system-prompt` are alike.
pub(super) fn letters(word: &str) -> String {
    word.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The end of a message about a word that is not among the `known` ones.
pub(super) fn suggest(word: &str, known: &[&str]) -> String {
    match nearest(word, known.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None => format!("use one of: {}", known.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::nearest;

    #[test]
    fn slips_and_parts_are_matched_and_strangers_are_not() {
        let words = ["sytem_prompt", "SystemPrompt", "prompt", "nmae", "timeout_seconds", "colour", "", "x"];
        let found = words.map(|word| nearest(word, ["name", "system_prompt", "max_timeout", "timeout"]));
        let prompt = Some("system_prompt");
        assert_eq!(found, [prompt, prompt, prompt, Some("name"), Some("timeout"), None, None, None]);
    }
}
