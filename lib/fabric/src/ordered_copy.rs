//! A copy for memory that a GPU reads while it is written.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering};

/// NCCL's LL128 takes the last word of each such line as a sign that the rest has come.
const LINE_WORDS: usize = 16;

/// Stores each line's last word after its others, which `memcpy` does not promise. The slices are
/// equally long.
pub fn copy_in_order(from: &[u8], to: &mut [u8]) {
    // SAFETY: any bytes are a valid `u64`, and the borrow is exclusive.
    let (head, words, _) = unsafe { to.align_to_mut::<u64>() };
    // NCCL's lines are aligned.
    let lines = if head.is_empty() { words.as_chunks_mut::<LINE_WORDS>().0 } else { &mut [] };
    let sources = from.as_chunks::<8>().0.as_chunks::<LINE_WORDS>().0;
    for ([data @ .., flag], [source @ .., last]) in lines.iter_mut().zip(sources) {
        *data = source.map(u64::from_ne_bytes);
        // SAFETY: the word is aligned, and is borrowed exclusively.
        unsafe { AtomicU64::from_ptr(flag) }.store(u64::from_ne_bytes(*last), Ordering::Release);
    }
    let copied = size_of_val(lines);
    to[copied..].copy_from_slice(&from[copied..]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_copies_any_length_at_any_alignment() {
        let mut from = [0; 600];
        fastrand::Rng::with_seed(1).fill(&mut from);
        for (start, len) in (0..16).flat_map(|start| (0..500).map(move |len| (start, len))) {
            let mut to = [0; 600];
            copy_in_order(&from[..len], &mut to[start..][..len]);
            assert_eq!(
                to[..],
                [&vec![0; start], &from[..len], &vec![0; 600 - start - len]].concat()
            );
        }
    }
}
