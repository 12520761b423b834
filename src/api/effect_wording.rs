//! Says in words what an approval would let out of the thread, for clients that show only one text.

use crate::core::protocol::Interrupt;
use crate::text::{harmless, pluralize};

/// How many paths a sentence names.
const NAMED_PATHS: usize = 20;

/// Returns the question of a `changes` interrupt, with its files and what stays in the thread. Returns `None` for
/// another kind of interrupt.
pub fn describe_changes(interrupt: &Interrupt) -> Option<String> {
    let changes = interrupt.changes.as_ref()?;
    let count = pluralize(changes.files, "changed file");
    let names = name_paths(&interrupt.paths, changes.files as usize);
    let mut text =
        format!("Write {count} to the folder? +{} -{}\nFiles: {names}", changes.additions, changes.deletions);
    for (paths, cause) in [(&changes.ignored_paths, "ignored"), (&changes.protected_paths, "protected")] {
        if !paths.is_empty() {
            text += &format!("\nStays in the thread, since it is {cause}: {}", name_paths(paths, paths.len()));
        }
    }
    Some(text)
}

/// Says which hosts a command would get. Returns `None` unless an approval opens the network.
pub fn describe_hosts(interrupt: &Interrupt) -> Option<String> {
    if interrupt.hosts.is_empty() {
        return None;
    }
    let hosts = interrupt.hosts.join(", ");
    Some(format!("If approved, it runs with the network and can reach: {hosts}"))
}

/// Names the first of `count` paths. A line break in a name is spelled out, so that it cannot pass for a line of ours.
fn name_paths(paths: &[String], count: usize) -> String {
    let as_one_line = |path: &String| harmless::visible(path).replace('\n', "<U+000A>");
    let names: Vec<_> = paths.iter().take(NAMED_PATHS).map(as_one_line).collect();
    match count.saturating_sub(names.len()) {
        0 => names.join(", "),
        more => format!("{}, and {more} more", names.join(", ")),
    }
}
