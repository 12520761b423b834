//! Finds the tests, runs them one after another, and chooses the exit code.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::ExitCode;
use std::time::Instant;

use clap::Args;
use tokio_util::sync::CancellationToken;

use super::junit;
use super::report::{TestReport, TestVerdict, count_faults};
use crate::agent::{AgentDefinition, ModelConfig, ProviderKind};
use crate::cli::screen::{TerminalWriter, TextStyle};
use crate::cli::settings::{CliSettings, SettingsFlags};
use crate::cli::signals::SignalListener;
use crate::cli::{CliResult, agents};
use crate::config::HostPaths;
use crate::expectation::is_default;
use crate::node::{ReplayMode, TestFailure, TestOutcome, TestRun};
use crate::recording::{Recording, TestFile, read_test_file, write_test_file};
use crate::text::pluralize;

pub const EXIT_BAD_SETUP: u8 = 2;
const EXIT_CANCELLED: u8 = 130;

#[derive(Args)]
#[command(after_help = "Exit codes: 0 all passed, 1 a test failed, 2 a bad file, flag or agent, 130 cancelled")]
pub struct TestFlags {
    /// A file from `holdfast threads record`, a model's script with `expect`, or a folder of them
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// An agent.yaml, its folder, or a name from `agents list` [default: ./agent.yaml, else a built-in agent]
    #[arg(long, value_name = "PATH")]
    agent: Option<PathBuf>,
    /// Ask the agent's model, and judge only by `expect`
    #[arg(long)]
    live: bool,
    /// With --live, the model to ask, such as anthropic:claude-sonnet-5-6
    #[arg(long, value_name = "PROVIDER:NAME", requires = "live")]
    model: Option<String>,
    /// Write the new results into the tests
    #[arg(long, conflicts_with = "live")]
    update: bool,
    /// Also write the report there, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// A folder to copy in place of the agent's workspace, or of its source and `setup`
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// A file of settings [default: ./holdfast.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl TestFlags {
    pub fn settings_flags(&self) -> SettingsFlags {
        let mut flags = SettingsFlags::default();
        flags.agent.extend(self.agent.clone());
        flags.model = self.model.clone();
        flags.config = self.config.clone();
        flags
    }
}

struct TestSuite {
    flags: TestFlags,
    agents: Vec<AgentDefinition>,
    paths: HostPaths,
    cancel: CancellationToken,
}

pub async fn run(flags: TestFlags) -> CliResult<ExitCode> {
    let settings = CliSettings::load_without_access(flags.settings_flags())?;
    let agents = if flags.live {
        agents::load_configured(&settings)?
            .ok_or_else(|| format!("--live needs a model; {}", agents::HOW_TO_SET_A_MODEL))?
    } else {
        agents::load_without_model(&settings)?
    };
    let suite = TestSuite { flags, agents, paths: settings.node.paths, cancel: CancellationToken::new() };
    let mut signals = SignalListener::listen()?;
    let mut running = pin!(suite.run());
    let Some(reports) = signals.unless_signalled(&mut running).await else {
        // The first signal lets the test's folder be removed. A second one does not wait for that.
        suite.cancel.cancel();
        signals.unless_signalled(running).await;
        return Ok(EXIT_CANCELLED.into());
    };
    let reports = reports?;
    let (failed, not_run) = count_faults(&reports);
    let summary = format!("{} passed, {failed} failed, {not_run} could not be run", reports.len() - failed - not_run);
    TerminalWriter::stdout().line(TextStyle::Plain, &summary);
    if let Some(path) = &suite.flags.junit {
        let written = path
            .parent()
            .map_or(Ok(()), std::fs::create_dir_all)
            .and_then(|()| std::fs::write(path, junit::to_xml(&reports)));
        written.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    Ok(if not_run > 0 { EXIT_BAD_SETUP } else { u8::from(failed > 0) }.into())
}

/// Returns the YAML files in and below a folder, in order, without agents' files and hidden files.
fn tests_in(folder: &Path) -> CliResult<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in
        ignore::WalkBuilder::new(folder).standard_filters(false).hidden(true).sort_by_file_name(Ord::cmp).build()
    {
        let path = entry.map_err(|error| error.to_string())?.into_path();
        let is_yaml = path
            .extension()
            .is_some_and(|ending| ending.eq_ignore_ascii_case("yaml") || ending.eq_ignore_ascii_case("yml"));
        if is_yaml && path.is_file() && path.file_stem().is_some_and(|stem| stem != "agent") {
            files.push(path);
        }
    }
    Ok(files)
}

impl TestSuite {
    async fn run(&self) -> CliResult<Vec<TestReport>> {
        let mut reports = Vec::new();
        for argument in &self.flags.files {
            let count_before = reports.len();
            let files = if argument.is_dir() { tests_in(argument)? } else { vec![argument.clone()] };
            for path in files {
                self.run_file(&path, &mut reports).await;
            }
            if reports.len() == count_before {
                let why = "it holds no recorded thread, and no script with `expect`".into();
                add_report(&mut reports, argument.display().to_string(), Instant::now(), Err(why));
            }
        }
        Ok(reports)
    }

    async fn run_file(&self, path: &Path, reports: &mut Vec<TestReport>) {
        if self.cancel.is_cancelled() {
            return;
        }
        let name = path.display().to_string();
        let began = Instant::now();
        match read_test_file(path) {
            Err(why) => add_report(reports, name, began, Err(why)),
            Ok(TestFile::Recording(test)) => {
                let outcome = self.run_test(path, *test, None).await;
                add_report(reports, name, began, outcome.and_then(|outcome| self.conclude(path, outcome)));
            }
            Ok(TestFile::Script { text, tests }) => {
                for test in tests {
                    let began = Instant::now();
                    let name = format!("{name}: {}", test.turns[0].input.as_str().unwrap_or_default());
                    let outcome = self.run_test(path, test, Some(&text)).await;
                    add_report(reports, name, began, outcome.and_then(|outcome| self.conclude(path, outcome)));
                }
            }
        }
    }

    async fn run_test(&self, path: &Path, test: Recording, script: Option<&str>) -> CliResult<TestOutcome> {
        if self.flags.live && is_default(&test.expect) {
            return Err("it has no `expect`, so a live run would check nothing".into());
        }
        let mut agent = match &self.agents[..] {
            [only] => only.clone(),
            several => {
                let named = several.iter().find(|agent| Some(&agent.name) == test.agent.as_ref());
                named
                    .ok_or("the settings have several agents, and none has the test's name; choose one with --agent")?
                    .clone()
            }
        };
        if let Some(script) = script.filter(|_| !self.flags.live) {
            agent.set_model(&ModelConfig::new(ProviderKind::Scripted(script.into()), "script"));
        }
        let mode = if self.flags.live || script.is_some() { ReplayMode::Live } else { ReplayMode::Recorded };
        let file = path.canonicalize().map_err(|error| error.to_string())?;
        let workspace = self.flags.workspace.clone();
        TestRun { test, file, agent, mode, workspace, paths: self.paths.clone() }.run(&self.cancel).await
    }

    /// Updates the file if that is wanted, and returns the verdict with the notes.
    fn conclude(&self, path: &Path, outcome: TestOutcome) -> CliResult<(TestVerdict, Vec<String>)> {
        let TestOutcome { mut failures, mut notes, updated } = outcome;
        let is_of_expect = |failure: &TestFailure| failure.place.starts_with("expect");
        let acceptable = failures.iter().filter(|failure| failure.can_be_accepted).count();
        let can_update =
            acceptable > 0 && failures.iter().all(|failure| failure.can_be_accepted || is_of_expect(failure));
        if let Some(updated) = updated.filter(|_| self.flags.update && can_update) {
            write_test_file(path, updated)?;
            failures.retain(is_of_expect);
            if failures.is_empty() {
                return Ok((TestVerdict::Updated(acceptable), notes));
            }
            notes.push("The new results were written, but `expect` is yours to edit.".into());
        } else if can_update {
            notes.push(
                "If this is intended, run again with --update. If it varies, add to `masks` or `ignore_files`.".into(),
            );
        } else if self.flags.update && failures.iter().any(|failure| !is_of_expect(failure)) {
            failures.retain(|failure| !failure.can_be_accepted);
            notes.push(
                "Nothing was updated, because the turn took another course. Edit the test, or record it again.".into(),
            );
        }
        let Some(first) = failures.first() else { return Ok((TestVerdict::Passed, notes)) };
        // What differs in later steps mostly follows from the first.
        let shown = failures.iter().filter(|failure| failure.place == first.place || is_of_expect(failure));
        let mut lines = Vec::from_iter(shown.map(|failure| format!("{}: {}", failure.place, failure.detail)));
        if lines.len() < failures.len() {
            lines.push(format!("Later steps have {}.", pluralize(failures.len() - lines.len(), "more difference")));
        }
        Ok((TestVerdict::Failed(lines.join("\n")), notes))
    }
}

fn add_report(
    reports: &mut Vec<TestReport>,
    name: String,
    began: Instant,
    result: CliResult<(TestVerdict, Vec<String>)>,
) {
    let (verdict, notes) = result.unwrap_or_else(|why| (TestVerdict::NotRun(why), Vec::new()));
    let report = TestReport { name, verdict, notes, duration: began.elapsed() };
    report.print(&mut TerminalWriter::stdout());
    reports.push(report);
}
