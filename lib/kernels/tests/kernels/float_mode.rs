//! A thread's inherited floating-point mode changes no result, and is still there afterwards.

#![allow(unsafe_code)]

use std::arch::asm;
use std::hint::black_box;

use sumcast_kernels::pattern::Pattern;
use sumcast_kernels::{DataType, Kernels};

use crate::support::{assert_same, every_case, random_input, reduced};

/// The default, flush-to-zero with denormals-are-zero, and the three directed roundings.
#[cfg(target_arch = "x86_64")]
const MODES: [u64; 5] = [0x1f80, 0x9fc0, 0x3f80, 0x5f80, 0x7f80];
/// The default, flush-to-zero with the alternative half format, and the three directed roundings.
#[cfg(target_arch = "aarch64")]
const MODES: [u64; 5] = [0, 1 << 24 | 1 << 26, 1 << 22, 2 << 22, 3 << 22];

/// Sets the mode and returns the one before it, without the flags of past exceptions.
fn swap_mode(mode: u64) -> u64 {
    let mut old = 0;
    // SAFETY: the modes are valid, and the tests' own arithmetic under them is only there to observe them.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut old, in(reg) &raw const mode);
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {0}, fpcr", "msr fpcr, {1}", inout(reg) old, in(reg) mode);
    }
    old & !0x3f
}

fn under<T>(mode: u64, work: impl FnOnce() -> T) -> T {
    swap_mode(mode);
    let result = black_box(black_box(work)());
    assert_eq!(swap_mode(MODES[0]), mode, "the thread's mode was not put back");
    result
}

#[test]
fn the_modes_do_change_unshielded_arithmetic() {
    let sums = || {
        let pairs = black_box([(1e-40f32, 1e-40f32), (1.0, 1e-7), (-1.0, -1e-7)]);
        black_box(pairs.map(|(a, b)| (a + b).to_bits()))
    };
    for mode in &MODES[1..] {
        assert_ne!(under(*mode, sums), sums(), "mode {mode:#x}");
    }
}

#[test]
fn results_ignore_the_mode() {
    let mut rng = fastrand::Rng::with_seed(6);
    for (data_type, op) in every_case().filter(|(data_type, _)| data_type.is_float()) {
        let mut inputs = [(); 3].map(|()| random_input(&mut rng, data_type, 1000));
        for input in &mut inputs {
            input.extend(crate::support::pack(data_type, (0..300).map(|_| rng.u64(..4))));
        }
        let pattern = Pattern::new(data_type, op, 3);
        for kernels in Kernels::available() {
            let expected = reduced(kernels, data_type, op, &inputs);
            for mode in MODES {
                let found = under(mode, || reduced(kernels, data_type, op, &inputs));
                assert_same(
                    data_type,
                    &found,
                    &expected,
                    &format!("{kernels}: {op}, mode {mode:#x}"),
                );
            }
        }
        for mode in MODES {
            assert_eq!(under(mode, || pattern.expected(0, 100)), pattern.expected(0, 100));
        }
    }
}

#[test]
fn the_wire_ignores_the_mode() {
    let wide = crate::support::pack(DataType::F32, (0..1000).map(|index| index * 0x4000));
    let mantissa = sumcast_kernels::Mantissa::BF16;
    for kernels in Kernels::available() {
        let narrowed = || {
            let mut narrow = vec![0; 2000];
            kernels.narrow(mantissa, &wide, &mut narrow).unwrap();
            let mut sum = vec![0; 2000];
            kernels.narrow_sum(mantissa, &[&narrow, &narrow], &mut sum).map(|()| (narrow, sum))
        };
        for mode in MODES {
            assert_eq!(under(mode, narrowed), narrowed(), "{kernels}: mode {mode:#x}");
        }
    }
}
