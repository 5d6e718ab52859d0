//! The one method by which every backend is timed and verified.

use std::time::Instant;

use anyhow::{Result, anyhow};
use sumcast_kernels::Mantissa;
use sumcast_kernels::pattern::{self, Mismatch, Pattern};

use super::args::{Data, Expect, SweepArgs};
use super::backends::{Backend, Buffer};
use super::report::Timing;
use super::sweep::{Placement, Point};
use crate::world::World;

pub struct Meter<'a> {
    world: &'a World,
    args: &'a SweepArgs,
    /// Counts all-reduces, so that none has an earlier one's result.
    round: u64,
    first_mismatch: Option<String>,
    /// The narrow wire that the last result fitted, if it was not exact.
    wire: Option<Mantissa>,
}

impl<'a> Meter<'a> {
    pub fn new(world: &'a World, args: &'a SweepArgs) -> Self {
        Self { world, args, round: 0, first_mismatch: None, wire: None }
    }

    /// Each all-reduce gets fresh inputs, starts with the ranks lined up, and takes as long as it does on
    /// the slowest. Nobody verifies, or takes a core to do so, until all have finished.
    pub fn measure(
        &mut self,
        backend: &mut dyn Backend,
        point: Point,
        placement: Placement,
    ) -> Result<Timing> {
        let (world, pattern, len) = (self.world, self.pattern(point), point.bytes());
        let (mut times, mut wrong) = (Vec::new(), 0);
        for iteration in -i64::from(self.args.warmup_iters)..i64::from(self.args.iters) {
            self.round += 1;
            let round = self.round;
            world.step("filling its buffers", || {
                if placement == Placement::OutOfPlace {
                    // An element that is never written must not happen to be right.
                    backend.write(Buffer::Output, len, &mut |bytes| {
                        pattern.fill_wrong(round, bytes)
                    })?;
                }
                backend.write(Buffer::Input, len, &mut |bytes| {
                    pattern.fill(world.rank(), round, bytes)
                })
            })?;
            let seconds = world.step("waiting for an all-reduce", || {
                world.line_up();
                let start = Instant::now();
                backend.all_reduce(point, placement)?;
                Ok(start.elapsed().as_secs_f64())
            })?;
            let mismatch = world.step("verifying a result", || {
                let mismatch =
                    self.verify(point, backend.read(Buffer::result(placement), len)?).err();
                Ok(mismatch.map(|mismatch| (mismatch.wrong as u64, mismatch.to_string())))
            })?;

            let mut slowest = 0.0;
            for (rank, (seconds, mismatch)) in
                world.gather(&(seconds, mismatch))?.into_iter().enumerate()
            {
                slowest = seconds.max(slowest);
                if let Some((elements, mismatch)) = mismatch {
                    wrong += elements;
                    let Point { data_type, op, .. } = point;
                    let (name, data_type) = (world.name(rank), data_type.nccl_tests_name());
                    self.first_mismatch
                        .get_or_insert(format!("{name}, {data_type} {op}: {mismatch}"));
                }
            }
            if iteration >= 0 {
                times.push(slowest);
            }
        }
        Ok(Timing::new(len, world.size(), &times, wrong))
    }

    /// Fails if any element so far was wrong.
    pub fn verdict(self) -> Result<()> {
        self.first_mismatch.map_or(Ok(()), |mismatch| Err(anyhow!(mismatch)))
    }

    fn verify(&mut self, point: Point, result: &[u8]) -> Result<(), Mismatch> {
        let (pattern, round) = (self.pattern(point), self.round);
        if self.args.expect != Expect::AnyOrder {
            return pattern.verify(round, result);
        }
        pattern.wire(self.wire).verify(round, result).or_else(|mismatch| {
            let fits = |&wire: &Mantissa| pattern.wire(Some(wire)).verify(round, result).is_ok();
            // A backend keeps to one wire.
            let found = Mantissa::ALL.into_iter().rev().filter(|_| self.wire.is_none()).find(fits);
            self.wire = Some(found.ok_or(mismatch)?);
            Ok(())
        })
    }

    fn pattern(&self, point: Point) -> Pattern {
        let pattern = Pattern::new(point.data_type, point.op, self.world.size());
        let pattern = pattern.data(match self.args.data {
            Data::Random => pattern::Data::Random,
            Data::Gradients => pattern::Data::Gradients,
        });
        match self.args.expect {
            Expect::AnyOrder => pattern.any_order(),
            Expect::LeftFold => pattern,
            Expect::Bf16Wire => pattern.wire(Some(Mantissa::BF16)),
        }
    }
}
