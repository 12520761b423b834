//! Reads `setup`, and a `workspace` that is a copy of a folder or a clone.

use std::path::Path;

use reqwest::Url;

use super::field::{FieldResult, YamlField, YamlTable};
use super::paths;
use crate::agent::context::parse_setting;
use crate::agent::definition::{AgentDefinition, Isolation};
use crate::agent::network::NetworkHost;
use crate::agent::seed::{GitSource, SeedConfig, WorkspaceSource};
use crate::agent::substitution::{is_ref_name, with_sample};
use crate::agent::template::ContextTemplate;

/// The keys that `workspace` has, and other mounts do not.
pub const SOURCE_KEYS: [&str; 3] = ["from", "git", "ref"];

/// Reads the main agent's table, whose `workspace` has been checked for unknown keys. `agent` has its sandbox and its
/// context schema.
pub fn read(table: &YamlTable, agent: &AgentDefinition, base: &Path) -> FieldResult<SeedConfig> {
    let workspace = table.get("workspace").filter(|workspace| workspace.is_map());
    Ok(SeedConfig {
        source: workspace.map(|workspace| source(workspace, agent, base)).transpose()?.flatten(),
        setup: table.read("setup", setup)?,
    })
}

fn setup(field: &YamlField) -> FieldResult<String> {
    let script = match field.items() {
        // `set -e` alone would pass over a command such as `cd missing && npm ci`.
        Ok(_) => field.text_list()?.join("\n(exit $?)\n"),
        Err(_) => field.trimmed_text()?.to_owned(),
    };
    if script.is_empty() { Err(field.expected("a command, such as `npm ci`")) } else { Ok(script) }
}

fn source(workspace: &YamlField, agent: &AgentDefinition, base: &Path) -> FieldResult<Option<WorkspaceSource>> {
    let entries = workspace.entries()?;
    let get = |wanted: &str| entries.iter().find(|(key, _)| *key == wanted).map(|(_, field)| field);
    match SOURCE_KEYS.map(get) {
        [None, None, None] => Ok(None),
        [Some(folder), None, None] => Ok(Some(WorkspaceSource::Folder(paths::folder(folder, base)?))),
        [None, Some(url), reference] => {
            let reference = reference.map(|field| git_reference(field, agent)).transpose()?;
            Ok(Some(WorkspaceSource::Git(GitSource { url: git_url(url, agent)?, reference })))
        }
        [_, None, Some(reference)] => Err(reference.error("only a clone (`git`) takes this; remove the key")),
        [Some(_), Some(url), _] => Err(url.error("the workspace is either a copy or a clone; keep `from` or `git`")),
    }
}

/// The errors do not repeat the URL, which may hold a token.
fn git_url(field: &YamlField, agent: &AgentDefinition) -> FieldResult<String> {
    let sandbox = &agent.sandbox;
    let template = read_template(field, agent)?;
    if template.has_placeholders() && !varies_only_in_path(&template) {
        return Err(field.error(
            "{context.NAME} may stand only in the URL's path, as in https://git.example.com/apps/{context.app}.git",
        ));
    }
    let url = Url::parse(&with_sample(&template, "a")).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| {
        field.error("expected an https:// URL, since ssh cannot leave the sandbox; for a local folder, use `from`")
    })?;
    let (host, _) = NetworkHost::parse_with_port(url.host_str().unwrap_or_default()).map_err(|why| field.error(why))?;
    let port = url.port_or_known_default().unwrap_or_default();
    // If the host has no secret to serve as the password, the URL's user name may itself be a token.
    let has_secret = sandbox.secrets.iter().any(|secret| secret.hosts.allows(&host, port));
    if url.password().is_some() || !url.username().is_empty() && !has_secret {
        return Err(
            field.error("the agent could read these credentials; remove them, and list a token in `sandbox.secrets`")
        );
    }
    let network = &sandbox.network;
    if sandbox.isolation != Isolation::None && !network.includes_public() && !network.allows(&host, port) {
        let entry = url.port().map_or_else(|| host.to_string(), |port| format!("{host}:{port}"));
        return Err(field.error(format!("git runs in the sandbox, so add {entry} to `sandbox.network`")));
    }
    Ok(if template.has_placeholders() { field.trimmed_text()?.into() } else { url.into() })
}

fn varies_only_in_path(template: &ContextTemplate) -> bool {
    let without_path = |sample| {
        let mut url = Url::parse(&with_sample(template, sample)).ok()?;
        url.set_path("");
        Some(url)
    };
    without_path("a").is_some_and(|url| Some(url) == without_path("b"))
}

fn git_reference(field: &YamlField, agent: &AgentDefinition) -> FieldResult<String> {
    if !is_ref_name(&with_sample(&read_template(field, agent)?, "a")) {
        return Err(field.expected("a branch, a tag or a commit, such as main"));
    }
    Ok(field.trimmed_text()?.to_owned())
}

fn read_template(field: &YamlField, agent: &AgentDefinition) -> FieldResult<ContextTemplate> {
    if field.is_map() {
        return Err(field.error("put a value with braces in quotes, as in \"{context.branch}\""));
    }
    super::user_secrets::refuse_placeholder(field)?;
    parse_setting(field.trimmed_text()?, agent.context_schema.as_ref()).map_err(|message| field.error(message))
}
