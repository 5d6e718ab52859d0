//! Files as people save them, and words as they mistype them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use sumcast_units::format_size;

/// Reads UTF-8 or UTF-16 with any line ends, and gives text with none but `\n`.
pub fn read(path: &Path, limit: u64) -> io::Result<String> {
    match decode(&read_bytes(path, limit)?) {
        (text, false) if !text.contains('\0') => Ok(text),
        _ => Err(refusal("its encoding is unknown; save it as UTF-8".into())),
    }
}

/// Like [`read`], for a log, whose stray bytes do not spoil its other lines.
pub fn read_lossy(path: &Path, limit: u64) -> io::Result<String> {
    Ok(decode(&read_bytes(path, limit)?).0)
}

fn read_bytes(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(refusal(format!("it is larger than the limit of {}", format_size(limit))));
    }
    Ok(bytes)
}

fn refusal(cause: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

/// The text, and whether any bytes had to be replaced.
fn decode(bytes: &[u8]) -> (String, bool) {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    (text.replace("\r\n", "\n").replace('\r', "\n"), is_damaged)
}

/// The number and the text of the line that holds the byte at `offset`. It reads all the text before
/// that, so call it for an error, and not for every key.
pub fn line_at(text: &str, offset: usize) -> (usize, &str) {
    let before = text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    (before + 1, text.lines().nth(before).unwrap_or_default())
}

/// What a word processor or a terminal put in a line is the likeliest cause of its syntax error,
/// and hard to see.
pub fn paste_damage(line: &str) -> Option<&'static str> {
    let cause = "the line has a non-breaking space, curly quote or colour code, so type it anew";
    line.contains(['\u{a0}', '\u{1b}', '‘', '’', '“', '”']).then_some(cause)
}

/// The candidate that `word` is most likely a slip for.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored =
        candidates.into_iter().map(|name| (strsim::jaro(&word, &name.to_lowercase()), name));
    let best = scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0));
    best.map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_and_line_ends_do_not_matter() {
        let saved: [&[u8]; 3] = [b"\xef\xbb\xbfa\r\n", b"\xff\xfea\0\r\0\n\0", b"\xfe\xff\0a\0\r"];
        for bytes in saved {
            assert_eq!(decode(bytes), ("a\n".into(), false));
        }
    }

    #[test]
    fn only_a_log_may_have_bytes_that_are_not_text() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for bytes in [&b"a\0\n\0"[..], b"a\xe9\n", b"\xff\xfea\0\n"] {
            std::fs::write(&file, bytes).unwrap();
            assert!(read(file.path(), 9).unwrap_err().to_string().contains("save it as UTF-8"));
            assert!(read_lossy(file.path(), 9).unwrap().starts_with('a'));
            assert!(read_lossy(file.path(), 2).unwrap_err().to_string().contains("limit of 2 B"));
        }
    }

    #[test]
    fn only_a_near_word_is_suggested() {
        assert_eq!(closest("OpenMIP", ["mpich", "openmpi"]), Some("openmpi"));
        assert_eq!(closest("python", ["mpich", "openmpi"]), None);
    }
}
