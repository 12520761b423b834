//! Groups and trusted context: where they come from, and what they open. What each route answers to an outsider is in
//! `roles`.

mod agents;
mod context;
mod credentials;
mod reviews;
mod schedules;
mod store;

use jsonwebtoken::{EncodingKey, Header, encode, get_current_timestamp};

use crate::support::*;

const JWT_SECRET: &str = "a secret of thirty-two bytes, or more";
/// What the entry of Ann's key says, unless a test changes it.
const ANN_OF_ACME: &str = "groups = ['acme', 'finance']\ncontext = {tenant = 'acme'}";

pub fn key_of(user: &str) -> String {
    format!("key-of-{user}-0123456789")
}

/// Gives the site users, and a second agent called `public` that is for all of them. Both agents complete a turn whose input
/// has "Say", pause one that has "Pause", and fail any other.
pub fn team_site(mut site: Site) -> Site {
    site.script(json!([
        {"when": "Say", "replies": [say("Done.")]},
        {"when": "Pause", "replies": [write_file("b", "x"), say("Done.")]},
    ]));
    site.write("public/agent.yaml", json!({"name": "public", "model": "scripted:script.json"}).to_string());
    site.write("public/script.json", site.read("agent/script.json"));
    set_keys(&mut site, ANN_OF_ACME);
    site
}

/// Writes the keys, with these lines in the entry of Ann's.
fn set_keys(site: &mut Site, ann: &str) {
    let users = [
        ("ann", ann),
        ("amy", "groups = ['acme']\ncontext = {tenant = 'acme'}"),
        ("gus", "groups = ['globex']\ncontext = {tenant = 'globex'}"),
        ("fay", "groups = ['finance']"),
        ("bob", ""),
        ("app", "role = 'service'"),
        ("root", "role = 'admin'"),
    ];
    let mut settings = String::new();
    for (user, more) in users {
        let variable = format!("{}_KEY", user.to_uppercase());
        settings.push_str(&format!("[[api_keys]]\nuser = '{user}'\nkey_env = '{variable}'\n{more}\n"));
        site.env(&variable, key_of(user));
    }
    site.write("holdfast.toml", settings);
}

/// Serves both agents of a [`team_site`], also over gRPC.
pub fn serve_both(site: &Site) -> Server {
    site.serve(&["--agent", "agent", "--agent", "public", "--grpc-listen", "127.0.0.1:0"]).unwrap()
}

fn as_user<'a>(server: &'a Server, user: &str) -> &'a Server {
    server.sign_in(&key_of(user))
}

fn accept_tokens(site: &mut Site) -> &mut Site {
    site.env("HOLDFAST_JWT_SECRET", JWT_SECRET).env("HOLDFAST_JWT_GROUPS_CLAIM", "groups");
    site.env("HOLDFAST_JWT_CONTEXT_CLAIMS", "tenant=org.id, plan")
}

/// Returns a token of Tom's with these claims.
fn token(more: Value) -> String {
    let mut claims = json!({"sub": "tom", "exp": get_current_timestamp() + 3600});
    claims.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    encode(&Header::default(), &claims, &EncodingKey::from_secret(JWT_SECRET.as_bytes()).unwrap()).unwrap()
}

fn put_json(server: &Server, path: &str, body: Value) -> Reply {
    server.request(Method::PUT, path).json(&body).fetch()
}
