//! Sizes and speeds on files of raw values, whose extension is their type: f32, bf16 or f16.
//!
//! `cargo xtask bench codec` makes such files. Each pass goes once through a whole file in slices, so
//! that both its input and its output are as cold as the file's size makes them.

use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs};

use sumcast_codec::{Codec, Compressor, Element, Level, Link, Mode};

const SLICES: [usize; 2] = [1 << 20, 32 << 10];
const PASSES: usize = 5;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    println!("# file, instruction set, level, slice, bits an element, GB/s to encode and decode");
    for argument in env::args().skip(1).filter(|argument| !argument.starts_with("--")) {
        time_file(Path::new(&argument)).map_err(|error| format!("{argument}: {error}"))?;
    }
    time_refusals()
}

fn time_file(path: &Path) -> Result<()> {
    let element = match path.extension().and_then(|extension| extension.to_str()) {
        Some("f32") => Element::F32,
        Some("bf16") => Element::Bf16,
        Some("f16") => Element::F16,
        _ => return Err("its name must end in .f32, .bf16 or .f16".into()),
    };
    let (name, plain) = (path.file_name().unwrap_or_default().display(), fs::read(path)?);
    let (mut code, mut back) = (plain.clone(), plain.clone());
    // All but the scalar reference.
    for codec in Codec::available().take(Codec::available().count() - 1) {
        for (level, slice) in [Level::Tight, Level::Fast]
            .into_iter()
            .flat_map(|level| SLICES.map(|slice| (level, slice)))
        {
            let mut lengths = vec![None; plain.len().div_ceil(slice)];
            let encoding = rate(&plain, slice, |index, plain| {
                lengths[index] = codec.encode(level, element, plain, &mut code[index * slice..]);
                Ok(())
            })?;
            back.fill(0xff);
            let decoding = rate(&plain, slice, |index, plain| {
                let back = &mut back[index * slice..][..plain.len()];
                match lengths[index] {
                    Some(len) => codec.decode(&code[index * slice..][..len], back)?,
                    None => back.copy_from_slice(plain),
                }
                Ok(())
            })?;
            if back != plain {
                return Err(format!("it came back changed from {codec}").into());
            }
            let sizes = plain.chunks(slice).zip(lengths).map(|(it, len)| len.unwrap_or(it.len()));
            let bits = (8 * element.size() * sizes.sum::<usize>()) as f64 / plain.len() as f64;
            println!("{name} {codec} {level:?} {slice} {bits:.3} {encoding:.2} {decoding:.2}");
        }
    }
    Ok(())
}

/// How fast the median slice of random bits is found out. In place of decoding it gives the rate of one copy.
fn time_refusals() -> Result<()> {
    // More than the caches hold, and timed only once, so that the sample is cold.
    let mut plain = vec![0; 64 << 20];
    fastrand::Rng::with_seed(1).fill(&mut plain);
    let (mut out, mut compressor) = (plain.clone(), Compressor::new(Mode::Auto));
    for slice in SLICES {
        let mut times = Vec::new();
        let copying = rate(&plain, slice, |index, plain| {
            black_box(&mut out[index * slice..][..slice]).copy_from_slice(plain);
            Ok(())
        })?;
        for plain in plain.chunks(slice) {
            let start = Instant::now();
            let len = compressor.compress(Element::F32, plain, &mut out, Link::tcp(None));
            times.push(start.elapsed());
            len.map_or(Ok(()), |_| Err("random bits have shrunk"))?;
        }
        times.sort();
        let refusing = slice as f64 / times[times.len() / 2].as_secs_f64() / 1e9;
        println!("random {} Auto {slice} 32 {refusing:.0} {copying:.2}", Codec::fastest());
    }
    Ok(())
}

/// In GB/s, from each slice's best time, so that other processes count for little.
fn rate(
    plain: &[u8],
    slice: usize,
    mut work: impl FnMut(usize, &[u8]) -> Result<()>,
) -> Result<f64> {
    let mut best = vec![Duration::MAX; plain.len().div_ceil(slice)];
    for _ in 0..PASSES {
        for (index, plain) in plain.chunks(slice).enumerate() {
            let start = Instant::now();
            work(index, plain)?;
            best[index] = best[index].min(start.elapsed());
        }
    }
    Ok(plain.len() as f64 / best.iter().sum::<Duration>().as_secs_f64() / 1e9)
}
