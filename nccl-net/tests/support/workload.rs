//! The all-reduces that a rank process runs and checks.

use sumcast_kernels::{DataType, ReduceOp};
use sumcast_nccl_abi::loader::{CollComm, Error, Span};

use super::orders::{Event, Work};
use super::rank::report;
use super::ring::Ring;
use super::until;

const UNTOUCHED: u8 = 0xa5;

/// Bytes after each output, which must stay untouched.
const GUARD: usize = 64;

pub struct Member {
    comm: CollComm,
    pub ring: Option<Ring>,
    rank: usize,
    ranks: usize,
    /// Operations so far. It seeds their inputs, so no stale result passes for a new one.
    round: u64,
}

/// The buffers of one operation.
struct Slot {
    work: Work,
    input: Span,
    guarded_output: Span,
    round: u64,
}

impl Member {
    pub fn new(comm: CollComm, rank: usize, ranks: usize) -> Self {
        Self { comm, ring: None, rank, ranks, round: 0 }
    }

    pub fn reduce(&mut self, work: Work) -> Result<(), Error> {
        let mut slot = self.slot(work)?;
        assert!(self.start(&mut slot)?);
        self.finish(&slot)?;
        self.comm.deregister(slot.input)
    }

    pub fn sum(&mut self, bits: &[u32]) -> Result<Vec<u32>, Error> {
        let span = self.comm.register(size_of_val(bits))?;
        let bytes: Vec<u8> = bits.iter().flat_map(|bits| bits.to_ne_bytes()).collect();
        self.comm.bytes_mut(span)?.copy_from_slice(&bytes);
        assert!(self.comm.all_reduce(span, span, DataType::F32, ReduceOp::Sum)?);
        self.wait()?;
        Ok(self.comm.bytes(span)?.as_chunks().0.iter().map(|&b| u32::from_ne_bytes(b)).collect())
    }

    /// Two banks take turns, so one is always in flight. Each ends with a vote on whether to stop.
    pub fn load(
        &mut self,
        works: &[Work],
        mut told_to_stop: impl FnMut() -> bool,
    ) -> Result<(), Error> {
        let mut bank = || -> Result<_, Error> {
            let slots = works.iter().flat_map(|work| work.both_placements()).map(|w| self.slot(w));
            Ok((slots.collect::<Result<Vec<_>, _>>()?, self.comm.register(1)?))
        };
        let mut banks = [bank()?, bank()?];
        let mut stopping = false;
        for turn in 0.. {
            let (slots, vote) = &mut banks[turn % 2];
            if turn >= 2 {
                slots.iter().try_for_each(|slot| self.finish(slot))?;
                self.wait()?;
                stopping |= self.comm.bytes(*vote)? == [1];
                self.ring.iter_mut().try_for_each(Ring::exchange)?;
                report(&Event::Round);
            }
            if !stopping {
                for slot in slots {
                    assert!(self.start(slot)?);
                }
                self.comm.bytes_mut(*vote)?[0] = told_to_stop().into();
                assert!(self.comm.all_reduce(*vote, *vote, DataType::U8, ReduceOp::Max)?);
            } else if self.comm.in_flight() == 0 {
                break;
            }
        }
        for (slots, vote) in banks {
            let mut buffers = slots.iter().map(|slot| slot.input).chain([vote]);
            buffers.try_for_each(|buffer| self.comm.deregister(buffer))?;
        }
        Ok(())
    }

    pub fn saturate(&mut self, work: Work) -> Result<usize, Error> {
        let mut slots = Vec::new();
        let mut put_off = loop {
            let mut slot = self.slot(work)?;
            if !self.start(&mut slot)? {
                break slot;
            }
            slots.push(slot);
            assert!(slots.len() < 1000, "the plugin takes requests without end");
        };
        self.finish(&slots[0])?;
        assert!(self.start(&mut put_off)?, "a request that ended made no room");
        slots[1..].iter().chain([&put_off]).try_for_each(|slot| self.finish(slot))?;
        Ok(slots.len())
    }

    /// Fails as the first request that the unmapping cut short does.
    pub fn abort(&mut self, work: Work, requests: usize) -> Result<(), Error> {
        let (len, stride) = (work.bytes(), 2 * work.bytes() + GUARD);
        let buffer = self.comm.register(requests * stride)?;
        for index in 0..requests {
            assert!(self.start(&mut Slot::within(buffer.slice(index * stride, stride), work))?);
        }
        assert_eq!(self.wait()?, len);
        self.comm.deregister(buffer)?;

        // The kernel gives the same addresses again, where a late write would not even fault.
        let successor = self.comm.register(buffer.len())?;
        self.comm.bytes_mut(successor)?.fill(UNTOUCHED);
        let outcome = (1..requests).try_for_each(|_| self.wait().map(drop));
        assert!(
            self.comm.bytes(successor)? == vec![UNTOUCHED; buffer.len()],
            "written after deregMr"
        );
        outcome
    }

    fn slot(&mut self, work: Work) -> Result<Slot, Error> {
        let copies = if work.in_place { 1 } else { 2 };
        Ok(Slot::within(self.comm.register(copies * work.bytes() + GUARD)?, work))
    }

    fn start(&mut self, slot: &mut Slot) -> Result<bool, Error> {
        let Slot { work, input, guarded_output, .. } = *slot;
        slot.round = self.round;
        self.comm.bytes_mut(guarded_output)?.fill(UNTOUCHED);
        work.pattern(self.ranks).fill(self.rank, slot.round, self.comm.bytes_mut(input)?);
        let output = guarded_output.slice(0, work.bytes());
        let started = self.comm.all_reduce(input, output, work.data_type(), work.op())?;
        self.round += u64::from(started);
        Ok(started)
    }

    fn finish(&mut self, slot: &Slot) -> Result<(), Error> {
        let Slot { work, round, .. } = *slot;
        assert_eq!(self.wait()?, work.bytes());
        let (output, guard) = self.comm.bytes(slot.guarded_output)?.split_at(work.bytes());
        let pattern = work.pattern(self.ranks);
        if let Err(mismatch) = pattern.verify(round, output) {
            panic!(
                "rank {} got a wrong result for {work:?} in round {round}: {mismatch}",
                self.rank
            );
        }
        assert_eq!(guard, [UNTOUCHED; GUARD], "{work:?} wrote past its output");
        let kept =
            || self.comm.bytes(slot.input).unwrap() == pattern.input(self.rank, round, work.count);
        assert!(work.in_place || kept(), "{work:?} changed its input");
        Ok(())
    }

    fn wait(&mut self) -> Result<usize, Error> {
        until("an all-reduce", || self.comm.poll().transpose())
    }
}

impl Slot {
    fn within(buffer: Span, work: Work) -> Self {
        let output_offset = if work.in_place { 0 } else { work.bytes() };
        let guarded_output = buffer.slice(output_offset, work.bytes() + GUARD);
        Self { work, input: buffer.slice(0, work.bytes()), guarded_output, round: 0 }
    }
}

pub fn usual_load() -> [Work; 3] {
    // Emulated RDMA is a hundred times slower.
    let scale = if super::over_verbs() { 8 } else { 1 };
    [
        Work::f32_sum(300_007 / scale),
        Work::new(DataType::Bf16, ReduceOp::Sum, 250_001 / scale),
        Work::new(DataType::I64, ReduceOp::Max, 1002),
    ]
}
