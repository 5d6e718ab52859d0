//! A dialer and an acceptor on a fake clock, polled only when `due` says so.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fastrand::Rng;

use super::*;

const DIALER: usize = 0;
const ACCEPTOR: usize = 1;
const SECOND: Duration = Duration::from_secs(1);
const DEFAULT: Duration = Duration::from_secs(30);
/// When Linux has retransmitted twice, upon which the driver gives the socket up.
const TWO_TIMEOUTS: Duration = Duration::from_millis(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Packet {
    Syn,
    SynAck,
    Refused,
    Hello,
    Welcome,
    Ping,
    Ack,
    Closed(Break),
    /// From the side's own kernel.
    TimedOut,
}

struct Pair {
    now: Duration,
    delay: Duration,
    sides: [Side; 2],
    /// By arrival and order: the side that it goes to, and its socket.
    wire: BTreeMap<(Duration, usize), (usize, usize, Packet)>,
    packets: usize,
    /// In an outage all is lost. In a stall only frames are, and TCP does not notice.
    outage: Range<Duration>,
    stall: Range<Duration>,
    /// The sockets that have lost something. At worst TCP's backoff never ends.
    jammed: BTreeSet<usize>,
    handshakes: usize,
}

struct Side {
    supervisor: Supervisor,
    process: Process,
    due: Duration,
    socket: Option<usize>,
    attempt: Option<usize>,
    heard: Duration,
    end: Option<(Duration, Disconnect)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Process {
    Running,
    Frozen,
    Killed,
}

impl Pair {
    /// Connected, and at any point of its heartbeats.
    fn new(timeout: Duration, round_trip: Duration, random: &mut Rng) -> Self {
        let supervisors = [
            Supervisor::dialer(Duration::ZERO, timeout, timeout, REFUSAL_GRACE),
            Supervisor::acceptor(Duration::ZERO, timeout, timeout, true),
        ];
        let sides = supervisors.map(|mut supervisor| {
            supervisor.keep_alive();
            supervisor.set_round_trip(round_trip);
            let (due, socket, attempt, heard, end) = Default::default();
            Side { supervisor, process: Process::Running, due, socket, attempt, heard, end }
        });
        let (now, wire, packets, outage, stall, jammed, handshakes) = Default::default();
        let delay = round_trip / 2;
        let mut pair = Self { now, delay, sides, wire, packets, outage, stall, jammed, handshakes };
        pair.run(timeout / 8 + up_to(timeout / 8, random));
        pair
    }

    fn run(&mut self, time: Duration) {
        let until = self.now + time;
        loop {
            let side = usize::from(self.sides[1].due < self.sides[0].due);
            let due = self.sides[side].due;
            if let Some(next) = self.wire.first_entry().filter(|it| it.key().0 <= due.min(until)) {
                let ((at, _), (to, socket, packet)) = next.remove_entry();
                self.now = at;
                self.receive(to, socket, packet);
                self.advance(to);
            } else if due <= until {
                self.now = due;
                self.sides[side].due = Duration::MAX;
                self.advance(side);
            } else {
                return self.now = until;
            }
        }
    }

    fn reset(&mut self, sides: &[usize]) {
        let Side { socket, attempt, .. } = self.sides[DIALER];
        for socket in socket.or(attempt).into_iter() {
            sides.iter().for_each(|&to| self.send(to, socket, Packet::Closed(Break::Reset)));
        }
    }

    /// Both sides live, and have heard each other since then.
    fn works_since(&self, since: Duration) -> bool {
        self.sides.iter().all(|side| side.end.is_none() && side.heard > since)
    }

    fn advance(&mut self, index: usize) {
        let (now, peer) = (self.now, 1 - index);
        while let side = &mut self.sides[index]
            && side.process == Process::Running
            && side.end.is_none()
        {
            match (side.supervisor.poll(now), side.socket) {
                (Some(Step::Ping), socket) => self.send(peer, socket.unwrap(), Packet::Ping),
                (Some(Step::Reset), _) => self.give_up(index, Break::Stalled),
                (Some(Step::Dial), _) => {
                    side.attempt = Some(self.packets);
                    self.send(peer, self.packets, Packet::Syn);
                }
                (Some(Step::End(cause)), _) => side.end = Some((now, cause)),
                (None, _) => {
                    let due = side.supervisor.due(now);
                    assert!(due > now, "the driver would spin");
                    return side.due = side.due.min(due);
                }
            }
        }
    }

    fn give_up(&mut self, side: usize, cause: Break) {
        self.sides[side].supervisor.broken(self.now, cause);
        if let Some(socket) = self.sides[side].socket.take() {
            self.send(1 - side, socket, Packet::Closed(Break::Reset));
        }
    }

    fn send(&mut self, to: usize, socket: usize, packet: Packet) {
        let delay = if packet == Packet::TimedOut { TWO_TIMEOUTS } else { self.delay };
        self.packets += 1;
        self.wire.insert((self.now + delay, self.packets), (to, socket, packet));
    }

    fn receive(&mut self, to: usize, socket: usize, packet: Packet) {
        let (now, peer, is_frame) =
            (self.now, 1 - to, matches!(packet, Packet::Ping | Packet::Ack));
        if self.outage.contains(&now) && packet != Packet::TimedOut {
            self.jammed.insert(socket);
            if is_frame {
                self.send(peer, socket, Packet::TimedOut);
            }
            return;
        }
        if is_frame && self.stall.contains(&now) {
            self.jammed.insert(socket);
        }
        let side = &mut self.sides[to];
        let (is_current, is_attempt) = (side.socket == Some(socket), side.attempt == Some(socket));
        match (packet, side.process) {
            (Packet::Syn, Process::Killed) => self.send(peer, socket, Packet::Refused),
            (Packet::Syn, _) => self.send(peer, socket, Packet::SynAck),
            (_, Process::Frozen | Process::Killed) => {}
            (Packet::SynAck, _) if is_attempt => {
                side.supervisor.reached(now);
                if to == DIALER {
                    self.send(peer, socket, Packet::Hello);
                }
            }
            (Packet::Refused, _) if is_attempt => {
                side.supervisor.failed(now, Failure::Refused(Text::default()));
            }
            (Packet::Closed(_), _) if is_attempt => {
                side.supervisor.failed(now, Failure::Interrupted)
            }
            (Packet::Hello | Packet::Welcome, _) if to == ACCEPTOR || is_attempt => {
                (side.socket, side.attempt) = (Some(socket), None);
                side.supervisor.connected(now);
                self.handshakes += usize::from(to == DIALER);
                self.send(peer, socket, if to == DIALER { Packet::Ping } else { Packet::Welcome });
            }
            (Packet::Closed(cause), _) if is_current => self.give_up(to, cause),
            (Packet::TimedOut, _) if is_current => self.give_up(to, Break::Stalled),
            _ if is_frame && !is_current => self.send(peer, socket, Packet::Closed(Break::Reset)),
            _ if is_frame && !self.jammed.contains(&socket) => {
                side.supervisor.heard(now);
                side.heard = now;
                if packet == Packet::Ping {
                    self.send(peer, socket, Packet::Ack);
                }
            }
            _ => {}
        }
    }
}

fn up_to(most: Duration, random: &mut Rng) -> Duration {
    most.mul_f64(random.f64())
}

/// Pairs with short and long timeouts, and any round trip up to a 32nd of a heartbeat.
fn for_pairs(check: impl Fn(Pair, Duration, &mut Rng) -> bool) {
    for seed in 0..400 {
        let mut random = Rng::with_seed(seed);
        let timeout = [1, 2, 5, 13, 30, 30, 60, 120][seed as usize % 8] * SECOND;
        let round_trip = (Timers::new(timeout).heartbeat / 32).mul_f64(random.f64().max(0.01));
        let pair = Pair::new(timeout, round_trip, &mut random);
        assert!(check(pair, timeout, &mut random), "seed {seed}, with a timeout of {timeout:?}");
    }
}

/// Short timeouts also lose a part of the least time between two dials.
fn longest_outage(timeout: Duration) -> Duration {
    let heartbeat = Timers::new(timeout).heartbeat;
    timeout - heartbeat - RETRY.saturating_sub(heartbeat / 4)
}

#[test]
fn a_heartbeat_is_a_32nd_of_the_timeout_and_at_most_a_second() {
    let heartbeats = [2, 30, 600].map(|seconds| Timers::new(seconds * SECOND).heartbeat);
    assert_eq!(heartbeats.map(|time| time.as_micros()), [62_500, 937_500, 1_000_000]);
    assert_eq!(longest_outage(DEFAULT), DEFAULT - heartbeats[1]);
}

#[test]
fn an_idle_connection_keeps_its_socket() {
    for_pairs(|mut pair, timeout, _| {
        pair.run(2 * timeout);
        pair.handshakes == 1 && pair.works_since(pair.now - Timers::new(timeout).heartbeat)
    });
}

#[test]
fn an_outage_of_the_timeout_less_a_heartbeat_is_over_within_a_second_of_its_end() {
    for_pairs(|mut pair, timeout, random| {
        let longest = longest_outage(timeout);
        for length in [longest, up_to(longest, random), up_to(longest.min(SECOND), random), longest]
        {
            pair.outage = pair.now..pair.now + length;
            pair.run(length + SECOND);
            if !pair.works_since(pair.outage.end) {
                return false;
            }
            pair.run(SECOND + up_to(SECOND, random));
        }
        true
    });
}

#[test]
fn a_peer_that_is_frozen_cut_off_or_stalled_is_dead_by_the_timeout() {
    for_pairs(|mut pair, timeout, random| {
        let (start, fault, survivor) = (pair.now, random.u8(..3), random.usize(..2));
        match fault {
            0 => pair.sides[1 - survivor].process = Process::Frozen,
            1 => pair.outage = start..Duration::MAX,
            _ => pair.stall = start..Duration::MAX,
        }
        pair.run(timeout);
        let Timers { heartbeat, .. } = Timers::new(timeout);
        matches!(pair.sides[survivor].end, Some((at, Disconnect::Silent(_)))
            if at > start + timeout - heartbeat)
    });
}

#[test]
fn a_killed_peer_is_named_within_two_seconds() {
    for_pairs(|mut pair, _, random| {
        let (survivor, socket) = (random.usize(..2), pair.sides[DIALER].socket.unwrap());
        pair.sides[1 - survivor].process = Process::Killed;
        let cause = if random.bool() { Break::Eof } else { Break::Reset };
        pair.send(survivor, socket, Packet::Closed(cause));
        pair.run(2 * SECOND);
        matches!(pair.sides[survivor].end, Some((_, Disconnect::Closed)))
    });
}

#[test]
fn resets_at_either_side_and_any_pace_are_outlived() {
    for_pairs(|mut pair, timeout, random| {
        let pace = [4 * pair.delay, 40 * pair.delay, timeout / 16][random.usize(..3)];
        for _ in 0..random.usize(1..40) {
            pair.reset([&[DIALER][..], &[ACCEPTOR], &[DIALER, ACCEPTOR]][random.usize(..3)]);
            pair.run(up_to(4 * pace, random));
        }
        let calm = pair.now;
        pair.run(SECOND);
        pair.handshakes > 1 && pair.works_since(calm)
    });
}

#[test]
fn a_stalled_socket_is_replaced() {
    for_pairs(|mut pair, timeout, _| {
        let Timers { stall, tick, .. } = Timers::new(timeout);
        pair.jammed.extend(pair.sides[DIALER].socket);
        pair.run(stall + 2 * tick);
        pair.handshakes == 2 && pair.works_since(pair.now - 4 * tick)
    });
}

#[test]
fn a_dialer_that_only_awaits_an_answer_notices_a_reset_at_the_acceptor() {
    let mut pair = Pair::new(DEFAULT, SECOND / 1000, &mut Rng::with_seed(0));
    pair.sides.iter_mut().for_each(|side| side.supervisor.is_kept_alive = false);
    pair.sides[ACCEPTOR].socket = None;
    pair.run(SECOND);
    assert_eq!(pair.handshakes, 2);
}

#[test]
fn a_suspended_job_resumes() {
    for_pairs(|mut pair, timeout, _| {
        pair.wire.clear();
        pair.now += 3 * timeout;
        let woken = pair.now;
        for side in &mut pair.sides {
            side.supervisor.excuse(woken - side.due, woken);
            side.due = woken;
        }
        pair.run(timeout);
        pair.works_since(woken)
    });
}

/// Fails every dial with `failure`, and returns when and why the supervisor gives up.
fn end_of(mut supervisor: Supervisor, failure: Option<Failure>) -> (Duration, Disconnect) {
    let mut now = Duration::ZERO;
    loop {
        match (supervisor.poll(now), &failure) {
            (Some(Step::End(cause)), _) => return (now, cause),
            (Some(Step::Dial), Some(failure)) => supervisor.failed(now, failure.clone()),
            (Some(_), _) => {}
            (None, _) => now = supervisor.due(now),
        }
    }
}

#[test]
fn a_first_dial_fails_at_once_unless_the_connection_is_kept_alive() {
    let text = Text::of("why");
    let (refused, no_route) = (Failure::Refused(text.clone()), Failure::NoRoute(text.clone()));
    let (unreachable, no_answer) =
        (Disconnect::Unreachable(text.clone()), Disconnect::NoAnswer(10 * SECOND));
    for (failure, is_kept_alive, milliseconds, cause) in [
        (Some(refused.clone()), false, 0, &unreachable),
        (Some(refused), true, 755, &unreachable),
        (Some(no_route.clone()), false, 0, &unreachable),
        (Some(no_route), true, 10_000, &no_answer),
        (None, false, 10_000, &no_answer),
        (Some(Failure::Interrupted), false, 755, &Disconnect::Closed),
        (Some(Failure::Exhausted(text.clone())), true, 0, &Disconnect::Local(text)),
        (Some(Failure::Preamble(Disconnect::Version(1))), true, 5, &Disconnect::Version(1)),
        (Some(Failure::Final(Disconnect::Foreign)), true, 0, &Disconnect::Foreign),
    ] {
        let mut supervisor =
            Supervisor::dialer(Duration::ZERO, DEFAULT, 10 * SECOND, REFUSAL_GRACE);
        supervisor.is_kept_alive = is_kept_alive;
        let expected = (Duration::from_millis(milliseconds), cause.clone());
        assert_eq!(end_of(supervisor, failure.clone()), expected, "{failure:?}");
    }
}

#[test]
fn a_first_dial_is_repeated_in_the_last_heartbeat() {
    let timeout = DEFAULT + SECOND / 20;
    let mut supervisor = Supervisor::dialer(Duration::ZERO, timeout, timeout, REFUSAL_GRACE);
    let (mut now, mut dials) = (Duration::ZERO, Vec::new());
    while now < timeout - SECOND / 5 {
        dials.extend(supervisor.poll(now).map(|_| now));
        now = supervisor.due(now);
    }
    assert_eq!(dials[..2], [Duration::ZERO, SECOND]);
    assert!(dials[dials.len() - 1] > longest_outage(timeout), "{dials:?}");
}

#[test]
fn an_acceptor_waits_out_an_outage_before_the_first_message() {
    let supervisor = Supervisor::acceptor(Duration::ZERO, DEFAULT, 10 * SECOND, true);
    assert_eq!(end_of(supervisor, None), (DEFAULT, Disconnect::NoAnswer(DEFAULT)));
}

#[test]
fn an_acceptor_that_cannot_probe_believes_only_an_orderly_close() {
    let silence = Timers::new(DEFAULT).silence;
    for (cause, end) in [
        (Break::Eof, (REFUSAL_GRACE, Disconnect::Closed)),
        (Break::Reset, (silence, Disconnect::Silent(DEFAULT))),
    ] {
        let mut supervisor = Supervisor::acceptor(Duration::ZERO, DEFAULT, DEFAULT, false);
        supervisor.keep_alive();
        supervisor.broken(Duration::ZERO, cause);
        assert_eq!(end_of(supervisor, None), end);
    }
}

fn connected_dialer() -> Supervisor {
    let mut supervisor = Supervisor::dialer(Duration::ZERO, DEFAULT, DEFAULT, REFUSAL_GRACE);
    supervisor.keep_alive();
    supervisor.connected(Duration::ZERO);
    supervisor
}

#[test]
fn a_peer_whose_address_goes_with_it_has_ended() {
    for failure in [None, Some(Failure::NoRoute(Text::of("why")))] {
        let mut supervisor = connected_dialer();
        supervisor.broken(Duration::ZERO, Break::Eof);
        assert_eq!(end_of(supervisor, failure), (REFUSAL_GRACE, Disconnect::Closed));
    }
}

#[test]
fn a_slow_handshake_that_is_reset_is_no_refusal() {
    let mut supervisor = connected_dialer();
    supervisor.broken(Duration::ZERO, Break::Reset);
    for (reached, failed) in [(0, 1), (10, 2000), (2200, 4000)] {
        let [reached, failed] = [reached, failed].map(Duration::from_millis);
        assert_eq!(supervisor.poll(reached), Some(Step::Dial));
        supervisor.reached(reached);
        supervisor.failed(failed, Failure::Interrupted);
    }
    assert_eq!(supervisor.poll(5 * SECOND), Some(Step::Dial));
}

#[test]
fn a_handshake_that_an_outage_cuts_off_is_soon_tried_again_and_then_given_longer() {
    let mut supervisor = connected_dialer();
    supervisor.broken(Duration::ZERO, Break::Reset);
    let mut dials = Vec::new();
    for millisecond in (0..12_000).step_by(50) {
        let now = Duration::from_millis(millisecond);
        if supervisor.poll(now) == Some(Step::Dial) {
            supervisor.reached(now);
            dials.push(millisecond);
        }
    }
    assert_eq!(dials, [0, 600, 1800, 4200, 7950, 11_700]);
}

#[test]
fn a_socket_that_moves_data_is_kept_but_only_frames_show_life() {
    let mut supervisor = connected_dialer();
    for now in (1..30).map(|seconds| seconds * SECOND) {
        supervisor.progressed(now);
        assert_eq!(supervisor.poll(now), Some(Step::Ping));
    }
    assert_eq!(supervisor.poll(DEFAULT), Some(Step::End(Disconnect::Silent(DEFAULT))));
}

#[test]
fn an_idle_dialer_pings_twice_a_heartbeat_though_its_timer_is_late() {
    let (mut supervisor, mut now, mut pings) = (connected_dialer(), Duration::ZERO, Vec::new());
    let (lateness, period) = (Duration::from_millis(1), Timers::new(DEFAULT).heartbeat / 2);
    while pings.len() < 20 {
        now = supervisor.due(now) + lateness;
        if supervisor.poll(now) == Some(Step::Ping) {
            supervisor.heard(now);
            pings.push(now);
        }
    }
    assert!(pings.windows(2).all(|pair| pair[1] - pair[0] == period + lateness), "{pings:?}");
}

#[test]
fn an_acceptor_does_not_probe_after_a_stall() {
    let mut supervisor = Supervisor::acceptor(Duration::ZERO, DEFAULT, DEFAULT, true);
    supervisor.keep_alive();
    supervisor.broken(Duration::ZERO, Break::Stalled);
    let refused = Some(Failure::Refused(Text::of("a stranger")));
    assert_eq!(end_of(supervisor, refused).1, Disconnect::Silent(DEFAULT));
}
