//! Decides whether commands may read the `settings.xml` of a Maven installation, which is also where passwords go.

use quick_xml::Reader;
use quick_xml::events::Event;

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
    let mut reader = Reader::from_reader(settings);
    loop {
        let is_harmless = match reader.read_event() {
            Ok(Event::Eof) => return true,
            Ok(Event::Start(element) | Event::Empty(element)) => {
                CREDENTIAL_FREE_ELEMENTS.iter().any(|name| name.as_bytes() == element.name().as_ref())
            }
            // A URL can hold a credential before an `@`, or in its query.
            Ok(Event::Text(text)) => !text.iter().any(|byte| matches!(byte, b'@' | b'?')),
            Ok(Event::End(_) | Event::Comment(_) | Event::Decl(_)) => true,
            _ => false,
        };
        if !is_harmless {
            return false;
        }
    }
}
