//! A TOML plan. Its keys are the flags of `run`, and go through the same parser.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{CommandFactory, Parser};
use sumcast_console::command_line;
use sumcast_console::text::{self, line_at, paste_damage};
use toml::{Spanned, Value};

use super::Args;

const FORMAT_VERSION: &str = "1";
const LARGEST: u64 = 1 << 20;

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Flags {
    #[command(flatten)]
    args: Args,
}

pub fn read(path: &Path) -> Result<Args> {
    let text = text::read(path, LARGEST).map_err(Into::into);
    text.and_then(|text| parse(&text)).with_context(|| format!("the plan {}", path.display()))
}

fn parse(text: &str) -> Result<Args> {
    let entries: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|error| {
        let (number, line) = line_at(text, error.span().map_or(0, |span| span.start));
        let cause = paste_damage(line).unwrap_or(error.message().trim());
        let quoted: String = line.trim().chars().take(80).collect();
        anyhow!("line {number} is not TOML ({cause}): {quoted}")
    })?;
    ensure!(!entries.is_empty(), "it is empty");
    let (mut words, mut seen) = (Vec::new(), Vec::new());
    for (key, value) in &entries {
        let word = flag(key.get_ref(), value, &mut seen);
        words.extend(word.with_context(|| format!("line {}", line_at(text, key.span().start).0))?);
    }
    Ok(command_line::parse::<Flags>(words).map_err(|error| anyhow!(first_lines(&error)))?.args)
}

/// The command-line word for one entry, checked on its own so that an error has a line.
fn flag(key: &str, value: &Value, seen: &mut Vec<clap::Id>) -> Result<Option<String>> {
    let name = key.trim().to_lowercase().replace('_', "-");
    if matches!(name.as_str(), "version" | "format-version") {
        let is_known = value.to_string().trim_matches('"') == FORMAT_VERSION;
        ensure!(
            is_known,
            "{key} is {value}, and this p2p-bench reads plans of version {FORMAT_VERSION}"
        );
        return Ok(None);
    }
    let command = Flags::command();
    let arguments =
        || command.get_arguments().filter(|it| it.get_long().is_some_and(|long| long != "plan"));
    let is_named = |argument: &&clap::Arg| {
        argument.get_long() == Some(&name)
            || argument.get_all_aliases().is_some_and(|all| all.contains(&&*name))
    };
    let Some(argument) = arguments().find(is_named) else {
        ensure!(
            !value.is_table(),
            "a plan has no sections such as [{key}]: put its keys at the top"
        );
        match text::closest(&name, arguments().filter_map(clap::Arg::get_long)) {
            Some(near) => {
                bail!("there is no key {key:?}; did you mean {}?", near.replace('-', "_"))
            }
            None => {
                bail!("there is no key {key:?}; the keys are the flags in `p2p-bench run --help`")
            }
        }
    };
    ensure!(!seen.contains(argument.get_id()), "{key} is given twice");
    seen.push(argument.get_id().clone());

    if !argument.get_action().takes_values() {
        let is_set = value
            .as_bool()
            .with_context(|| format!("{key} must be true or false, without quotes"))?;
        return Ok(is_set.then(|| format!("--{name}")));
    }
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    ensure!(!items.is_empty(), "{key} is an empty list");
    let item = |item: &Value| match item {
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        _ => bail!("{key} must be text or a number, not {item}"),
    };
    let word =
        format!("--{name}={}", items.iter().map(item).collect::<Result<Vec<_>>>()?.join(","));
    command_line::parse::<Flags>([&word]).map_err(|error| anyhow!(first_lines(&error)))?;
    Ok(Some(word))
}

/// Without clap's advice on usage.
fn first_lines(error: &clap::Error) -> String {
    let text = error.to_string();
    let message = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    message.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(line: &str) -> Args {
        Flags::parse_from(line.split_whitespace()).args
    }

    const ALL: &str = "--backends tcp,cuda-ipc --sizes 8,4K --size-min 1 --size-max 9 --size-step-factor 3 \
        --batch-size 2 --op-type read --device cpu --direction both-ways --async-api --dry-run \
        --engine-dir e --format json --output-dir o --overwrite --iters 7 --warmup-iters 2 --repeats 3 \
        --duration 0.5 --window 4 --timeout 9s --transport rdma --interface lo --ib-hca ^a,b";

    #[test]
    fn every_flag_is_a_key_and_survives_the_merge() {
        let plan = r#"
            version = 1
            Backends = ["TCP", " cuda_ipc "]
            sizes = [8, "4K"]
            size_min = 1
            size-max = 9
            size_step_factor = 3
            num_blocks = 2
            op_type = "read"
            device = "cpu"
            direction = "both-ways"
            async_api = true
            dry_run = true
            engine_dir = "e"
            format = "json"
            output_dir = "o"
            overwrite = true
            iters = 7
            warmup_iters = 2
            repeats = 3
            duration = 0.5
            window = 4
            timeout = "9s"
            transport = "rdma"
            interface = "lo"
            ib_hca = "^a,b"
        "#;
        let merged = Args::default().over(parse(plan).unwrap());
        assert_eq!(format!("{merged:?}"), format!("{:?}", flags(ALL)));
        let shown = Flags::command()
            .get_arguments()
            .filter(|it| !it.is_hide_set() && !it.is_positional())
            .filter(|it| it.get_help_heading() != Some(crate::nccl_tests_flags::HEADING))
            .count();
        assert_eq!(shown, ALL.matches("--").count());
    }

    #[test]
    fn the_command_line_wins() {
        let merged = flags("--sizes 5 --iters 1").over(flags(ALL));
        assert_eq!((merged.sizes, merged.size_min, merged.method.iters), (vec![5], None, Some(1)));
        assert_eq!(merged.method.repeats, Some(3));
    }

    #[test]
    fn a_mistake_gets_its_line_and_cause() {
        for (plan, cause) in [
            ("iters = 1\nsises = [1]", "line 2: there is no key \"sises\"; did you mean sizes?"),
            ("\nsizes = [\"4X\"]", "line 2: invalid value '4X'"),
            ("sizes = [4K]", "line 1 is not TOML"),
            ("sizes = “4K”", "curly quote"),
            ("backends = \"gloo\"", "possible values: tcp"),
            ("version = 2", "reads plans of version 1"),
            ("[run]\niters = 1", "no sections"),
            ("batch_size = 1\nnum_blocks = 2", "given twice"),
            ("dry_run = \"no\"", "true or false"),
            ("sizes = []", "empty list"),
            ("plan = \"other.toml\"", "no key"),
            ("# nothing", "it is empty"),
        ] {
            let message = format!("{:#}", parse(plan).unwrap_err());
            assert!(message.contains(cause), "{plan}: {message}");
        }
    }
}
