//! The servers, and what is wrong with each.

use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};

use super::World;
use crate::support::*;

pub const SERVERS: usize = 4;
/// The server that is frozen and cut off like the others, but never ended.
pub const SURVIVOR: usize = 0;

pub struct Servers {
    pub all: [Server; SERVERS],
    faults: [Option<Fault>; SERVERS],
}

#[derive(Clone, Copy)]
enum Fault {
    Killed,
    Drained,
    Frozen,
    Unplugged,
    SeveredFrom(Host),
    Stalled,
}

impl Servers {
    pub fn start(world: &mut World) -> Self {
        Self { all: world.network.hosts().map(Server::on), faults: [None; SERVERS] }
    }

    pub fn is_sound(&self, index: usize) -> bool {
        self.faults[index].is_none()
    }

    /// Returns which server it was.
    pub fn break_or_mend(&mut self, world: &mut World, rank_hosts: &[Host]) -> usize {
        // Leaning to the faulty ones leaves most servers in use most of the time.
        let picks = [(); 3].map(|()| world.random.usize(..SERVERS));
        let index = picks.into_iter().find(|&index| !self.is_sound(index)).unwrap_or(picks[0]);
        let server = &self.all[index];
        eprintln!("soak: server {}", server.address);
        if !self.is_sound(index) {
            self.mend(world, index);
            return index;
        }
        let (fault, name) = match world.random.u8(..if index == SURVIVOR { 4 } else { 7 }) {
            0 => (Fault::Frozen, "servers frozen"),
            1 => (Fault::Unplugged, "servers cut off"),
            2 => {
                let host = *world.random.choice(rank_hosts).unwrap();
                (Fault::SeveredFrom(host), "servers cut off from one host")
            }
            3 => (Fault::Stalled, "servers that passed only small packets"),
            4 => (Fault::Drained, "servers drained"),
            _ => (Fault::Killed, "servers killed"),
        };
        match fault {
            Fault::Killed => server.signal(SIGKILL),
            Fault::Drained => server.signal(SIGTERM),
            Fault::Frozen => server.signal(SIGSTOP),
            Fault::Stalled => server.host.drop_large_packets(),
            Fault::Unplugged => world.network.unplug(server.host),
            Fault::SeveredFrom(host) => world.network.sever(server.host, host),
        }
        world.note(name, 1);
        self.faults[index] = Some(fault);
        index
    }

    /// Mends all, and restarts all but the survivor, since jobs bar a process that they often lose.
    pub fn renew(&mut self, world: &World) {
        for index in 0..SERVERS {
            self.mend(world, index);
            if index != SURVIVOR {
                self.replace(index);
            }
        }
    }

    fn mend(&mut self, world: &World, index: usize) {
        let server = &self.all[index];
        match self.faults[index].take() {
            Some(Fault::Killed | Fault::Drained) => self.replace(index),
            Some(Fault::Frozen) => server.signal(SIGCONT),
            Some(Fault::Unplugged) => world.network.plug(server.host),
            Some(Fault::SeveredFrom(host)) => world.network.mend(server.host, host),
            Some(Fault::Stalled) => server.host.pass_packets(),
            None => {}
        }
    }

    fn replace(&mut self, index: usize) {
        self.all[index].signal(SIGKILL);
        let end = self.all[index].restart();
        // A drain ends with 0, or with 1 at its timeout.
        let expected = matches!(end.code(), Some(0 | 1)) || end.signal() == Some(SIGKILL as i32);
        assert!(expected, "a server crashed: {end}");
    }
}
