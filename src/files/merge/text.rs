//! Merges the lines of one file. A text is any bytes without a NUL, so its encoding and its line ends stay as they are.

use similar::TextMerge;

use super::conflict::ConflictCause;

pub(super) fn merge_lines(base: &[u8], source: &[u8], target: &[u8]) -> Result<Vec<u8>, ConflictCause> {
    if [base, source, target].iter().any(|bytes| bytes.contains(&0)) {
        return Err(ConflictCause::NotText);
    }
    let merge = TextMerge::from_lines(base, target, source);
    if merge.is_conflicted() {
        return Err(ConflictCause::SameLines);
    }
    let mut merged = Vec::new();
    merge.to_writer(&mut merged).expect("writing to memory cannot fail");
    Ok(merged)
}
