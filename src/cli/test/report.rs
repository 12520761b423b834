//! What came of one test, and how the terminal shows it.

use std::time::Duration;

use crate::cli::screen::{TerminalWriter, TextStyle};
use crate::text::pluralize;

pub(super) struct TestReport {
    pub name: String,
    pub verdict: TestVerdict,
    pub notes: Vec<String>,
    pub duration: Duration,
}

pub(super) enum TestVerdict {
    Passed,
    /// The file was rewritten with this many new results.
    Updated(usize),
    /// The first line names the step that differs.
    Failed(String),
    /// The file or the agent is at fault, so nothing was judged.
    NotRun(String),
}

impl TestReport {
    pub fn print(&self, screen: &mut TerminalWriter) {
        let Self { name, verdict, notes, duration } = self;
        let (style, heading, body) = match verdict {
            TestVerdict::Passed => (TextStyle::Plain, format!("ok       {name}"), ""),
            TestVerdict::Updated(count) => {
                (TextStyle::Plain, format!("updated  {name}: {}", pluralize(*count, "difference")), "")
            }
            TestVerdict::Failed(why) => (TextStyle::Warn, format!("FAILED   {name}"), why.as_str()),
            TestVerdict::NotRun(why) => (TextStyle::Warn, format!("ERROR    {name}"), why.as_str()),
        };
        screen.line(style, &format!("{heading} ({:.1} s)", duration.as_secs_f32()));
        body.lines().for_each(|line| screen.line(TextStyle::Plain, &format!("  {line}")));
        notes.iter().for_each(|note| screen.line(TextStyle::Dim, &format!("  {note}")));
    }
}

/// Returns how many tests have failed, and how many could not be run.
pub(super) fn count_faults(reports: &[TestReport]) -> (usize, usize) {
    let failed = reports.iter().filter(|report| matches!(report.verdict, TestVerdict::Failed(_))).count();
    let not_run = reports.iter().filter(|report| matches!(report.verdict, TestVerdict::NotRun(_))).count();
    (failed, not_run)
}
