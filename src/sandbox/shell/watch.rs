//! Sees one command through, on the calling thread: starts it, reads its output, and stops it at its time-out or at a
//! limit. Returns once the supervisor says that nothing of it is left.

use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::net::{Shutdown, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::os::{self, Hold, Placeholders, Watchdog};
use super::output::Output;
use super::setup::Setup;
use super::spare::Spare;
use super::supervisor::{Launch, Report, Supervisor};
use super::{Command, End, Failure, Outcome, Work};

/// How often the clock and the limits are looked at.
const TICK: Duration = Duration::from_millis(50);
/// How long killing may take. Only a process that is stuck in the kernel needs more.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);
const READ_BYTES: usize = 64 << 10;
/// Enough to empty the largest pipe, and no more: where a process can slip away, it might write on for ever.
const LAST_READS: usize = 32;

/// Cancels a command from another thread, even before it has a supervisor.
#[derive(Default)]
pub(super) struct Lifeline(Mutex<Line>);

#[derive(Default)]
struct Line {
    cut: bool,
    /// The server's end of the socket that the supervisor watches.
    socket: Option<Arc<UnixStream>>,
}

impl Lifeline {
    /// The supervisor then kills the command.
    pub fn cut(&self) {
        self.change(|line| line.cut = true);
    }

    /// Gives whether it is cut.
    fn change(&self, change: impl FnOnce(&mut Line)) -> bool {
        let mut line = self.0.lock();
        change(&mut line);
        if let Line { cut: true, socket: Some(socket) } = &*line {
            let _ = socket.shutdown(Shutdown::Write);
        }
        line.cut
    }
}

/// A command before it has any process.
struct Planned {
    launch: Launch,
    /// For the script, or a program's input.
    input: File,
    errors: Option<Reader>,
}

/// A command that has a supervisor. Dropping it closes the lifeline, unless a [`Lifeline`] has that too.
pub(super) struct Started {
    pub supervisor: Supervisor,
    lifeline: Arc<UnixStream>,
    hold: Option<Hold>,
    input: File,
    reader: Reader,
    errors: Option<Reader>,
}

impl Planned {
    fn new(setup: &Setup, command: &Command<'_>, placeholders: &mut Placeholders) -> Result<Self, Failure> {
        let errors = matches!(command.work, Work::Program(_)).then(|| Reader::open(Output::unmarked())).transpose()?;
        let (errors, error_writer) = errors.unzip();
        let input = os::nameless_file()?;
        Ok(Self {
            launch: setup.launch(command, input.try_clone()?.into(), error_writer, placeholders)?,
            input,
            errors,
        })
    }

    fn start(mut self) -> io::Result<Started> {
        // Only a program has its errors apart.
        let (reader, writer) = Reader::open(if self.errors.is_some() { Output::exact() } else { Output::as_shown() })?;
        let (ours, theirs) = UnixStream::pair()?;
        let supervisor = Supervisor::start(&mut self.launch, writer, theirs.into())?;
        let Self { launch: Launch { hold, .. }, input, errors } = self;
        Ok(Started { supervisor, lifeline: Arc::new(ours), hold, input, reader, errors })
    }
}

impl Started {
    pub fn is_alive(&self) -> bool {
        !wait(&self.lifeline, std::iter::empty(), Duration::ZERO)
    }
}

/// Where the command has a network, `listening` gets the listener for its proxy. The command may use the sandbox in
/// `spare`, and leave another there.
pub(super) fn run(
    setup: &Setup,
    command: &Command<'_>,
    lifeline: &Lifeline,
    spare: Option<&Spare>,
    listening: impl FnOnce(TcpListener),
    live: &mut dyn FnMut(String),
) -> Result<Outcome, Failure> {
    let mut placeholders = Placeholders::default();
    let planned = Planned::new(setup, command, &mut placeholders)?;
    let taken = spare.and_then(|spare| spare.take(planned.launch.likeness.as_ref()));
    let spare = spare.filter(|_| planned.launch.likeness.is_some());
    let fed = match command.work {
        Work::Script(script) => script.as_bytes(),
        Work::Program(program) => &program.input,
    };
    // The command shares the file's position, which this leaves at the start.
    taken.as_ref().map_or(&planned.input, |started| &started.input).write_all_at(fed, 0)?;
    let (started, mut unused) = match taken {
        Some(started) => (started, Some(planned)),
        None => (planned.start()?, None),
    };

    if lifeline.change(|line| line.socket = Some(started.lifeline.clone())) {
        return see_through(setup, command.timeout, started, None, live);
    }
    let unreleased = started.hold.as_ref().and_then(|hold| hold.release().map(|proxy| proxy.map(listening)).err());
    if unreleased.is_some() {
        lifeline.cut();
    } else if let Some(spare) = spare {
        // Whatever fails here will fail the next command too, which reports it.
        spare.refill(|| {
            let mut next = unused.take().or_else(|| Planned::new(setup, command, &mut placeholders).ok())?;
            Some((next.launch.likeness.take()?, next.start().ok()?))
        });
    }
    see_through(setup, command.timeout, started, unreleased, live)
}

fn see_through(
    setup: &Setup,
    timeout: Duration,
    Started { supervisor, lifeline, mut reader, mut errors, .. }: Started,
    unreleased: Option<io::Error>,
    live: &mut dyn FnMut(String),
) -> Result<Outcome, Failure> {
    let ours = &*lifeline;
    let mut watchdog = Watchdog::new(supervisor.pid(), &setup.config, setup.isolation());
    let began = Instant::now();
    let mut next_look = TICK;
    let mut stopped: Option<(End, Instant)> = None;
    while !wait(ours, errors.iter().chain([&reader]), next_look.saturating_sub(began.elapsed())) {
        for reader in errors.iter_mut().chain([&mut reader]) {
            reader.read(live);
        }
        if began.elapsed() < next_look {
            continue;
        }
        supervisor.wake();
        if stopped.is_none() {
            let end = if began.elapsed() >= timeout {
                Some(End::TimedOut)
            } else {
                reader.output.started().then(|| watchdog.broken_limit()).flatten().map(End::OverLimit)
            };
            stopped = end.map(|end| (end, Instant::now()));
        }
        if let Some((_, since)) = &stopped {
            let _ = ours.shutdown(Shutdown::Write);
            if since.elapsed() > KILL_TIMEOUT {
                // The supervisor goes on killing.
                return Err(Failure::Lost(format!("it was still there {KILL_TIMEOUT:?} after it was killed")));
            }
        }
        next_look = began.elapsed() + TICK;
    }
    let report = supervisor.finish(ours);
    for reader in errors.iter_mut().chain([&mut reader]) {
        let _ = (0..LAST_READS).all(|_| reader.read(live));
    }

    let output = reader.output;
    if let Some(error) = unreleased {
        let complaint = Some(output.complaint()).filter(|complaint| !complaint.is_empty());
        return Err(Failure::NotStarted(complaint.unwrap_or_else(|| format!("it cannot be started: {error}"))));
    }
    let end = match (report, stopped) {
        (Some(Report::Killed), None) => End::Cancelled,
        (Some(_), Some((end, _))) => end,
        (Some(Report::Ended(status)), None) if output.started() => end_of(status, setup.config.file_size_mb),
        (None, _) if output.started() => return Err(Failure::Lost("its supervisor was killed".into())),
        _ => {
            let complaint = Some(output.complaint()).filter(|complaint| !complaint.is_empty());
            return Err(Failure::NotStarted(complaint.unwrap_or_else(|| "it ended before the shell began".into())));
        }
    };
    let errors = errors.map(|errors| errors.output.finish(live)).unwrap_or_default();
    Ok(Outcome::new(end, output.finish(live), errors))
}

/// Waits for output or for the supervisor's report, and says whether the report has come.
fn wait<'a>(lifeline: &UnixStream, readers: impl Iterator<Item = &'a Reader>, at_most: Duration) -> bool {
    let mut sources = vec![PollFd::new(lifeline, PollFlags::IN)];
    sources.extend(readers.filter_map(|reader| reader.pipe.as_ref()).map(|pipe| PollFd::new(pipe, PollFlags::IN)));
    poll(&mut sources, Timespec::try_from(at_most).ok().as_ref()).is_ok() && !sources[0].revents().is_empty()
}

fn end_of(status: ExitStatus, file_size_mb: u64) -> End {
    match (status.code(), status.signal().unwrap_or_default()) {
        // A shell passes on the signal that killed its last program as 128 plus its number.
        (code, signal) if code == Some(128 + libc::SIGXFSZ) || signal == libc::SIGXFSZ => {
            End::OverLimit(format!("the limit of {file_size_mb} MB on the size of a file"))
        }
        (Some(code), _) => End::Exited(code),
        (None, signal) => End::Signalled(signal),
    }
}

struct Reader {
    /// `None` once every writer has closed it.
    pipe: Option<PipeReader>,
    buffer: Vec<u8>,
    output: Output,
}

impl Reader {
    /// Also gives the end to write to.
    fn open(output: Output) -> io::Result<(Self, OwnedFd)> {
        let (pipe, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&pipe, true)?;
        Ok((Self { pipe: Some(pipe), buffer: vec![0; READ_BYTES], output }, writer.into()))
    }

    /// Takes what is there, without waiting, and says whether there was anything.
    fn read(&mut self, live: &mut dyn FnMut(String)) -> bool {
        let Some(pipe) = &mut self.pipe else { return false };
        match pipe.read(&mut self.buffer) {
            Ok(0) => self.pipe = None,
            Ok(count) => {
                self.output.push(&self.buffer[..count], live);
                return true;
            }
            Err(_) => {}
        }
        false
    }
}
