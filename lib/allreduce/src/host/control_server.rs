//! A host's control thread: requests, sessions and their heartbeats. It never carries data.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::Shared;
use super::groups::Groups;
use super::meter::SAMPLE_INTERVAL;
use crate::dial::{ConnectionId, Disconnect, Event, EventLoop};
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

pub struct ControlServer {
    event_loop: EventLoop<Role>,
    shared: Arc<Shared>,
    told_of_drain: bool,
}

impl ControlServer {
    pub fn new(event_loop: EventLoop<Role>, shared: Arc<Shared>) -> Self {
        Self { event_loop, shared, told_of_drain: false }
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
            let event = self.event_loop.next(next_sample)?;
            let mut groups = lock(&shared.groups);
            match event {
                Event::Message(line, role, message) => {
                    self.answer(&mut groups, line, role, &message)
                }
                Event::Disconnect(line, role, disconnect) => {
                    self.part(&mut groups, line, role, &disconnect)
                }
                Event::Idle => {}
            }
            if groups.draining && !std::mem::replace(&mut self.told_of_drain, true) {
                groups.sessions().for_each(|line| self.event_loop.send(line, &Reply::Draining));
            }
            let now = Instant::now();
            if next_sample.is_none_or(|due| due <= now) {
                groups.sample()?;
                next_sample = (groups.count() > 0).then_some(now + SAMPLE_INTERVAL);
            }
        }
        Ok(())
    }

    fn answer(&mut self, groups: &mut Groups, line: ConnectionId, role: Role, message: &[u8]) {
        let reply = match (decode(message), role) {
            (Ok(Request::Join(join)), _)
                if role == Role::Caller || role == Role::Session(join.group, join.rank) =>
            {
                self.event_loop.set_role(line, Role::Session(join.group, join.rank));
                self.event_loop.keep_alive(line);
                let slots = groups.join(&join, line, self.event_loop.peer(line));
                self.event_loop.send(line, &Reply::Joined { epoch: join.epoch, slots });
                if groups.draining {
                    self.event_loop.send(line, &Reply::Draining);
                }
                return;
            }
            (Ok(Request::Attach { group, epoch, rank, shard }), Role::Caller) => {
                match groups.link_target(&group, epoch, rank, shard) {
                    Ok(link_target) => {
                        self.event_loop
                            .send(line, &Reply::Attached(link_target.port.clone().map(drop)));
                        return groups.attach(link_target, self.event_loop.detach(line));
                    }
                    Err(cause) => Reply::Refused(cause),
                }
            }
            (Ok(Request::Probe(ports)), Role::Caller) => {
                groups.info(&ports).map_or_else(Reply::Refused, Reply::Info)
            }
            (Ok(Request::Status), Role::Caller) => Reply::Status(Box::new(groups.status())),
            _ => {
                self.event_loop.close(line);
                let disconnect =
                    Disconnect::Closed("it sent a message that makes no sense here".to_owned());
                return self.part(groups, line, role, &disconnect);
            }
        };
        self.event_loop.set_role(line, Role::Answered);
        self.event_loop.send(line, &reply);
    }

    fn part(&self, groups: &mut Groups, line: ConnectionId, role: Role, disconnect: &Disconnect) {
        if let Role::Session(group, rank) = role {
            groups.leave(&group, rank, line, disconnect);
            self.shared.departed.notify_all();
        } else if let Disconnect::Denied(cause) = disconnect {
            groups.totals.auth_failures += 1;
            // Ever more sparsely, so that a stranger cannot fill the log.
            let count = groups.totals.auth_failures;
            if count <= 16 || count.is_power_of_two() {
                tracing::warn!("denied {cause} ({count} so far)");
            }
        }
    }
}

impl Drop for ControlServer {
    /// However the thread ends, no rank is left waiting for shards that nobody looks after.
    fn drop(&mut self) {
        lock(&self.shared.groups).clear();
        self.shared.departed.notify_all();
    }
}
