//! NCCL's variables, looked up as NCCL does: the environment first, then its configuration files.

#![forbid(unsafe_code)]

mod interfaces;
pub mod packed;
mod rdma;
mod usable;
pub mod watch;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use nix::unistd::{Uid, User};

pub use interfaces::{NoInterface, socket_interfaces};
pub use rdma::{choose_ports, is_rdma_disabled};
pub use usable::usable_interfaces;

/// Gives a variable's value by its name.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Repeats `NCCL_MIN_NCHANNELS` where that was raised for CollNet alone.
pub const ADDED_CHANNELS: &str = "NCCL_SUMCAST_CHANNELS";

/// Leaves it to the ranks to stand aside on RDMA. It holds the Gbit/s of a node's ports from which
/// the servers gain too little, or `none`.
pub const RDMA_LIMIT: &str = "NCCL_SUMCAST_RDMA_LIMIT";
/// Why `run` or a rank stands aside.
pub const NO_SERVERS_ON_RDMA: &str =
    "over RDMA only servers are sure to gain on NCCL, and none is listed";

/// The variables of this process and of `nccl.conf`. Any name may stand in those files.
#[derive(Clone, Default)]
pub struct Environment {
    /// From the files, and then from the [`packed`] variable.
    fallbacks: HashMap<String, String>,
}

impl Environment {
    /// Reads `NCCL_CONF_FILE`, or else `~/.nccl.conf`, and then `/etc/nccl.conf`.
    pub fn load() -> Self {
        let named = env::var_os("NCCL_CONF_FILE").filter(|path| !path.is_empty());
        // NCCL asks the password database, whatever HOME says.
        let in_home = || Some(User::from_uid(Uid::current()).ok()??.dir.join(".nccl.conf"));
        let users = named.map(PathBuf::from).or_else(in_home);
        let files = users.as_deref().into_iter().chain([Path::new("/etc/nccl.conf")]);
        let mut environment = Self::with_files(files);
        let mut packed = packed::unpack(&environment.get(packed::VARIABLE).unwrap_or_default());
        // A token that has arrived needs no file, which this host may lack.
        if environment.get("SUMCAST_TOKEN").is_some_and(|token| !token.is_empty()) {
            packed.remove("SUMCAST_TOKEN_FILE");
        }
        environment
            .fallbacks
            .retain(|name, _| !env::var(name).is_ok_and(|it| it == packed::REFERENCE));
        packed.extend(environment.fallbacks);
        environment.fallbacks = packed;
        environment
    }

    /// The first value of a name wins. A file that cannot be read counts as empty.
    pub fn with_files<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Self {
        let mut from_files = HashMap::new();
        for bytes in paths.into_iter().filter_map(|path| fs::read(path).ok()) {
            for (name, value) in assignments(&String::from_utf8_lossy(&bytes)) {
                from_files.entry(name.to_owned()).or_insert_with(|| value.to_owned());
            }
        }
        Self { fallbacks: from_files }
    }

    /// The value without the space around it: NCCL copies its files into the environment as they
    /// are, carriage returns included.
    pub fn get(&self, name: &str) -> Option<String> {
        match env::var_os(name).filter(|value| value != packed::REFERENCE) {
            Some(value) => Some(value.to_string_lossy().trim().to_owned()),
            None => self.fallbacks.get(name).cloned(),
        }
    }

    /// A number as NCCL reads one. See [`parse_integer`].
    pub fn integer(&self, name: &str) -> Option<i64> {
        integer(&|name| self.get(name), name)
    }
}

fn assignments(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let pairs = lines.filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('='));
    pairs.map(|(name, value)| (name.trim(), value.trim()))
}

/// The variable `name` as a number. See [`parse_integer`].
pub fn integer(lookup: Lookup<'_>, name: &str) -> Option<i64> {
    parse_integer(&lookup(name)?)
}

/// Reads the decimal, `0x` hexadecimal or `0` octal number at the start of `text`.
pub fn parse_integer(text: &str) -> Option<i64> {
    let text = text.trim();
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let end = digits.find(|c: char| !c.is_digit(radix)).unwrap_or(digits.len());
    let magnitude = i64::from_str_radix(&digits[..end], radix).ok()?;
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn environment(files: &[&str]) -> Environment {
        let directory = tempfile::tempdir().unwrap();
        let mut paths = vec![directory.path().join("absent")];
        for (index, text) in files.iter().enumerate() {
            paths.push(directory.path().join(index.to_string()));
            fs::write(&paths[index + 1], text).unwrap();
        }
        Environment::with_files(paths.iter().map(PathBuf::as_path))
    }

    #[test]
    fn the_environment_wins_and_then_the_first_assignment() {
        let environment =
            environment(&["T_A=1\nT_A=2\n#T_B=3\nCARGO_PKG_NAME=file\nnoise", "T_A=4\nT_B==eth0"]);
        assert_eq!(environment.get("T_A").unwrap(), "1");
        assert_eq!(environment.get("T_B").unwrap(), "=eth0");
        assert_eq!(environment.get("CARGO_PKG_NAME").unwrap(), env!("CARGO_PKG_NAME"));
        assert_eq!(environment.get("noise"), None);
    }

    #[test]
    fn a_bom_crlf_and_stray_spaces_change_nothing() {
        let environment = environment(&["\u{feff}T_A=eth0\r\n  # T_B=1\r\n T_B = 0x10 \r\n"]);
        assert_eq!(environment.get("T_A").unwrap(), "eth0");
        assert_eq!(environment.integer("T_B"), Some(16));
    }

    #[test]
    fn integers_read_back_in_every_base() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let number = random.i64(0..) >> random.u32(0..63);
            for text in [format!("{number}"), format!("{number:#x}"), format!("0{number:o} up")] {
                assert_eq!(parse_integer(&text), Some(number), "{text}");
                assert_eq!(parse_integer(&format!("-{text}")), Some(-number), "-{text}");
            }
        }
        for text in ["", "-", "many", "0x", "é", "99999999999999999999"] {
            assert_eq!(parse_integer(text), None, "{text}");
        }
    }
}
