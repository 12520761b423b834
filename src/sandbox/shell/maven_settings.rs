//! Decides whether commands may read the `settings.xml` of a Maven installation, which is also where passwords go.

use roxmltree::{Document, Node, NodeType};

/// The elements that have no place for a credential, except in a URL. Maven's own file has only these.
const CREDENTIAL_FREE_ELEMENTS: &[&str] = &[
    "activeProfiles",
    "blocked",
    "id",
    "interactiveMode",
    "layout",
    "mirror",
    "mirrorOf",
    "mirrors",
    "name",
    "offline",
    "pluginGroup",
    "pluginGroups",
    "profiles",
    "proxies",
    "servers",
    "settings",
    "url",
];

pub(super) fn is_credential_free(settings: &[u8]) -> bool {
    let is_harmless = |node: Node| match node.node_type() {
        NodeType::Element => CREDENTIAL_FREE_ELEMENTS.contains(&node.tag_name().name()),
        // A URL can hold a credential before an `@`, or in its query.
        NodeType::Text => !node.text().unwrap_or_default().contains(['@', '?']),
        NodeType::Root | NodeType::Comment => true,
        NodeType::PI => false,
    };
    Document::parse(&String::from_utf8_lossy(settings)).is_ok_and(|document| document.descendants().all(is_harmless))
}
