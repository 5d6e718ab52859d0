//! When a connection sends heartbeats, gives up a socket, dials again, and ends.
//!
//! It touches no socket or clock. Times are since any fixed moment.

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::message::Text;
use crate::{Disconnect, socket};

/// The peer timeouts that a dialer may ask for.
pub const PEER_TIMEOUTS: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(24 * 3600);

/// A dead process's port refuses connections, but so may a firewall for a moment. This long of
/// nothing else means that the process has ended.
pub const REFUSAL_GRACE: Duration = Duration::from_millis(750);

const FIRST_RETRY: Duration = Duration::from_millis(5);
/// The longest pause after a failed attempt, and the shortest wait for an answer to one.
const RETRY: Duration = Duration::from_millis(100);
/// How long a connection that resumes first waits for its handshake. It doubles, for a busy peer.
const FIRST_PATIENCE: Duration = Duration::from_millis(600);
/// TCP's own wait for the answer to a first SYN.
const FIRST_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// What follows from the peer timeout.
///
/// An outage of the peer timeout less one heartbeat must pass, so a heartbeat is shared out: half for
/// the age of the last ping, a quarter for the next dial, an eighth for its round trips, and an
/// eighth for the news of a death to spread before the peer timeout is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timers {
    /// An idle dialer pings twice in this time.
    pub heartbeat: Duration,
    /// How often to call [`Supervisor::poll`], and to dial during an outage.
    pub tick: Duration,
    /// After this much silence the dialer tries another socket.
    pub stall: Duration,
    /// After this much the peer is dead.
    pub silence: Duration,
}

/// How a socket has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Break {
    #[error("an orderly close")]
    Eof,
    #[error("a reset")]
    Reset,
    #[error("a corrupted frame")]
    Corrupt,
    #[error("a stall")]
    Stalled,
}

/// Why a dial or a probe has failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    Refused(Text),
    NoRoute(Text),
    /// This process is out of descriptors, memory or ports.
    Exhausted(Text),
    /// The socket ended, or a record was corrupted, during the handshake.
    Interrupted,
    /// No checksum covers the preamble, so only a repeat is believed.
    Preamble(Disconnect),
    Final(Disconnect),
}

/// What the driver must do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Ping,
    /// Reset the socket, and answer with [`Supervisor::broken`].
    Reset,
    /// Drop any earlier attempt, and dial. An acceptor only tries whether the peer's listener is
    /// there. Answer with [`Supervisor::reached`] or [`Supervisor::failed`].
    Dial,
    End(Disconnect),
}

/// Call [`Self::poll`] until it has nothing: after each other call, and when [`Self::due`] says.
#[derive(Debug)]
pub struct Supervisor {
    timers: Timers,
    peer_timeout: Duration,
    is_dialer: bool,
    /// Whether there is an address to dial.
    can_dial: bool,
    refusal_grace: Duration,
    /// When it ends unless it is both connected and kept alive, and how long that was in all.
    deadline: (Duration, Duration),
    is_kept_alive: bool,
    outlives_silence: bool,
    was_connected: bool,
    heard: Duration,
    round_trip: Duration,
    phase: Phase,
}

#[derive(Debug)]
enum Phase {
    Connected { since: Duration, pinged: Duration },
    Dialing(Dialing),
    Ending(Disconnect),
    Ended,
}

#[derive(Debug)]
struct Dialing {
    next: Duration,
    pause: Duration,
    patience: Duration,
    /// Whether the last attempt is still unanswered.
    is_pending: bool,
    /// When it reached the listener.
    reached: Option<Duration>,
    /// Since when every attempt has been turned away.
    refused_since: Option<Duration>,
    /// After an orderly close: when the peer counts as ended, unless there is a sign of life first.
    gone_at: Option<Duration>,
    last_failure: Option<Failure>,
}

impl Timers {
    pub fn new(peer_timeout: Duration) -> Self {
        let heartbeat = (peer_timeout / 32).min(Duration::from_secs(1));
        Self {
            heartbeat,
            tick: (heartbeat / 4).max(FIRST_RETRY),
            stall: (peer_timeout / 8).max(Duration::from_secs(1)).min(peer_timeout / 2),
            silence: peer_timeout - heartbeat / 8,
        }
    }
}

impl Failure {
    pub(super) fn of_connect(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ECONNREFUSED) => Self::Refused(Text::of(error)),
            Some(libc::ECONNRESET | libc::ECONNABORTED | libc::EPIPE) => Self::Interrupted,
            Some(libc::EADDRNOTAVAIL) => Self::Exhausted(Text::of(error)),
            _ if socket::is_exhaustion(&error) => Self::Exhausted(Text::of(error)),
            _ => Self::NoRoute(Text::of(error)),
        }
    }
}

impl Supervisor {
    /// It ends after `timeout`, unless by then it is connected and [kept alive](Self::keep_alive).
    pub fn dialer(
        now: Duration,
        peer_timeout: Duration,
        timeout: Duration,
        refusal_grace: Duration,
    ) -> Self {
        Self {
            timers: Timers::new(peer_timeout),
            peer_timeout,
            is_dialer: true,
            can_dial: true,
            refusal_grace,
            deadline: (now + timeout, timeout),
            is_kept_alive: false,
            outlives_silence: false,
            was_connected: false,
            heard: now,
            round_trip: Duration::ZERO,
            phase: Phase::Dialing(Dialing::new(now, None)),
        }
    }

    /// One that has just been accepted. `can_probe` if the peer has named its listener.
    pub fn acceptor(
        now: Duration,
        peer_timeout: Duration,
        timeout: Duration,
        can_probe: bool,
    ) -> Self {
        // An outage may hold up the first message, and the dialer would take an end for our death.
        let usual = Self::dialer(now, peer_timeout, timeout.max(peer_timeout), REFUSAL_GRACE);
        let mut supervisor = Self { is_dialer: false, can_dial: can_probe, ..usual };
        supervisor.connected(now);
        supervisor
    }

    /// From now on only silence or the peer's end ends it.
    pub fn keep_alive(&mut self) {
        self.is_kept_alive = true;
    }

    /// For a connection whose peer is watched through another.
    pub fn outlive_silence(&mut self) {
        self.outlives_silence = true;
    }

    /// A whole frame has come from the thread that serves the other end. A handshake does not
    /// count, since it says nothing of that thread, or of a path that drops large packets.
    pub fn heard(&mut self, at: Duration) {
        self.heard = self.heard.max(at);
    }

    /// The socket moves data, though perhaps no whole frame yet. That is no stall, and no sign of life.
    pub fn progressed(&mut self, now: Duration) {
        if let Phase::Connected { since, .. } = &mut self.phase {
            *since = now;
        }
    }

    /// With the queues on the way, which a new attempt must pass too.
    pub fn set_round_trip(&mut self, round_trip: Duration) {
        self.round_trip = round_trip;
    }

    /// Time in which this process did not run says nothing of the peer, whose frames may be waiting
    /// unread. So a suspended job resumes.
    pub fn excuse(&mut self, pause: Duration, now: Duration) {
        self.heard = now.min(self.heard + pause);
        self.deadline.0 += pause;
        if let Phase::Dialing(Dialing { gone_at: Some(gone_at), .. }) = &mut self.phase {
            *gone_at += pause;
        }
    }

    pub fn was_connected(&self) -> bool {
        self.was_connected
    }

    /// The system's error, if the latest dial found no route.
    pub fn no_route(&self) -> Option<&Text> {
        match &self.phase {
            Phase::Dialing(Dialing { last_failure: Some(Failure::NoRoute(text)), .. }) => {
                Some(text)
            }
            _ => None,
        }
    }

    /// A socket is through its handshake.
    pub fn connected(&mut self, now: Duration) {
        if !std::mem::replace(&mut self.was_connected, true) {
            self.heard = now;
        }
        if !matches!(self.phase, Phase::Ending(_) | Phase::Ended) {
            self.phase = Phase::Connected { since: now, pinged: now };
        }
    }

    pub fn broken(&mut self, now: Duration, cause: Break) {
        if matches!(self.phase, Phase::Connected { .. }) {
            // We give a socket up by resetting it, so an orderly close hints at a process's end.
            let mut dialing =
                Dialing::new(now, (cause == Break::Eof).then_some(now + REFUSAL_GRACE));
            // A stall is no sign of a process's end, and behind NAT a probe may reach a stranger.
            if cause == Break::Stalled && !self.is_dialer {
                dialing.next = Duration::MAX;
            }
            self.phase = Phase::Dialing(dialing);
        }
    }

    /// The peer's listener has taken the socket.
    pub fn reached(&mut self, now: Duration) {
        let Phase::Dialing(dialing) = &mut self.phase else { return };
        dialing.gone_at = None;
        if self.is_dialer {
            let mut patience = self.timers.stall;
            if self.was_connected {
                patience = patience.min(dialing.patience.max(6 * self.round_trip));
                dialing.patience = 2 * patience;
            }
            (dialing.next, dialing.reached) = (now + patience, Some(now));
        } else {
            (dialing.is_pending, dialing.refused_since) = (false, None);
        }
    }

    pub fn failed(&mut self, now: Duration, failure: Failure) {
        let Phase::Dialing(dialing) = &mut self.phase else { return };
        let is_repeat = dialing.last_failure.as_ref() == Some(&failure);
        // A proxy takes sockets for a dead server too, and then closes them at once.
        let is_prompt = dialing
            .reached
            .take()
            .is_none_or(|reached| now - reached <= RETRY + 2 * self.round_trip);
        let is_refusal = matches!(failure, Failure::Refused(_))
            || (failure == Failure::Interrupted && is_prompt);
        dialing.refused_since = is_refusal.then(|| dialing.refused_since.unwrap_or(now));
        let refused_for = now - dialing.refused_since.unwrap_or(now);
        let is_new = !self.was_connected;
        let cause = match failure {
            Failure::Preamble(cause) if is_repeat => cause,
            Failure::Final(cause) => cause,
            Failure::Exhausted(text) if is_new => Disconnect::Local(text),
            Failure::NoRoute(text) if is_new && !self.is_kept_alive => {
                Disconnect::Unreachable(text)
            }
            Failure::Refused(text)
                if is_new && (!self.is_kept_alive || refused_for >= self.refusal_grace) =>
            {
                Disconnect::Unreachable(text)
            }
            Failure::Refused(_) if refused_for >= self.refusal_grace => Disconnect::Closed,
            Failure::Interrupted if refused_for >= REFUSAL_GRACE => Disconnect::Closed,
            passing => {
                (dialing.next, dialing.is_pending) = (now + dialing.pause, false);
                dialing.pause = (2 * dialing.pause).min(RETRY);
                return dialing.last_failure = Some(passing);
            }
        };
        self.end(cause);
    }

    pub fn end(&mut self, cause: Disconnect) {
        if !matches!(self.phase, Phase::Ending(_) | Phase::Ended) {
            self.phase = Phase::Ending(cause);
        }
    }

    pub fn poll(&mut self, now: Duration) -> Option<Step> {
        if let Some(cause) = self.expiry(now) {
            self.end(cause);
        }
        let Timers { heartbeat, tick, stall, .. } = self.timers;
        match &mut self.phase {
            // Even one that only awaits an answer pings, or it could miss that its socket is dead.
            Phase::Connected { since, pinged } if self.is_dialer => {
                if now >= self.heard.max(*since) + stall {
                    return Some(Step::Reset);
                }
                // Up to half a tick early, so that an event loop's pings share its wake-ups.
                let is_due =
                    now + tick / 2 > self.heard.max(*pinged) + heartbeat / 2 && now > *pinged;
                is_due.then(|| *pinged = now).map(|()| Step::Ping)
            }
            Phase::Dialing(dialing) if self.can_dial && now >= dialing.next => {
                if std::mem::replace(&mut dialing.is_pending, true) {
                    dialing.refused_since = None;
                }
                // A fresh SYN does not wait for TCP's backoff.
                let mut least = RETRY;
                if !self.was_connected {
                    // The round trip is unknown, but an outage may end shortly before the deadline.
                    let half_left = self.deadline.0.saturating_sub(now) / 2;
                    least = half_left.clamp(RETRY, FIRST_CONNECT_TIMEOUT);
                }
                dialing.next = now + least.max(tick).max(3 * self.round_trip);
                Some(Step::Dial)
            }
            Phase::Ending(_) => match std::mem::replace(&mut self.phase, Phase::Ended) {
                Phase::Ending(cause) => Some(Step::End(cause)),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn due(&self, now: Duration) -> Duration {
        let mut due = self.time_limit().map_or(Duration::MAX, |(at, _)| at);
        if let Phase::Dialing(dialing) = &self.phase {
            let next = self.can_dial.then_some(dialing.next);
            due = next.into_iter().chain(dialing.gone_at).fold(due, Duration::min);
        }
        let Timers { heartbeat, tick, .. } = self.timers;
        if let Phase::Connected { pinged, .. } = self.phase
            && let ping = self.heard.max(pinged) + heartbeat / 2
            && self.is_dialer
            && ping >= now + tick / 2
        {
            due = due.min(ping);
        }
        due.min(now + tick)
    }

    fn expiry(&self, now: Duration) -> Option<Disconnect> {
        if matches!(self.phase, Phase::Dialing(Dialing { gone_at: Some(at), .. }) if now >= at) {
            return Some(Disconnect::Closed);
        }
        self.time_limit().filter(|(at, _)| now >= *at).map(|(_, cause)| cause)
    }

    fn time_limit(&self) -> Option<(Duration, Disconnect)> {
        if !self.was_connected || !self.is_kept_alive {
            let has_shaken_hands = self.was_connected && self.is_dialer;
            let cause = if has_shaken_hands { Disconnect::NoReply } else { Disconnect::NoAnswer };
            return Some((self.deadline.0, cause(self.deadline.1)));
        }
        let end = (self.heard + self.timers.silence, Disconnect::Silent(self.peer_timeout));
        (!self.outlives_silence).then_some(end)
    }
}

impl Dialing {
    fn new(now: Duration, gone_at: Option<Duration>) -> Self {
        Self {
            next: now,
            pause: FIRST_RETRY,
            patience: FIRST_PATIENCE,
            is_pending: false,
            reached: None,
            refused_since: None,
            gone_at,
            last_failure: None,
        }
    }
}

#[cfg(test)]
#[path = "supervisor_tests.rs"]
mod tests;
