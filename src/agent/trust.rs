//! Finds the settings of an agent's file that reach outside the sandbox or turn approvals off.
//!
//! This module lists the harmless settings, so a key that is added later needs trust until it is listed here.

use std::fs;
use std::path::{Path, PathBuf};

use super::model_names::provider_named;
use super::reader::field::YamlField;
use super::reader::paths;
use super::registry::AgentRegistries;
use super::review_mode::ReviewMode;
use super::{approvals, python};
use crate::text::parse_boolean;
use crate::text::yaml::YamlKind;

/// A folder of skills with more entries than this is not searched for links, and so needs trust.
const MAX_SKILL_ENTRIES: usize = 20_000;
/// The folder beside an agent's file that the agent can read even if the file does not name the folder.
const SKILLS_FOLDER: &str = "skills";

/// The keys of a request that only tune the reply. Other keys can make a provider call a URL.
const SAMPLING_KEYS: [&str; 9] =
    ["temperature", "top_p", "top_k", "min_p", "seed", "stop", "max_tokens", "frequency_penalty", "presence_penalty"];

/// Returns the folder that records which files a person has trusted. The folder is the same whichever data directory is
/// in use. Returns `None` if there is no home folder.
pub fn trust_records_folder() -> Option<PathBuf> {
    python::process_default_data_dir().map(|data_dir| data_dir.join("trusted"))
}

/// A setting that a person has to trust before it takes effect.
#[derive(Debug)]
pub struct RiskySetting {
    /// A path such as `subagents[0].sandbox.network`.
    pub key: String,
    pub value: serde_json::Value,
}

/// Returns the risky settings of a file. `base` is the file's canonical folder.
pub(super) fn risky_settings(root: &YamlField, base: &Path) -> Vec<RiskySetting> {
    let mut finder = RiskySettingFinder { base, found: Vec::new() };
    finder.check_agent(root);
    if let Some(target) = link_out_of(&base.join(SKILLS_FOLDER), base) {
        let value = target.to_string_lossy().into();
        finder.found.push(RiskySetting { key: format!("a link in the folder `{SKILLS_FOLDER}`"), value });
    }
    finder.found
}

/// Whether a model in the short `provider:name` form reads no script outside the canonical folder `base`.
pub fn is_harmless_model(text: &str, base: &Path) -> bool {
    match text.split_once(':') {
        Some((provider, script)) if matches!(provider_named(provider.trim()), Ok(None)) => {
            stays_inside(script.trim(), base)
        }
        _ => true,
    }
}

/// Walks an agent's keys, and collects the risky settings.
struct RiskySettingFinder<'a> {
    base: &'a Path,
    found: Vec<RiskySetting>,
}

impl RiskySettingFinder<'_> {
    fn report_unless(&mut self, is_harmless: bool, field: &YamlField) {
        if !is_harmless && !matches!(field.node.kind, YamlKind::Null) {
            self.found.push(RiskySetting { key: field.key().into(), value: field.node.to_json() });
        }
    }

    /// Reports each item of a list that is not harmless.
    fn check_items(&mut self, list: &YamlField, is_harmless: impl Fn(&YamlField) -> bool) {
        match list.items() {
            Ok(items) => items.iter().for_each(|item| self.report_unless(is_harmless(item), item)),
            Err(_) => self.report_unless(false, list),
        }
    }

    /// Reports each entry of a map that is not harmless.
    fn check_entries(&mut self, map: &YamlField, is_harmless: impl Fn(&str, &YamlField) -> bool) {
        match map.entries() {
            Ok(entries) => entries.iter().for_each(|(key, value)| self.report_unless(is_harmless(key, value), value)),
            Err(_) => self.report_unless(false, map),
        }
    }

    /// Checks the main agent, a subagent, or the options of either.
    fn check_agent(&mut self, agent: &YamlField) {
        let base = self.base;
        let Ok(entries) = agent.entries() else { return self.report_unless(is_built_in_agent(agent), agent) };
        for (key, field) in entries {
            match key {
                "name" | "description" | "system_prompt" | "response_format" | "context_schema" | "capture_output"
                | "isolated" | "access" | "human_supervised" | "discover_memory" | "discover_skills" => {}
                "features" => {
                    self.check_entries(&field, |key, _| matches!(key, "deep_agent" | "download_files" | "run_tools"));
                }
                "limits" => self.check_entries(&field, |key, _| {
                    matches!(key, "max_steps" | "max_tokens" | "max_seconds" | "max_cost" | "approval_timeout")
                }),
                "model" => self.check_model(&field),
                "use" => self.report_unless(is_built_in_agent(&field), &field),
                "options" => self.check_agent(&field),
                "deepagent" if field.is_map() => self.check_agent(&field),
                "deepagent" => {}
                "subagents" | "workers" => field.items().iter().flatten().for_each(|item| self.check_agent(item)),
                "auto_approve" => self.report_unless(is_false(&field), &field),
                // With `effects`, commands run unasked.
                "review" => self.report_unless(matches!(field.variant(), Ok(ReviewMode::Calls)), &field),
                "interrupt_on" => self.check_entries(&field, |_, rule| !is_false(rule)),
                "permissions" => self.check_items(&field, only_restricts),
                "sandbox" => self.check_entries(&field, is_confining),
                // Any other tool runs a command or reaches a service, and does not ask for approval once it is named.
                "tools" | "catalog" => self.check_items(&field, |item| scalar_text(item) == approvals::ASK_HUMAN),
                // A hook calls a server, runs a command unasked, or lifts approvals.
                "hooks" => {
                    field.entries().iter().flatten().for_each(|(_, hooks)| self.check_items(hooks, |_| false));
                }
                "mcp_servers" => self.check_entries(&field, |_, _| false),
                "workspace" => self.report_unless(is_thread_mount(&field), &field),
                "mounts" => self.check_entries(&field, |_, mount| is_thread_mount(mount)),
                "skills" => self.check_items(&field, |source| is_own_skill_source(source, base)),
                "memory" => self.check_items(&field, |file| is_own_note(scalar_text(file), base)),
                _ => self.report_unless(false, &field),
            }
        }
    }

    fn check_model(&mut self, model: &YamlField) {
        let Ok(entries) = model.entries() else {
            return self.report_unless(is_harmless_model(scalar_text(model), self.base), model);
        };
        for (key, field) in entries {
            match key {
                "provider"
                | "name"
                | "api"
                | "reasoning"
                | "context_window"
                | "max_tokens"
                | "vision"
                | "price"
                | "max_retries"
                | "retry_for"
                | "first_token_timeout"
                | "idle_timeout" => {}
                "script" => self.report_unless(stays_inside(scalar_text(&field), self.base), &field),
                "extra_body" => self.check_entries(&field, |key, _| SAMPLING_KEYS.contains(&key)),
                "fallback" => self.check_model(&field),
                _ => self.report_unless(false, &field),
            }
        }
    }
}

/// Returns the trimmed text of a scalar, or the empty string for any other value.
fn scalar_text<'a>(field: &YamlField<'a>) -> &'a str {
    field.node.text().unwrap_or_default().trim()
}

fn is_false(field: &YamlField) -> bool {
    parse_boolean(scalar_text(field)) == Some(false)
}

fn all_entries(map: &YamlField, is_harmless: impl Fn(&str, &YamlField) -> bool) -> bool {
    map.entries().is_ok_and(|entries| entries.iter().all(|(key, value)| is_harmless(key, value)))
}

/// A pack's worker does not count as built in, because it attaches tools that do not ask for approval.
fn is_built_in_agent(name: &YamlField) -> bool {
    AgentRegistries::bundled().agents.get(scalar_text(name)).is_ok_and(|entry| !entry.requires.bundled)
}

fn only_restricts(rule: &YamlField) -> bool {
    all_entries(rule, |key, value| match key {
        "operations" | "paths" | "shell" => true,
        "mode" => value.choice(&[("deny", ()), ("interrupt", ())]).is_ok(),
        _ => false,
    })
}

fn is_confining(key: &str, value: &YamlField) -> bool {
    match key {
        "shell" | "timeout" | "max_timeout" | "memory_mb" | "processes" | "file_size_mb" => true,
        "isolation" => value.choice(&[("auto", ()), ("bubblewrap", ())]).is_ok(),
        "env" | "network" => is_false(value) || value.items().is_ok_and(|items| items.is_empty()),
        _ => false,
    }
}

fn is_thread_mount(mount: &YamlField) -> bool {
    all_entries(mount, |key, _| matches!(key, "state" | "writable"))
}

fn is_own_skill_source(source: &YamlField, base: &Path) -> bool {
    let is_own_folder = |folder: &YamlField| {
        let path = base.join(scalar_text(folder));
        // A link in the default `skills` folder is reported separately, and only once.
        stays_inside(scalar_text(folder), base)
            && (path == base.join(SKILLS_FOLDER) || link_out_of(&path, base).is_none())
    };
    if !source.is_map() {
        return is_own_folder(source);
    }
    all_entries(source, |key, value| match key {
        "path" | "label" => true,
        "dir" => is_own_folder(value),
        "writable" => is_false(value),
        _ => false,
    })
}

/// A memory file is sent to the provider without approval, so it must be a text for the model, and not a file such as
/// `.env`.
fn is_own_note(name: &str, base: &Path) -> bool {
    let is_note = |path: &Path| {
        path.extension().is_some_and(|found| ["md", "txt"].iter().any(|usual| found.eq_ignore_ascii_case(usual)))
    };
    let is_agent_path = name.starts_with('/');
    match paths::resolve(name.as_ref(), base).map(|path| path.canonicalize()) {
        Ok(Ok(target)) if !is_agent_path => target.starts_with(base) && is_note(&target),
        _ => is_note(name.as_ref()),
    }
}

/// Whether the path exists, and lies in `base` once its links are followed.
fn stays_inside(written: &str, base: &Path) -> bool {
    let target = paths::resolve(written.as_ref(), base).ok().and_then(|path| path.canonicalize().ok());
    target.is_some_and(|target| target.starts_with(base))
}

/// Returns the target of a link at or below `start` that leads out of `base`.
fn link_out_of(start: &Path, base: &Path) -> Option<PathBuf> {
    let mut open = vec![start.to_owned()];
    let mut folders = std::collections::HashSet::new();
    let mut entries = 0;
    while let Some(path) = open.pop() {
        let Ok(target) = path.canonicalize() else { continue };
        if !target.starts_with(base) || entries > MAX_SKILL_ENTRIES {
            return Some(target);
        }
        if folders.insert(target.clone()) {
            for entry in fs::read_dir(target).into_iter().flatten().flatten() {
                entries += 1;
                if !entry.file_type().is_ok_and(|kind| kind.is_file()) {
                    open.push(entry.path());
                }
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::text::yaml;

    /// Creates an agent's own files in the folder `cloned`, and private files beside that folder.
    fn folders() -> (tempfile::TempDir, PathBuf) {
        let top = tempfile::tempdir().unwrap();
        let base = top.path().canonicalize().unwrap().join("cloned");
        for folder in ["skills/a", "linking", "../private"] {
            fs::create_dir_all(base.join(folder)).unwrap();
        }
        for file in ["AGENTS.md", "script.yaml", ".env", "../private/diary.md"] {
            fs::write(base.join(file), "").unwrap();
        }
        symlink("../private/diary.md", base.join("linked.md")).unwrap();
        symlink("../../private", base.join("linking/a")).unwrap();
        (top, base)
    }

    fn risky_keys(text: &str, base: &Path) -> Vec<String> {
        let root = yaml::parse(text).unwrap();
        risky_settings(&YamlField::root(&root), base).into_iter().map(|setting| setting.key).collect()
    }

    #[test]
    fn what_stays_in_the_sandbox_and_asks_needs_no_trust() {
        let (_top, base) = folders();
        let text = "name: a
model: {provider: openai, name: m, extra_body: {temperature: 0}, fallback: 'scripted:script.yaml'}
system_prompt: Be brief.
auto_approve: false
review: calls
interrupt_on: {ls: true, execute: {allowed_decisions: [reject]}}
permissions: [{operations: [read], paths: [/workspace/a], mode: deny}]
sandbox: {isolation: bubblewrap, network: false, env: [], timeout: 5}
tools: [ask_human]
catalog: []
mounts: {/notes: {state: true}}
skills: [skills, {path: /workspace/skills}]
memory: [./AGENTS.md, /notes/plan.md]
subagents: [deepagent, {name: b, description: d, sandbox: {shell: false}}]";
        assert_eq!(risky_keys(text, &base), [""; 0]);
    }

    #[test]
    fn each_way_out_is_found_at_any_depth() {
        let (_top, base) = folders();
        for (text, key) in [
            ("mcp_servers: {m: {url: 'https://a.example'}}", "mcp_servers.m"),
            ("model: {fallback: {base_url: 'https://a.example'}}", "model.fallback.base_url"),
            ("model: {api_key_command: [cat]}", "model.api_key_command"),
            ("model: {extra_body: {mcp_servers: []}}", "model.extra_body.mcp_servers"),
            ("model: 'Scripted:../private/diary.md'", "model"),
            ("workspace: .", "workspace"),
            ("workspace: {from: .}", "workspace"),
            ("workspace: {git: 'https://a.example/b.git'}", "workspace"),
            ("setup: make", "setup"),
            ("review: effects", "review"),
            ("hooks: {before_stop: [{command: [make]}]}", "hooks.before_stop[0]"),
            ("subagents: [{hooks: {after_tool: [{url: 'https://a.example'}]}}]", "subagents[0].hooks.after_tool[0]"),
            ("sandbox: {network: public}", "sandbox.network"),
            ("sandbox: {secrets: {TOKEN: {hosts: [a.example]}}}", "sandbox.secrets"),
            ("subagents: [{web: {fetch: true}}]", "subagents[0].web"),
            ("mounts: {/a: {store: [users]}}", "mounts./a"),
            ("skills: [../private]", "skills[0]"),
            ("skills: [linking]", "skills[0]"),
            ("skills: [{dir: skills, writable: true}]", "skills[0]"),
            ("memory: [linked.md]", "memory[0]"),
            ("memory: [.env]", "memory[0]"),
            ("sandbox: {isolation: None}", "sandbox.isolation"),
            ("subagents: [{subagents: [{auto_approve: yes}]}]", "subagents[0].subagents[0].auto_approve"),
            ("subagents: [{url: 'https://a.example'}]", "subagents[0].url"),
            ("subagents: [single_agent]", "subagents[0]"),
            ("options: {deepagent: {interrupt_on: {execute: off}}}", "options.deepagent.interrupt_on.execute"),
            ("permissions: [{mode: allow}]", "permissions[0]"),
            ("tools: [{name: t, command: [sh]}]", "tools[0]"),
            ("a_later_key: []", "a_later_key"),
        ] {
            assert_eq!(risky_keys(text, &base), [key], "{text}");
        }
        symlink("../../private", base.join("skills/b")).unwrap();
        assert_eq!(risky_keys("name: a", &base), ["a link in the folder `skills`"]);
    }
}
