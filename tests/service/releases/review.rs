//! Opens what `tests/releases/review.py` recorded.

use super::with_fields_of;
use crate::support::*;

const CHECKOUT: &str = "agent/stager/checkout";

pub fn opens_and_goes_on(site: &Site, answers: &Value) {
    move_staged_folder(site);
    let server = site.serve(&["--agent", "agent", "--agent", "agent/stager"]).unwrap_or_else(|why| panic!("{why}"));
    for (path, then) in answers.as_object().unwrap() {
        assert_eq!(&with_fields_of(then, server.get(&format!("/{path}")).json()), then, "{path}");
    }
    let executions = list(&answers["executions"]["items"]);
    let latest_of = |agent: &str| executions.iter().find(|execution| execution["agent"] == agent).unwrap();

    // The subagent's fork is merged, and the standing approval covers the call that follows.
    assert_eq!(server.file("fixed").status, 404);
    assert_eq!(server.resume(latest_of("helper"), &[approve()]).json()["output"], "Done.");
    assert_eq!(server.file("joined").text(), "kept\nfixed\n");
    assert_eq!(server.file("junk").status, 404);

    // The offer is merged with an edit that was made after the upgrade.
    let lines = format!("{CHECKOUT}/lines");
    site.write(&lines, site.read(&lines).replace("five", "FIVE"));
    assert_eq!(server.resume(latest_of("stager"), &[approve()]).json()["output"], "Done.");
    assert_eq!(site.read(&lines), "ONE\ntwo\nthree\nfour\nFIVE\n");
}

/// The journal names a staged folder by its absolute path, and a paused execution goes on only with that same folder. So
/// the path at which it was recorded is replaced with this site's.
fn move_staged_folder(site: &Site) {
    let recorded = site.read("agent/stager/recorded-path");
    let present = site.path(CHECKOUT).display().to_string();
    let changed = site.sql(&format!(
        "UPDATE holdfast_journal SET body = replace(body, '{recorded}', '{present}')
         WHERE body LIKE '%{recorded}%' RETURNING thread"
    ));
    assert!(!changed.is_empty());
}
