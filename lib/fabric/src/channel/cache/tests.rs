//! The directory against a model of the receiver, on streams that overtake one another.

use std::collections::{HashMap, VecDeque};

use super::table::Place;
use super::*;

const WEIGHTS: usize = 30;
const GRADIENTS: usize = 27;
/// Pieces in one layer's shard, and the layers.
const LAYER: u64 = 10;
const LAYERS: u64 = 16;
const MODEL_SEGMENTS: u32 = (LAYER * LAYERS) as u32 / 4;

/// Stands for the bytes of a piece.
type Piece = [Digest; BLOCKS_PER_PIECE];

struct Path {
    directory: Directory,
    history: History,
    random: fastrand::Rng,
    /// On their way, by stream. The ticket goes to `acknowledgements` once a piece has arrived.
    streams: [VecDeque<(Piece, Table, Ticket)>; 3],
    acknowledgements: [VecDeque<Ticket>; 3],
    request: Option<u32>,
    /// The receiver's slots, its size, and the most that it grants.
    slots: HashMap<u32, (Digest, Place)>,
    size: u32,
    limit: u32,
    /// In blocks.
    cached: usize,
    hashed: usize,
}

fn piece(name: [u64; 2]) -> Piece {
    let mut random = fastrand::Rng::with_seed(fastrand::Rng::with_seed(name[0]).u64(..) ^ name[1]);
    [(); _].map(|()| random.u128(..).to_le_bytes())
}

impl Path {
    fn new(limit: u32, seed: u64) -> Self {
        Self {
            directory: Directory::new(),
            history: History::new(),
            random: fastrand::Rng::with_seed(seed),
            streams: Default::default(),
            acknowledgements: Default::default(),
            request: None,
            slots: HashMap::new(),
            size: 0,
            limit,
            cached: 0,
            hashed: 0,
        }
    }

    fn send(&mut self, class: usize, piece: Piece) {
        let stream = self.random.usize(..3);
        if let Some(intent) = self.directory.probe(&self.history, piece[16], class, 16) {
            self.hashed += piece.len();
            let plan = self.directory.plan(intent, &piece, stream);
            self.streams[stream].extend(plan.map(|(table, ticket)| (piece, table, ticket)));
        }
        (0..self.random.usize(..24)).for_each(|_| self.step());
    }

    fn send_fresh(&mut self, class: usize, pieces: u64) {
        for _ in 0..pieces {
            let name = [u64::MAX, self.random.u64(..)];
            self.send(class, piece(name));
        }
    }

    fn step(&mut self) {
        self.request = self.request.or_else(|| self.directory.next_request());
        let stream = self.random.usize(..3);
        match self.random.u8(..7) {
            0..3 => self.arrive(stream),
            3..6 => {
                let ticket = self.acknowledgements[stream].pop_front();
                ticket.into_iter().for_each(|ticket| self.directory.acknowledged(ticket));
            }
            _ => {
                let Some(wanted) = self.request.take() else { return };
                self.size = wanted.min(self.limit.max(self.size));
                self.slots.retain(|&slot, _| slot / (SLOTS_PER_SEGMENT as u32) < self.size);
                self.directory.resized(self.size).unwrap();
            }
        }
    }

    fn arrive(&mut self, stream: usize) {
        let Some((piece, table, ticket)) = self.streams[stream].pop_front() else { return };
        for (digest, block) in piece.into_iter().zip(table.0) {
            match block {
                Block::Sent => {}
                Block::Stored(place) => {
                    assert!((place.slot as usize) < self.size as usize * SLOTS_PER_SEGMENT);
                    self.slots.insert(place.slot, (digest, place));
                }
                Block::Cached(place) => {
                    assert_eq!(self.slots.get(&place.slot), Some(&(digest, place)));
                    self.cached += 1;
                }
            }
        }
        self.acknowledgements[stream].push_back(ticket);
    }

    /// Gives the blocks that were cached and those that were hashed, over the model's.
    fn measure(&mut self, steps: [u64; 2], mut step: impl FnMut(&mut Self, u64)) -> [f64; 2] {
        let [untimed, timed] = steps;
        (0..untimed).for_each(|number| step(self, number));
        (self.cached, self.hashed) = (0, 0);
        (untimed..untimed + timed).for_each(|number| step(self, number));
        let blocks = timed * LAYER * LAYERS * BLOCKS_PER_PIECE as u64;
        [self.cached, self.hashed].map(|count| count as f64 / blocks as f64)
    }

    /// As FSDP does. The first piece of a frozen layer still has a trained block.
    fn gather(&mut self, layer: u64, step: u64, is_frozen: bool) {
        for number in layer * LAYER..(layer + 1) * LAYER {
            let mut bytes = piece([if is_frozen { 0 } else { step + 1 }, number]);
            if number % LAYER == 0 {
                bytes[layer as usize + 8] = piece([step + 1, number])[0];
            }
            self.send(WEIGHTS, bytes);
        }
    }

    /// The embeddings are gathered once, and so never repeat.
    fn fsdp(&mut self, step: u64, gradients: usize) {
        self.send_fresh(WEIGHTS, 3 * LAYER);
        (0..LAYERS).for_each(|layer| self.gather(layer, step, false));
        for layer in (0..LAYERS).rev() {
            self.gather(layer, step, false);
            self.send_fresh(gradients, 2 * LAYER);
        }
    }

    fn lora(&mut self, step: u64) {
        (0..LAYERS).chain((0..LAYERS).rev()).for_each(|layer| self.gather(layer, step, true));
    }
}

#[test]
fn data_that_never_repeats_is_neither_kept_nor_hashed() {
    let mut path = Path::new(u32::MAX, 1);
    path.send_fresh(WEIGHTS, 3000);
    assert_eq!((path.size, path.hashed), (0, 0));
}

#[test]
fn fsdp_sends_its_weights_once_a_step_from_the_second_on_and_keeps_no_gradients() {
    let mut path = Path::new(u32::MAX, 2);
    let [cached, hashed] = path.measure([1, 12], |path, step| path.fsdp(step, GRADIENTS));
    assert!(cached > 0.97 && hashed < 2.25, "{cached} {hashed}");
    assert!(path.size <= 4 * MODEL_SEGMENTS, "{}", path.size);
    // It gives all back once the repeats have ended.
    path.send_fresh(WEIGHTS, 6000);
    assert_eq!(path.size, 0);

    let [cached, _] = path.measure([1, 3], |path, step| path.fsdp(100 + step, WEIGHTS));
    assert!(cached > 0.9, "with gradients that look like weights: {cached}");
}

#[test]
fn frozen_weights_are_never_sent_again() {
    let [cached, _] = Path::new(u32::MAX, 3).measure([2, 10], Path::lora);
    assert!(cached > 1.98, "{cached}");
}

#[test]
fn a_model_larger_than_the_cache_gains_in_proportion() {
    for parts in [2, 4, 8] {
        let path = || Path::new(MODEL_SEGMENTS / parts, parts.into());
        let share = |[cached, hashed]: [f64; 2]| {
            assert!(hashed < 3.0 * cached, "1/{parts}: {hashed} hashed for {cached}");
            cached * f64::from(parts)
        };
        let ring = |path: &mut Path, _| (0..LAYERS).for_each(|layer| path.gather(layer, 0, true));
        let shares = [
            share(path().measure([3, 10], ring)),
            share(path().measure([3, 10], Path::lora)) / 2.0,
            share(path().measure([12, 20], |path, step| path.fsdp(step, GRADIENTS))),
        ];
        assert!(shares[0] > 0.9 && shares[1] > 0.9 && shares[2] > 0.65, "1/{parts}: {shares:?}");
    }
}

/// The model of the receiver checks each reference.
#[test]
fn no_slot_is_read_early_or_lost_whatever_overtakes_or_shrinks() {
    let mut cached = 0;
    for seed in 0..20 {
        let mut path = Path::new(1 + seed as u32 % 4, seed);
        for number in 0..500 {
            let recent = |path: &mut Path| piece([0, number / 3 + path.random.u64(..=seed)]);
            let (mut bytes, other) = (recent(&mut path), recent(&mut path));
            for _ in 0..path.random.usize(..4) {
                bytes[path.random.usize(..32)] = other[path.random.usize(..32)];
            }
            path.send(WEIGHTS, bytes);
            if path.random.u8(..100) == 0 {
                path.directory.shrink(path.random.u32(..3));
            }
        }
        cached += path.cached;
    }
    assert!(cached > 20 * 500 * 4, "{cached}");
}
