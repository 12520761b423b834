//! Finds which account on this machine is at the other end of a TCP connection. Only the kernel is trusted for the
//! answer.
//!
//! Linux answers for one socket through `sock_diag`. If that interface is absent, or the server's own address is not
//! known, the tables in `/proc/net` are searched. Other systems are asked through `lsof`.

use std::net::{IpAddr, SocketAddr};
use std::process::{Command, Stdio};
use std::sync::Arc;

use tokio::sync::OnceCell;

const ROOT_UID: u32 = 0;

/// The client of one connection. Its account is looked up once, when it is first needed.
#[derive(Clone)]
pub struct TcpPeer {
    client: SocketAddr,
    server: Option<SocketAddr>,
    accounts: Arc<OnceCell<Vec<u32>>>,
}

impl TcpPeer {
    pub fn new(client: SocketAddr, server: Option<SocketAddr>) -> Self {
        Self { client: canonical(client), server: server.map(canonical), accounts: Arc::default() }
    }

    pub fn client_address(&self) -> IpAddr {
        self.client.ip()
    }

    /// Whether the client runs as the server's own account or as root. Returns false if the account cannot be found.
    pub async fn is_own_account_or_root(&self) -> bool {
        // An empty result is not cached, so the next request looks again.
        let look_up = async || {
            let accounts = self.look_up().await;
            if accounts.is_empty() { Err(()) } else { Ok(accounts) }
        };
        let own = rustix::process::geteuid().as_raw();
        let accounts = self.accounts.get_or_try_init(look_up).await;
        accounts.is_ok_and(|accounts| accounts.iter().all(|account| [own, ROOT_UID].contains(account)))
    }

    /// Returns the accounts of the sockets that may be the client's. If the server's address is known, there is at most
    /// one.
    async fn look_up(&self) -> Vec<u32> {
        let Self { client, server, .. } = *self;
        #[cfg(target_os = "linux")]
        if let Some(Ok(account)) = server.map(|server| sock_diag::account(client, server)) {
            return Vec::from_iter(account);
        }
        let search = if cfg!(target_os = "linux") { search_proc } else { search_lsof };
        tokio::task::spawn_blocking(move || search(client, server)).await.unwrap_or_default()
    }
}

/// Unmaps an address, because an IPv6 socket shows an IPv4 connection with mapped addresses.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// Whether a socket's account can be trusted. Linux shows a socket that its program has closed as root's and with no
/// inode, whoever owned it.
fn is_known(account: u32, inode: u64) -> bool {
    account != ROOT_UID || inode != 0
}

fn search_proc(client: SocketAddr, server: Option<SocketAddr>) -> Vec<u32> {
    const LISTENING: &str = "0A";
    let account = |row: &str| {
        let columns: Vec<&str> = row.split_whitespace().collect();
        let [_, local, remote, state, _, _, _, account, _, inode, ..] = columns[..] else { return None };
        let is_client = state != LISTENING
            && proc_address(local)? == client
            && server.is_none_or(|server| proc_address(remote) == Some(server));
        let account = account.parse().ok()?;
        (is_client && is_known(account, inode.parse().ok()?)).then_some(account)
    };
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|path| std::fs::read_to_string(path).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).filter_map(account).collect()
}

/// Reads an address such as `0100007F:1F90`, whose 32-bit words are in the machine's byte order.
fn proc_address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..host.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(host.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let host = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(four) => IpAddr::from(four),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(&bytes[..]).ok()?),
    };
    Some(canonical(SocketAddr::new(host, u16::from_str_radix(port, 16).ok()?)))
}

/// Unless the server is root, `lsof` shows only the server's own account.
fn search_lsof(client: SocketAddr, server: Option<SocketAddr>) -> Vec<u32> {
    let mut lsof = Command::new("lsof");
    lsof.args(["-n", "-P", "-Fun", &format!("-iTCP:{}", client.port())]);
    lsof.env_clear().env("PATH", "/usr/sbin:/usr/bin:/usr/local/sbin").stdin(Stdio::null()).stderr(Stdio::null());
    let output = lsof.output().map(|output| output.stdout).unwrap_or_default();
    let address = |text: &str| text.parse().ok().map(canonical);
    let mut accounts = Vec::new();
    // A process's account is on a line `u501`, and each of its sockets on a line `nLOCAL->REMOTE` below that.
    let mut account = None;
    for line in String::from_utf8_lossy(&output).lines() {
        if let Some(number) = line.strip_prefix('u') {
            account = number.parse::<u32>().ok();
        } else if let Some((local, remote)) = line.strip_prefix('n').and_then(|name| name.split_once("->"))
            && address(local) == Some(client)
            && server.is_none_or(|server| address(remote) == Some(server))
        {
            accounts.extend(account);
        }
    }
    accounts
}

/// Asks the kernel about one socket, with the messages of sock_diag(7).
#[cfg(target_os = "linux")]
mod sock_diag {
    use std::fs::File;
    use std::io::{self, Read, Write};
    use std::net::{IpAddr, SocketAddr};
    use std::os::fd::FromRawFd;

    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const REQUEST_BYTES: u32 = 72;
    const TCP_LISTEN: u8 = 10;
    /// The offsets of the fields of `inet_diag_msg` in an answer, which begins with 16 bytes of `nlmsghdr`.
    const STATE_AT: usize = 17;
    const UID_AT: usize = 80;
    const INODE_AT: usize = 84;

    /// Returns the account that owns the client's socket. An error means that the kernel gave no answer, for example
    /// because it lacks this interface. This function does not block.
    pub fn account(client: SocketAddr, server: SocketAddr) -> io::Result<Option<u32>> {
        let kind = libc::SOCK_DGRAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        // SAFETY: the call takes no pointer.
        let descriptor = unsafe { libc::socket(libc::AF_NETLINK, kind, libc::NETLINK_SOCK_DIAG) };
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is open, and nothing else owns it.
        let mut socket = unsafe { File::from_raw_fd(descriptor) };
        socket.write_all(&request(client, server))?;
        let mut answer = [0; 512];
        let length = socket.read(&mut answer)?;
        if length < INODE_AT + 4 || answer[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
            return Err(io::ErrorKind::NotFound.into());
        }
        let number = |at: usize| u32::from_ne_bytes([answer[at], answer[at + 1], answer[at + 2], answer[at + 3]]);
        let account = number(UID_AT);
        // If the connection is gone, the kernel answers with any listener on the client's port.
        Ok((answer[STATE_AT] != TCP_LISTEN && super::is_known(account, number(INODE_AT).into())).then_some(account))
    }

    /// Returns an `nlmsghdr`, followed by an `inet_diag_req_v2` for the client's socket.
    fn request(client: SocketAddr, server: SocketAddr) -> Vec<u8> {
        let family = if client.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
        let host = |address: SocketAddr| match address.ip() {
            IpAddr::V4(host) => [&host.octets()[..], &[0; 12]].concat(),
            IpAddr::V6(host) => host.octets().to_vec(),
        };
        let sequence_and_sender = [0; 8];
        let any_state = [0xff; 4];
        let any_interface = [0; 4];
        let no_cookie = [0xff; 8];
        [
            &REQUEST_BYTES.to_ne_bytes()[..],
            &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
            &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
            &sequence_and_sender,
            &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
            &any_state,
            &client.port().to_be_bytes(),
            &server.port().to_be_bytes(),
            &host(client),
            &host(server),
            &any_interface,
            &no_cookie,
        ]
        .concat()
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn each_way_of_asking_finds_the_account_of_an_open_socket() {
        let own = rustix::process::geteuid().as_raw();
        // A machine may have no IPv6.
        for listener in ["127.0.0.1:0", "[::1]:0"].into_iter().flat_map(TcpListener::bind) {
            let server = listener.local_addr().unwrap();
            let stream = TcpStream::connect(server).unwrap();
            let client = stream.local_addr().unwrap();
            #[cfg(target_os = "linux")]
            {
                assert_eq!(sock_diag::account(client, server).unwrap(), Some(own));
                assert!(search_proc(client, Some(server)).contains(&own) && search_proc(client, None).contains(&own));
            }
            if Command::new("lsof").arg("-v").output().is_ok() {
                assert!(search_lsof(client, Some(server)).contains(&own));
            }
        }
    }

    #[tokio::test]
    async fn a_client_with_no_socket_here_is_not_served() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        for server in [Some(address), None] {
            assert!(!TcpPeer::new(SocketAddr::from(([203, 0, 113, 9], 4000)), server).is_own_account_or_root().await);
        }
        // A listener of our own on the client's port is not the client.
        assert!(!TcpPeer::new(address, Some(SocketAddr::from(([127, 0, 0, 1], 1)))).is_own_account_or_root().await);
    }
}
