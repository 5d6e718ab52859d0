//! The Sumcast reduction server and its command line.

#![forbid(unsafe_code)]

mod access;
mod cli;
mod demo;
mod doctor;
mod env;
mod logging;
mod plan;
mod run;
mod serve;
mod status;

use std::process::ExitCode;

use sumcast_console::command_line::print_completions;

use cli::{Cli, Command};

fn main() -> ExitCode {
    let cli = Cli::from_process();
    let log = logging::start(cli.log_level(), matches!(cli.command, Command::Serve(_)));
    let result = match cli.command {
        Command::Serve(args) => serve::main(args),
        Command::Status(args) => status::main(&args),
        Command::Run(args) => run::main(&args),
        Command::WatchPlugin(args) => run::watcher::main(&args),
        Command::Env(args) => env::main(&args),
        Command::Doctor(args) => doctor::main(&args),
        Command::Plan(args) => plan::main(&args),
        Command::Demo(args) => demo::main(&args),
        Command::DemoWorker(args) => demo::worker::main(&args),
        Command::ManPages(pages) => pages.write::<Cli>().map_err(Into::into),
        Command::Completions { shell } => print_completions::<Cli>(shell).map_err(Into::into),
    };
    drop(log);
    let Err(error) = result else { return ExitCode::SUCCESS };
    sumcast_console::log(&format!("error: {error:#}"));
    error.downcast_ref().map_or(ExitCode::FAILURE, run::CannotExecute::exit_code)
}
