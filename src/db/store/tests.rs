//! The store's queries, on both databases.

use std::sync::Arc;

use super::*;
use crate::config::DatabaseLocation;
use crate::db::Db;
use crate::db::tests::{names, numbered};

const LEASE: Duration = Duration::from_secs(600);
const HOUR: Duration = Duration::from_hours(1);

on_both_databases!(
    a_write_goes_ahead_only_as_expected,
    an_expired_item_is_absent_before_it_is_purged,
    a_write_sets_clears_or_keeps_the_expiry,
    a_purge_is_bounded_and_spares_live_items,
    racing_writers_lose_no_change
);

async fn expire(conn: &mut DbConnection<'_>, key: &str) {
    let update = sql!("UPDATE holdfast_store SET created_at = 1, expires_at = " NOW " - 1 WHERE key = $1");
    assert!(conn.execute(update, params![key.as_bytes()]).await.unwrap() > 0);
}

impl DbConnection<'_> {
    /// Adds `count` empty items to a namespace at once. Their keys are numbers.
    pub async fn fill_store(&mut self, namespace: &[&str], count: i64, expires_at: i64) {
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
        let insert = crate::db::sql::DialectSql { sqlite: insert!("BLOB"), postgres: insert!("BYTEA") };
        self.execute(insert, params![&*encode_namespace(&names(namespace)), count, expires_at]).await.unwrap();
    }
}

async fn a_write_goes_ahead_only_as_expected(location: DatabaseLocation) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let namespace = &names(&["n"]);
    let first_etag = &StoreEtag::of(&numbered(1));
    let second_etag = &StoreEtag::of(&numbered(2));
    let steps = [
        (1, ExpectedStoreItem::Etag(first_etag), false, None),
        (1, ExpectedStoreItem::Absent, true, Some(1)),
        (2, ExpectedStoreItem::Absent, false, Some(1)),
        (2, ExpectedStoreItem::Etag(second_etag), false, Some(1)),
        (2, ExpectedStoreItem::Etag(first_etag), true, Some(2)),
        (1, ExpectedStoreItem::Anything, true, Some(1)),
    ];
    for (value, expect, written, left) in steps {
        assert_eq!(
            conn.put_store_item("", namespace, "k", &numbered(value), StoreExpiry::Never, expect).await,
            Ok(written)
        );
        let found = conn.store_item(namespace, "k").await.unwrap().map(|(item, etag)| (item.value, etag));
        assert_eq!(found, left.map(|left| (numbered(left), StoreEtag::of(&numbered(left)))));
    }
    conn.put_store_item("", &names(&["n", "below"]), "k", &numbered(2), StoreExpiry::Never, ExpectedStoreItem::Absent)
        .await
        .unwrap();
    conn.put_store_item("", namespace, "a", &numbered(2), StoreExpiry::Never, ExpectedStoreItem::Absent).await.unwrap();
    assert_eq!(
        conn.store_etags(namespace, 9).await,
        Ok(vec![("a".into(), second_etag.clone()), ("k".into(), first_etag.clone())])
    );
    assert_eq!(conn.store_etags(namespace, 1).await, Ok(vec![("a".into(), second_etag.clone())]));

    let steps = [
        ("k", ExpectedStoreItem::Absent, false, true),
        ("k", ExpectedStoreItem::Etag(second_etag), false, true),
        ("k", ExpectedStoreItem::Etag(first_etag), true, false),
        ("k", ExpectedStoreItem::Etag(first_etag), false, false),
        ("k", ExpectedStoreItem::Absent, true, false),
        ("k", ExpectedStoreItem::Anything, true, false),
        ("a", ExpectedStoreItem::Anything, true, false),
    ];
    for (key, expect, met, left) in steps {
        assert_eq!(conn.delete_store_item(namespace, key, expect).await, Ok(met));
        assert_eq!(conn.store_item(namespace, key).await.unwrap().is_some(), left);
    }
}

async fn an_expired_item_is_absent_before_it_is_purged(location: DatabaseLocation) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let namespace = &names(&["n"]);
    let value = &numbered(1);
    let start = &StoreCursor::default();
    let etag = StoreEtag::of(value);
    conn.put_store_item("", namespace, "k", value, StoreExpiry::After(HOUR), ExpectedStoreItem::Anything)
        .await
        .unwrap();
    expire(&mut conn, "k").await;
    assert_eq!(conn.store_item(namespace, "k").await, Ok(None));
    assert_eq!(conn.store_etags(namespace, 9).await, Ok(Vec::new()));
    assert_eq!(conn.store_rows(namespace, start, 9, 99).await.unwrap()[0].item(), Ok(None));
    assert_eq!(conn.store_cursors(namespace, start, 9).await.unwrap()[0].1, None);
    assert_eq!(
        conn.put_store_item("", namespace, "k", value, StoreExpiry::Keep, ExpectedStoreItem::Etag(&etag)).await,
        Ok(false)
    );
    assert_eq!(conn.delete_store_item(namespace, "k", ExpectedStoreItem::Etag(&etag)).await, Ok(false));
    assert_eq!(conn.delete_store_item(namespace, "k", ExpectedStoreItem::Absent).await, Ok(true));
    for expect in [ExpectedStoreItem::Absent, ExpectedStoreItem::Anything] {
        expire(&mut conn, "k").await;
        assert_eq!(conn.put_store_item("", namespace, "k", value, StoreExpiry::Keep, expect).await, Ok(true));
        let (item, _) = conn.store_item(namespace, "k").await.unwrap().unwrap();
        assert_eq!((item.created_at, item.expires_at), (item.updated_at, None));
    }
}

async fn a_write_sets_clears_or_keeps_the_expiry(location: DatabaseLocation) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    let namespace = &names(&["n"]);
    let value = &numbered(1);
    conn.put_store_item("", namespace, "k", value, StoreExpiry::Never, ExpectedStoreItem::Absent).await.unwrap();
    conn.execute(sql!("UPDATE holdfast_store SET created_at = 1, updated_at = 1"), params![]).await.unwrap();
    for expect in [ExpectedStoreItem::Anything, ExpectedStoreItem::Etag(&StoreEtag::of(value))] {
        let mut put = async |expiry| {
            assert_eq!(conn.put_store_item("", namespace, "k", value, expiry, expect).await, Ok(true));
            conn.store_item(namespace, "k").await.unwrap().unwrap().0
        };
        let set = put(StoreExpiry::After(HOUR)).await;
        assert_eq!((set.created_at, set.expires_at), (Timestamp(1), Some(Timestamp(set.updated_at.0 + 3_600_000))));
        assert_eq!(put(StoreExpiry::Keep).await.expires_at, set.expires_at);
        assert!(serde_json::to_string(&put(StoreExpiry::After(Duration::MAX)).await).is_ok());
        assert_eq!(put(StoreExpiry::Never).await.expires_at, None);
    }
}

async fn a_purge_is_bounded_and_spares_live_items(location: DatabaseLocation) {
    let db = Db::open(&location, LEASE).await.unwrap();
    let mut transaction = db.begin().await.unwrap();
    let mut conn = transaction.conn();
    conn.fill_store(&["gone"], MAX_PURGE_ITEMS + 3, 1).await;
    conn.fill_store(&["later"], 1, i64::MAX).await;
    conn.fill_store(&["never"], 1, 0).await;
    assert_eq!(conn.purge_expired_store_items().await, Ok(MAX_PURGE_ITEMS as u64));
    conn.execute(sql!("UPDATE holdfast_store SET bytes = $1"), params![MAX_PURGE_BYTES / 2]).await.unwrap();
    for purged in [2, 1, 0] {
        assert_eq!(conn.purge_expired_store_items().await, Ok(purged));
    }
    let left = conn.store_cursors(&[], &StoreCursor::default(), 9).await.unwrap();
    let left: Vec<_> = left.into_iter().map(|(_, namespace)| namespace).collect();
    assert_eq!(left, [Some(names(&["later"])), Some(names(&["never"]))]);
}

async fn racing_writers_lose_no_change(location: DatabaseLocation) {
    let db = Arc::new(Db::open(&location, LEASE).await.unwrap());
    let mut writers = tokio::task::JoinSet::new();
    for _ in 0..12 {
        let db = db.clone();
        let namespace = names(&["n"]);
        writers.spawn(async move {
            loop {
                let seen = db.read().await.unwrap().conn().store_item(&namespace, "k").await.unwrap();
                let next = numbered(seen.as_ref().map_or(0, |(item, _)| item.value["n"].as_i64().unwrap()) + 1);
                let expect = seen.as_ref().map_or(ExpectedStoreItem::Absent, |(_, etag)| ExpectedStoreItem::Etag(etag));
                let mut transaction = db.begin().await.unwrap();
                let written = transaction
                    .conn()
                    .put_store_item("", &namespace, "k", &next, StoreExpiry::Keep, expect)
                    .await
                    .unwrap();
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
