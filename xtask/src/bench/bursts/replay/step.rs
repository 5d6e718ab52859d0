//! What one step of a job has NCCL's ring send.

use std::ops::Range;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::values::Kind;

/// As many as `reduce-server run` gives a job with no servers.
pub const CHANNELS: usize = 8;
/// NCCL's ring passes on chunks of two such messages.
pub const MESSAGE_BYTES: usize = 1 << 20;

// The model of xtask/python/llama.py, with a layer's seven matrices apart and an adapter on each.
const LAYERS: usize = 8;
const EMBEDDINGS: usize = 2 * 8192 * 512;
const MATRICES: [[usize; 2]; 7] =
    [[512, 512], [512, 512], [512, 512], [512, 512], [512, 1408], [512, 1408], [1408, 512]];
const NORMS: usize = 2 * 512;
const ADAPTER_RANK: usize = 8;
/// Of the patterns that are no model's.
const TRANSFER_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, ValueEnum)]
pub enum Pattern {
    /// FSDP2 with bf16 weights, and gradients reduced in f32
    Fsdp,
    /// The same, reduced in bf16
    FsdpBf16,
    /// FSDP2 with all but LoRA's adapters frozen
    Lora,
    /// bf16 activations, sent to the next rank
    Activations,
    /// Random bits, likewise
    Random,
}

#[derive(Default)]
pub struct Step {
    /// Of all ranks' bytes together, which each rank has.
    pub len: usize,
    /// The parts of those, each with whether it changes from step to step.
    pub parts: Vec<(Range<usize>, Kind, bool)>,
    /// One after another. Each has what this rank sends and receives at each hop.
    pub collectives: Vec<Vec<[Range<usize>; 2]>>,
}

pub struct Message {
    pub sent: Range<usize>,
    pub received: Range<usize>,
    /// How many of the channel's messages must have come before it is sent.
    pub after: usize,
}

impl Step {
    pub fn new(pattern: Pattern, rank: usize, ranks: usize) -> Self {
        let mut step = Self::default();
        match pattern {
            Pattern::Activations => step.transfer(Kind::Activations),
            Pattern::Random => step.transfer(Kind::RandomBits),
            _ => step.train(pattern, rank, ranks),
        }
        step
    }

    fn transfer(&mut self, kind: Kind) {
        let bytes = self.add(TRANSFER_BYTES, kind, true);
        self.collectives.push(vec![[bytes.clone(), bytes]]);
    }

    /// FSDP2 gathers the embeddings once, and each layer for the forward and the backward pass.
    fn train(&mut self, pattern: Pattern, rank: usize, ranks: usize) {
        let is_full = pattern != Pattern::Lora;
        let mut layer = vec![(NORMS, is_full)];
        for [inputs, outputs] in MATRICES {
            layer.push((inputs * outputs, is_full));
            layer.extend((!is_full).then_some((ADAPTER_RANK * (inputs + outputs), true)));
        }
        let embeddings = [(EMBEDDINGS, is_full)];

        let mut all_gather = |parameters: &[(usize, bool)]| {
            let mut shard = || {
                let start = self.len;
                for &(count, is_trained) in parameters {
                    self.add(2 * count.div_ceil(ranks), Kind::Weights, is_trained);
                }
                start..self.len
            };
            let shards = Vec::from_iter((0..ranks).map(|_| shard()));
            let owner = |hop: usize| shards[(rank + ranks - hop) % ranks].clone();
            Vec::from_iter((1..ranks).map(|hop| [owner(hop - 1), owner(hop)]))
        };
        let first = all_gather(&embeddings);
        let layers = [(); LAYERS].map(|()| all_gather(&layer));
        self.collectives.extend([first].into_iter().chain(layers.clone()));
        for all_gather in layers.into_iter().rev() {
            self.collectives.push(all_gather);
            self.reduce_scatter(pattern, &layer, ranks);
        }
        self.reduce_scatter(pattern, &embeddings, ranks);
    }

    fn reduce_scatter(&mut self, pattern: Pattern, parameters: &[(usize, bool)], ranks: usize) {
        let trained = parameters.iter().filter(|&&(_, is_trained)| is_trained);
        let count: usize = trained.map(|(count, _)| count.div_ceil(ranks)).sum();
        let hop = |hop| {
            let sum = match pattern {
                Pattern::FsdpBf16 => self.add(2 * count, Kind::Bf16Gradients(hop), true),
                _ => self.add(4 * count, Kind::Gradients(hop), true),
            };
            [sum.clone(), sum]
        };
        let hops = (0..ranks - 1).map(hop).collect();
        self.collectives.push(hops);
    }

    fn add(&mut self, len: usize, kind: Kind, changes: bool) -> Range<usize> {
        self.len += len;
        self.parts.push((self.len - len..self.len, kind, changes));
        self.len - len..self.len
    }
}

/// One channel's part of a collective, cut as NCCL cuts it.
pub fn messages(hops: &[[Range<usize>; 2]], channel: usize) -> Vec<Message> {
    let len = hops[0][0].len();
    let part = len.div_ceil(CHANNELS).next_multiple_of(16 << 10);
    let (end, mut messages) = (len.min((channel + 1) * part), Vec::new());
    for chunk in (channel * part..end).step_by(2 * MESSAGE_BYTES) {
        let chunk_end = end.min(chunk + 2 * MESSAGE_BYTES);
        let middle = chunk_end.min(chunk + (chunk_end - chunk).div_ceil(2).next_multiple_of(64));
        for (hop, [sent, received]) in hops.iter().enumerate() {
            for [from, to] in [[chunk, middle], [middle, chunk_end]] {
                messages.push(Message {
                    sent: sent.start + from..sent.start + to,
                    received: received.start + from..received.start + to,
                    after: if hop == 0 { 0 } else { messages.len() - 1 },
                });
            }
        }
    }
    messages
}
