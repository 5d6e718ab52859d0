//! The TOML file of `serve --config`, whose keys are the command's flags.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use sumcast_allreduce::settings::access::parse_encrypt;
use sumcast_console::text::{self, line_at, paste_damage};
use sumcast_units::{parse_duration, parse_rate};
use toml::{Spanned, Value};

use super::options::{Options, parse_listen, parse_memory, parse_metrics, parse_threads};

const VERSION: i64 = 1;
const MAX_LEN: u64 = 1 << 20;
const KEYS: &str = "version, listen, threads, max_memory, link_rate, transport, token_file, \
                    no_auth, encrypt, metrics, trace and drain_timeout";

pub fn load(path: &Path) -> Result<Options> {
    let folder = path.parent().unwrap_or(Path::new(""));
    text::read(path, MAX_LEN)
        .map_err(Into::into)
        .and_then(|text| parse(&text, folder))
        .with_context(|| format!("config file {}", path.display()))
}

/// Errors never quote a line, which could be a misplaced token.
fn parse(text: &str, folder: &Path) -> Result<Options> {
    ensure!(!text.trim().is_empty(), "it is empty; write at least version = {VERSION}");
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|error| {
        let (number, line) = line_at(text, error.span().map_or(0, |span| span.start));
        let cause = paste_damage(line).unwrap_or(error.message().trim());
        anyhow!("line {number}: {cause}; a line looks like: max_memory = \"8GiB\"")
    })?;

    let mut entries: Vec<_> = table
        .iter()
        .map(|(key, value)| {
            (key.get_ref().to_lowercase().replace('-', "_"), key.span().start, value)
        })
        .collect();
    // A later format's version explains its unknown keys, so it is checked first.
    entries.sort_by_key(|(key, offset, _)| (key != "version", *offset));

    let line = |offset| line_at(text, offset).0;
    let mut options = Options::default();
    let mut seen = BTreeMap::new();
    for &(ref key, offset, value) in &entries {
        if let Some(first) = seen.insert(key, offset) {
            let (number, first) = (line(offset), line(first));
            bail!("line {number}: {key} is already set on line {first}; remove one");
        }
        set(&mut options, key, value, folder)
            .with_context(|| format!("line {}: {}", line(offset), key.escape_debug()))?;
    }
    ensure!(
        !(options.no_auth && options.token_file.is_some()),
        "it sets both no_auth and token_file; remove one"
    );
    Ok(options)
}

fn set(options: &mut Options, key: &str, value: &Value, folder: &Path) -> Result<()> {
    let text = || match value {
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        Value::Boolean(flag) => Ok(flag.to_string()),
        _ => Err(anyhow!("expected one value, found a TOML {}", value.type_str())),
    };
    let path = || -> Result<PathBuf> {
        let text = text()?;
        ensure!(!text.is_empty(), "the path is empty; name a file or remove the line");
        Ok(folder.join(text))
    };
    match key {
        "version" => {
            let found = text()?;
            ensure!(
                found == VERSION.to_string(),
                "this reduce-server reads format {VERSION}, not {found:?}; upgrade it, \
                 or write version = {VERSION}"
            );
        }
        "listen" => options.listen = Some(parse_listen(&text()?)?),
        "transport" => options.transport = Some(text()?.parse()?),
        "threads" => options.threads = Some(parse_threads(&text()?)?),
        "max_memory" => options.max_memory = Some(parse_memory(&text()?)?),
        "link_rate" => options.link_rate = Some(parse_rate(&text()?)?),
        "token_file" => options.token_file = Some(path()?),
        "no_auth" => {
            options.no_auth = text()?.to_lowercase().parse().ok().context("write true or false")?;
        }
        "encrypt" if value.is_bool() => options.encrypt = value.as_bool(),
        "encrypt" => options.encrypt = Some(parse_encrypt(&text()?)?),
        "metrics" => options.metrics = Some(parse_metrics(&text()?)?),
        "trace" => options.trace = Some(path()?),
        "drain_timeout" => options.drain_timeout = Some(parse_duration(&text()?)?),
        "token" => bail!("the token stays out of this file; use token_file or SUMCAST_TOKEN"),
        _ if value.is_table() => bail!("the file has no sections; put its keys at the top level"),
        _ => bail!("unknown key; the keys are {KEYS}"),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const ENTRIES: [(&str, &str); 6] = [
        ("encrypt", "\"off\""),
        ("version", "1"),
        ("listen", "\"127.0.0.1:7\""),
        ("max_memory", "'2GiB'"),
        ("token_file", "\"token\""),
        ("drain_timeout", "2.5"),
    ];

    #[test]
    fn a_file_full_of_keys_is_refused_at_the_first() {
        let keys = String::from_iter((0..100_000).rev().map(|number| format!("k{number}=1\n")));
        let error = format!("{:#}", parse(&keys, Path::new("")).unwrap_err());
        assert!(error.starts_with("line 1: k99999: unknown key"), "{error}");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn spelling_and_order_do_not_matter(
            entries in Just(ENTRIES.to_vec()).prop_shuffle(),
            (bom, shout, dashes) in any::<(bool, bool, bool)>(),
            space in "[ \t]{0,2}",
            newline in "\n|\r\n|\r| # note\n\n",
        ) {
            let mut text = String::from(if bom { "\u{feff}" } else { "" });
            for (key, value) in entries {
                let key = if shout { key.to_uppercase() } else { key.into() };
                let key = if dashes { key.replace('_', "-") } else { key };
                text += &format!("{space}{key}{space}={space}{value}{space}{newline}");
            }
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("server.toml");
            std::fs::write(&path, text).unwrap();
            let expected = Options {
                listen: "127.0.0.1:7".parse().ok(),
                max_memory: Some(2 << 30),
                token_file: Some(folder.path().join("token")),
                encrypt: Some(false),
                drain_timeout: Some(std::time::Duration::from_millis(2500)),
                ..Options::default()
            };
            prop_assert_eq!(load(&path).unwrap(), expected);
        }

        #[test]
        fn a_bad_line_is_named(before in 0..5usize, bad in "(threads|x|\\[é)[ =\"é]{0,4}") {
            let text = format!("{}{bad}", "# é\n".repeat(before));
            let error = format!("{:#}", parse(&text, Path::new("")).unwrap_err());
            prop_assert!(error.starts_with(&format!("line {}: ", before + 1)), "{}", error);
        }
    }
}
