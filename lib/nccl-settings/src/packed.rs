//! Sumcast's variables packed into one of NCCL's, for launchers that forward only `NCCL_*`.
//!
//! Such launchers paste values into shell commands and lists, so the value is URL-safe Base64.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

pub const VARIABLE: &str = "NCCL_SUMCAST_SETTINGS";
/// Stands for a variable's packed value, where a launcher would let a shell read the value itself.
pub const REFERENCE: &str = "@packed";

pub fn pack<'a>(variables: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let entries = variables.into_iter().map(|(name, value)| format!("{name}={value}\0"));
    URL_SAFE_NO_PAD.encode(String::from_iter(entries))
}

/// What is not a packed value holds nothing.
pub(super) fn unpack(packed: &str) -> HashMap<String, String> {
    let bytes = URL_SAFE_NO_PAD.decode(packed).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let pairs = text.split('\0').filter_map(|entry| entry.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_travels_as_plain_characters() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in 0..200 {
            let value = String::from_iter((0..len).map(|_| random.char('\u{1}'..'\u{100}')));
            let packed = pack([("A", value.clone()), ("B", "=".into())]);
            assert!(packed.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)));
            assert_eq!(unpack(&packed), [("A".into(), value), ("B".into(), "=".into())].into());
        }
        assert!(unpack("not packed!").is_empty());
    }
}
