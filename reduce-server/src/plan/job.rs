//! What a training step sends, how far that shrinks, and how long the step then takes.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use sumcast_allreduce::plan::Shrinkage;

/// The share of their size that bf16 weights keep.
const WEIGHTS_KEEP: f64 = 10.6 / 16.0;
/// Of a LoRA step's bytes, those that the cache does not save.
const LORA_SENDS: f64 = 0.05;
/// The forward pass's share of the computing, during which no gradient exists yet.
const FORWARD: f64 = 1.0 / 3.0;

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Every node has the whole model, and all-reduces its gradients
    Ddp,
    /// FSDP or ZeRO-3, with bf16 weights
    Fsdp,
    /// The same, with nearly all weights frozen
    Lora,
}

#[derive(Clone, Copy, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Gradients {
    /// f32, computed under bf16 autocast
    Autocast,
    Bf16,
    /// f32 throughout
    F32,
}

#[derive(Clone, Copy)]
pub struct Job {
    pub kind: Kind,
    pub gradients: Gradients,
    pub nodes: usize,
    pub gpus: usize,
}

/// Bytes that a node's links carry each way in a step.
#[derive(Clone, Copy, Serialize)]
pub struct Bytes {
    pub plain: f64,
    pub wire: f64,
}

impl Gradients {
    pub fn name(self) -> &'static str {
        match self {
            Self::Autocast => "f32 gradients under bf16 autocast",
            Self::Bf16 => "bf16 gradients",
            Self::F32 => "plain f32 gradients",
        }
    }

    pub fn size(self) -> f64 {
        if matches!(self, Self::Bf16) { 2.0 } else { 4.0 }
    }

    /// The share of its size that a sum of so many keeps. The figures are in docs/codec.md.
    fn keep(self, terms: usize) -> f64 {
        let (bits, for_each_doubling) = match self {
            Self::Autocast => (10.4, 2.3),
            Self::Bf16 => (10.4, 0.15),
            Self::F32 => (25.5, 0.3),
        };
        (bits + for_each_doubling * (terms as f64).log2()).min(27.0) / (8.0 * self.size())
    }
}

impl Job {
    pub fn shrinkage(self) -> Shrinkage {
        let [inputs, results] = [1, self.nodes].map(|nodes| self.gradients.keep(nodes * self.gpus));
        Shrinkage { inputs, results }
    }

    /// With no servers. Every link of NCCL's ring carries all but one GPU's part of each collective.
    pub fn bytes(self, parameters: u64) -> Bytes {
        let gpus = self.nodes * self.gpus;
        let part = parameters as f64 * (gpus - 1) as f64 / gpus as f64;
        let (gradients, weights) = (part * self.gradients.size(), part * 2.0);
        // A partial sum has one more term at each hop.
        let scattered =
            (1..gpus).map(|terms| self.gradients.keep(terms)).sum::<f64>() / (gpus - 1) as f64;
        let (plain, wire) = match self.kind {
            Kind::Ddp => {
                let Shrinkage { inputs, results } = self.shrinkage();
                let to_others = (self.nodes - 1) as f64 / self.nodes as f64;
                (
                    2.0 * gradients,
                    parameters as f64 * self.gradients.size() * to_others * (inputs + results),
                )
            }
            // The backward pass finds the weights in the cache.
            Kind::Fsdp => {
                (2.0 * weights + gradients, weights * WEIGHTS_KEEP + gradients * scattered)
            }
            Kind::Lora => (2.0 * weights, 2.0 * weights * LORA_SENDS),
        };
        Bytes { plain, wire }
    }

    /// Transfers overlap the computing as far as they can.
    pub fn step_seconds(self, compute: Duration, transfer_seconds: f64) -> f64 {
        let compute = compute.as_secs_f64();
        let before = if self.kind == Kind::Ddp { FORWARD * compute } else { 0.0 };
        compute.max(before + transfer_seconds)
    }
}

/// As people write a model's size: 350M, 1.5B, 7e9.
pub fn parse_parameters(text: &str) -> Result<u64> {
    let text = text.trim().to_uppercase();
    let units = [("K", 1e3), ("M", 1e6), ("B", 1e9), ("G", 1e9), ("T", 1e12), ("", 1.0)];
    let number = |&(suffix, unit): &(&str, f64)| {
        Some(text.strip_suffix(suffix)?.trim().parse::<f64>().ok()? * unit)
    };
    let count = units.iter().find_map(number).context("write a number such as 350M or 7B")?;
    ensure!((1e3..=1e15).contains(&count), "give from 1K to 1000T, with its unit, as in 7B");
    Ok(count as u64)
}
