//! Says what was written to a staged folder, or why nothing was.

use serde_json::Value;

use super::files::short_path;
use crate::cli::client::{json_items, json_str};
use crate::cli::screen::{TerminalWriter, TextStyle, one_line};
use crate::text::{harmless, pluralize};

/// How many paths a sentence names.
const NAMED_PATHS: usize = 10;

/// Names the first of some paths. `count` is the true number, which may be above the length of the list.
pub fn name_paths(paths: &[Value], count: usize) -> String {
    let names: Vec<_> = paths.iter().take(NAMED_PATHS).map(short_path).collect();
    match count.saturating_sub(names.len()) {
        0 => names.join(", "),
        more => format!("{}, and {more} more", names.join(", ")),
    }
}

/// Shows a `changes_written` event.
pub fn show_written(screen: &mut TerminalWriter, event: &Value) {
    let count = event["files"].as_u64().unwrap_or_default() as usize;
    if count == 0 {
        return screen.line(TextStyle::Good, "The folder has these changes already, so nothing was written.");
    }
    screen.styled_line(&[
        (TextStyle::Good, &format!("Wrote {} to the folder: ", pluralize(count, "file"))),
        (TextStyle::Plain, &name_paths(json_items(&event["paths"]), count)),
    ]);
}

/// Shows a `changes_not_written` event.
pub fn show_not_written(screen: &mut TerminalWriter, event: &Value) {
    let as_row = |text: &Value| one_line(&harmless::visible(json_str(text)));
    screen.styled_line(&[(TextStyle::Bad, "Not written: "), (TextStyle::Plain, &as_row(&event["message"]))]);
    for conflict in json_items(&event["conflicts"]) {
        let path = format!("  {}: ", short_path(&conflict["path"]));
        screen.styled_line(&[(TextStyle::Bold, &path), (TextStyle::Plain, &as_row(&conflict["cause"]))]);
    }
}
