//! nccl.conf as NCCL reads it: nothing is trimmed or unquoted, and the first of a name wins.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use sumcast_catalogue::nccl::TUNING;
use sumcast_console::count;
use sumcast_nccl_settings::parse_integer;

use super::verdict::{Findings, Verdict};
use super::{Context, variables};
use crate::root::Root;

pub const PATH: &str = "/etc/nccl.conf";
const REWRITE: &str = "write NAME=value from column 0, with no spaces, quotes or trailing comment";
/// The most used settings, without their `NCCL_`. NCCL has hundreds, so others are no mistakes.
const NUMBERS: &str = "BUFFSIZE COLLNET_ENABLE CROSS_NIC CUMEM_ENABLE IB_ADAPTIVE_ROUTING IB_DISABLE \
    IB_GID_INDEX IB_PCI_RELAXED_ORDERING IB_QPS_PER_CONNECTION IB_RETRY_CNT IB_ROCE_VERSION_NUM \
    IB_SL IB_SPLIT_DATA_ON_QPS IB_TC IB_TIMEOUT MAX_NCHANNELS MIN_NCHANNELS NET_GDR_READ \
    NSOCKS_PERTHREAD NTHREADS NVLS_ENABLE P2P_DISABLE PXN_DISABLE SHM_DISABLE SOCKET_NTHREADS";
const TEXTS: &str = "DEBUG DEBUG_FILE DEBUG_SUBSYS IB_HCA NET_GDR_LEVEL NET_PLUGIN P2P_LEVEL \
    SOCKET_FAMILY SOCKET_IFNAME TOPO_FILE";
/// Jobs abort when these are misread. `nccl.network` and `nccl.gid-index` judge the other settings
/// that can break a job, as NCCL reads them. Any other slip is a warning, which drains no node.
const VITAL: [&str; 4] = ["NCCL_ALGO", "NCCL_BUFFSIZE", "NCCL_NET", "NCCL_PROTO"];
/// NCCL cuts a value after this many bytes.
const MAX_VALUE: usize = 1023;

/// Those of NCCL's files that exist, the one that wins first.
pub fn files(root: &Root) -> Vec<String> {
    let in_home = || Some(format!("{}/.nccl.conf", root.variable("HOME")?));
    let users =
        root.variable("NCCL_CONF_FILE").filter(|path| path.starts_with('/')).or_else(in_home);
    users.into_iter().chain([PATH.into()]).filter(|file| root.exists(file)).collect()
}

/// The settings that take effect.
pub fn effective(text: &str) -> BTreeMap<&str, &str> {
    let assignments = text.split('\n').filter_map(|line| line.split_once('='));
    assignments.filter(|(name, _)| is_name(name)).rev().collect()
}

/// Each place that gives NCCL the setting `name`, with its value. Variables come first, and win.
pub fn settings(root: &Root, name: &str) -> Vec<(String, String)> {
    let mut found = variables::settings(root, name, &[]);
    for file in files(root) {
        let text = root.read(&file).unwrap_or_default();
        let value = effective(&text).remove(name).filter(|value| !value.is_empty());
        // From 2.30 on NCCL drops the CR, and `nccl.conf` warns of it.
        found.extend(value.map(|value| (file, value.trim_end_matches('\r').to_owned())));
    }
    found
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub fn check(Context { node, .. }: &Context) -> Verdict {
    let (files, mut findings) = (files(&node.root), Findings::default());
    if files.is_empty() {
        return Verdict::skip(format!("no {PATH}"));
    }
    let mut settings = 0;
    for file in &files {
        match node.root.read(file) {
            None => findings.unseen(format!("cannot read {file}")),
            Some(text) if text.contains('\0') => {
                findings.warn(format!("{file} is UTF-16, or no text"), "save it as UTF-8");
            }
            Some(text) if text.trim_end().replace("\r\n", "").contains('\r') => {
                findings.warn(format!("{file} ends its lines with CR alone"), "save it with LF");
            }
            Some(text) => settings += judge_lines(file, &text, &mut findings),
        }
    }
    if node.root.resolve(PATH).metadata().is_ok_and(|file| file.mode() & 0o004 == 0) {
        let fix = format!("run `chmod a+r {PATH}`");
        findings.warn(format!("users cannot read {PATH}, so their jobs go without it"), fix);
    }
    findings.or_pass(format!("{}, read as written", count(settings, "setting")))
}

/// Gives the number of settings.
fn judge_lines(file: &str, text: &str, findings: &mut Findings) -> usize {
    let mut first_lines = BTreeMap::new();
    for (line, number) in text.split('\n').zip(1..) {
        let at = format!("{file} line {number}");
        // ClusterMAX forbids these even in comments.
        if let Some(name) = TUNING.iter().find(|&name| line.contains(name)) {
            let fix = "set it per job, and drop it from this file, comments included";
            findings.warn(format!("{at} names {name}, which overrides NCCL's tuning"), fix);
        }
        let bare = line.trim_start_matches('\u{feff}').trim();
        if bare.is_empty() || bare.starts_with('#') {
            continue;
        }
        let Some((name, value)) = line.split_once('=') else {
            findings.warn(format!("{at} has no =, so NCCL ignores it"), REWRITE);
            continue;
        };
        let is_vital = VITAL.contains(&name) && !first_lines.contains_key(name);
        let report = if is_vital { Findings::fail } else { Findings::warn };
        if name.starts_with('\u{feff}') {
            let evidence = format!("{at} starts with a byte order mark, so NCCL ignores it");
            findings.warn(evidence, "save the file as UTF-8 without one");
        } else if !is_name(name)
            || name.to_uppercase().starts_with("NCCL_") && name != name.to_uppercase()
        {
            findings.warn(format!("{at} sets {name:?}, which NCCL never asks for"), REWRITE);
        } else if let Some(flaw) = flaw_in(value) {
            report(findings, format!("{at}: NCCL takes {flaw} as part of {name}'s value"), REWRITE);
        } else if let Some((cause, fix)) = misreading(name, value) {
            report(findings, format!("{at}: {cause}"), fix);
        } else if let Some(meant) = slip_for(name) {
            findings.warn(
                format!("{at} sets {name}, which NCCL ignores"),
                format!("write NCCL_{meant}"),
            );
        } else if value.ends_with('\r') {
            let evidence = "lines end in CRLF, and NCCL before 2.30 keeps the CR in values";
            findings.warn(evidence, format!("run `sed -i 's/\\r$//' {file}`"));
        }
        let first = *first_lines.entry(name).or_insert(number);
        if first != number {
            findings
                .warn(format!("{at} repeats {name}, and line {first} wins"), "keep one of them");
        }
    }
    first_lines.len()
}

/// How NCCL would take a well-formed value for another, and the remedy.
pub fn misreading(name: &str, value: &str) -> Option<(String, &'static str)> {
    if value.len() > MAX_VALUE {
        return Some((format!("NCCL cuts {name} after {MAX_VALUE} bytes"), "shorten it"));
    }
    let (short, written) = (name.strip_prefix("NCCL_")?, value.split('#').next()?.trim());
    let is_number = NUMBERS.split_whitespace().any(|known| known == short) && !written.is_empty();
    let read = parse_integer(written).unwrap_or(0);
    let fix = "write a plain number, with no unit or leading zero";
    (is_number && as_meant(written) != Some(read))
        .then(|| (format!("NCCL reads {name}={written} as {read}"), fix))
}

/// A number as its writer means it: decimal, unless it starts with `0x`.
fn as_meant(number: &str) -> Option<i64> {
    match number.to_lowercase().strip_prefix("0x") {
        Some(digits) => i64::from_str_radix(digits, 16).ok(),
        None => number.parse().ok(),
    }
}

/// The setting that `name` misses by one letter, or by its prefix.
fn slip_for(name: &str) -> Option<&'static str> {
    let mut known = NUMBERS.split_whitespace().chain(TEXTS.split_whitespace());
    match name.strip_prefix("NCCL_") {
        Some(short) => known.find(|known| strsim::osa_distance(short, known) == 1),
        None => known.find(|&known| known == name && known.contains('_')),
    }
}

fn flaw_in(value: &str) -> Option<&'static str> {
    let value = value.trim_end_matches('\r');
    // The number parser skips space, and stops at the first thing that is no digit.
    let number = value.split('#').next().unwrap_or_default().trim();
    if as_meant(number).is_some() {
        None
    } else if value.contains(['"', '\'']) {
        Some("the quotes")
    } else if value.contains(" #") || value.contains("\t#") {
        Some("the comment")
    } else {
        (value != value.trim()).then_some("the space")
    }
}
