//! Flags and values that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::value_parser;

use crate::transfer::Method;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const MOST_ITERATIONS: u64 = 1_000_000;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Method")]
pub struct MethodFlags {
    /// Latency samples, and the least transfers in each bandwidth repeat [default: as many as fit --duration]
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u64).range(1..=MOST_ITERATIONS))]
    pub iters: Option<u64>,

    /// The least untimed transfers before those [default: a tenth of --duration's worth]
    #[arg(short = 'w', long, aliases = ["warmup", "warmup_iters"], value_name = "N", value_parser = value_parser!(u64).range(..=MOST_ITERATIONS))]
    pub warmup_iters: Option<u64>,

    /// How often each bandwidth is measured [default: 5]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1000))]
    pub repeats: Option<u64>,

    /// How long a point's bandwidth repeats take together; between hosts at least 100ms [default: 250ms]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub duration: Option<Duration>,

    /// The most transfers in flight [default: 16]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub window: Option<u16>,

    /// How far a phase may overrun the time that it should take [default: 60s]
    #[arg(short = 'T', long, value_name = "TIME", value_parser = time)]
    pub timeout: Option<Duration>,
}

impl MethodFlags {
    pub fn method(&self) -> Method {
        Method {
            iters: self.iters,
            warmup_iters: self.warmup_iters,
            repeats: self.repeats.unwrap_or(5),
            duration: self.duration.unwrap_or(Duration::from_millis(250)),
        }
    }

    pub fn window(&self) -> usize {
        self.window.unwrap_or(16).into()
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }
}

pub fn size(text: &str) -> Result<u64> {
    let size = sumcast_units::parse_size(text)?;
    ensure!(size > 0, "a size must be at least 1 byte");
    Ok(size)
}

pub fn time(text: &str) -> Result<Duration> {
    let time = sumcast_units::parse_duration(text)?;
    ensure!(!time.is_zero(), "a time must be more than 0");
    Ok(time)
}

/// Reads `10` or `10%` as 0.1.
pub fn percentage(text: &str) -> Result<f64> {
    let number = text.trim().trim_end_matches('%').trim_end().parse::<f64>().unwrap_or(f64::NAN);
    ensure!((0.0..100.0).contains(&number), "write a percentage below 100, such as 10%");
    ensure!(
        text.contains('%') || number == 0.0 || number >= 1.0,
        "that could be a share or a percentage: write {:.0}% or {number}%",
        100.0 * number
    );
    Ok(number / 100.0)
}

pub fn path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(expand_tilde)
}

/// No shell does so in a plan, or after an `=`.
pub fn expand_tilde(path: PathBuf) -> PathBuf {
    let in_home = path.strip_prefix("~").ok().zip(std::env::home_dir());
    in_home.map(|(rest, home)| home.join(rest)).unwrap_or(path)
}

/// Reads a name from a list, in any letter case and with spaces around it.
#[derive(Clone)]
pub struct Choice<T>(std::marker::PhantomData<T>);

pub fn choice<T>() -> Choice<T> {
    Choice(std::marker::PhantomData)
}

impl<T: clap::ValueEnum + Send + Sync + 'static> TypedValueParser for Choice<T> {
    type Value = T;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        value: &std::ffi::OsStr,
    ) -> Result<T, clap::Error> {
        let tidy = value.to_string_lossy().trim().to_lowercase().replace('_', "-");
        clap::builder::EnumValueParser::new().parse_ref(command, argument, tidy.as_ref())
    }

    fn possible_values(
        &self,
    ) -> Option<Box<dyn Iterator<Item = clap::builder::PossibleValue> + '_>> {
        Some(Box::new(T::value_variants().iter().filter_map(T::to_possible_value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_not_taken_for_a_percentage() {
        let read = ["80", " 80 % ", "0.5%", "0"].map(|text| percentage(text).unwrap());
        assert_eq!(read, [0.8, 0.8, 0.005, 0.0]);
        assert!(percentage("0.8").unwrap_err().to_string().ends_with("write 80% or 0.8%"));
    }
}
