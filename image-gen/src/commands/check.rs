//! `image-gen check`.

use std::fmt;
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use sumcast_catalogue::cuda;
use sumcast_console::{Format, table};

use super::{PinArgs, RecipeArgs};
use crate::diagnostic::Findings;
use crate::plan::{Plan, Source, Unit};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  image-gen check mpi.toml --locked")]
pub struct Args {
    #[command(flatten)]
    input: RecipeArgs,

    #[command(flatten)]
    pins: PinArgs,

    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Serialize)]
struct Report<'a> {
    findings: &'a Findings,
    /// Null if there are errors.
    image: Option<Image<'a>>,
}

#[derive(Serialize)]
struct Image<'a> {
    build_base: &'a str,
    runtime_base: &'a str,
    distribution: String,
    codename: &'a str,
    platform: String,
    lowest_driver: Option<String>,
    run_flags: Vec<String>,
    components: &'a [Unit],
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let (plan, findings) = args.input.plan(args.pins.unpinned())?;
    args.format.print(&Report { findings: &findings, image: plan.as_ref().map(Image::of) })?;
    Ok(super::exit_code(&findings))
}

impl<'a> Image<'a> {
    fn of(plan: &'a Plan) -> Self {
        Self {
            build_base: &plan.build_image,
            runtime_base: &plan.runtime_image,
            distribution: crate::base::label(&plan.platform.distribution),
            codename: plan.platform.support.codename,
            platform: format!("linux/{}", plan.platform.arch.debian()),
            lowest_driver: plan
                .cuda
                .as_ref()
                .and_then(cuda::lowest_driver)
                .map(|it| it.to_string()),
            run_flags: plan.run_flags(),
            components: &plan.units,
        }
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.findings)?;
        let Some(image) = &self.image else { return Ok(()) };
        writeln!(f, "Built on {}, for {}", image.build_base, image.platform)?;
        writeln!(f, "Runs on {}", image.runtime_base)?;
        if !image.components.is_empty() {
            let headings = ["COMPONENT", "VERSION", "DOWNLOAD", "KEPT", "NEEDED BY"];
            writeln!(f, "\n{}", table(&headings, image.components.iter().map(row)))?;
        }
        if let Some(driver) = &image.lowest_driver {
            writeln!(f, "Hosts need NVIDIA's driver {driver} or later.")?;
        }
        let flags: String = image.run_flags.iter().map(|flag| format!(" {flag}")).collect();
        writeln!(f, "docker run{flags} IMAGE")
    }
}

fn row(unit: &Unit) -> Vec<String> {
    let download = match unit.sources.iter().all(Source::is_pinned) {
        _ if unit.sources.is_empty() => "-",
        true => "pinned",
        false => "NOT PINNED",
    };
    let kept = match (unit.in_image, unit.usage.is_tool && !unit.usage.keeps_tools) {
        (true, false) => "yes",
        _ => "build only",
    };
    let version = unit.version.as_deref().unwrap_or("-");
    [&unit.name, version, download, kept, &unit.needed_by.join(", ")].map(str::to_owned).into()
}
