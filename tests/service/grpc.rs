//! gRPC's connections. Its calls are tested with a real client, in `tests/clients`.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::*;

#[test]
fn only_a_connection_that_never_begins_http2_is_closed() {
    const PING: &[u8] = b"\0\0\x08\x06\0\0\0\0\0holdfast";
    let mut site = Site::new();
    site.replies([say("Done.")]).env("HOLDFAST_HEARTBEAT_SECONDS", "2");
    let process =
        site.holdfast(&["serve", "--agent", "agent", "--listen", "127.0.0.1:0", "--grpc-listen", "127.0.0.1:0"]);
    let address = process.word_after("gRPC is at ").unwrap();
    let connect = |opening: &[u8]| {
        let mut stream = TcpStream::connect(&address).unwrap();
        stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        stream.write_all(opening).unwrap();
        stream
    };
    // The preface, and settings that are empty.
    let mut begun = connect(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0");
    for mut silent in [connect(b""), connect(b"PRI * HTTP")] {
        silent.read_to_end(&mut Vec::new()).unwrap();
    }

    begun.write_all(PING).unwrap();
    let mut heard = Vec::new();
    while !heard.ends_with(b"holdfast") {
        let mut byte = [0];
        begun.read_exact(&mut byte).unwrap();
        heard.extend(byte);
    }
}
