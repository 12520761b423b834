//! A repository and a ref that the context chooses.

use super::start;
use crate::support::*;

const TOKEN: &str = "token-of-the-forge";

#[test]
fn the_context_chooses_the_clone_and_only_the_same_choice_shares_a_seed() {
    if !shell_works("bubblewrap") {
        return;
    }
    let authority = TestAuthority::new();
    let forge = GitServer::start(&authority, TOKEN, &[("a", "1\n")]);
    forge.git(&["branch", "fix/one"]);
    forge.git(&["clone", "--bare", ".", "../twin.git"]);
    let mut site = Site::new();
    site.env("GIT_TOKEN", TOKEN).env("SSL_CERT_FILE", authority.roots_file()).agent(json!({
        "context_schema": {"repo": "string", "branch": {"type": "string", "default": "main"}},
        "workspace": {"git": format!("https://{}/{{context.repo}}.git", forge.host), "ref": "{context.branch}"},
        "setup": "git remote get-url origin > seen; git branch --show-current >> seen",
        "sandbox": {"network": [forge.host], "secrets": {"GIT_TOKEN": {"hosts": [forge.host]}}},
    }));
    let server = site.start();
    for (number, (repo, branch)) in
        [("app", "main"), ("twin", "main"), ("app", "fix/one"), ("app", "main")].iter().enumerate()
    {
        let execution = start(&server, &format!("t{number}"), json!({"repo": repo, "branch": branch})).json();
        assert_fields(&server.settle(&execution), json!({"status": "completed"}));
        let seen = server.get(&format!("/threads/t{number}/files/workspace/seen"));
        assert_eq!(seen.text(), format!("https://{}/{repo}.git\n{branch}\n", forge.host));
    }
    assert_eq!(site.rows("seeds"), 3);

    for repo in [json!("../app"), json!("a/b"), json!("."), json!("%2e%2e"), json!(r"a\b"), json!("a\nb"), json!(null)]
    {
        let refused = start(&server, THREAD, json!({"repo": repo}));
        assert_contains(&refused.assert_problem(422, "invalid_request"), "context.repo");
    }
    for branch in ["--all", "+main", "main:other", "a b", "ma*", "a..b", "main^", "@{1}", ""] {
        let refused = start(&server, THREAD, json!({"repo": "app", "branch": branch}));
        assert_contains(&refused.assert_problem(422, "invalid_request"), "context.branch");
    }
}
