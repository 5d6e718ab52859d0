//! `reduce-server status`: what servers are doing.

mod report;
mod text;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sumcast_allreduce::settings::access::encrypt_from_lookup;
use sumcast_allreduce::{Access, ServerName, parse_servers};
use sumcast_console::Format;
use sumcast_console::command_line::parse_timeout;
use sumcast_nccl_settings::Environment;

use crate::access;
use report::{Report, Server};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  reduce-server status red1,red2 --token-file /shared/token")]
pub struct Args {
    /// One or more servers: `host[:port],...` [default: SUMCAST_SERVERS, or 127.0.0.1]
    #[arg(value_name = "ADDR")]
    servers: Vec<String>,

    /// The same, as `run` takes them
    #[arg(long = "servers", value_name = "LIST")]
    listed: Vec<String>,

    /// File that holds the shared secret [default: SUMCAST_TOKEN or SUMCAST_TOKEN_FILE]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// How long to wait for an answer
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_timeout)]
    timeout: Duration,

    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn main(args: &Args) -> Result<()> {
    let names = match [&args.listed[..], &args.servers].concat().as_slice() {
        [] => default_servers()?,
        given => parse_servers(&given.join(","))?,
    };
    ensure!(!names.is_empty(), "no server to ask; give one as host[:port]");
    let access = Access {
        token: access::token(args.token_file.as_deref())?,
        encrypt: encrypt_from_lookup(&access::variable)?.unwrap_or(true),
    };

    let mut report = Report::default();
    for answer in access::query_all(&names, &access, args.timeout) {
        match answer {
            Ok((address, status)) => report.servers.push(Server::new(address, status)),
            Err(problem) => report.errors.push(problem),
        }
    }
    args.format.print(&report)?;
    match report.errors.as_slice() {
        [] => Ok(()),
        errors => bail!(
            "{}\nCheck that `reduce-server serve` listens there, with the same token",
            errors.join("\n")
        ),
    }
}

/// Those that a job started from here would use, or else this host's own.
fn default_servers() -> Result<Vec<ServerName>> {
    let environment = Environment::load();
    for name in ["SUMCAST_SERVERS", "OPTCAST_REDUCTION_SERVERS"] {
        if let Some(list) = environment.get(name).filter(|list| !list.is_empty()) {
            return parse_servers(&list).context(name);
        }
    }
    Ok(parse_servers("127.0.0.1")?)
}
