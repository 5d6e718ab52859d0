//! Turns a TCP link into an RDMA one, on a thread of its own.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mio::{Events, Poll, Token};

use super::tcp::TcpLink;
use super::verbs::VerbsLink;
use super::{Link, Transport};
use crate::Disconnect;
use crate::connection::LinkHandle;
use crate::message::Text;
use crate::sync::{self, Thread};
use crate::verbs::{Domain, Signaling, Terms, negotiate};

/// The longest message describes 128 queue pairs.
const MESSAGE_LIMIT: usize = 64 << 10;

/// An upgrade under way. Dropping it breaks it off, and joins its thread.
#[derive(Debug)]
pub struct Upgrade {
    link: LinkHandle,
    is_decided: Arc<AtomicBool>,
    thread: Thread,
}

/// A link that is ready for data.
#[derive(Debug)]
pub struct Upgraded {
    pub link: Link,
    /// Why it is still on TCP, although RDMA was wanted.
    pub fallback_reason: Option<Text>,
}

struct Blocking {
    link: TcpLink,
    poll: Poll,
    events: Events,
    /// A message that came during a pause.
    early: Option<Vec<u8>>,
}

impl Upgrade {
    /// Both ends must start one. `prepare` gives the domain, with its memory registered, and
    /// `finish` gets the outcome.
    pub fn start(
        link: Link,
        terms: Terms,
        prepare: impl FnOnce() -> io::Result<Domain> + Send + 'static,
        finish: impl FnOnce(Result<Upgraded, Disconnect>) + Send + 'static,
    ) -> io::Result<Self> {
        let mut link = link.into_tcp().ok_or(io::ErrorKind::InvalidInput)?;
        let (poll, handle, is_decided) =
            (Poll::new()?, link.handle(), Arc::<AtomicBool>::default());
        link.register(&Arc::new(poll.registry().try_clone()?), Token(0), 0)?;
        let peer = Blocking { link, poll, events: Events::with_capacity(1), early: None };
        let decided = Arc::clone(&is_decided);
        let thread = Thread::spawn("sumcast-upgrade", move || {
            let outcome = peer.upgrade(terms, prepare);
            if !decided.swap(true, Ordering::AcqRel) {
                finish(outcome);
            }
        })?;
        Ok(Self { link: handle, is_decided, thread })
    }

    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }
}

impl Drop for Upgrade {
    fn drop(&mut self) {
        if !self.is_decided.swap(true, Ordering::AcqRel) {
            self.link.abort();
        }
    }
}

impl Blocking {
    fn upgrade(
        mut self,
        terms: Terms,
        prepare: impl FnOnce() -> io::Result<Domain>,
    ) -> Result<Upgraded, Disconnect> {
        let agreed = negotiate(&mut self, terms, prepare)?;
        self.link.detach();
        let (transport, fallback_reason) = match agreed {
            Ok(connection) => {
                let verbs = VerbsLink::new(connection, self.link).map_err(Disconnect::local)?;
                (Transport::Verbs(Box::new(verbs)), None)
            }
            Err(reason) => (Transport::Tcp(Box::new(self.link)), Some(reason)),
        };
        Ok(Upgraded { link: Link(transport), fallback_reason })
    }

    fn turn(&mut self, timeout: Option<Duration>) -> Result<(), Disconnect> {
        self.link.flush();
        if self.early.is_none() {
            self.early = self.link.receive_message(MESSAGE_LIMIT)?;
        }
        if self.early.is_none() || timeout.is_some() {
            sync::poll(&mut self.poll, &mut self.events, timeout).map_err(Disconnect::local)?;
            self.events.iter().for_each(|event| self.link.notify(event));
        }
        Ok(())
    }
}

impl Signaling for Blocking {
    fn send(&mut self, message: Vec<u8>) {
        self.link.send_message(message);
    }

    fn receive(&mut self) -> Result<Vec<u8>, Disconnect> {
        loop {
            match self.early.take() {
                Some(message) => return Ok(message),
                None => self.turn(None)?,
            }
        }
    }

    fn pause(&mut self) -> Result<(), Disconnect> {
        self.turn(Some(Duration::from_millis(1)))
    }
}
