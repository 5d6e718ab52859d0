//! Tells the user if the job never loaded the plugin, which NCCL passes over without a warning.
//!
//! `run` becomes the launcher, so a process of its own waits for a datagram from the plugin, and
//! ends when it has one.

use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::{self, Command, Stdio};
use std::time::Duration;
use std::{env, fs, io};

use anyhow::Result;
use tracing::{debug, warn};

use super::job::Job;

/// Names the socket, in the abstract namespace.
pub const VARIABLE: &str = "SUMCAST_WATCHER";
const PERIOD: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    launcher: u32,
    #[arg(long)]
    detached: bool,
}

/// A job that cannot be watched still runs.
pub fn start(job: &mut Job) {
    let listen = |name: &str| {
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        command(process::id())?.stdin(OwnedFd::from(socket)).status()
    };
    // An outer `run` is watching already.
    if job.get(VARIABLE).is_none() {
        let name = format!("sumcast-{:016x}", fastrand::u64(..));
        match listen(&name) {
            Ok(_) => job.set(VARIABLE, name),
            Err(error) => debug!("cannot watch for the plugin: {error}"),
        }
    }
}

pub fn main(&Args { launcher, detached }: &Args) -> Result<()> {
    if !detached {
        // As the launcher's child, it would disturb one that waits for any or all of its children.
        return Ok(command(launcher)?.arg("--detached").spawn().map(drop)?);
    }
    let socket = UnixDatagram::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.set_read_timeout(Some(PERIOD))?;
    while socket.recv(&mut [0]).is_err() {
        if has_ended(launcher) && socket.recv(&mut [0]).is_err() {
            warn!(
                "no process on this host loaded Sumcast's plugin, so the job gained nothing. If it \
                 used NCCL, `reduce-server doctor` or NCCL_DEBUG=INFO says why"
            );
            break;
        }
    }
    Ok(())
}

fn command(launcher: u32) -> io::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["watch-plugin", &launcher.to_string()]).stdout(Stdio::null());
    Ok(command)
}

/// A zombie has, and stays one while its parent reads our common stderr to the end.
fn has_ended(process: u32) -> bool {
    let stat = fs::read(format!("/proc/{process}/stat")).unwrap_or_default();
    let stat = String::from_utf8_lossy(&stat);
    stat.rsplit_once(") ").is_none_or(|(_, rest)| rest.starts_with('Z'))
}
