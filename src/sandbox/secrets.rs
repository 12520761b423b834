//! Recognises the well-known names of files that hold keys and passwords. In a host folder, a search skips such a file,
//! and reading the file needs a person's approval.

use std::path::Path;
use std::sync::LazyLock;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::access::PathAccessKind;
use super::{AgentPath, FileOperation, FinalSymlinkPolicy, Sandbox};

/// Each pattern is matched against the end of a host path, ignoring letter case.
const SECRET_PATTERNS: &[&str] = &[
    // Variables
    "{*.env,.env.*,.env-*,.env_*,.env~,*.env.{local,bak,old},.envrc,.flaskenv,.dev.vars}",
    // Private keys and their stores
    "id_{rsa,dsa,ecdsa,ed25519}{,[._-]*}",
    "*_{rsa,ecdsa,ed25519}",
    "ssh_host_*_key",
    ".ssh/*",
    ".gnupg/**",
    "*.{pem,key,p8,p12,pfx,ppk,jks,keystore,keytab,kdbx}",
    // Logins of tools
    "{.netrc,_netrc,.npmrc,.pypirc,.pgpass,.my.cnf,.htpasswd,.git-credentials,.dockercfg,.s3cfg,.boto,.vault-token}",
    "{.docker/config.json,.kube/config,kubeconfig,*.kubeconfig,gh/hosts.yml,huggingface/token,.terraformrc}",
    // Files that say what they hold
    "{,.}credentials",
    "{,*[._-]}{credentials,secrets}.{json,yaml,yml,toml,ini,xml,csv,txt,properties}",
    "{.secrets,credentials.tfrc.json,client_secret*.json,service{,-,_}account*.json}",
    "{*.tfstate,*.tfstate.backup,terraform.tfvars,*.auto.tfvars}",
];

/// Exceptions to the patterns above: templates, and the public halves of keys.
const PUBLIC_PATTERNS: &[&str] = &[
    "*[._-]{example,sample,template,tmpl,dist,defaults,schema}",
    "{,.}{example,sample,template}.env",
    "*.{example,sample,template}.*",
    "*.pub",
    ".ssh/{config,known_hosts*,authorized_keys*}",
    "{cert,certificate,chain,fullchain,ca,cacert,public,pubkey,*[._-]cert,*[._-]public,*[._-]pub}.pem",
];

fn compile(patterns: &[&str]) -> GlobSet {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        let anywhere = format!("**/{pattern}");
        let mut glob = GlobBuilder::new(&anywhere);
        glob.case_insensitive(true).literal_separator(true).empty_alternates(true);
        set.add(glob.build().expect("the patterns are constants"));
    }
    set.build().expect("the patterns are constants")
}

/// Returns whether the path ends in a well-known name of a secret file.
pub fn has_secret_name(host: &Path) -> bool {
    static SECRET_SET: LazyLock<GlobSet> = LazyLock::new(|| compile(SECRET_PATTERNS));
    static PUBLIC_SET: LazyLock<GlobSet> = LazyLock::new(|| compile(PUBLIC_PATTERNS));
    SECRET_SET.is_match(host) && !PUBLIC_SET.is_match(host)
}

impl Sandbox {
    /// Whether `path` names a secret file in a host folder, and no `allow` rule singles it out. Does no I/O.
    pub fn is_secret(&self, path: &AgentPath) -> bool {
        let Some((mount, rest)) = self.mounts.find(path) else { return false };
        if mount.thread_owned {
            return false;
        }
        let host = || if rest.is_empty() { mount.host.clone() } else { mount.host.join(rest) };
        self.permissions.guards_secrets() && has_secret_name(&host()) && !self.permissions.singles_out(path, &mount.at)
    }

    /// Like [`Self::is_secret`], but also checks the path that `path` leads to through links.
    pub fn leads_to_secret(&self, path: &AgentPath) -> bool {
        let resolve = || self.resolve(path, PathAccessKind::Traverse(FileOperation::Read), FinalSymlinkPolicy::Follow);
        self.permissions.guards_secrets()
            && (self.is_secret(path) || resolve().is_ok_and(|target| self.is_secret(&target.path)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secret_files_are_known_by_name_and_their_templates_are_not() {
        let secret = ".env .ENV .env.local .env.production prod.env .envrc id_rsa ID_ED25519 id_rsa.bak deploy_rsa \
                      .ssh/work server.key privkey.pem store.p12 .netrc .npmrc .pypirc .git-credentials \
                      .aws/credentials credentials.json app-secrets.yaml .docker/config.json .kube/config \
                      service-account.json terraform.tfstate";
        let plain = ".env.example .env.local.sample .env.template example.env id_rsa.pub .ssh/known_hosts cert.pem \
                     env.py environment.yml credentials.py secrets.rs config.json keys.txt .env/lib/site.py";
        for name in secret.split(' ') {
            assert!(has_secret_name(&Path::new("/project").join(name)), "{name}");
        }
        for name in plain.split(' ') {
            assert!(!has_secret_name(&Path::new("/project").join(name)), "{name}");
        }
    }
}
