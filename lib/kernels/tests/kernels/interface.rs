//! Codes, names and refusals.

use sumcast_kernels::DataType::{self, *};
use sumcast_kernels::{Error, Kernels, Mantissa, ReduceOp, narrow, reduce, widen_from_bf16};

#[test]
fn codes_are_nccls() {
    let types = [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16, F8E4M3, F8E5M2];
    assert_eq!((0..13).filter_map(DataType::from_code).collect::<Vec<_>>(), types);
    assert!(types.map(DataType::code).into_iter().eq(0..12));
    assert_eq!(types.map(DataType::size), [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1]);
    let ops = (0..5).filter_map(ReduceOp::from_code).map(|op| format!("{}={op}", op.code()));
    assert_eq!(ops.collect::<Vec<_>>(), ["0=sum", "1=prod", "2=max", "3=min"]);
}

#[test]
fn names_read_back() {
    for data_type in DataType::ALL {
        assert_eq!(format!(" {data_type} ").to_uppercase().parse(), Ok(data_type));
        assert_eq!(data_type.nccl_tests_name().parse(), Ok(data_type));
        let message = "f24".parse::<DataType>().unwrap_err().to_string();
        assert!(message.contains("\"f24\"") && message.contains(&data_type.to_string()));
    }
    assert_eq!("MAX".parse(), Ok(ReduceOp::Max));
    assert_eq!("avg".parse::<ReduceOp>(), Err(Error::UnknownOp("avg".into())));
}

#[test]
fn bad_shapes_are_refused_before_anything_is_written() {
    let mut output = [7; 8];
    let mut sum = |inputs: &[&[u8]], len| reduce(F32, ReduceOp::Sum, inputs, &mut output[..len]);
    assert_eq!(sum(&[], 8), Err(Error::NoInputs));
    assert_eq!(sum(&[&[0; 8][..]; 1025], 8), Err(Error::TooManyInputs(1025)));
    assert_eq!(sum(&[&[0; 8]], 6), Err(Error::PartialElement { len: 6, data_type: F32 }));
    assert_eq!(sum(&[&[0; 8], &[0; 4]], 8), Err(Error::ShortInput { index: 1, len: 4, needed: 8 }));
    assert!(narrow(Mantissa::BF16, &[0; 12], &mut output).is_err());
    assert!(narrow(Mantissa::BF16, &[0; 6], &mut output[..3]).is_err());
    assert!(widen_from_bf16(&[0; 2], &mut output).is_err());
    assert_eq!(output, [7; 8]);
}

#[test]
fn longer_inputs_give_their_start_and_one_input_is_copied() {
    let mut output = [0; 2];
    reduce(U8, ReduceOp::Sum, &[&[1, 2, 3][..], &[10, 20]], &mut output).unwrap();
    assert_eq!(output, [11, 22]);
    let infinity_and_nan = [0x7c, 0xfd];
    reduce(F8E5M2, ReduceOp::Sum, &[infinity_and_nan], &mut output).unwrap();
    assert_eq!(output, infinity_and_nan);
}

/// Without this, a broken detection would leave the other tests comparing scalar code with itself.
#[test]
fn the_kernels_match_the_cpu() {
    let names: Vec<_> = Kernels::available().map(|kernels| kernels.to_string()).collect();
    println!("kernels under test: {}", names.join(", "));
    #[cfg(target_arch = "x86_64")]
    let expected = [
        ("AVX-512", is_x86_feature_detected!("avx512bw")),
        ("AVX2", is_x86_feature_detected!("avx2")),
        ("scalar", true),
    ];
    #[cfg(target_arch = "aarch64")]
    let expected = [("NEON", true), ("scalar", true)];
    assert!(names.iter().eq(expected.iter().filter(|entry| entry.1).map(|entry| entry.0)));
    assert_eq!(Kernels::fastest().to_string(), names[0]);
}
