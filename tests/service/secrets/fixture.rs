//! A site whose commands have the secret `TOKEN`.

use crate::support::*;

pub const VALUE: &str = "dummy/real+token";
pub const PLACEHOLDER: &str = "holdfast-TOKEN-placeholder";
/// The tiers on which commands can have a network.
pub const TIERS: [&str; 2] = ["bubblewrap", "landlock"];

pub fn works(isolation: &str) -> bool {
    let is_missing = |name: &&str| !std::path::Path::new("/usr/bin").join(name).exists();
    let missing = ["curl", "git", "python3", "openssl"].into_iter().find(is_missing);
    missing.inspect(|name| environment::skip(&format!("{name} is not installed"))).is_none() && shell_works(isolation)
}

/// Returns a site that trusts `authority`, and has these `sandbox` settings.
pub fn site_with(authority: &TestAuthority, sandbox: Value) -> Site {
    let mut site = Site::new();
    site.env("TOKEN", VALUE).env("SSL_CERT_FILE", authority.roots_file());
    site.auto_approve().agent(json!({"sandbox": sandbox}));
    site
}

/// Returns the settings that allow only `host`, and give it the secret.
pub fn secret_for(host: &str) -> Value {
    json!({"network": [host], "secrets": {"TOKEN": {"hosts": [host]}}})
}

/// Runs the calls, and returns the result of each. Checks that the value is in no event, log or stored file.
pub fn run_calls<const N: usize>(site: &mut Site, calls: [Value; N]) -> [String; N] {
    let server = site.replies([together(calls), say("Done.")]).start();
    let results = results(&server.history(&server.begin("Go.")));
    let log = server.terminate().stderr;
    assert!(!format!("{results:?}{log}").contains(VALUE), "{results:?}");
    assert_eq!(site.files_holding("data", VALUE), [] as [std::path::PathBuf; 0]);
    std::array::from_fn(|n| text(&results[n]["content"]).to_owned())
}

pub fn run<const N: usize>(site: &mut Site, commands: [String; N]) -> [String; N] {
    run_calls(site, commands.map(|command| execute(&command)))
}
