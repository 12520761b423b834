//! Fuzzes the parsing of paths, hosts, cursors and other short names. Nothing is opened, looked up or connected to.

use std::path::{Component, Path, PathBuf};

use super::{check_property, mutated_texts};
use crate::agent::{NetworkAllowList, NetworkHost};
use crate::config::BucketUrl;
use crate::core::protocol::JournalPosition;
use crate::db::StoreCursor;
use crate::sandbox::AgentPath;

#[test]
fn a_path_is_where_its_components_lead_and_is_below_only_its_own_folders() {
    let examples = ["/workspace/src/main.rs", "notes/../a b/./é.txt", "../../tmp//x/", "/workspace-old/a", "/", "."];
    check_property((mutated_texts(&examples), mutated_texts(&examples)), |(text, other)| {
        let path = AgentPath::parse(&text).ok()?;
        let mut expected = PathBuf::from("/workspace");
        for component in Path::new(&text).components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(expected.pop()),
                root_or_name => expected.push(root_or_name),
            }
        }
        assert_eq!(Some(path.as_str()), expected.to_str());
        assert!(!path.as_str().contains('\0'));
        let base = AgentPath::parse(&other).ok()?;
        assert_eq!(path.below(&base), expected.strip_prefix(base.as_str()).ok().and_then(Path::to_str));
        Some(())
    });
}

#[test]
fn a_host_has_one_spelling_and_is_the_one_that_a_url_parser_sees() {
    let examples =
        ["a.example", "Git.Example.:8443", "192.0.2.1:80", "[2001:db8::1]:443", "2001:db8::1", "::ffff:192.0.2.1"];
    check_property(mutated_texts(&examples), |text| {
        let (host, port) = NetworkHost::parse_with_port(&text).ok()?;
        assert_eq!(NetworkHost::parse_with_port(&host.to_string()), Ok((host.clone(), None)));
        // The URL parser refuses a few more hosts than ours, such as those with broken `xn--` labels.
        if let Ok(url) = reqwest::Url::parse(&format!("ftp://{text}/")) {
            assert_eq!(NetworkHost::parse_with_port(url.host_str().unwrap()), Ok((host.clone(), None)));
            assert_eq!(url.port_or_known_default(), port.or(Some(21)));
        }
        assert!(NetworkAllowList::of(&[&text]).allows(&host, port.unwrap_or(443)));
        let is_below = matches!(&host, NetworkHost::Name(name) if name.ends_with(".example"));
        assert_eq!(NetworkAllowList::of(&["*.example"]).lists(&host), is_below);
        Some(())
    });
}

#[test]
fn a_store_cursor_has_one_spelling() {
    let namespace = ["users", "a\0n\u{1}n"].map(String::from);
    let examples =
        [StoreCursor::after_items(&namespace), StoreCursor::after_all(&namespace)].map(|cursor| cursor.to_string());
    check_property(mutated_texts(&[&examples[0], &examples[1]]), |text| {
        assert_eq!(StoreCursor::parse(&text)?.to_string(), text);
        Some(())
    });
}

#[test]
fn a_checkpoint_id_is_its_position_in_hexadecimal() {
    check_property(mutated_texts(&["0000000000000004", "7fffffffffffffff", "00000000000abc00"]), |text| {
        assert_eq!(format!("{:016x}", JournalPosition::from_checkpoint_id(&text)?.0), text.to_lowercase());
        Some(())
    });
}

#[test]
fn a_bucket_is_shown_as_it_can_be_read() {
    check_property(mutated_texts(&["s3://bucket", "S3://my.bucket-1/a/b c/", "s3://b/é%20"]), |text| {
        let url: BucketUrl = text.parse().ok()?;
        assert_eq!(url.to_string().parse(), Ok(url));
        Some(())
    });
}
