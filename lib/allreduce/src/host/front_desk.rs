//! A host's control thread: requests, sessions and their heartbeats. It never carries data.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::Shared;
use super::groups::Groups;
use super::meter::SAMPLE_INTERVAL;
use crate::dial::{Event, Hangup, Line, Switchboard};
use crate::wire::decode;
use crate::wire::session::{GroupKey, Reply, Request};
use sumcast_fabric::sync::lock;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Caller,
    /// It has had its one answer.
    Answered,
    Session(GroupKey, u32),
}

pub struct FrontDesk {
    board: Switchboard<Role>,
    shared: Arc<Shared>,
    told_of_drain: bool,
}

impl FrontDesk {
    pub fn new(board: Switchboard<Role>, shared: Arc<Shared>) -> Self {
        Self { board, shared, told_of_drain: false }
    }

    pub fn run(mut self) {
        if let Err(cause) = self.serve() {
            tracing::error!("the shard host has stopped: {cause}");
        }
    }

    fn serve(&mut self) -> io::Result<()> {
        let shared = Arc::clone(&self.shared);
        let mut next_sample = None;
        while !shared.stopping.load(Ordering::Acquire) {
            let event = self.board.next(next_sample)?;
            let mut groups = lock(&shared.groups);
            match event {
                Event::Message(line, role, message) => {
                    self.answer(&mut groups, line, role, &message)
                }
                Event::Hangup(line, role, hangup) => self.part(&mut groups, line, role, &hangup),
                Event::Idle => {}
            }
            if groups.draining && !std::mem::replace(&mut self.told_of_drain, true) {
                groups.sessions().for_each(|line| self.board.send(line, &Reply::Draining));
            }
            let now = Instant::now();
            if next_sample.is_none_or(|due| due <= now) {
                groups.sample()?;
                next_sample = (groups.count() > 0).then_some(now + SAMPLE_INTERVAL);
            }
        }
        Ok(())
    }

    fn answer(&mut self, groups: &mut Groups, line: Line, role: Role, message: &[u8]) {
        let reply = match (decode(message), role) {
            (Ok(Request::Join(join)), _)
                if role == Role::Caller || role == Role::Session(join.group, join.rank) =>
            {
                self.board.set_role(line, Role::Session(join.group, join.rank));
                self.board.keep_alive(line);
                let slots = groups.join(&join, line, self.board.peer(line));
                self.board.send(line, &Reply::Joined { epoch: join.epoch, slots });
                if groups.draining {
                    self.board.send(line, &Reply::Draining);
                }
                return;
            }
            (Ok(Request::Attach { group, epoch, rank, shard }), Role::Caller) => {
                match groups.berth(&group, epoch, rank, shard) {
                    Ok(berth) => {
                        self.board.send(line, &Reply::Attached(berth.port.clone().map(drop)));
                        return groups.attach(berth, self.board.detach(line));
                    }
                    Err(cause) => Reply::Refused(cause),
                }
            }
            (Ok(Request::Probe(ports)), Role::Caller) => {
                groups.info(&ports).map_or_else(Reply::Refused, Reply::Info)
            }
            (Ok(Request::Status), Role::Caller) => Reply::Status(Box::new(groups.status())),
            _ => {
                self.board.hang_up(line);
                let hangup =
                    Hangup::Closed("it sent a message that makes no sense here".to_owned());
                return self.part(groups, line, role, &hangup);
            }
        };
        self.board.set_role(line, Role::Answered);
        self.board.send(line, &reply);
    }

    fn part(&self, groups: &mut Groups, line: Line, role: Role, hangup: &Hangup) {
        if let Role::Session(group, rank) = role {
            groups.leave(&group, rank, line, hangup);
            self.shared.departed.notify_all();
        } else if let Hangup::Denied(cause) = hangup {
            groups.totals.auth_failures += 1;
            // Ever more sparsely, so that a stranger cannot fill the log.
            let count = groups.totals.auth_failures;
            if count <= 16 || count.is_power_of_two() {
                tracing::warn!("denied {cause} ({count} so far)");
            }
        }
    }
}

impl Drop for FrontDesk {
    /// However the thread ends, no rank is left waiting for shards that nobody looks after.
    fn drop(&mut self) {
        lock(&self.shared.groups).clear();
        self.shared.departed.notify_all();
    }
}
