//! The token, and whether to encrypt.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use sumcast_fabric::{Access, Token};

use super::{Lookup, SWITCH, SettingsError, choice, read};

const MAX_LEN: usize = 4096;

pub fn from_lookup(lookup: Lookup<'_>) -> Result<Access, SettingsError> {
    let token = token_from_lookup(lookup)?;
    Ok(Access { token, encrypt: encrypt_from_lookup(lookup)?.unwrap_or(true) })
}

pub fn encrypt_from_lookup(lookup: Lookup<'_>) -> Result<Option<bool>, SettingsError> {
    read(lookup, "SUMCAST_ENCRYPT", parse_encrypt)
}

pub fn parse_encrypt(text: &str) -> Result<bool, SettingsError> {
    choice(SWITCH)(text.trim()).map_err(SettingsError)
}

/// Reads `SUMCAST_TOKEN` or `SUMCAST_TOKEN_FILE`. Both may be set if they agree.
pub fn token_from_lookup(lookup: Lookup<'_>) -> Result<Option<Token>, SettingsError> {
    let given = read(lookup, "SUMCAST_TOKEN", parse_token)?;
    let stored = read(lookup, "SUMCAST_TOKEN_FILE", |path| token_from_file(path.as_ref()))?;
    match (given, stored) {
        (Some(given), Some(stored)) if given != stored => Err(SettingsError(
            "SUMCAST_TOKEN and SUMCAST_TOKEN_FILE give different tokens: unset one".to_owned(),
        )),
        (given, stored) => Ok(given.or(stored)),
    }
}

/// Takes `text` without the byte order mark, spaces and line ends that editors add.
pub fn parse_token(text: &str) -> Result<Token, SettingsError> {
    let secret = text.trim_start_matches('\u{feff}').trim();
    let problem = if secret.is_empty() {
        "the token is empty".to_owned()
    } else if secret.len() > MAX_LEN {
        format!("the token is longer than {MAX_LEN} bytes")
    } else if secret.contains(char::is_control) {
        "the token must be one line of text".to_owned()
    } else {
        return Ok(Token::new(secret.as_bytes()));
    };
    Err(SettingsError(problem))
}

pub fn token_from_file(path: &Path) -> Result<Token, SettingsError> {
    let fail = |cause: &dyn fmt::Display| {
        SettingsError(format!("cannot use the token file {}: {cause}", path.display()))
    };
    let limit = 2 * MAX_LEN;
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit as u64).read_to_end(&mut bytes))
        .map_err(|cause| fail(&cause))?;
    if bytes.len() == limit {
        return Err(fail(&format_args!("the token is longer than {MAX_LEN} bytes")));
    }
    let text = str::from_utf8(&bytes).map_err(|_| fail(&"it is not UTF-8 text"))?;
    parse_token(text).map_err(|cause| fail(&cause))
}
