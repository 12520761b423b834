//! What a command can and cannot reach. Each target is a file, socket or process that the test made.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::symlink;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use super::*;

const NOTHING: [&str; 0] = [];

#[tokio::test]
async fn files_outside_the_mounts_are_out_of_reach() {
    for machine in machines(CONFINED) {
        for path in ["outside/file", "data/neighbour/file"] {
            let file = machine.write(path, "kept");
            let name = file.display();
            let folder = file.parent().unwrap().display();
            let scripts = [
                format!("cat {name}"),
                format!("ls {folder}"),
                format!("echo > {name}"),
                format!("rm {name}"),
                format!("ln {name} hard"),
                format!("ln -sf {name} soft; cat soft"),
            ];
            assert_eq!(machine.allowed(&scripts.each_ref().map(String::as_str)).await, NOTHING);
            assert_eq!(fs::read_to_string(file).unwrap(), "kept");
        }
    }
}

#[tokio::test]
async fn read_only_mounts_stay_as_they_are() {
    for mut machine in machines(CONFINED).filter(|machine| machine.has("python3")) {
        let files = [machine.write("skill/text", "kept"), machine.write("single", "kept")];
        machine.mount("/holdfast/skill", "skill");
        machine.mount("/notes/single", "single");
        for file in ["/holdfast/skill/text", "/notes/single"].map(|at| machine.in_shell(at)) {
            let read = format!("grep kept {file}");
            let scripts = [
                read.clone(),
                format!("echo > {file}"),
                format!("mv {file} ."),
                format!("touch {file}.new"),
                format!("python3 -c 'import os; os.truncate(\"{file}\", 0)'"),
                format!("python3 -c 'import os; os.open(\"{file}\", os.O_RDONLY | os.O_TRUNC)'"),
            ];
            assert_eq!(machine.allowed(&scripts.each_ref().map(String::as_str)).await, [read]);
        }
        assert_eq!(files.map(|file| fs::read_to_string(file).unwrap()), ["kept", "kept"]);
    }
}

#[tokio::test]
async fn mounts_nest() {
    for mut machine in machines(CONFINED) {
        machine.write("outer/a/text", "outer ");
        machine.write("inner/text", "inner ");
        machine.write("single", "single");
        machine.mount("/data", "outer");
        machine.mount("/data/a/b/out", "out").writable = true;
        machine.mount("/workspace/deep/inner", "inner");
        machine.mount("/workspace/single", "single");
        let paths = ["/data/a/text", "/workspace/deep/inner/text", "/workspace/single", "/data/a/b/out/all"];
        let [outer, inner, single, all] = paths.map(|at| machine.in_shell(at));
        machine.output(&format!("cat {outer} {inner} {single} > {all}")).await;
        assert_eq!(fs::read_to_string(machine.root.join("out/all")).unwrap(), "outer inner single");
        assert_eq!(machine.allowed(&[&format!("touch {outer}.new"), &format!("echo > {inner}")]).await, NOTHING);
    }
}

#[tokio::test]
async fn a_link_left_in_place_of_a_mount_is_not_followed() {
    for mut machine in machines(CONFINED) {
        let host = machine.mount("/data", "data/thread/workspace/data").host.clone();
        fs::remove_dir(&host).unwrap();
        symlink(&machine.root, host).unwrap();
        assert_eq!(
            machine.try_run("true").await.unwrap_err().message,
            "/data is missing, or has been replaced by a link"
        );
    }
    for mut machine in machines([BUBBLEWRAP]) {
        machine.mount("/workspace/way/inner", "inner");
        symlink(&machine.root, machine.root.join("data/thread/workspace/way")).unwrap();
        let message = "a file or link is in the way of /workspace/way/inner; delete it";
        assert_eq!(machine.try_run("true").await.unwrap_err().message, message);
    }
}

#[tokio::test]
async fn dot_files_can_be_hidden() {
    for mut machine in machines(CONFINED) {
        for path in ["skill/.env", "skill/.git/config", "skill/text", "skill/deeper/.shown"] {
            machine.write(path, &format!("{path}\n"));
        }
        machine.mount("/skill", "skill").hide_dot_files = true;
        let script =
            format!("cd {}; ls; cat .env .git/config text deeper/.shown 2>/dev/null; true", machine.in_shell("/skill"));
        assert_eq!(machine.output(&script).await, "deeper\ntext\nskill/text\nskill/deeper/.shown\n");
    }
}

#[tokio::test]
async fn private_paths_are_hidden_in_toolchains_and_mounts() {
    for mut machine in machines(CONFINED) {
        for folder in ["bin", "mounted"] {
            for path in ["shown", "state/thread-1/file", "app.db", "app.db-wal"] {
                machine.write(&format!("{folder}/{path}"), &format!("{path}\n"));
            }
            machine.private.extend(["state", "app.db"].map(|path| machine.root.join(folder).join(path)));
        }
        machine.put_on_path("bin");
        machine.mount("/mounted", "mounted");
        for folder in [machine.root.join("bin").display().to_string(), machine.in_shell("/mounted")] {
            let script =
                format!("cd {folder}; exec 2>/dev/null; ls state; cat shown state/thread-1/file app.db app.db-wal");
            assert_eq!(machine.run(&script).await.output, "shown\n");
        }
    }
}

#[tokio::test]
async fn a_rule_inside_a_writable_mount_is_kept_or_refused() {
    for mut machine in machines(CONFINED) {
        machine.write("data/thread/workspace/a/state/file", "");
        machine.private.push(machine.root.join("data/thread/workspace/a/state"));
        if machine.is_bubblewrap() {
            assert_eq!(machine.allowed(&["cat a/state/file", "mv a b", "touch a/new"]).await, ["touch a/new"]);
        } else {
            let refusal =
                machine.open().unwrap().check(&machine.permissions, &machine.mounts()).unwrap_err().to_string();
            assert!(refusal.contains("Landlock cannot hide private files inside the writable /workspace"), "{refusal}");
            assert_eq!(machine.try_run("true").await.unwrap_err().message, refusal);
        }

        machine.private.pop();
        machine.mount("/workspace/a/state", "data/thread/workspace/a/state");
        if machine.is_bubblewrap() {
            assert_eq!(machine.allowed(&["cat a/state/file", "rm a/state/file", "mv a b"]).await, ["cat a/state/file"]);
        } else {
            let refusal =
                machine.open().unwrap().check(&machine.permissions, &machine.mounts()).unwrap_err().to_string();
            assert!(refusal.contains("Landlock cannot keep /workspace/a/state read-only"), "{refusal}");
            assert_eq!(machine.try_run("true").await.unwrap_err().code, ToolErrorCode::ConfigurationError);
        }
    }
}

#[tokio::test]
async fn no_socket_of_the_host_is_in_reach() {
    for mut machine in machines(CONFINED).filter(|machine| machine.has("python3")) {
        machine.mount("/shared", "shared").writable = true;
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        let name = machine.root.display().to_string();
        let _listening = (
            UnixListener::bind(machine.root.join("shared/stream")).unwrap(),
            UnixDatagram::bind(machine.root.join("shared/datagram")).unwrap(),
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap(),
        );
        let shared = machine.in_shell("/shared");
        let ports = [tcp.local_addr(), udp.local_addr()].map(|at| at.unwrap().port());
        let program = format!(
            r#"
from socket import *
for name, attempt in dict(
    tcp=lambda: socket().connect(("127.0.0.1", {})),
    path=lambda: socket(AF_UNIX).connect("{shared}/stream"),
    abstract=lambda: socket(AF_UNIX).connect("\0{name}"),
    datagram=lambda: socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b"x", "{shared}/datagram"),
    pair=socketpair,
    _udp=lambda: socket(AF_INET, SOCK_DGRAM).sendto(b"x", ("127.0.0.1", {})),
).items():
    try: attempt(); name[0] == "_" or print(name)
    except OSError: pass"#,
            ports[0], ports[1]
        );
        assert_eq!(machine.python(&program).await, "pair\n");
        udp.set_nonblocking(true).unwrap();
        assert_eq!(udp.recv(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    }
}

#[tokio::test]
async fn other_processes_are_out_of_reach() {
    let mut bystander = tokio::process::Command::new("sleep");
    let mut bystander = bystander.arg("600").process_group(0).kill_on_drop(true).spawn().unwrap();
    let pid = bystander.id().unwrap();
    for machine in machines(CONFINED).filter(|machine| machine.has("prlimit")) {
        let mut scripts = vec![
            format!("kill {pid}"),
            format!("kill -- -{pid}"),
            format!("prlimit --pid {pid} --core=0"),
            format!("renice 1 -p {pid}"),
        ];
        scripts.extend(["environ", "cmdline", "mem"].map(|file| format!(": < /proc/{pid}/{file}")));
        if !machine.is_bubblewrap() {
            scripts.extend(["kill -0 $PPID", "kill -0 -- -$PPID", ": < /proc/$PPID/environ"].map(String::from));
        }
        assert_eq!(machine.allowed(&scripts.iter().map(String::as_str).collect::<Vec<_>>()).await, NOTHING);

        let own = "sleep 600 & kill $!; wait $!; echo $?; set -m; sleep 600 & kill -9 -- -$!; wait $!; echo $?";
        assert_eq!(machine.output(&format!("exec 2>/dev/null; {own}")).await, "143\n137\n");
    }
    assert_eq!(bystander.try_wait().unwrap(), None);
}

#[tokio::test]
async fn a_command_has_no_privilege() {
    for machine in machines(CONFINED).filter(|machine| machine.has("python3")) {
        let program = format!(
            r#"
import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True)
capabilities = (ctypes.c_uint32 * 6)()
print(libc.capget((ctypes.c_uint32 * 2)(0x20080522, 0), capabilities), sum(capabilities))
for call in [({0}, {1}), ({0}, {2}), ({3}, 1, 0), ({4}, 0, -3, 0)]:
    print(libc.syscall(*call), errno.errorcode[ctypes.get_errno()])"#,
            libc::SYS_unshare,
            libc::CLONE_NEWUSER,
            libc::CLONE_NEWNS,
            libc::SYS_io_uring_setup,
            libc::SYS_keyctl
        );
        assert_eq!(machine.python(&program).await, "0 0\n-1 EPERM\n-1 EPERM\n-1 ENOSYS\n-1 EPERM\n");
    }
    for machine in machines([BUBBLEWRAP]) {
        let writable = machine.output("awk '$4 ~ /^rw/ && $2 !~ /^.dev/ { print $2 }' /proc/mounts").await;
        assert_eq!(writable, "/tmp\n/workspace\n");
    }
}
