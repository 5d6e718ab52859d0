//! `SUMCAST_CACHE`: the memory for blocks that repeat in the net table.

use sumcast_fabric::channel::CacheSize;
use sumcast_units::parse_size;

use super::{Lookup, SettingsError, read};

/// The cache grows in steps of this.
const LEAST: u64 = 1 << 20;

pub fn from_lookup(lookup: Lookup<'_>) -> Result<Option<CacheSize>, SettingsError> {
    read(lookup, "SUMCAST_CACHE", |text| match (&*text.to_ascii_lowercase(), parse_size(text)) {
        ("auto", _) => Ok(CacheSize::Auto),
        ("off", _) | (_, Ok(0)) => Ok(CacheSize::Off),
        (_, Ok(bytes @ LEAST..)) => Ok(CacheSize::Bytes(bytes)),
        _ => Err(format!("{text:?} is not auto, off, or a size of at least 1M, such as 8G")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_a_word_or_a_size_with_its_unit() {
        let parse = |text: &str| from_lookup(&|_| Some(text.to_owned()));
        let sizes = [" Auto\r", "OFF", "0", "1.5 GiB"].map(|text| parse(text).unwrap().unwrap());
        let expected = [CacheSize::Auto, CacheSize::Off, CacheSize::Off, CacheSize::Bytes(3 << 29)];
        assert_eq!((sizes, parse(" ")), (expected, Ok(None)));
        for text in ["on", "8", "-1G", "99999999999T"] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.starts_with("SUMCAST_CACHE: ") && error.contains("8G"), "{error}");
        }
    }
}
