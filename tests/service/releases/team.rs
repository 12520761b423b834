//! Opens what `tests/releases/team.py` recorded.

use super::with_fields_of;
use crate::support::*;

pub fn opens_and_goes_on(site: &mut Site, answers: &Value) {
    site.env("HOLDFAST_API_KEYS", "app:key-of-app-0123456789:service").env("HOLDFAST_TRUSTED_CONTEXT", "tenant");
    let server = site.env("HOLDFAST_SECRET_KEY", "ab".repeat(32)).start();
    server.sign_in("key-of-app-0123456789");
    let request = |method: Method, path: &str, [user, group, tenant]: [&str; 3]| {
        let request = server.request(method, path).header("x-holdfast-user", user).header("x-holdfast-groups", group);
        request.header("x-holdfast-context", json!({"tenant": tenant}).to_string())
    };
    let get = |path: &str, user| request(Method::GET, path, user).fetch().json();
    let ann = ["ann", "acme", "acme"];
    let fay = ["fay", "finance", "acme"];
    for (path, then) in answers.as_object().unwrap() {
        assert_eq!(&with_fields_of(then, get(&format!("/{path}"), ann)), then, "{path}");
    }

    assert_eq!(get("/interrupts", ["gus", "finance", "globex"])["items"], json!([]));
    let decisions = json!({"decisions": {text(&get("/interrupts", fay)["items"][0]["id"]): approve()}});
    let execution = at(&answers["executions"]["items"][0]);
    request(Method::POST, &format!("{execution}/resume"), fay).json(&decisions).fetch().json();
    let ended = get(&format!("{execution}?wait=45&include=state"), ann);
    assert_eq!(ended["output"], "Refunded.");
    assert_contains(text(&ended["state"]["messages"][4]["content"]), "Thirty days.");
}
