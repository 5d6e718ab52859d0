//! `cargo bench -p sumcast-kernels [-- FILTER]`: criterion's figures, then the ratios that have targets.
//!
//! The filter applies to criterion's part alone, so `-- ratios` goes straight to the ratios.

mod case;

use std::time::{Duration, Instant};

use case::{Case, IN_CACHE, IN_MEMORY, Work};
use criterion::{Criterion, SamplingMode, Throughput};
use sumcast_kernels::DataType::{self, Bf16, F8E4M3, F8E5M2, F16, F32};
use sumcast_kernels::{Kernels, ReduceOp};

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(500))
        .sample_size(10)
        .nresamples(2000)
        .configure_from_args();
    for (group, len, cases) in [("memory", IN_MEMORY, in_memory()), ("cache", IN_CACHE, in_cache())]
    {
        let mut group = criterion.benchmark_group(group);
        group.sampling_mode(SamplingMode::Flat);
        for (name, work) in cases {
            let mut case = None;
            group.throughput(Throughput::BytesDecimal(work.bytes_moved(len) as u64));
            group.bench_function(name, |bencher| {
                let case = case.get_or_insert_with(|| Case::new(work, len));
                bencher.iter_custom(|iterations| case.time(iterations));
            });
        }
    }
    if std::env::args().any(|argument| argument == "--bench") {
        print_ratios();
    }
}

fn vector_kernels() -> impl Iterator<Item = Kernels> {
    Kernels::available().filter(|kernels| kernels.to_string() != "scalar")
}

fn beside_memcpy(data_types: &[DataType]) -> Vec<(String, Work)> {
    let mut cases = vec![("memcpy".to_owned(), Work::Memcpy)];
    for kernels in vector_kernels() {
        for &data_type in data_types {
            cases.push((format!("{kernels}/{data_type}"), Work::sum_of_four(kernels, data_type)));
        }
        cases.push((format!("{kernels}/narrow"), Work::Narrow(kernels)));
        cases.push((format!("{kernels}/widen"), Work::Widen(kernels)));
    }
    cases
}

fn in_memory() -> Vec<(String, Work)> {
    let mut cases = beside_memcpy(&[F32, F16, Bf16]);
    for kernels in vector_kernels() {
        cases.push((format!("{kernels}/cold-copy"), Work::ColdCopy(kernels)));
    }
    cases
}

fn in_cache() -> Vec<(String, Work)> {
    let mut cases = beside_memcpy(&DataType::ALL);
    let kernels = Kernels::fastest();
    for data_type in [F32, Bf16] {
        for op in [ReduceOp::Prod, ReduceOp::Max] {
            let work = Work::Reduce { kernels, data_type, op, inputs: 4 };
            cases.push((format!("{op}/{data_type}"), work));
        }
        for inputs in [8, 64, 1024] {
            let work = Work::Reduce { kernels, data_type, op: ReduceOp::Sum, inputs };
            cases.push((format!("{inputs}-inputs/{data_type}"), work));
        }
    }
    cases
}

fn print_ratios() {
    println!("\nSum of 4 inputs   GB/s moved  Baseline   Ratio  Target");
    let mut memcpy = Case::new(Work::Memcpy, IN_MEMORY);
    for kernels in vector_kernels() {
        let report = |data_type, len, baseline: &mut Case, scale: f64, target: &str| {
            let mut case = Case::new(Work::sum_of_four(kernels, data_type), len);
            let [rate, baseline, ratio] = compare(&mut case, baseline);
            let (rate, baseline, percent) = (rate / 1e9, baseline / 1e9, 100.0 * scale * ratio);
            println!(
                "{kernels:<8}{data_type:<8}{rate:>12.1}{baseline:>10.1}{percent:>7.0}%  {target}"
            );
        };
        for data_type in [F32, F16, Bf16] {
            report(
                data_type,
                IN_MEMORY,
                &mut memcpy,
                1.0,
                "80% of memcpy's bytes, larger than cache",
            );
        }
        let mut f32 = Case::new(Work::sum_of_four(kernels, F32), IN_CACHE);
        for data_type in [F16, Bf16] {
            report(data_type, IN_CACHE, &mut f32, 1.0, "60% of f32's bytes, in cache");
        }
        for data_type in [F8E4M3, F8E5M2] {
            report(data_type, IN_CACHE, &mut f32, 4.0, "50% of f32's elements, in cache");
        }
    }
}

/// The medians of both rates and of their ratio. The two take turns, so that a change in the machine's
/// load or clock hits both.
fn compare(case: &mut Case, baseline: &mut Case) -> [f64; 3] {
    let mut samples = Vec::new();
    let start = Instant::now();
    while samples.len() < 11 || start.elapsed() < Duration::from_millis(500) {
        let (rate, baseline_rate) = (case.sample_rate(), baseline.sample_rate());
        samples.push([rate, baseline_rate, rate / baseline_rate]);
    }
    [0, 1, 2].map(|column| {
        samples.sort_by(|a, b| a[column].total_cmp(&b[column]));
        samples[samples.len() / 2][column]
    })
}
