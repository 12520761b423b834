//! The commands, flags, routes, events and keys that programs and configurations are written against are still there.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use prost::Message;
use prost_types::FileDescriptorSet;

use crate::support::*;

const LISTED: &str = include_str!("../../releases/surface.txt");

/// A line leaves the list only together with an upgrade step in `CHANGELOG.md`.
#[test]
fn the_flags_routes_events_and_keys_are_those_listed() {
    let site = Site::new();
    let server = site.start();
    let document = server.get_root("/openapi.json").json();
    let found = [
        commands(&site, &[]),
        documented_routes(&document),
        other_routes(&server),
        names(&document),
        grpc(),
        server_keys(&site),
        agent_keys(),
    ];
    let found: BTreeSet<_> = found.into_iter().flatten().collect();
    let listed: BTreeSet<_> = LISTED.lines().map(String::from).collect();
    let lines = |of: &BTreeSet<_>, but| of.difference(but).cloned().collect::<Vec<String>>().join("\n");
    assert!(listed.is_subset(&found), "these were released, and are gone:\n{}", lines(&listed, &found));
    assert!(found.is_subset(&listed), "add these to tests/releases/surface.txt:\n{}", lines(&found, &listed));
}

/// Lists a command and its subcommands with their flags, as the help shows them.
fn commands(site: &Site, words: &[&str]) -> Vec<String> {
    let name = [&["holdfast"], words].concat().join(" ");
    let help = site.holdfast(&[words, &["-h"]].concat()).exit();
    let listed = help.stdout.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|it| !it.is_empty());
    let flags = help.stdout.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
    let flags = flags.flat_map(|line| line.split_whitespace().take_while(|word| word.starts_with('-')));
    let mut found: Vec<_> = flags.map(|flag| format!("{name} {}", flag.trim_end_matches(','))).collect();
    for below in listed.filter_map(|line| line.split_whitespace().next()).filter(|it| *it != "help") {
        found.extend(commands(site, &[words, &[below]].concat()));
    }
    found.push(name);
    found
}

fn keys(object: &Value) -> impl Iterator<Item = &String> {
    object.as_object().unwrap().keys()
}

fn documented_routes(document: &Value) -> Vec<String> {
    let paths = document["paths"].as_object().unwrap().iter();
    paths.flat_map(|(path, item)| keys(item).map(move |method| format!("{} {path}", method.to_uppercase()))).collect()
}

/// A router cannot be listed. So the paths are the listed ones and those in the source, and the server says which
/// methods each one takes.
fn other_routes(server: &Server) -> Vec<String> {
    let listed = LISTED.lines().filter_map(|line| Some(line.split_once(' ')?.1.to_owned()));
    let mut paths: BTreeSet<_> =
        listed.filter(|it| it.starts_with("/langgraph/") || it.starts_with("/ag-ui/")).collect();
    for (folder, prefix) in [("langgraph", "/langgraph"), ("ag_ui", "")] {
        let mut unread = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("src/api").join(folder)];
        while let Some(path) = unread.pop() {
            if path.is_dir() {
                unread.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
                continue;
            }
            let source = fs::read_to_string(path).unwrap();
            let routes = source.split(".route(").skip(1).map(|rest| rest.split('"').nth(1).unwrap());
            paths.extend(routes.map(|path| format!("{prefix}{path}")));
        }
    }
    let mut found = Vec::new();
    for path in paths {
        let reply = server.bare(Method::TRACE, &path.replace(['{', '}'], "_")).fetch();
        let methods = if reply.status == 405 { reply.header("allow") } else { "" };
        found.extend(methods.split_terminator(',').filter(|it| *it != "HEAD").map(|method| format!("{method} {path}")));
    }
    found
}

/// Lists the events with their fields, and the codes that programs branch on.
fn names(document: &Value) -> Vec<String> {
    let schemas = &document["components"]["schemas"];
    let mut found = Vec::new();
    for (name, reference) in schemas["Event"]["discriminator"]["mapping"].as_object().unwrap() {
        let event = document.pointer(&text(reference)[1..]).unwrap();
        found.extend(keys(&event["properties"]).map(|field| format!("event {name}.{field}")));
    }
    for schema in ["WebhookEvent", "ErrorCode", "ExecutionErrorCode", "ToolErrorCode"] {
        found.extend(list(&schemas[schema]["enum"]).iter().map(|value| format!("{schema} {}", text(value))));
    }
    found
}

/// Lists the methods, and everything that decides how their messages are encoded.
fn grpc() -> Vec<String> {
    let set = FileDescriptorSet::decode(&include_bytes!(concat!(env!("OUT_DIR"), "/holdfast.v1.bin"))[..]).unwrap();
    let mut found = Vec::new();
    for file in set.file.iter().filter(|file| file.package() == "holdfast.v1") {
        let short = |name: &str| name.trim_start_matches(".holdfast.v1").trim_start_matches('.').to_owned();
        for (service, method) in file.service.iter().flat_map(|it| it.method.iter().map(move |method| (it, method))) {
            let stream = if method.server_streaming() { "stream " } else { "" };
            let request = short(method.input_type());
            let response = short(method.output_type());
            found.push(format!("grpc {}/{}({request}) {stream}{response}", service.name(), method.name()));
        }
        let mut messages: Vec<_> = file.message_type.iter().map(|it| (it.name().to_owned(), it)).collect();
        let mut enums: Vec<_> = file.enum_type.iter().map(|it| (it.name().to_owned(), it)).collect();
        while let Some((name, message)) = messages.pop() {
            messages.extend(message.nested_type.iter().map(|it| (format!("{name}.{}", it.name()), it)));
            enums.extend(message.enum_type.iter().map(|it| (format!("{name}.{}", it.name()), it)));
            for field in &message.field {
                let many = if field.label().as_str_name() == "LABEL_REPEATED" { "repeated " } else { "" };
                let kind = field.type_name.as_deref().map_or_else(|| format!("{:?}", field.r#type()), short);
                found.push(format!("grpc {name}.{} = {} {many}{kind}", field.name(), field.number()));
            }
        }
        for (name, values) in enums {
            found.extend(values.value.iter().map(|it| format!("grpc {name}.{} = {}", it.name(), it.number())));
        }
    }
    found
}

/// Lists the keys that the error for an unknown key suggests.
fn offered(site: &Site, place: &str) -> Vec<String> {
    let error = site.holdfast(&["serve", "--agent", "agent", "--listen", "127.0.0.1:0"]).exit().stderr;
    let known = ["the keys are ", "one of"].into_iter().find_map(|before| error.split_once(before));
    let known = known.and_then(|(_, rest)| rest.lines().next()).unwrap_or_else(|| panic!("{place}: {error}"));
    known.split(',').map(|key| format!("{place}{}", key.trim_matches([' ', ':', '`']))).collect()
}

fn server_keys(site: &Site) -> Vec<String> {
    let probe = |(place, table): (&str, &str)| {
        site.write("holdfast.toml", format!("{table}\nqqqqqqqq = 1"));
        offered(site, &format!("holdfast.toml {place}"))
    };
    [("", ""), ("api_keys[].", "[[api_keys]]"), ("webhooks[].", "[[webhooks]]")].into_iter().flat_map(probe).collect()
}

fn agent_keys() -> Vec<String> {
    let unknown = json!({"qqqqqqqq": 1});
    let tool = json!({"name": "t", "description": "d", "command": ["true"], "requires": unknown});
    let tables = [
        ("", unknown.clone()),
        ("access.", json!({"access": unknown})),
        ("context_schema.*.", json!({"context_schema": {"a": unknown}})),
        ("features.", json!({"features": unknown})),
        ("hooks.", json!({"hooks": unknown})),
        ("hooks.*[].", json!({"hooks": {"before_tool": [unknown]}})),
        ("interrupt_on.*.", json!({"interrupt_on": {"execute": unknown}})),
        ("limits.", json!({"limits": unknown})),
        ("mcp_servers.*.", json!({"mcp_servers": {"a": unknown}})),
        ("mcp_servers.*.oauth.", json!({"mcp_servers": {"a": {"url": "http://a.test", "oauth": unknown}}})),
        ("model.", json!({"model": unknown})),
        ("model.price.", json!({"model": {"provider": "scripted", "script": "script.json", "price": unknown}})),
        ("mounts.*.", json!({"mounts": {"/a": unknown}})),
        ("permissions[].", json!({"permissions": [unknown]})),
        ("sandbox.", json!({"sandbox": unknown})),
        ("sandbox.secrets.*.", json!({"sandbox": {"secrets": {"A": unknown}}})),
        ("skills[].", json!({"skills": [unknown]})),
        ("subagents[].", json!({"subagents": [unknown]})),
        ("subagents[].", json!({"subagents": [{"url": "http://127.0.0.1:1", "qqqqqqqq": 1}]})),
        ("tools[].", json!({"tools": [{"name": "t", "qqqqqqqq": 1}]})),
        ("tools[].", json!({"tools": [{"tags": ["a"], "qqqqqqqq": 1}]})),
        ("tools[].requires.", json!({"tools": [tool]})),
        ("workspace.", json!({"workspace": unknown})),
        ("web.", json!({"web": unknown})),
        ("web.search.", json!({"web": {"search": unknown}})),
    ];
    let probe = |(place, keys): (&str, Value)| offered(Site::new().agent(keys), &format!("agent.yaml {place}"));
    tables.into_iter().flat_map(probe).collect()
}
