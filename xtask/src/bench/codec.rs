//! The codec's benchmark on real gradients, beside blosc2, ZipNN and pcodec.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;

use super::Session;
use crate::command::CommandExt;
use crate::report::{Report, Verdict};
use crate::workspace::Workspace;

const SLICE: u64 = 1 << 20;
/// The tight level's size over the smallest peer's, and its speeds over the fastest peer's.
const TIGHT_TARGETS: [f64; 3] = [1.03, 4.0, 2.0];
/// In GB/s, with AVX-512.
const FAST_RATE: f64 = 8.0;
const FAST_BF16_BITS: f64 = 11.5;

#[derive(clap::Args)]
#[group(id = "codec")]
#[command(next_help_heading = "Options of `codec`")]
pub struct Options {
    /// An interpreter that has the packages in xtask/python/codec-requirements.txt
    #[arg(long, value_name = "PATH", default_value = "python3")]
    python: PathBuf,
}

/// A line of lib/codec's benchmark, or of codec_peers.py.
#[derive(Debug, Serialize)]
struct Row<'a> {
    file: &'a str,
    codec: &'a str,
    level: &'a str,
    slice_bytes: u64,
    bits: f64,
    encode_gb_per_second: f64,
    decode_gb_per_second: f64,
}

pub fn run(session: &Session, options: &Options) -> Result<()> {
    let imports = "import blosc2, pcodec, transformers, zipnn";
    let has_packages = Command::new(&options.python).args(["-c", imports]).read().is_ok();
    let (Ok(workspace), true) = (Workspace::find(), has_packages) else {
        let reason =
            "needs the source tree, and a --python with xtask/python/codec-requirements.txt";
        session.report.add("codec", Verdict::Skipped, reason.to_owned(), json!(null));
        return Ok(());
    };
    let script = |name: &str| {
        let mut python = Command::new(&options.python);
        python.arg("-B").arg(workspace.root.join("xtask/python").join(name));
        python
    };
    let [dumps, inputs] = ["gradients", "codec-inputs"].map(|name| workspace.target.join(name));
    script("gradients.py").arg(&dumps).run()?;
    script("codec_inputs.py").args([&dumps, &inputs]).run()?;
    let files = list(&inputs)?;

    let mut cargo = workspace.cargo();
    cargo.args(["bench", "--package", "sumcast-codec", "--"]).args(&files);
    let ours = cargo.stderr(Stdio::inherit()).read()?;
    let peers = script("codec_peers.py").args(&files).read()?;
    fs::write(session.rig.log_folder("codec")?.join("rows.log"), format!("{ours}{peers}"))?;

    let [ours, peers] = [&ours, &peers].map(|text| Vec::from_iter(text.lines().filter_map(parse)));
    let fastest = ours.first().context("the codec's benchmark printed no row")?.codec;
    for row in ours.iter().filter(|row| row.codec == fastest && row.slice_bytes == SLICE) {
        judge(&session.report, row, &peers);
    }
    Ok(())
}

fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn judge(report: &Report, row: &Row, peers: &[Row]) {
    let Row { file, codec, level, bits, .. } = *row;
    let (encoding, decoding) = (row.encode_gb_per_second, row.decode_gb_per_second);
    let peers = Vec::from_iter(peers.iter().filter(|peer| peer.file == file));
    let figures = format!("{bits:.2} bits, {encoding:.1} and {decoding:.1} GB/s with {codec}");
    let (verdict, summary) = match level {
        "Tight" => {
            let best = |figure: fn(&Row) -> f64, better: fn(f64, f64) -> f64| {
                figure(row) / peers.iter().map(|peer| figure(peer)).fold(f64::NAN, better)
            };
            let size = best(|row| row.bits, f64::min);
            let encodes = best(|row| row.encode_gb_per_second, f64::max);
            let decodes = best(|row| row.decode_gb_per_second, f64::max);
            let [most, encode_target, decode_target] = TIGHT_TARGETS;
            let is_met = size <= most && encodes >= encode_target && decodes >= decode_target;
            let ratios =
                format!("{size:.3} of the smallest, {encodes:.1} and {decodes:.1} x the fastest");
            (Verdict::target(is_met), format!("{figures}: {ratios}; targets {TIGHT_TARGETS:?}"))
        }
        "Fast" if codec == "AVX-512" => {
            let is_small = !file.ends_with(".bf16") || bits <= FAST_BF16_BITS;
            let targets = format!("targets {FAST_RATE} GB/s, and {FAST_BF16_BITS} bits for bf16");
            let is_met = is_small && encoding.min(decoding) >= FAST_RATE;
            (Verdict::target(is_met), format!("{figures}; {targets}"))
        }
        "Fast" => (Verdict::Measured, figures),
        _ => (Verdict::Measured, format!("refused at {encoding} GB/s, copied at {decoding}")),
    };
    let name = format!("codec {file} {}", level.to_lowercase());
    report.add(&name, verdict, summary, json!({ "ours": row, "peers": peers }));
}

fn parse(line: &str) -> Option<Row<'_>> {
    let words: Vec<_> = line.split_whitespace().collect();
    let [file, codec, level, slice, bits, encoding, decoding] = words[..] else { return None };
    Some(Row {
        file,
        codec,
        level,
        slice_bytes: slice.parse().ok()?,
        bits: bits.parse().ok()?,
        encode_gb_per_second: encoding.parse().ok()?,
        decode_gb_per_second: decoding.parse().ok()?,
    })
}
