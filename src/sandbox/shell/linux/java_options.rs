//! Tells every JVM of a command's home, temporary folder and proxy.
//!
//! A JVM reads none of the usual variables. It takes its home from `/etc/passwd`, always uses `/tmp`, and connects
//! directly. `JAVA_TOOL_OPTIONS` is the one variable that reaches a JVM however it is started.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use reqwest::Url;

use crate::sandbox::shell::proxy;

const VARIABLE: &str = "JAVA_TOOL_OPTIONS";
/// Maven 3.9 and Maven 4 follow the JVM's proxy only if they are told to.
const MAVEN_PROXY_SWITCHES: [&str; 2] =
    ["aether.connector.http.useSystemProperties", "aether.transport.apache.useSystemProperties"];

/// Adds the options that correspond to the other variables in `env`. The operator's own options come last, and so prevail.
pub(super) fn add_to(env: &mut BTreeMap<OsString, OsString>) {
    let variable = |name: &str| env.get(OsStr::new(name)).and_then(|value| value.to_str());
    let mut options = Vec::new();
    options.extend(variable("HOME").map(|home| property("user.home", home)));
    options.extend(variable("TMPDIR").map(|tmp| property("java.io.tmpdir", tmp)));
    if let Some(proxy) = variable("HTTPS_PROXY").and_then(|url| Url::parse(url).ok())
        && let Some(host) = proxy.host_str()
        && let Some(port) = proxy.port_or_known_default()
    {
        for scheme in ["http", "https"] {
            options.push(property(&format!("{scheme}.proxyHost"), host));
            options.push(property(&format!("{scheme}.proxyPort"), &port.to_string()));
        }
        // Unless this list is empty, a JVM bypasses the proxy for every loopback address, even for a listed one.
        let is_bypassed = |name| variable("NO_PROXY").unwrap_or_default().split(',').any(|own| own == name);
        if !is_bypassed("localhost") || !is_bypassed("127.0.0.1") {
            options.push(property("http.nonProxyHosts", ""));
        }
        options.extend(MAVEN_PROXY_SWITCHES.map(|name| property(name, "true")));
    }
    options.extend(env.get(OsStr::new(VARIABLE)).cloned());
    env.insert(VARIABLE.into(), options.join(OsStr::new(" ")));
}

/// Corrects the options after the proxy has moved from its usual port.
pub(super) fn move_proxy(env: &mut BTreeMap<OsString, OsString>, port: u16) {
    if let Some(options) = env.get_mut(OsStr::new(VARIABLE)) {
        let usual = format!(".proxyPort={} ", proxy::PORT);
        *options = options.to_string_lossy().replacen(&usual, &format!(".proxyPort={port} "), 2).into();
    }
}

/// Returns the option that sets a system property. A JVM splits the variable at white space outside quotes, and knows no
/// escapes.
fn property(name: &str, value: &str) -> OsString {
    if value.contains(|letter: char| letter.is_whitespace() || matches!(letter, '\'' | '"')) {
        format!("-D{name}='{}'", value.replace('\'', r#"'"'"'"#)).into()
    } else {
        format!("-D{name}={value}").into()
    }
}
