//! One process of a replay. One thread polls, as NCCL's proxy does, and verifies every message.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use sumcast_nccl_abi::loader::{Plugin, RecvComm, SendComm, Span};

use super::step::{CHANNELS, MESSAGE_BYTES, Message, Pattern, Step, messages};
use super::values::Values;
use crate::bench::bursts::control::{Control, now};
use crate::bench::bursts::ring;
use crate::cluster::INTERFACE;

/// The messages that NCCL's buffers hold, at each end of a channel.
const SLOTS: usize = 4;
/// NCCL's proxy spins, but on a small host that would take the cores from the plugin's threads.
const IDLE: Duration = Duration::from_micros(50);

#[derive(Deserialize, Serialize)]
pub struct Rank {
    pub rank: usize,
    pub ranks: usize,
    pub control: PathBuf,
    pub plugin: PathBuf,
    pub pattern: Pattern,
    pub values: Option<PathBuf>,
    pub steps: u32,
}

/// One step, of all ranks together.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Lap {
    /// From the first rank's start to the last one's end.
    pub seconds: f64,
    /// By the interfaces' counters, and so with TCP's headers.
    pub bytes: u64,
    /// Of the plugin's own threads.
    pub cpu_seconds: f64,
}

struct Channel {
    sender: SendComm,
    receiver: RecvComm,
    source: Span,
    sink: Span,
    /// By collective.
    messages: Vec<Vec<Message>>,
    /// Of the present collective's messages.
    sent: usize,
    received: usize,
}

impl Rank {
    pub fn run(&self) -> Result<Vec<Lap>> {
        let mut control = Control::open(&self.control, self.rank, self.ranks)?;
        let step = Step::new(self.pattern, self.rank, self.ranks);
        let mut values = Values::new(self.values.as_deref(), self.ranks - 1)?;
        let net = Plugin::open(&self.plugin, None)?.net()?;
        let pairs = ring::connect(&net, &mut control, CHANNELS)?.into_iter().enumerate();
        let channels = pairs.map(|(number, pair)| Channel::new(pair, &step, number));
        let mut channels = channels.collect::<Result<Vec<_>>>()?;

        let (mut bytes, mut laps) = (vec![0; step.len], Vec::new());
        for number in 0..self.steps {
            for (range, kind, _) in step.parts.iter().filter(|part| part.2 || number == 0) {
                values.fill(*kind, &mut bytes[range.clone()]);
            }
            channels.iter_mut().try_for_each(|channel| channel.load(&bytes))?;
            control.gather(())?;
            let (before, start) = (counters()?, now()?);
            for collective in 0..step.collectives.len() {
                run_collective(&mut channels, collective, &bytes)?;
            }
            let times = control.gather((start, now()?))?;
            let (start, end) = times.iter().fold(times[0], |a, b| (a.0.min(b.0), a.1.max(b.1)));
            let after = counters()?;
            let used = control.gather((after.0 - before.0, after.1.saturating_sub(before.1)))?;
            laps.push(Lap {
                seconds: (end - start).as_secs_f64(),
                bytes: used.iter().map(|(bytes, _)| bytes).sum(),
                cpu_seconds: used.iter().map(|(_, cpu)| cpu.as_secs_f64()).sum(),
            });
        }
        Ok(laps)
    }
}

fn run_collective(channels: &mut [Channel], collective: usize, bytes: &[u8]) -> Result<()> {
    channels.iter_mut().for_each(|channel| (channel.sent, channel.received) = (0, 0));
    while channels.iter().any(|channel| !channel.is_done(collective)) {
        let mut has_moved = false;
        for channel in channels.iter_mut() {
            has_moved |= channel.poll(collective, bytes)?;
        }
        if !has_moved {
            std::thread::sleep(IDLE);
        }
    }
    Ok(())
}

impl Channel {
    fn new(
        (mut sender, mut receiver): (SendComm, RecvComm),
        step: &Step,
        number: usize,
    ) -> Result<Self> {
        let (source, sink) =
            (sender.register(step.len)?, receiver.register(SLOTS * MESSAGE_BYTES)?);
        let messages = step.collectives.iter().map(|hops| messages(hops, number)).collect();
        Ok(Self { sender, receiver, source, sink, messages, sent: 0, received: 0 })
    }

    /// Copies what it is to send.
    fn load(&mut self, bytes: &[u8]) -> Result<()> {
        let source = self.sender.bytes_mut(self.source)?;
        for Message { sent, .. } in self.messages.iter().flatten() {
            source[sent.clone()].copy_from_slice(&bytes[sent.clone()]);
        }
        Ok(())
    }

    fn is_done(&self, collective: usize) -> bool {
        let count = self.messages[collective].len();
        (self.sent, self.received, self.sender.in_flight()) == (count, count, 0)
    }

    /// Returns whether a request began or ended.
    fn poll(&mut self, collective: usize, bytes: &[u8]) -> Result<bool> {
        let (messages, mut has_moved) = (&self.messages[collective], false);
        let slot = |number: usize| self.sink.slice(number % SLOTS * MESSAGE_BYTES, MESSAGE_BYTES);
        let posted = self.received + self.receiver.in_flight();
        if posted < messages.len().min(self.received + SLOTS) {
            has_moved |= self.receiver.receive(slot(posted))?;
        }
        if let Some(Message { sent, after, .. }) = messages.get(self.sent)
            && *after <= self.received
            && self.sender.in_flight() < SLOTS
            && self.sender.send(self.source.slice(sent.start, sent.len()))?
        {
            (self.sent, has_moved) = (self.sent + 1, true);
        }
        has_moved |= self.sender.in_flight() > 0 && self.sender.poll()?.is_some();
        if self.receiver.in_flight() > 0
            && let Some(len) = self.receiver.poll()?
        {
            let expected = &bytes[messages[self.received].received.clone()];
            let is_right = self.receiver.bytes(slot(self.received).slice(0, len))? == expected;
            ensure!(is_right, "collective {collective} delivered wrong bytes");
            (self.received, has_moved) = (self.received + 1, true);
        }
        Ok(has_moved)
    }
}

/// The bytes that this host has sent, and the CPU time of this process's other threads.
fn counters() -> Result<(u64, Duration)> {
    let table = fs::read_to_string("/proc/net/dev")?;
    let row = table.split_once(&format!("{INTERFACE}:")).map(|(_, row)| row);
    let sent = row.and_then(|row| row.split_whitespace().nth(8)).context("no byte counter")?;
    let [own, all] = [ClockId::CLOCK_THREAD_CPUTIME_ID, ClockId::CLOCK_PROCESS_CPUTIME_ID]
        .map(|clock| clock_gettime(clock).map(Duration::from));
    Ok((sent.parse()?, all?.saturating_sub(own?)))
}
