//! A sandbox's own servers, shared memory and file watchers, which behave alike on both tiers. Every socket that a command
//! is aimed at belongs to its test.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};

use crate::support::*;

const PRELUDE: &str = "
import errno, os, threading
from socket import *
def outcome(attempt):
    try: attempt(); return 'ok'
    except OSError as error: return errno.errorcode[error.errno]
";

fn python(program: &str) -> Value {
    execute(&format!("cat > main.py <<'END'{PRELUDE}{program}\nEND\npython3 -u main.py"))
}

fn site_under(isolation: &str) -> Option<Site> {
    let mut site = Site::new();
    site.auto_approve().agent(json!({"sandbox": {"isolation": isolation}}));
    shell_works(isolation).then_some(site)
}

fn output_of(server: &Server, execution: &Value) -> String {
    text(&results(&server.history(execution))[0]["content"]).to_owned()
}

#[track_caller]
fn assert_prints(tiers: &[&str], program: &str, expected: &str) {
    for isolation in tiers {
        let Some(mut site) = site_under(isolation) else { continue };
        let server = site.replies([python(program), say("Done.")]).start();
        let output = output_of(&server, &server.begin("Go."));
        // Python's own helper processes may outlive it for a moment.
        let lines: Vec<_> = output.lines().filter(|line| !line.starts_with("[The command left processes")).collect();
        assert_eq!(lines.join("\n"), format!("{expected}\n[Exit code 0]"), "under {isolation}");
    }
}

const BOTH_TIERS: &[&str] = &["bubblewrap", "landlock"];

#[test]
fn a_server_is_reached_by_every_name_for_this_machine() {
    let program = "
def visit(server, host):
    client = create_connection((host, server.getsockname()[1]))
    client.send(b'x')
    return server.accept()[0].recv(1).decode()
for bound in '127.0.0.1', '0.0.0.0':
    server = create_server((bound, 0))
    print(server.getsockname()[0], *(visit(server, host) for host in ['localhost', '127.0.0.1', '0.0.0.0']))
create_connection(server.getsockname())
print(server.accept()[1][0])
both = create_server(('::', 0), family=AF_INET6, dualstack_ipv6=True)
print(visit(both, '::1'), visit(both, '127.0.0.1'))
four = create_server(('0.0.0.0', 0))
six = create_server(('::', four.getsockname()[1]), family=AF_INET6)
print(visit(four, '127.0.0.1'), visit(six, '::1'))
unbound = socket(); unbound.listen(); unbound.listen()
print(visit(unbound, 'localhost'), outcome(lambda: socket().bind(('203.0.113.1', 0))))";
    assert_prints(BOTH_TIERS, program, "127.0.0.1 x x x\n0.0.0.0 x x x\n127.0.0.1\nx x\nx x\nx EADDRNOTAVAIL");
}

#[test]
fn a_port_is_taken_until_its_socket_is_closed() {
    let program = "
first = socket(); first.bind(('127.0.0.1', 0))
address = first.getsockname()
copy = first.dup(); first.close()
print(outcome(lambda: socket().bind(address)))
copy.close()
server = create_server(address)
client = create_connection(address); client.close()
print(server.accept()[0].recv(1))
server.close()
print(outcome(lambda: create_connection(address)))
for _ in range(3000): socket().close()";
    assert_prints(BOTH_TIERS, program, "EADDRINUSE\nb''\nECONNREFUSED");
}

#[test]
fn connections_that_do_not_block_or_that_wait_for_room_are_made() {
    let program = "
import asyncio
async def main():
    server = await asyncio.start_server(lambda _, writer: writer.write(b'x'), 'localhost', 0)
    address = server.sockets[0].getsockname()[:2]
    clients = await asyncio.gather(*(asyncio.open_connection(*address) for _ in range(50)))
    print(len(b''.join([await reader.read(1) for reader, _ in clients])))
asyncio.run(main())
server = socket(AF_UNIX); server.bind('socket'); server.listen(0)
clients = [threading.Thread(target=socket(AF_UNIX).connect, args=['socket']) for _ in range(8)]
for client in clients: client.start()
print(len([server.accept() for _ in clients]), server.getsockname())";
    assert_prints(BOTH_TIERS, program, "50\n8 socket");
}

#[test]
fn datagrams_go_there_and_back() {
    let program = "
server = socket(type=SOCK_DGRAM); server.bind(('127.0.0.1', 0))
client = socket(type=SOCK_DGRAM); client.sendto(b'ping', server.getsockname())
data, sender = server.recvfrom(9); server.sendto(data + b'!', sender)
print(client.recvfrom(9) == (b'ping!', server.getsockname()), if_nameindex()[0][1])";
    assert_prints(BOTH_TIERS, program, "True lo");
}

#[test]
fn processes_share_memory_semaphores_and_a_manager() {
    let program = "
import ctypes, multiprocessing
from multiprocessing.shared_memory import SharedMemory
def work(name, lock, counter, shared):
    memory = SharedMemory(name)
    with lock: memory.buf[0] += 1; counter.value += 1; shared.append(1)
if __name__ == '__main__':
    memory = SharedMemory(create=True, size=8)
    for method in 'fork', 'spawn', 'forkserver':
        context = multiprocessing.get_context(method)
        with context.Manager() as manager:
            arguments = memory.name, context.Lock(), context.Value('i'), manager.list()
            worker = context.Process(target=work, args=arguments); worker.start(); worker.join()
            print(memory.buf[0], arguments[2].value, len(arguments[3]))
    memory.unlink()
    print(outcome(lambda: SharedMemory(memory.name)), ctypes.CDLL(None).tmpfile() != 0, getservbyname('http'))";
    assert_prints(BOTH_TIERS, program, "1 1 1\n2 1 1\n3 1 1\nENOENT True 80");
}

#[test]
fn the_file_tools_take_the_path_of_a_temporary_file() {
    let Some(mut site) = site_under("landlock") else { return };
    let model = Model::new();
    let server = site.model(&model).start();
    let execution = server.begin("Go.");
    model.request().call("execute", json!({"command": "echo kept > $TMPDIR/file; echo $TMPDIR/file > path"}));
    let request = model.request();
    request.call("read_file", json!({"file_path": server.file("path").text().trim()}));
    model.request().say("Done.");
    assert_contains(text(&results(&server.history(&execution))[1]["content"]), "kept");
}

#[test]
fn a_host_program_that_listens_on_every_address_is_out_of_reach_and_leaves_its_port_usable() {
    let tcp = TcpListener::bind("0.0.0.0:0").unwrap();
    let udp = UdpSocket::bind("0.0.0.0:0").unwrap();
    let udp6 = UdpSocket::bind("[::1]:0").unwrap();
    let [tcp_port, udp_port, udp6_port] =
        [tcp.local_addr(), udp.local_addr(), udp6.local_addr()].map(|address| address.unwrap().port());
    let program = format!(
        "
tcp, udp = ('127.0.0.1', {tcp_port}), ('127.0.0.1', {udp_port})
print(outcome(lambda: socket().connect(tcp)), outcome(lambda: socket(AF_INET6).connect(('::ffff:127.0.0.1', tcp[1]))))
print(outcome(lambda: socket().sendto(b'x', MSG_FASTOPEN, tcp)) != 'ok')
print(outcome(lambda: socket().sendmsg([b'x'], [], MSG_FASTOPEN, tcp)) != 'ok')
outcome(lambda: socket(type=SOCK_DGRAM).sendto(b'x', udp))
outcome(lambda: socket(type=SOCK_DGRAM).sendmsg([b'x'], [], 0, udp))
outcome(lambda: socket(AF_INET6, SOCK_DGRAM).sendmsg([b'x'], [], 0, ('::1', {udp6_port})))
connected = socket(type=SOCK_DGRAM); connected.connect(udp); outcome(lambda: connected.send(b'x'))
own = create_server(tcp); create_connection(tcp).send(b'own')
print(own.accept()[0].recv(9), own.getsockname() == tcp)"
    );
    assert_prints(BOTH_TIERS, &program, "ECONNREFUSED ECONNREFUSED\nTrue\nTrue\nb'own' True");
    tcp.set_nonblocking(true).unwrap();
    assert_eq!(tcp.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    for socket in [udp, udp6] {
        socket.set_nonblocking(true).unwrap();
        assert_eq!(socket.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

#[test]
fn another_thread_has_the_same_names_for_itself() {
    let program = "
import time
from multiprocessing.shared_memory import SharedMemory
print(outcome(lambda: create_connection(('localhost', 3000))), outcome(lambda: socket(AF_UNIX).connect('\\0name')),
      outcome(lambda: SharedMemory('name')), file=open('found', 'w'))
tcp = create_server(('0.0.0.0', 3000))
unix = socket(AF_UNIX); unix.bind('\\0name'); unix.listen()
memory = SharedMemory('name', create=True, size=1)
print('waiting')
while not os.path.exists('go'): time.sleep(0.02)
memory.unlink()";
    for mut site in BOTH_TIERS.iter().copied().filter_map(site_under) {
        let server = site.replies([python(program), say("Done.")]).start();
        let executions = ["first", "second"].map(|thread| {
            let execution = server.post("/executions", json!({"input": "Go.", "thread_id": thread})).json();
            assert_contains(text(&server.watch(&execution).until("tool_output_delta").data["text"]), "waiting");
            execution
        });
        for (thread, execution) in ["first", "second"].into_iter().zip(executions) {
            server.put(&format!("/threads/{thread}/files/workspace/go"), "");
            assert_eq!(output_of(&server, &execution), "waiting\n[Exit code 0]");
            let found = server.get(&format!("/threads/{thread}/files/workspace/found"));
            assert_eq!(found.text(), "ECONNREFUSED ECONNREFUSED ENOENT\n");
        }
    }
}

#[test]
fn under_landlock_only_the_command_can_use_its_proxy() {
    let Some(mut site) = site_under("landlock") else { return };
    let url = publish(200, json!("reached"));
    let program = format!(
        "
import time, urllib.request
proxy = create_connection(('127.0.0.1', int(os.environ['HTTPS_PROXY'].rsplit(':', 1)[1])))
os.write(1, b'%d\\n' % proxy.getpeername()[1])
while not os.path.exists('go'): time.sleep(0.02)
print(urllib.request.urlopen('{url}').read().decode())"
    );
    site.agent(json!({"sandbox": {"isolation": "landlock", "network": [url.split('/').nth(2)]}}));
    let server = site.replies([python(&program), say("Done.")]).start();
    let execution = server.begin("Go.");
    let port: u16 = text(&server.watch(&execution).until("tool_output_delta").data["text"]).trim().parse().unwrap();

    let _silent = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let mut stranger = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stranger.write_all(format!("GET {url} HTTP/1.1\r\nConnection: close\r\n\r\n").as_bytes()).unwrap();
    let mut answer = Vec::new();
    // Closing a connection that has unread bytes resets it.
    let _ = stranger.read_to_end(&mut answer);
    assert_eq!(answer, b"");

    server.put(&format!("/threads/{THREAD}/files/workspace/go"), "");
    assert_eq!(output_of(&server, &execution), format!("{port}\n\"reached\"\n[Exit code 0]"));
}

#[test]
fn the_proxy_takes_many_requests_at_once_to_the_sandboxs_own_server() {
    let listed = TcpListener::bind("127.0.0.1:0").unwrap();
    let program = "
from concurrent.futures import ThreadPoolExecutor
server = create_server(('127.0.0.1', 0), backlog=512)
def visit(_):
    with create_connection(('127.0.0.1', int(os.environ['HTTPS_PROXY'].rsplit(':', 1)[1]))) as proxy:
        proxy.sendall(b'CONNECT 127.0.0.1:%d HTTP/1.1\\r\\n\\r\\n' % server.getsockname()[1])
        return proxy.recv(99).split()[1].decode()
def accept():
    while True: server.accept()[0].close()
threading.Thread(target=accept, daemon=True).start()
print(*set(ThreadPoolExecutor(32).map(visit, range(400))))";
    for isolation in BOTH_TIERS {
        let Some(mut site) = site_under(isolation) else { continue };
        let network = [listed.local_addr().unwrap().to_string()];
        site.agent(json!({"sandbox": {"isolation": isolation, "network": network}}));
        let server = site.replies([python(program), say("Done.")]).start();
        assert_eq!(output_of(&server, &server.begin("Go.")), "200\n[Exit code 0]", "under {isolation}");
    }
}

#[test]
fn a_watcher_hears_of_the_commands_files_and_of_no_others() {
    for mut site in BOTH_TIERS.iter().copied().filter_map(site_under) {
        let program = format!(
            "
import ctypes, time
libc = ctypes.CDLL(None)
for _ in range(100): os.close(libc.inotify_init())
watcher = libc.inotify_init1(os.O_CLOEXEC)
for folder in b'{}', os.environ['TMPDIR'].encode(): libc.inotify_add_watch(watcher, folder, 0x100)
os.write(1, b'waiting\\n')
while not os.path.exists('go'): time.sleep(0.02)
open(os.environ['TMPDIR'] + '/own', 'w')
print(os.read(watcher, 999)[16:].strip(bytes(1)))",
            site.folder("outside").display()
        );
        let server = site.replies([python(&program), say("Done.")]).start();
        let execution = server.begin("Go.");
        server.watch(&execution).until("tool_output_delta");
        site.write("outside/secret", "");
        server.put(&format!("/threads/{THREAD}/files/workspace/go"), "");
        assert_eq!(output_of(&server, &execution), "waiting\nb'own'\n[Exit code 0]");
    }
}
