//! A throwaway S3 server: SeaweedFS on loopback, behind a relay that a test can disconnect.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};

use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::environment::skip;
use super::{RUNTIME, Site, until, wait_for};

const KEY: &str = "holdfast-test";
const SECRET: &str = "SECRET-of-the-test";

/// A script that stops the server and removes its files when standard input closes. Standard input closes however the
/// tests end.
const KEEPER: &str = r#"
    folder=$(mktemp -d /tmp/holdfast-weed.XXXXXX) && cd "$folder" || exit
    echo "$IDENTITIES" > s3.json
    "$0" server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none \
        -master.port=$1 -master.port.grpc=$2 -volume.port=$3 -volume.port.grpc=$4 -filer.port=$5 -filer.port.grpc=$6 \
        -s3 -s3.port=$7 -s3.port.grpc=$8 -s3.port.iceberg=0 -s3.config=s3.json \
        -filer.localSocket="$folder/filer.sock" -s3.localSocket="$folder/s3.sock" \
        -master.volumeSizeLimitMB=256 -volume.max=50 -volume.minFreeSpace=0 >log 2>&1 </dev/null &
    weed=$!
    sockets="/tmp/seaweedfs-master-grpc-$2.sock /tmp/seaweedfs-volume-grpc-$4.sock"
    sockets="$sockets /tmp/seaweedfs-filer-grpc-$6.sock /tmp/seaweedfs-s3-grpc-$8.sock"
    trap 'kill -9 $weed; wait $weed; rm -rf "$folder" $sockets' EXIT
    trap exit INT TERM HUP
    tries=0
    until echo 's3.bucket.create -name test' | timeout 20 "$0" shell -master=127.0.0.1:$1.$2 2>&1 | grep -q 'created bucket'; do
        kill -0 $weed && [ $((tries += 1)) -lt 100 ] || { cat log >&2; exit; }
        sleep 0.2
    done
    echo ready
    exec 2>/dev/null
    read -r _
"#;

struct SeaweedServer {
    port: u16,
    store: AmazonS3,
    _keeper: Child,
}

static SEAWEED: LazyLock<Option<SeaweedServer>> = LazyLock::new(|| {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let weed = std::env::split_paths(&path).map(|folder| folder.join("weed")).find(|file| file.is_file())?;
    let ports = free_ports();
    let identity = serde_json::json!({
        "name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin", "Read", "Write", "List"],
    });
    let mut keeper = Command::new("sh");
    keeper.args(["-c", KEEPER]).arg(weed).args(ports.iter().map(u16::to_string));
    keeper.env_clear().env("PATH", path).env("IDENTITIES", serde_json::json!({"identities": [identity]}).to_string());
    let mut keeper = keeper.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(keeper.stdout.take().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "ready\n", "SeaweedFS did not start");
    let store = AmazonS3Builder::new().with_endpoint(format!("http://127.0.0.1:{}", ports[6])).with_allow_http(true);
    let store = store.with_access_key_id(KEY).with_secret_access_key(SECRET).with_bucket_name("test").build().unwrap();
    until("SeaweedFS to take an object", || RUNTIME.block_on(store.put(&"ready".into(), "ready".into())).is_ok());
    Some(SeaweedServer { port: ports[6], store, _keeper: keeper })
});

/// Picks ports below the range that the system hands out, so that no other test gets one before SeaweedFS binds it.
fn free_ports() -> Vec<u16> {
    let first = 10_000 + u16::try_from(std::process::id() % 2_000).unwrap() * 10;
    (first..).filter(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).take(8).collect()
}

#[derive(Clone, Copy, PartialEq)]
pub enum LinkState {
    Up,
    Down,
    /// Requests arrive, and no answer comes back.
    Mute,
}

/// A prefix in the bucket that belongs to one test.
pub struct Bucket {
    pub url: String,
    prefix: Path,
    store: &'static AmazonS3,
    link: watch::Sender<LinkState>,
    refused: Arc<AtomicU32>,
    relay: JoinHandle<()>,
}

impl Bucket {
    /// Makes the site store its contents in S3. If SeaweedFS is not installed, reports a skip and returns `None`.
    pub fn of(site: &mut Site) -> Option<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let Some(SeaweedServer { port, store, .. }) = &*SEAWEED else {
            skip("SeaweedFS's `weed` is not on the PATH");
            return None;
        };
        let prefix = Path::from(format!("sites/{}", COUNT.fetch_add(1, Ordering::Relaxed)));
        let url = format!("s3://test/{prefix}");
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        // With keys and an endpoint, the client looks nowhere else.
        site.env("AWS_ACCESS_KEY_ID", KEY).env("AWS_SECRET_ACCESS_KEY", SECRET).env("AWS_ALLOW_HTTP", "true");
        site.env("AWS_ENDPOINT_URL", format!("http://{}", listener.local_addr().unwrap()))
            .env("HOLDFAST_CONTENTS", &url);
        let (link, state) = watch::channel(LinkState::Up);
        let refused = Arc::new(AtomicU32::new(0));
        let relay = RUNTIME.spawn(relay(listener, *port, state, refused.clone()));
        Some(Self { url, prefix, store, link, refused, relay })
    }

    /// Sets the state of the link, and closes the connections that are open.
    pub fn set(&self, link: LinkState) {
        self.link.send_replace(link);
    }

    /// Returns how many connections have found the link down.
    pub fn refused(&self) -> u32 {
        self.refused.load(Ordering::Relaxed)
    }

    pub fn objects(&self) -> Vec<Path> {
        wait_for("a listing", self.store.list(Some(&self.prefix)).map_ok(|found| found.location).try_collect()).unwrap()
    }

    pub fn lose_all(&self) {
        self.objects().iter().for_each(|path| wait_for("a deletion", self.store.delete(path)).unwrap());
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        self.relay.abort();
    }
}

async fn relay(listener: TcpListener, port: u16, mut state: watch::Receiver<LinkState>, refused: Arc<AtomicU32>) {
    while let Ok((mut client, _)) = listener.accept().await {
        let link = *state.borrow_and_update();
        if link == LinkState::Down {
            refused.fetch_add(1, Ordering::Relaxed);
            continue;
        }
        let mut state = state.clone();
        tokio::spawn(async move {
            let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            let carry = async {
                match link {
                    LinkState::Mute => drop(tokio::io::copy(&mut client, &mut server).await),
                    _ => drop(tokio::io::copy_bidirectional(&mut client, &mut server).await),
                }
            };
            tokio::select! {
                biased;
                _ = state.changed() => {}
                () = carry => {}
            }
        });
    }
}
