//! Runs the binary in a pseudo-terminal of 80 by 24, with the test at the keyboard. The process does not outlive its
//! test.

use std::fs::File;
use std::io::{Read, Write};

use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, ioctl_tiocsctty, kill_process, setsid};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};
use tokio::process::{Child, Command};
use tokio::sync::watch;

use super::{RUNTIME, wait_for};

pub struct Terminal {
    child: Child,
    keys: File,
    output: watch::Receiver<Vec<u8>>,
    /// How much of the output [`Self::expect`] has consumed.
    seen: usize,
}

impl Terminal {
    pub(super) fn spawn(mut command: Command) -> Self {
        let keys = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
        fcntl_setfd(&keys, FdFlags::CLOEXEC).and(grantpt(&keys)).and(unlockpt(&keys)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = rustix::fs::open(&*ptsname(&keys, Vec::new()).unwrap(), flags, Mode::empty()).unwrap();
        tcsetwinsize(&device, Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let end = || device.try_clone().unwrap();
        command.stdin(end()).stdout(end()).stderr(end());
        // SAFETY: both are plain system calls.
        unsafe { command.pre_exec(|| Ok(setsid().and_then(|_| ioctl_tiocsctty(rustix::stdio::stdin()))?)) };
        let _runtime = RUNTIME.enter();
        let child = command.spawn().unwrap();
        let mut screen = keys.try_clone().unwrap();
        let (writer, output) = watch::channel(Vec::new());
        std::thread::spawn(move || {
            let mut piece = [0; 4096];
            while let Ok(size @ 1..) = screen.read(&mut piece) {
                writer.send_modify(|output| output.extend(&piece[..size]));
            }
        });
        Self { child, keys, output, seen: 0 }
    }

    /// Waits for `text`. Returns the output since the previous wait, up to the end of `text`.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        let from = self.seen;
        let find = |output: &[u8]| output[from..].windows(text.len()).position(|window| window == text.as_bytes());
        let Ok(output) = wait_for(text, self.output.wait_for(|output| find(output).is_some())) else {
            panic!("the program ended before {text:?}");
        };
        self.seen += find(&output).unwrap() + text.len();
        String::from_utf8_lossy(&output[from..self.seen]).into_owned()
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keys.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits until a prompt reads keys, and returns the output that came before the prompt.
    #[track_caller]
    pub fn prompt(&mut self) -> String {
        // The editor asks for bracketed paste once it has the terminal.
        self.expect("\x1b[?2004h")
    }

    /// Types a line at the next prompt, and returns the output that came before that prompt.
    #[track_caller]
    pub fn enter(&mut self, line: &str) -> String {
        let before = self.prompt();
        self.press(line).press("\r");
        before
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.child.id().unwrap() as i32).unwrap(), signal).unwrap();
    }

    /// Waits for the exit, and returns the exit code and all the output. The program must have restored the terminal.
    pub fn exit(mut self) -> (Option<i32>, String) {
        let status = wait_for("the program to exit", async {
            while self.output.changed().await.is_ok() {}
            self.child.wait().await.unwrap()
        });
        assert!(tcgetattr(&self.keys).unwrap().local_modes.contains(LocalModes::ECHO | LocalModes::ICANON));
        (status.code(), String::from_utf8_lossy(&self.output.borrow()).into_owned())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = RUNTIME.block_on(self.child.kill());
        // The test runner shows this output only if the test fails.
        eprintln!("{}", String::from_utf8_lossy(&self.output.borrow()).replace('\x1b', "␛"));
    }
}
