//! The store's queries, and the runtime's rules on top of them, on both databases.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::core::protocol::{Error, ErrorCode, Owner, Page};
use crate::db::{Db, Location};
use crate::runtime::{HostPaths, NamespaceQuery, NewStoreItem, Options, Paging, Precondition, Runtime, StoreSearch};

const LEASE: Duration = Duration::from_secs(600);
const HOUR: Duration = Duration::from_hours(1);

on_both!(
    a_write_goes_ahead_only_as_expected,
    an_expired_item_is_absent_before_it_is_purged,
    a_write_sets_clears_or_keeps_the_expiry,
    a_purge_is_bounded_and_spares_live_items,
    racing_writers_lose_no_change,
    any_names_come_back_in_order_under_whole_segments,
    a_filter_is_exact_json_equality,
    a_page_and_a_scan_are_bounded,
    namespaces_are_listed_once_to_a_depth,
    a_precondition_guards_puts_and_deletes,
    bad_requests_are_refused
);

fn names(segments: &[&str]) -> Vec<String> {
    segments.iter().map(|segment| segment.to_string()).collect()
}

fn object(value: Value) -> Metadata {
    serde_json::from_value(value).unwrap()
}

fn numbered(number: i64) -> Metadata {
    object(json!({"n": number}))
}

async fn expire(conn: &mut Conn<'_>, key: &str) {
    let update = sql!("UPDATE holdfast_store SET created_at = 1, expires_at = " NOW " - 1 WHERE key = $1");
    assert!(conn.execute(update, params![key.as_bytes()]).await.unwrap() > 0);
}

/// Adds `count` empty items to a namespace at once. Their keys are numbers.
async fn fill(conn: &mut Conn<'_>, namespace: &[&str], count: i64, expires_at: i64) {
    macro_rules! insert {
        ($key:literal) => {
            concat!(
                "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < $2)
                 INSERT INTO holdfast_store (namespace, key, etag, bytes, created_at, updated_at, expires_at, value)
                 SELECT $1, CAST(CAST(n AS TEXT) AS ",
                $key,
                "), '', 2, 0, 0, nullif($3, 0), '{}' FROM numbers"
            )
        };
    }
    let insert = crate::db::sql::Sql { sqlite: insert!("BLOB"), postgres: insert!("BYTEA") };
    conn.execute(insert, params![&*encode(&names(namespace)), count, expires_at]).await.unwrap();
}

struct Service {
    runtime: Runtime,
    db: Db,
    _folder: tempfile::TempDir,
}

impl Service {
    async fn start(database: Location) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(&database, LEASE).await.unwrap();
        let paths = HostPaths { data_dir: folder.path().into(), ..HostPaths::default() };
        let prepared = Runtime::prepare(
            Options {
                paths,
                database,
                lease: LEASE,
                max_running: 1,
                storage: Default::default(),
                unattended: Default::default(),
            },
            Vec::new(),
        )
        .await
        .unwrap();
        Self { runtime: prepared.start().await.unwrap(), db, _folder: folder }
    }

    async fn try_put(&self, new: NewStoreItem, only: Precondition) -> Result<Etag, ErrorCode> {
        self.runtime.put_store_item(&Owner::keyless(), new, &only).await.map_err(|error| error.code)
    }

    async fn put(&self, namespace: &[&str], key: &str, value: Value) {
        self.try_put(item(namespace, key, value), Precondition::None).await.unwrap();
    }

    async fn fill(&self, namespace: &[&str], count: i64, expires_at: i64) {
        let mut transaction = self.db.begin().await.unwrap();
        fill(&mut transaction.conn(), namespace, count, expires_at).await;
        transaction.commit().await.unwrap();
    }

    async fn search(&self, prefix: &[&str], filter: Value, paging: Paging) -> Result<Page<StoreItem>, Error> {
        let search =
            StoreSearch { namespace_prefix: names(prefix), filter: Some(object(filter)), ..Default::default() };
        self.runtime.search_store(&Owner::keyless(), search, paging).await
    }

    /// The keys of each page.
    async fn keys(&self, prefix: &[&str], filter: Value, limit: i64) -> Vec<Vec<String>> {
        let pages = pages(limit, async |paging| self.search(prefix, filter.clone(), paging).await).await;
        pages.into_iter().map(|page| page.into_iter().map(|item| item.key).collect()).collect()
    }

    /// Each page, with slashes between segments and spaces between namespaces.
    async fn namespaces(&self, prefix: &[&str], max_depth: Option<usize>, limit: i64) -> Vec<String> {
        let query = NamespaceQuery { prefix: names(prefix), max_depth, ..Default::default() };
        let list = async |paging| self.runtime.store_namespaces(&Owner::keyless(), query.clone(), paging).await;
        let pages = pages(limit, list).await;
        pages.iter().map(|page| page.iter().map(|name| name.0.join("/")).collect::<Vec<_>>().join(" ")).collect()
    }
}

fn item(namespace: &[&str], key: &str, value: Value) -> NewStoreItem {
    NewStoreItem { namespace: names(namespace), key: key.into(), value: object(value), ttl_seconds: None }
}

async fn pages<T>(limit: i64, list: impl AsyncFn(Paging) -> Result<Page<T>, Error>) -> Vec<Vec<T>> {
    let mut pages = Vec::new();
    let mut cursor = None;
    while pages.is_empty() || cursor.is_some() {
        let page = list(Paging { limit: Some(limit), cursor }).await.unwrap();
        pages.push(page.items);
        cursor = page.next;
    }
    pages
}

async fn a_write_goes_ahead_only_as_expected(location: Location) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let n = &names(&["n"]);
    let one = &Etag::of(&numbered(1));
    let two = &Etag::of(&numbered(2));
    let steps = [
        (1, Expect::Etag(one), false, None),
        (1, Expect::Absent, true, Some(1)),
        (2, Expect::Absent, false, Some(1)),
        (2, Expect::Etag(two), false, Some(1)),
        (2, Expect::Etag(one), true, Some(2)),
        (1, Expect::Anything, true, Some(1)),
    ];
    for (value, expect, written, left) in steps {
        assert_eq!(conn.put_store_item(n, "k", &numbered(value), Expiry::Never, expect).await, Ok(written));
        let found = conn.store_item(n, "k").await.unwrap().map(|(item, etag)| (item.value, etag));
        assert_eq!(found, left.map(|left| (numbered(left), Etag::of(&numbered(left)))));
    }
    conn.put_store_item(&names(&["n", "below"]), "k", &numbered(2), Expiry::Never, Expect::Absent).await.unwrap();
    conn.put_store_item(n, "a", &numbered(2), Expiry::Never, Expect::Absent).await.unwrap();
    assert_eq!(conn.store_etags(n, 9).await, Ok(vec![("a".into(), two.clone()), ("k".into(), one.clone())]));
    assert_eq!(conn.store_etags(n, 1).await, Ok(vec![("a".into(), two.clone())]));

    let steps = [
        ("k", Expect::Absent, false, true),
        ("k", Expect::Etag(two), false, true),
        ("k", Expect::Etag(one), true, false),
        ("k", Expect::Etag(one), false, false),
        ("k", Expect::Absent, true, false),
        ("k", Expect::Anything, true, false),
        ("a", Expect::Anything, true, false),
    ];
    for (key, expect, met, left) in steps {
        assert_eq!(conn.delete_store_item(n, key, expect).await, Ok(met));
        assert_eq!(conn.store_item(n, key).await.unwrap().is_some(), left);
    }
}

async fn an_expired_item_is_absent_before_it_is_purged(location: Location) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let n = &names(&["n"]);
    let value = &numbered(1);
    let start = &StorePlace::default();
    let etag = Etag::of(value);
    conn.put_store_item(n, "k", value, Expiry::After(HOUR), Expect::Anything).await.unwrap();
    expire(&mut conn, "k").await;
    assert_eq!(conn.store_item(n, "k").await, Ok(None));
    assert_eq!(conn.store_etags(n, 9).await, Ok(Vec::new()));
    assert_eq!(conn.store_rows(n, start, 9, 99).await.unwrap()[0].item(), Ok(None));
    assert_eq!(conn.store_places(n, start, 9).await.unwrap()[0].1, None);
    assert_eq!(conn.put_store_item(n, "k", value, Expiry::Keep, Expect::Etag(&etag)).await, Ok(false));
    assert_eq!(conn.delete_store_item(n, "k", Expect::Etag(&etag)).await, Ok(false));
    assert_eq!(conn.delete_store_item(n, "k", Expect::Absent).await, Ok(true));
    for expect in [Expect::Absent, Expect::Anything] {
        expire(&mut conn, "k").await;
        assert_eq!(conn.put_store_item(n, "k", value, Expiry::Keep, expect).await, Ok(true));
        let (item, _) = conn.store_item(n, "k").await.unwrap().unwrap();
        assert_eq!((item.created_at, item.expires_at), (item.updated_at, None));
    }
}

async fn a_write_sets_clears_or_keeps_the_expiry(location: Location) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let n = &names(&["n"]);
    let value = &numbered(1);
    conn.put_store_item(n, "k", value, Expiry::Never, Expect::Absent).await.unwrap();
    conn.execute(sql!("UPDATE holdfast_store SET created_at = 1, updated_at = 1"), params![]).await.unwrap();
    for expect in [Expect::Anything, Expect::Etag(&Etag::of(value))] {
        let mut put = async |expiry| {
            assert_eq!(conn.put_store_item(n, "k", value, expiry, expect).await, Ok(true));
            conn.store_item(n, "k").await.unwrap().unwrap().0
        };
        let set = put(Expiry::After(HOUR)).await;
        assert_eq!((set.created_at, set.expires_at), (Timestamp(1), Some(Timestamp(set.updated_at.0 + 3_600_000))));
        assert_eq!(put(Expiry::Keep).await.expires_at, set.expires_at);
        assert!(serde_json::to_string(&put(Expiry::After(Duration::MAX)).await).is_ok());
        assert_eq!(put(Expiry::Never).await.expires_at, None);
    }
}

async fn a_purge_is_bounded_and_spares_live_items(location: Location) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    fill(&mut conn, &["gone"], PURGE_ITEMS + 3, 1).await;
    fill(&mut conn, &["later"], 1, i64::MAX).await;
    fill(&mut conn, &["never"], 1, 0).await;
    assert_eq!(conn.purge_expired().await, Ok(PURGE_ITEMS as u64));
    conn.execute(sql!("UPDATE holdfast_store SET bytes = $1"), params![PURGE_BYTES / 2]).await.unwrap();
    for purged in [2, 1, 0] {
        assert_eq!(conn.purge_expired().await, Ok(purged));
    }
    let left = conn.store_places(&[], &StorePlace::default(), 9).await.unwrap();
    let left: Vec<_> = left.into_iter().map(|(_, namespace)| namespace).collect();
    assert_eq!(left, [Some(names(&["later"])), Some(names(&["never"]))]);
}

async fn racing_writers_lose_no_change(location: Location) {
    let db = Arc::new(Db::open(&location, LEASE).await.unwrap());
    let mut writers = tokio::task::JoinSet::new();
    for _ in 0..12 {
        let db = db.clone();
        let n = names(&["n"]);
        writers.spawn(async move {
            loop {
                let seen = db.read().await.unwrap().conn().store_item(&n, "k").await.unwrap();
                let next = numbered(seen.as_ref().map_or(0, |(item, _)| item.value["n"].as_i64().unwrap()) + 1);
                let expect = seen.as_ref().map_or(Expect::Absent, |(_, etag)| Expect::Etag(etag));
                let mut transaction = db.begin().await.unwrap();
                let written = transaction.conn().put_store_item(&n, "k", &next, Expiry::Keep, expect).await.unwrap();
                transaction.commit().await.unwrap();
                if written {
                    break;
                }
            }
        });
    }
    writers.join_all().await;
    let (item, _) = db.read().await.unwrap().conn().store_item(&names(&["n"]), "k").await.unwrap().unwrap();
    assert_eq!(item.value, numbered(12));
}

async fn any_names_come_back_in_order_under_whole_segments(location: Location) {
    let service = Service::start(location).await;
    let texts =
        ["a", "a\0", "a\0b", "\0", "\u{1}", "\u{1}\u{1}", "\u{2}", "a.b", "a/b", "ab", "B", "%", "é", "\u{10ffff}"];
    let mut random = fastrand::Rng::with_seed(7);
    let mut all = std::collections::BTreeSet::new();
    for _ in 0..80 {
        let namespace: Vec<_> = (0..random.usize(1..=3)).map(|_| random.choice(texts).unwrap()).collect();
        let key = random.choice(texts).unwrap();
        service.put(&namespace, key, json!({key: key})).await;
        all.insert((names(&namespace), key.to_owned()));
    }
    for prefix in texts.map(|text| vec![text]).into_iter().chain([vec![]]) {
        let found = pages(7, async |paging| service.search(&prefix, json!({}), paging).await).await.concat();
        assert!(found.iter().all(|item| item.value == object(json!({&item.key: item.key}))));
        let found: Vec<_> = found.into_iter().map(|item| (item.namespace, item.key)).collect();
        let under = all.iter().filter(|(namespace, _)| namespace.starts_with(&names(&prefix)));
        assert_eq!(found, under.cloned().collect::<Vec<_>>(), "{prefix:?}");
    }

    // The longest names, in their longest encoding and beyond compression, fit the index.
    let mut noise = |length, bytes: &[u8]| (0..length).map(|_| char::from(*random.choice(bytes).unwrap())).collect();
    let segments: Vec<String> = (0..16).map(|_| noise(32, &[0, 1])).collect();
    let key: String = noise(1024, &Vec::from_iter(0..128));
    service.put(&segments.iter().map(String::as_str).collect::<Vec<_>>(), &key, json!({})).await;
    assert_eq!(service.runtime.store_item(&Owner::keyless(), &segments, &key).await.unwrap().0.namespace, segments);
}

async fn a_filter_is_exact_json_equality(location: Location) {
    let service = Service::start(location).await;
    // Those in one row are equal, and no others.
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
    service.put(&["n"], "absent", json!({"other": 1})).await;
    for text in rows.concat() {
        service.put(&["n"], text, json!({"a.b\0": field(text), "other": 1})).await;
    }
    for row in rows {
        let mut equals = names(row);
        equals.sort();
        for text in row {
            assert_eq!(service.keys(&["n"], json!({"other": 1, "a.b\0": field(text)}), 9).await.concat(), equals);
        }
    }
    assert_eq!(service.keys(&["n"], json!({"other": 2, "a.b\0": 1}), 9).await, [names(&[])]);
}

async fn a_page_and_a_scan_are_bounded(location: Location) {
    let service = Service::start(location).await;
    service.fill(&["few"], 4, 0).await;
    assert_eq!(service.keys(&["few"], json!({}), 2).await, [["1", "2"], ["3", "4"]]);

    for (key, mebibytes) in [("a", 1), ("b", 1), ("c", 5), ("d", 0)] {
        service.put(&["large"], key, json!({"text": "x".repeat(mebibytes << 20)})).await;
    }
    assert_eq!(service.keys(&["large"], json!({}), 9).await, [names(&["a", "b"]), names(&["c"]), names(&["d"])]);
    let mut reader = service.db.read().await.unwrap();
    let rows = reader.conn().store_rows(&names(&["large"]), &StorePlace::default(), 9, 2 << 20).await.unwrap();
    assert_eq!(rows.len(), 2);

    service.fill(&["many"], 10_001, 0).await;
    service.put(&["many"], "last", json!({"n": 1})).await;
    assert_eq!(service.keys(&["many"], json!({"n": 1}), 9).await, [names(&[]), names(&["last"])]);

    // A cursor from another prefix does not widen a search.
    let cursor = service.search(&["few"], json!({}), Paging { limit: Some(1), cursor: None }).await.unwrap().next;
    let page = service.search(&["many"], json!({}), Paging { limit: Some(1), cursor }).await.unwrap();
    assert_eq!(page.items[0].namespace, ["many"]);
}

async fn namespaces_are_listed_once_to_a_depth(location: Location) {
    let service = Service::start(location).await;
    for namespace in [&["a"][..], &["a", "b"], &["a", "b", "c"], &["a", "d", "e"], &["ab"], &["z", "y"]] {
        service.fill(namespace, 40, 0).await;
    }
    service.fill(&["a", "c"], 70, 1).await;
    service.fill(&["z"], 1, 1).await;
    assert_eq!(service.namespaces(&[], None, 3).await, ["a a/b a/b/c", "a/d/e ab z/y"]);
    assert_eq!(service.namespaces(&[], Some(1), 2).await, ["a ab", "z"]);
    assert_eq!(service.namespaces(&["a"], Some(2), 1).await, ["a", "a/b", "a/d"]);
    assert_eq!(service.namespaces(&["a", "b"], Some(1), 1).await, ["a"]);
    assert_eq!(service.namespaces(&["a", "c"], None, 9).await, [""]);
}

async fn a_precondition_guards_puts_and_deletes(location: Location) {
    let service = Service::start(location).await;
    let put = async |number: i64, only| service.try_put(item(&["n"], "k", json!({"n": number})), only).await;
    let delete = async |only| {
        let outcome = service.runtime.delete_store_item(&Owner::keyless(), &names(&["n"]), "k", &only).await;
        outcome.map_err(|error| error.code)
    };
    let failed = ErrorCode::PreconditionFailed;
    let etag = |number| Etag::of(&numbered(number));
    assert_eq!(put(1, Precondition::Present).await, Err(failed));
    assert_eq!(put(1, Precondition::Absent).await, Ok(etag(1)));
    assert_eq!(put(2, Precondition::Absent).await, Err(failed));
    assert_eq!(put(2, Precondition::OneOf(vec![etag(2)])).await, Err(failed));
    assert_eq!(put(2, Precondition::OneOf(vec![etag(9), etag(1)])).await, Ok(etag(2)));
    assert_eq!(put(3, Precondition::Present).await, Ok(etag(3)));
    assert_eq!(delete(Precondition::Absent).await, Err(failed));
    assert_eq!(delete(Precondition::OneOf(vec![etag(2)])).await, Err(failed));
    assert_eq!(delete(Precondition::OneOf(vec![etag(3)])).await, Ok(()));
    assert_eq!(delete(Precondition::Present).await, Err(failed));
    assert_eq!(delete(Precondition::None).await, Ok(()));
}

async fn bad_requests_are_refused(location: Location) {
    let service = Service::start(location).await;
    let put = async |new| service.try_put(new, Precondition::None).await.map(drop);
    let nested = |levels| (1..levels).fold(json!({}), |inner, _| json!({"a": inner}));
    let lasting = |seconds| NewStoreItem { ttl_seconds: Some(seconds), ..item(&["n"], "k", json!({})) };
    let misnamed = [item(&[], "k", json!({})), item(&["n", ""], "k", json!({})), item(&["n"], "", json!({}))];
    for new in misnamed.into_iter().chain([0.0, -1.0, 1e10, 1e300].map(lasting)).chain([item(&["n"], "k", nested(65))])
    {
        assert_eq!(put(new).await, Err(ErrorCode::InvalidRequest));
    }
    assert_eq!(put(item(&["n"], "k", nested(64))).await, Ok(()));
    assert_eq!(put(item(&["n"], "k", json!({"a": "x".repeat(16 << 20)}))).await, Err(ErrorCode::TooLarge));

    for (limit, cursor) in [(-1, None), (0, None), (1001, None), (1, Some("7")), (1, Some("!.!"))] {
        let paging = Paging { limit: Some(limit), cursor: cursor.map(str::to_owned) };
        let listed = service.runtime.store_namespaces(&Owner::keyless(), Default::default(), paging.clone()).await;
        assert_eq!(listed.unwrap_err().code, ErrorCode::InvalidRequest);
        assert_eq!(service.search(&[], json!({}), paging).await.unwrap_err().code, ErrorCode::InvalidRequest);
    }
}
