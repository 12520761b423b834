//! Holds the secrets of one agent's shell, and gives its commands what they need in order to use them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::authority::CertificateAuthority;
use super::secret::{Secret, look_up_server_value};
use super::trusted_roots::TrustedRoots;
use crate::agent::{BadSetting, NetworkAllowList, SecretConfig};
use crate::sandbox::{Mount, Mounts};
use crate::secret_values::{SecretValue, UserSecrets};

/// The user that git sends where a URL names none. GitHub asks for this one, and most other hosts take any.
const GIT_USER: &str = "x-access-token";

/// The secrets of one agent's commands, and the authority that those commands trust. All users share this, so it holds
/// no value of a user's.
pub struct ShellSecrets {
    /// Each secret with the server's value, if the server has one.
    secrets: Vec<(Arc<SecretConfig>, Option<Arc<SecretValue>>)>,
    authority: Arc<CertificateAuthority>,
    roots: TrustedRoots,
}

impl ShellSecrets {
    /// Looks up the server's values, and writes the roots for commands to a folder in `parent`. This blocks.
    pub fn open(configs: &[SecretConfig], server_roots: Option<&Path>, parent: &Path) -> Result<Self, BadSetting> {
        let mut secrets = Vec::new();
        for config in configs {
            secrets.push((Arc::new(config.clone()), look_up_server_value(config)?));
        }
        let failed = |error: io::Error| {
            BadSetting::new("sandbox.secrets", format!("cannot write certificates to {}: {error}", parent.display()))
        };
        let authority = CertificateAuthority::generate().map_err(failed)?;
        let roots = TrustedRoots::write(parent, server_roots, &authority.certificate_pem()).map_err(failed)?;
        Ok(Self { secrets, authority: Arc::new(authority), roots })
    }

    /// Returns the secrets for one command's proxy.
    pub fn values(&self, of_user: &UserSecrets) -> Vec<Secret> {
        let secrets = self.secrets.iter();
        secrets.filter_map(|(config, value)| Secret::new(config, of_user.get(&config.name), value.as_ref())).collect()
    }

    pub fn authority(&self) -> Arc<CertificateAuthority> {
        self.authority.clone()
    }

    /// Returns `mounts`, and the mount of the trusted roots.
    pub fn mounts_with_roots(&self, mounts: &Mounts) -> Mounts {
        Mounts::new(mounts.iter().chain([&self.roots.mount]).map(Mount::clone).collect())
    }

    /// Points each of `variables`, and every JVM, at the trusted roots.
    pub fn set_roots(&self, env: &mut BTreeMap<OsString, OsString>, variables: &[&str], sees_host_paths: bool) {
        env.extend(variables.iter().map(|name| (name.into(), self.roots.pem_path(sees_host_paths).into())));
        let java_options = env.entry("JAVA_TOOL_OPTIONS".into()).or_default();
        if !java_options.is_empty() {
            java_options.push(" ");
        }
        java_options.push(self.roots.java_option(sees_host_paths));
    }

    /// Sets each secret's variable to its placeholder, even where a declared tool asked for the server's variable, and
    /// has git offer the placeholder to the secret's hosts.
    pub fn set_placeholders(&self, env: &mut BTreeMap<OsString, OsString>) {
        let count = env.get(OsStr::new("GIT_CONFIG_COUNT")).and_then(|count| count.to_str()?.parse().ok());
        let mut count: usize = count.unwrap_or_default();
        for config in self.configs() {
            if config.hosts.is_empty() {
                env.remove(OsStr::new(&config.name));
            } else {
                env.insert(config.name.clone().into(), config.placeholder().into());
            }
            for (key, value) in git_settings(config) {
                env.insert(format!("GIT_CONFIG_KEY_{count}").into(), key.into());
                env.insert(format!("GIT_CONFIG_VALUE_{count}").into(), value.into());
                count += 1;
            }
        }
        env.insert("GIT_CONFIG_COUNT".into(), count.to_string().into());
    }

    /// Describes to the model the secrets that commands with `network` can use.
    pub fn prompt(&self, network: &NetworkAllowList) -> Vec<String> {
        let usable = self.configs().filter(|config| config.hosts.entries().any(|entry| network.overlaps(entry)));
        let describe = |config: &SecretConfig| {
            let headers: String = config.headers.iter().map(|header| format!(" or {header}")).collect();
            format!("- ${}: for {}, in the header Authorization{headers}", config.name, config.hosts)
        };
        let mut lines: Vec<_> = usable.map(describe).collect();
        if !lines.is_empty() {
            let introduction = "These variables hold placeholders for secrets that you cannot read. Use one as if it were \
                the secret, as in `curl -H \"Authorization: Bearer $NAME\"` or as a Basic password: the proxy puts the \
                value in its place, in https requests to its hosts. It does not work in a URL's path or query, or in a \
                body. Git uses them by itself for https remotes.";
            lines.insert(0, introduction.into());
        }
        lines
    }

    fn configs(&self) -> impl Iterator<Item = &SecretConfig> {
        self.secrets.iter().map(|(config, _)| &**config)
    }
}

/// Returns the settings with which git answers a demand for a password from one of the secret's hosts. Git asks its
/// helpers in order, so the first secret of a host wins.
fn git_settings(config: &SecretConfig) -> Vec<(String, String)> {
    let helper = format!("!f() {{ test \"$1\" != get || echo password={}; }}; f", config.placeholder());
    let mut settings = Vec::new();
    for entry in config.hosts.entries() {
        for scheme in ["https", "http"] {
            settings.push((format!("credential.{scheme}://{entry}.username"), GIT_USER.to_owned()));
            settings.push((format!("credential.{scheme}://{entry}.helper"), helper.clone()));
        }
    }
    settings
}
