//! Every route of every API, as the owner, a stranger, a reviewer, a service, an admin, and without a key.
//!
//! The table is `routes.txt`. It must have each route of `tests/releases/surface.txt`, which another test holds to the
//! routes that the server has.

mod fixtures;

use std::collections::BTreeSet;

use self::fixtures::{CALLERS, Fixtures, OWNER, PRIVATE};
use crate::groups::key_of;
use crate::support::*;

const TABLE: &str = include_str!("routes.txt");
const SURFACE: &str = include_str!("../../releases/surface.txt");

struct RouteRow {
    line: &'static str,
    /// One cell for each of [`CALLERS`].
    expected: Vec<&'static str>,
    method: &'static str,
    target: &'static str,
    body: String,
}

impl RouteRow {
    fn all() -> impl Iterator<Item = Self> {
        TABLE.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(|line| {
            let mut words = line.split_whitespace();
            let expected = words.by_ref().take(CALLERS.len()).collect();
            let method = words.next().unwrap();
            let target = words.next().unwrap();
            Self { line, expected, method, target, body: Vec::from_iter(words).join(" ") }
        })
    }

    /// Returns the answer's status, and whether the answer shows something private.
    fn send(&self, fixtures: &Fixtures, grpc: &GrpcClient, key: Option<&str>, is_endless: bool) -> (u16, bool) {
        let body = fixtures.fill(&self.body);
        let reply = if self.method == "grpc" {
            grpc.call(key, self.target, &serde_json::from_str(&body).unwrap())
        } else {
            let request = fixtures.server.bare(self.method.parse().unwrap(), &fixtures.fill(self.target));
            let request = key.into_iter().fold(request, |request, key| request.bearer_auth(key));
            let request = match body.as_str() {
                "" => request,
                "$archive" => request.body(fixtures.archive.clone()),
                json => request.json(&serde_json::from_str::<Value>(json).unwrap()),
            };
            if is_endless {
                return (wait_for("a stream", async { request.send().await.unwrap().status().as_u16() }), false);
            }
            request.fetch()
        };
        (reply.status, String::from_utf8_lossy(&reply.body).contains(PRIVATE))
    }
}

/// Spells a route without its query, its gRPC messages and the names of its parameters.
fn route_of(method: &str, target: &str) -> String {
    let path = target.split(['?', '(']).next().unwrap();
    let segments = path.split('/').map(|segment| if segment.starts_with(['$', '{']) { "{}" } else { segment });
    format!("{method} {}", Vec::from_iter(segments).join("/"))
}

#[test]
fn the_table_has_every_route_and_no_other() {
    let lines = SURFACE.lines().filter_map(|line| line.split_once(' '));
    let routes = lines.filter(|(kind, rest)| rest.starts_with('/') || (*kind == "grpc" && rest.contains('(')));
    let served: BTreeSet<_> = routes.map(|(method, target)| route_of(method, target)).collect();
    let in_table: BTreeSet<_> = RouteRow::all().map(|row| route_of(row.method, row.target)).collect();
    let differing = Vec::from_iter(served.symmetric_difference(&in_table));
    assert!(differing.is_empty(), "only one of surface.txt and tests/service/roles/routes.txt has {differing:#?}");
}

#[test]
fn every_route_answers_each_caller_as_the_table_says() {
    let mut fixtures = Fixtures::new();
    let grpc = GrpcClient::of(&fixtures.server);
    let mut faults = Vec::new();
    for row in RouteRow::all() {
        // The owner goes last, and so shows that the others' refused or empty requests have left her things alone.
        for (caller, expected) in CALLERS.into_iter().zip(&row.expected).rev() {
            let key = caller.map(key_of);
            let (status, shows_private) = row.send(&fixtures, &grpc, key.as_deref(), expected.ends_with('~'));
            let may_show = expected.ends_with('*') || caller == Some(OWNER);
            let is_shown_right = if shows_private { may_show } else { !expected.ends_with('*') };
            if !expected.starts_with(&status.to_string()) || !is_shown_right {
                let mark = if shows_private { "*" } else { "" };
                faults.push(format!("{} got {status}{mark}: {}", caller.unwrap_or("no key"), row.line));
            }
            let is_same_for_all = row.expected[1].starts_with('2');
            if status < 300 && row.method != "GET" && (caller == Some(OWNER) || !is_same_for_all) {
                fixtures.renew(row.line);
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
