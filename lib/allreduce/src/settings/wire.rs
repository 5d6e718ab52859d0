//! `SUMCAST_WIRE`: whether sums are rounded on their way.

use std::fmt;
use std::str::FromStr;

use sumcast_kernels::Mantissa;

use super::{Lookup, SettingsError, choice, read};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wire {
    #[default]
    Exact,
    /// Large f32 and bf16 sums keep this many mantissa bits.
    Narrow(Mantissa),
}

impl Wire {
    pub const BF16: Self = Self::Narrow(Mantissa::BF16);

    pub fn from_lookup(lookup: Lookup<'_>) -> Result<Option<Self>, SettingsError> {
        read(lookup, "SUMCAST_WIRE", str::parse)
    }

    pub fn mantissa(self) -> Option<Mantissa> {
        match self {
            Self::Exact => None,
            Self::Narrow(mantissa) => Some(mantissa),
        }
    }

    fn name(self) -> &'static str {
        self.mantissa().map_or("exact", Mantissa::name)
    }
}

impl FromStr for Wire {
    type Err = SettingsError;

    fn from_str(text: &str) -> Result<Self, SettingsError> {
        let wires =
            [Self::Exact].into_iter().chain(Mantissa::ALL.into_iter().rev().map(Self::Narrow));
        choice(&Vec::from_iter(wires.map(|wire| (wire.name(), wire))))(text).map_err(SettingsError)
    }
}

impl fmt::Display for Wire {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
