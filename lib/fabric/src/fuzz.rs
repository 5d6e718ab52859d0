//! The fuzz target for handles, and what all of this crate's targets share.

use crate::Handle;

/// Prints them too, for the fuzzer.
pub fn check_seeds(seeds: &[Vec<u8>], takes: impl Fn(&[u8]) -> bool) {
    for seed in seeds {
        assert!(takes(seed));
        println!("seed: {seed:?}");
    }
}

#[test]
fn handles() {
    let seeds = ["127.0.0.1:8918", "[fe80::1]:1"].map(|address| {
        Handle { address: address.parse().unwrap(), secret: [9; 32], listener: 3 }.encode().to_vec()
    });
    let takes = |input: &[u8]| {
        let bytes = std::array::from_fn(|at| *input.get(at).unwrap_or(&0));
        let Ok(handle) = Handle::decode(&bytes) else { return false };
        assert_eq!(Handle::decode(&handle.encode()), Ok(handle));
        true
    };
    check_seeds(&seeds, takes);
    bolero::check!(name = "handles").with_iterations(0).for_each(|input| _ = takes(input));
}
