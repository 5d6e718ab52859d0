//! What NVIDIA's kernel modules have logged since boot.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::fcntl::OFlag;

pub struct KernelLog {
    /// How many lines it has, or why nothing can be concluded from it.
    pub lines: Result<usize, String>,
    /// Each with how often it stands there.
    pub events: BTreeMap<Event, usize>,
    /// By GPU, what its last Xid 154 asks for, such as `Node Reboot Required` or `None`.
    pub recovery: BTreeMap<String, String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    /// Blackwell's NVLink errors say whether they are fatal.
    Xid {
        gpu: String,
        code: u32,
        fatal: bool,
    },
    SwitchXid {
        switch: String,
        code: u32,
        fatal: bool,
    },
    /// Which can happen with no Xid.
    FellOffTheBus,
    PeerMemoryError,
}

impl KernelLog {
    pub fn read(path: &Path) -> Self {
        let (mut lines, mut events, mut recovery) = (0, BTreeMap::new(), BTreeMap::new());
        let read = each_line(path, |line| {
            lines += 1;
            match (parse(line), line.rsplit_once(" (")) {
                // "GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)"
                (Some(Event::Xid { gpu, code: 154, .. }), Some((before, action)))
                    if before.contains(" to 0x") =>
                {
                    recovery.insert(gpu, action.split(')').take(1).collect());
                }
                (Some(event), _) => *events.entry(event).or_default() += 1,
                (None, _) => {}
            }
        });
        let lines = match read {
            Err(error) => Err(format!("cannot read the kernel log: {error}")),
            Ok(()) if lines == 0 => Err("the kernel log is empty".into()),
            Ok(()) => Ok(lines),
        };
        Self { lines, events, recovery }
    }
}

fn each_line(path: &Path, mut visit: impl FnMut(&str)) -> io::Result<()> {
    // Reading /dev/kmsg would wait for the next message, but a pipe must be waited for.
    let flags = if path.ends_with("kmsg") { OFlag::O_NONBLOCK } else { OFlag::empty() };
    let file = File::options().read(true).custom_flags(flags.bits()).open(path)?;
    for line in BufReader::new(file).split(b'\n') {
        match line {
            // Saved as UTF-16, it would show no error whatever it holds.
            Ok(bytes) if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") => {
                return Err(io::Error::other("it is UTF-16; save it as UTF-8"));
            }
            // A log that was copied from a web page has non-breaking spaces.
            Ok(bytes) => visit(&String::from_utf8_lossy(&bytes).replace('\u{a0}', " ")),
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            // The kernel has overwritten a record, and goes on with the next.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn parse(line: &str) -> Option<Event> {
    // dmesg's colour codes can stand between the two.
    if let Some((gpu, code, fatal)) = coded(line, "Xid (").filter(|_| line.contains("NVRM: ")) {
        Some(Event::Xid { gpu, code, fatal })
    } else if let Some((switch, code, fatal)) = coded(line, "SXid (") {
        // The lines that follow it hold only registers.
        (fatal || line.contains("Non-fatal")).then_some(Event::SwitchXid { switch, code, fatal })
    } else if line.contains("NVRM: ") && line.contains("fallen off the bus") {
        Some(Event::FellOffTheBus)
    } else {
        (line.contains("nvidia-peermem") && line.contains("ERROR"))
            .then_some(Event::PeerMemoryError)
    }
}

/// From `NVRM: Xid (PCI:0000:3b:00): 79, ...`.
fn coded(line: &str, start: &str) -> Option<(String, u32, bool)> {
    let (device, rest) = line.split_once(start)?.1.split_once("): ")?;
    let code = rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
    let fatal = rest.split([' ', ',']).any(|word| word == "Fatal");
    Some((device.trim_start_matches("PCI:").to_owned(), code, fatal))
}
