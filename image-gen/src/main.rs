//! Writes GPU and RDMA container images from a short recipe, and checks them before they build.
//!
//! `recipe` reads and validates, `plan` works out what the image holds from the definitions in
//! `component`, and `render` writes it down. `lint` judges hand-written Dockerfiles.

#![forbid(unsafe_code)]

mod advice;
mod base;
mod cli;
mod commands;
mod component;
mod diagnostic;
#[cfg(test)]
mod fuzz;
mod lint;
mod lock;
mod pattern;
mod plan;
mod recipe;
mod render;
mod secrets;
mod shell;

use std::process::ExitCode;

use sumcast_console::command_line;

fn main() -> ExitCode {
    let command = command_line::parse::<cli::Command>(std::env::args_os());
    command.unwrap_or_else(|message| message.exit()).run().unwrap_or_else(|error| {
        sumcast_console::log(&format!("error: {error:#}"));
        ExitCode::FAILURE
    })
}
