//! The engine's rules for the store, on both databases.

use serde_json::{Value, json};

use super::{NamespaceQuery, StoreSearch};
use crate::config::{DEFAULT_LEASE, DatabaseLocation, HostPaths, NodeOptions};
use crate::core::protocol::{ErrorCode, Owner, Page, PageRequest, RequestError, StoreEtag, StoreItem};
use crate::db::tests::on_both_databases;
use crate::db::tests::{names, numbered, object};
use crate::db::{Db, StoreCursor};
use crate::engine::Engine;
use crate::engine::commands::{DeleteStoreItem, NewStoreItem, PutStoreItem, StorePrecondition};
use crate::node::PreparedNode;

on_both_databases!(
    any_names_come_back_in_order_under_whole_segments,
    a_filter_is_exact_json_equality,
    a_page_and_a_scan_are_bounded,
    namespaces_are_listed_once_to_a_depth,
    a_precondition_guards_puts_and_deletes,
    bad_requests_are_refused
);

struct StoreFixture {
    engine: Engine,
    db: Db,
    _folder: tempfile::TempDir,
}

impl StoreFixture {
    async fn start(database: DatabaseLocation) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(&database, DEFAULT_LEASE).await.unwrap();
        let paths = HostPaths { data_dir: folder.path().into(), ..HostPaths::default() };
        let prepared = PreparedNode::open(NodeOptions::new(paths, database), Vec::new()).await.unwrap();
        Self { engine: prepared.start().await.unwrap().engine().clone(), db, _folder: folder }
    }

    async fn try_put(&self, item: NewStoreItem, precondition: StorePrecondition) -> Result<StoreEtag, ErrorCode> {
        self.engine
            .execute(PutStoreItem { owner: Owner::keyless(), item, precondition })
            .await
            .map_err(|error| error.code)
    }

    async fn put(&self, namespace: &[&str], key: &str, value: Value) {
        self.try_put(item(namespace, key, value), StorePrecondition::None).await.unwrap();
    }

    async fn fill(&self, namespace: &[&str], count: i64, expires_at: i64) {
        let mut transaction = self.db.begin().await.unwrap();
        transaction.conn().fill_store(namespace, count, expires_at).await;
        transaction.commit().await.unwrap();
    }

    async fn search(
        &self,
        prefix: &[&str],
        filter: Value,
        paging: PageRequest,
    ) -> Result<Page<StoreItem>, RequestError> {
        let search =
            StoreSearch { namespace_prefix: names(prefix), filter: Some(object(filter)), ..Default::default() };
        self.engine.store().search(&Owner::keyless(), search, paging).await
    }

    /// Returns the keys of each page.
    async fn keys(&self, prefix: &[&str], filter: Value, limit: i64) -> Vec<Vec<String>> {
        let pages = pages(limit, async |paging| self.search(prefix, filter.clone(), paging).await).await;
        pages.into_iter().map(|page| page.into_iter().map(|item| item.key).collect()).collect()
    }

    /// Returns each page as text, with slashes between segments and spaces between namespaces.
    async fn namespaces(&self, prefix: &[&str], max_depth: Option<usize>, limit: i64) -> Vec<String> {
        let query = NamespaceQuery { prefix: names(prefix), max_depth, ..Default::default() };
        let list = async |paging| self.engine.store().namespaces(&Owner::keyless(), query.clone(), paging).await;
        let pages = pages(limit, list).await;
        pages.iter().map(|page| page.iter().map(|name| name.0.join("/")).collect::<Vec<_>>().join(" ")).collect()
    }
}

fn item(namespace: &[&str], key: &str, value: Value) -> NewStoreItem {
    NewStoreItem { namespace: names(namespace), key: key.into(), value: object(value), ttl_seconds: None }
}

async fn pages<T>(limit: i64, list: impl AsyncFn(PageRequest) -> Result<Page<T>, RequestError>) -> Vec<Vec<T>> {
    let mut pages = Vec::new();
    let mut cursor = None;
    while pages.is_empty() || cursor.is_some() {
        let page = list(PageRequest { limit: Some(limit), cursor }).await.unwrap();
        pages.push(page.items);
        cursor = page.next;
    }
    pages
}

async fn any_names_come_back_in_order_under_whole_segments(location: DatabaseLocation) {
    let fixture = StoreFixture::start(location).await;
    let texts =
        ["a", "a\0", "a\0b", "\0", "\u{1}", "\u{1}\u{1}", "\u{2}", "a.b", "a/b", "ab", "B", "%", "é", "\u{10ffff}"];
    let mut random = fastrand::Rng::with_seed(7);
    let mut all = std::collections::BTreeSet::new();
    for _ in 0..80 {
        let namespace: Vec<_> = (0..random.usize(1..=3)).map(|_| random.choice(texts).unwrap()).collect();
        let key = random.choice(texts).unwrap();
        fixture.put(&namespace, key, json!({key: key})).await;
        all.insert((names(&namespace), key.to_owned()));
    }
    for prefix in texts.map(|text| vec![text]).into_iter().chain([vec![]]) {
        let found = pages(7, async |paging| fixture.search(&prefix, json!({}), paging).await).await.concat();
        assert!(found.iter().all(|item| item.value == object(json!({&item.key: item.key}))));
        let found: Vec<_> = found.into_iter().map(|item| (item.namespace, item.key)).collect();
        let under = all.iter().filter(|(namespace, _)| namespace.starts_with(&names(&prefix)));
        assert_eq!(found, under.cloned().collect::<Vec<_>>(), "{prefix:?}");
    }

    // The longest names, in their longest encoding and too random to compress, fit the index.
    let mut noise = |length, bytes: &[u8]| (0..length).map(|_| char::from(*random.choice(bytes).unwrap())).collect();
    let segments: Vec<String> = (0..16).map(|_| noise(32, &[0, 1])).collect();
    let key: String = noise(1024, &Vec::from_iter(0..128));
    fixture.put(&segments.iter().map(String::as_str).collect::<Vec<_>>(), &key, json!({})).await;
    assert_eq!(fixture.engine.store().get(&Owner::keyless(), &segments, &key).await.unwrap().0.namespace, segments);
}

async fn a_filter_is_exact_json_equality(location: DatabaseLocation) {
    let fixture = StoreFixture::start(location).await;
    // The values in one row are equal to each other, and to no other value.
    let rows: [&[&str]; 18] = [
        &["1", "1.0", "1e0"],
        &["0", "-0.0"],
        &["1.5"],
        &["\"1\""],
        &["true"],
        &["null"],
        &["9007199254740992", "9007199254740992.0"],
        &["9007199254740993"],
        &["18446744073709551615"],
        &["1e300"],
        &["2e300"],
        &["[1, 2]", "[1.0, 2]"],
        &["[2, 1]"],
        &["[1]"],
        &["\"[1]\""],
        &[r#"{"a": 1, "b": [null]}"#, r#"{"b": [null], "a": 1.0}"#],
        &[r#"{"a": 1}"#],
        &["{}"],
    ];
    let field = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    fixture.put(&["n"], "absent", json!({"other": 1})).await;
    for text in rows.concat() {
        fixture.put(&["n"], text, json!({"a.b\0": field(text), "other": 1})).await;
    }
    for row in rows {
        let mut equals = names(row);
        equals.sort();
        for text in row {
            assert_eq!(fixture.keys(&["n"], json!({"other": 1, "a.b\0": field(text)}), 9).await.concat(), equals);
        }
    }
    assert_eq!(fixture.keys(&["n"], json!({"other": 2, "a.b\0": 1}), 9).await, [names(&[])]);
}

async fn a_page_and_a_scan_are_bounded(location: DatabaseLocation) {
    let fixture = StoreFixture::start(location).await;
    fixture.fill(&["few"], 4, 0).await;
    assert_eq!(fixture.keys(&["few"], json!({}), 2).await, [["1", "2"], ["3", "4"]]);

    for (key, mebibytes) in [("a", 1), ("b", 1), ("c", 5), ("d", 0)] {
        fixture.put(&["large"], key, json!({"text": "x".repeat(mebibytes << 20)})).await;
    }
    assert_eq!(fixture.keys(&["large"], json!({}), 9).await, [names(&["a", "b"]), names(&["c"]), names(&["d"])]);
    let mut reader = fixture.db.read().await.unwrap();
    let rows = reader.conn().store_rows(&names(&["large"]), &StoreCursor::default(), 9, 2 << 20).await.unwrap();
    assert_eq!(rows.len(), 2);

    fixture.fill(&["many"], 10_001, 0).await;
    fixture.put(&["many"], "last", json!({"n": 1})).await;
    assert_eq!(fixture.keys(&["many"], json!({"n": 1}), 9).await, [names(&[]), names(&["last"])]);

    // A cursor from another prefix does not widen a search.
    let cursor = fixture.search(&["few"], json!({}), PageRequest { limit: Some(1), cursor: None }).await.unwrap().next;
    let page = fixture.search(&["many"], json!({}), PageRequest { limit: Some(1), cursor }).await.unwrap();
    assert_eq!(page.items[0].namespace, ["many"]);
}

async fn namespaces_are_listed_once_to_a_depth(location: DatabaseLocation) {
    let fixture = StoreFixture::start(location).await;
    for namespace in [&["a"][..], &["a", "b"], &["a", "b", "c"], &["a", "d", "e"], &["ab"], &["z", "y"]] {
        fixture.fill(namespace, 40, 0).await;
    }
    fixture.fill(&["a", "c"], 70, 1).await;
    fixture.fill(&["z"], 1, 1).await;
    assert_eq!(fixture.namespaces(&[], None, 3).await, ["a a/b a/b/c", "a/d/e ab z/y"]);
    assert_eq!(fixture.namespaces(&[], Some(1), 2).await, ["a ab", "z"]);
    assert_eq!(fixture.namespaces(&["a"], Some(2), 1).await, ["a", "a/b", "a/d"]);
    assert_eq!(fixture.namespaces(&["a", "b"], Some(1), 1).await, ["a"]);
    assert_eq!(fixture.namespaces(&["a", "c"], None, 9).await, [""]);
}

async fn a_precondition_guards_puts_and_deletes(location: DatabaseLocation) {
    let fixture = StoreFixture::start(location).await;
    let put =
        async |number: i64, precondition| fixture.try_put(item(&["n"], "k", json!({"n": number})), precondition).await;
    let delete = async |precondition| {
        let outcome = fixture
            .engine
            .execute(DeleteStoreItem {
                owner: Owner::keyless(),
                namespace: names(&["n"]),
                key: "k".into(),
                precondition,
            })
            .await;
        outcome.map_err(|error| error.code)
    };
    let failed = ErrorCode::PreconditionFailed;
    let etag = |number| StoreEtag::of(&numbered(number));
    assert_eq!(put(1, StorePrecondition::Present).await, Err(failed));
    assert_eq!(put(1, StorePrecondition::Absent).await, Ok(etag(1)));
    assert_eq!(put(2, StorePrecondition::Absent).await, Err(failed));
    assert_eq!(put(2, StorePrecondition::OneOf(vec![etag(2)])).await, Err(failed));
    assert_eq!(put(2, StorePrecondition::OneOf(vec![etag(9), etag(1)])).await, Ok(etag(2)));
    assert_eq!(put(3, StorePrecondition::Present).await, Ok(etag(3)));
    assert_eq!(delete(StorePrecondition::Absent).await, Err(failed));
    assert_eq!(delete(StorePrecondition::OneOf(vec![etag(2)])).await, Err(failed));
    assert_eq!(delete(StorePrecondition::OneOf(vec![etag(3)])).await, Ok(()));
    assert_eq!(delete(StorePrecondition::Present).await, Err(failed));
    assert_eq!(delete(StorePrecondition::None).await, Ok(()));
}

async fn bad_requests_are_refused(location: DatabaseLocation) {
    let fixture = StoreFixture::start(location).await;
    let put = async |new| fixture.try_put(new, StorePrecondition::None).await.map(|_etag| ());
    let nested = |levels| (1..levels).fold(json!({}), |inner, _| json!({"a": inner}));
    let with_ttl = |seconds| NewStoreItem { ttl_seconds: Some(seconds), ..item(&["n"], "k", json!({})) };
    let misnamed = [item(&[], "k", json!({})), item(&["n", ""], "k", json!({})), item(&["n"], "", json!({}))];
    for new in misnamed.into_iter().chain([0.0, -1.0, 1e10, 1e300].map(with_ttl)).chain([item(&["n"], "k", nested(65))])
    {
        assert_eq!(put(new).await, Err(ErrorCode::InvalidRequest));
    }
    assert_eq!(put(item(&["n"], "k", nested(64))).await, Ok(()));
    assert_eq!(put(item(&["n"], "k", json!({"a": "x".repeat(16 << 20)}))).await, Err(ErrorCode::TooLarge));

    for (limit, cursor) in [(-1, None), (0, None), (1001, None), (1, Some("7")), (1, Some("!.!"))] {
        let paging = PageRequest { limit: Some(limit), cursor: cursor.map(str::to_owned) };
        let listed = fixture.engine.store().namespaces(&Owner::keyless(), Default::default(), paging.clone()).await;
        assert_eq!(listed.unwrap_err().code, ErrorCode::InvalidRequest);
        assert_eq!(fixture.search(&[], json!({}), paging).await.unwrap_err().code, ErrorCode::InvalidRequest);
    }
}
