//! PostgreSQL behind a real PgBouncer.

use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::support::*;

struct PgBouncer {
    process: Child,
    folder: TempDir,
    /// The URL of the site's database through the pooler, with no options.
    url: String,
}

impl PgBouncer {
    /// Starts PgBouncer with `settings` on top of its defaults. It has a certificate for `localhost`, signed by
    /// `ca.pem`.
    fn start(site: &Site, settings: &str) -> Option<Self> {
        let Some(program) =
            ["/usr/sbin/pgbouncer", "/usr/bin/pgbouncer"].into_iter().find(|it| Path::new(it).is_file())
        else {
            environment::skip("PgBouncer is not installed");
            return None;
        };
        let (direct, socket_folder) = site.variable("HOLDFAST_DATABASE").unwrap().split_once("?host=").unwrap();
        let name = direct.rsplit('/').next().unwrap();
        let folder = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o755)).tempdir().unwrap();
        let certificates = "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
            $new -subj /CN=authority -keyout ca.key -out ca.pem
            $new -subj /CN=localhost -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \\
                -addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE
            echo '\"postgres\" \"\"' > users; chmod 644 *";
        let made = Command::new("sh").args(["-ec", certificates]).current_dir(folder.path()).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));

        // PgBouncer cannot tell which port the system gave it, so one is chosen first.
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let configuration = format!(
            "[databases]\n{name} = host={socket_folder} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = trust\nauth_file = users\n{settings}\n"
        );
        std::fs::write(folder.path().join("pgbouncer.ini"), configuration).unwrap();
        let mut command = Command::new(program);
        command.arg("pgbouncer.ini").current_dir(folder.path()).stdin(Stdio::null()).stderr(Stdio::null());
        if rustix::process::geteuid().is_root() {
            // It refuses to run as root.
            command.uid(65534).gid(65534);
        }
        let url = format!("postgres://postgres@localhost:{port}/{name}");
        let pooler = Self { process: command.spawn().unwrap(), folder, url };
        until("PgBouncer to listen", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Some(pooler)
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn two_nodes_work_behind_pgbouncer_in_each_mode() {
    let modes = [
        "pool_mode = session",
        "pool_mode = transaction\ndefault_pool_size = 3",
        "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1",
    ];
    for settings in modes {
        let Some(mut site) = Site::on_postgres() else { return };
        let Some(pooler) = PgBouncer::start(&site, settings) else { return };
        let write = call("write_file", json!({"file_path": "a", "content": "kept"}));
        site.env("HOLDFAST_DATABASE", &pooler.url).replies([write, say("Done.")]);
        let [first, second] = [site.start(), site.start()];

        // A burst has each node open all the connections that it can.
        for node in [&first, &second] {
            std::thread::scope(|scope| {
                for number in 0..24 {
                    scope.spawn(move || node.post("/threads", json!({"metadata": {"number": number}})).json());
                }
            });
        }
        let begin =
            |number| first.post("/executions", json!({"input": "Write.", "thread_id": format!("t{number}")})).json();
        let executions: Vec<_> = (0..12).map(begin).collect();
        for (number, execution) in executions.iter().enumerate() {
            assert_eq!(second.resume(&second.settle(execution), &[approve()]).json()["output"], "Done.", "{settings}");
            assert_eq!(first.get(&format!("/threads/t{number}/files/workspace/a")).text(), "kept");
        }
        for log in [first.terminate().stderr, second.terminate().stderr] {
            assert!(!log.contains("prepared statement") && !log.contains("not available"), "{settings}: {log}");
        }
    }
}

/// A transaction that held the locks of several migrations would deadlock with the nodes that are running.
#[test]
fn each_migration_is_committed_by_itself_behind_a_pooler() {
    let Some(mut site) = Site::on_postgres() else { return };
    let Some(pooler) = PgBouncer::start(&site, "pool_mode = transaction") else { return };
    let direct = site.variable("HOLDFAST_DATABASE").unwrap().to_owned();
    site.env("HOLDFAST_DATABASE", &pooler.url).start().terminate();
    // `installed_on` is the time at which the transaction began.
    let shared = "SELECT count(*) - count(DISTINCT installed_on) FROM holdfast_migrations";
    assert_eq!(site.env("HOLDFAST_DATABASE", direct).sql(shared), [0]);
}

#[test]
fn sslrootcert_system_trusts_the_systems_authorities_and_no_other() {
    let Some(mut site) = Site::on_postgres() else { return };
    let tls = "client_tls_sslmode = require\nclient_tls_key_file = key.pem\nclient_tls_cert_file = cert.pem";
    let Some(pooler) = PgBouncer::start(&site, tls) else { return };
    let url = format!("{}?sslrootcert=system", pooler.url);
    assert_contains(&site.env("HOLDFAST_DATABASE", &url).refusal(), "certificate");
    assert_contains(&site.env("HOLDFAST_DATABASE", format!("{url}&sslmode=require")).refusal(), "verify-full");

    site.env("HOLDFAST_DATABASE", &url).env("SSL_CERT_FILE", pooler.folder.path().join("ca.pem"));
    assert_eq!(site.start().run("Go.")["output"], "Done.");
}
