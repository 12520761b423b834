//! Paths, hosts, cursors and other short names. Nothing is opened, looked up or connected to.

use std::path::{Component, Path, PathBuf};

use super::{check, texts};
use crate::agent::{Host, Network};
use crate::core::protocol::Position;
use crate::db::StorePlace;
use crate::runtime::BucketUrl;
use crate::sandbox::AgentPath;

#[test]
fn a_path_is_where_its_components_lead_and_is_below_only_its_own_folders() {
    let examples = ["/workspace/src/main.rs", "notes/../a b/./é.txt", "../../tmp//x/", "/workspace-old/a", "/", "."];
    check((texts(&examples), texts(&examples)), |(text, other)| {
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
    check(texts(&examples), |text| {
        let (host, port) = Host::with_port(&text).ok()?;
        assert_eq!(Host::with_port(&host.to_string()), Ok((host.clone(), None)));
        // It refuses a few more, such as broken `xn--` labels.
        if let Ok(url) = reqwest::Url::parse(&format!("ftp://{text}/")) {
            assert_eq!(Host::with_port(url.host_str().unwrap()), Ok((host.clone(), None)));
            assert_eq!(url.port_or_known_default(), port.or(Some(21)));
        }
        assert!(Network::of(&[&text]).allows(&host, port.unwrap_or(443)));
        let is_below = matches!(&host, Host::Name(name) if name.ends_with(".example"));
        assert_eq!(Network::of(&["*.example"]).lists(&host), is_below);
        Some(())
    });
}

#[test]
fn a_store_cursor_has_one_spelling() {
    let namespace = ["users", "a\0n\u{1}n"].map(String::from);
    let examples = [StorePlace::after_items(&namespace), StorePlace::after_all(&namespace)].map(|it| it.to_string());
    check(texts(&[&examples[0], &examples[1]]), |text| {
        assert_eq!(StorePlace::parse(&text)?.to_string(), text);
        Some(())
    });
}

#[test]
fn a_checkpoint_id_is_its_position_in_hexadecimal() {
    check(texts(&["0000000000000004", "7fffffffffffffff", "00000000000abc00"]), |text| {
        assert_eq!(format!("{:016x}", Position::of_checkpoint(&text)?.0), text.to_lowercase());
        Some(())
    });
}

#[test]
fn a_bucket_is_shown_as_it_can_be_read() {
    check(texts(&["s3://bucket", "S3://my.bucket-1/a/b c/", "s3://b/é%20"]), |text| {
        let url: BucketUrl = text.parse().ok()?;
        assert_eq!(url.to_string().parse(), Ok(url));
        Some(())
    });
}
