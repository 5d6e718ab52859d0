//! MPI-launched benchmarks of links, transfer engines and collectives.

mod allreduce;
mod backends;
mod backoff;
mod buffer;
mod chart;
mod cli;
mod compare;
mod engines;
mod flags;
mod gpu;
mod import;
mod launch;
mod list;
mod machine;
mod matrix;
mod memory;
mod nccl_tests_flags;
mod network;
mod output;
mod pair;
mod progress;
mod report;
mod results;
mod run;
mod session;
mod statistics;
mod transfer;
mod watchdog;
mod world;

use std::process::ExitCode;

use sumcast_console::command_line::print_completions;

use cli::{Cli, Command, Local};

fn main() -> ExitCode {
    let done = |()| ExitCode::SUCCESS;
    let outcome = match cli::parse() {
        Ok(Command::Job(job)) => launch::start(Ok(job)),
        Err(message) if world::is_launched() => launch::start(Err(message)),
        // Each host may need its own copy of an engine. Of the rest, once is enough.
        Ok(Command::Local(Local::Install(args))) => engines::install::run(&args).map(done),
        _ if world::launched_rank().is_some_and(|rank| rank > 0) => Ok(ExitCode::SUCCESS),
        Err(message) => message.exit(),
        Ok(Command::Local(Local::List(args))) => list::run(&args).map(done),
        Ok(Command::Local(Local::Report(args))) => report::run(&args).map(done),
        Ok(Command::Local(Local::Compare(args))) => compare::run(&args).map(done),
        Ok(Command::Local(Local::ManPages(pages))) => {
            pages.write::<Cli>().map(done).map_err(Into::into)
        }
        Ok(Command::Local(Local::Completions { shell })) => {
            print_completions::<Cli>(shell).map(done).map_err(Into::into)
        }
    };
    outcome.unwrap_or_else(|error| {
        sumcast_console::log(&format!("error: {error:#}"));
        ExitCode::FAILURE
    })
}
