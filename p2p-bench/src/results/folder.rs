//! The output folder. Each file is replaced whole, so that a run that is cut short leaves none broken.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{AccessFlags, access};

use super::{Results, pages, sheets};
use crate::backends::Kind;
use crate::world::World;
use crate::{chart, flags};

pub const RUN_FILE: &str = "p2p_run.json";
pub const METRICS_FILE: &str = "p2p_metrics.json";
const RESULTS_SHEET: &str = "p2p_results.csv";
const SUMMARY_SHEET: &str = "p2p_summary.csv";
const MARKDOWN: &str = "p2p_results.md";
const PAGE: &str = "p2p_report.html";
const PICTURE: &str = "p2p_comparison.png";
const FILES: [&str; 7] =
    [RUN_FILE, METRICS_FILE, RESULTS_SHEET, SUMMARY_SHEET, MARKDOWN, PAGE, PICTURE];
const LOGS: &str = "logs";
/// Saving that takes longer, as for a matrix of hundreds of ranks, is held to a tenth of the time.
const QUICK_SAVE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default, clap::Args)]
pub struct OutputFlags {
    /// Save CSV, JSON, Markdown, charts and logs here, on rank 0's host
    #[arg(long, value_name = "FOLDER", value_parser = flags::path())]
    pub output_dir: Option<PathBuf>,

    /// Replace the results that the folder holds
    #[arg(long)]
    pub overwrite: bool,
}

impl OutputFlags {
    /// Changes nothing.
    pub fn check(&self, world: &World) -> Result<()> {
        let Some(path) = self.output_dir.as_ref().filter(|_| world.is_root()) else {
            return Ok(());
        };
        check_writable(path)?;
        if !self.overwrite
            && let Some(file) = earlier_files(path).first()
        {
            return Err(taken(file));
        }
        Ok(())
    }

    /// Gives rank 0 the folder, if there is to be one.
    pub fn claim(&self, world: &World, results: &Results) -> Result<Option<Folder>> {
        let Some(path) = self.output_dir.as_ref().filter(|_| world.is_root()) else {
            return Ok(None);
        };
        let folder = Folder::open(path)?;
        if self.overwrite {
            for file in earlier_files(path) {
                fs::remove_file(&file)
                    .with_context(|| format!("cannot remove {}", file.display()))?;
            }
        }
        // Of two jobs that start at once, only one may have it.
        let claim = path.join(RUN_FILE);
        match File::create_new(&claim) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
                return Err(taken(&claim));
            }
            outcome => outcome.with_context(|| unwritable(path))?,
        };
        folder.save_figures(results)?;
        Ok(Some(folder))
    }
}

pub struct Folder {
    path: PathBuf,
    next_save: Cell<Instant>,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        check_writable(path)?;
        fs::create_dir_all(path).with_context(|| unwritable(path))?;
        Ok(Self { path: path.into(), next_save: Cell::new(Instant::now()) })
    }

    /// Fails if saving would replace a report of somebody else's, such as BenchP2P's.
    pub fn check_no_foreign_reports(path: &Path) -> Result<()> {
        match FILES.iter().map(|name| path.join(name)).find(|file| file.exists()) {
            Some(file) if !path.join(RUN_FILE).exists() => Err(taken(&file)),
            _ => Ok(()),
        }
    }

    /// All but the charts, which take too long to draw between two points.
    pub fn save_figures(&self, results: &Results) -> Result<()> {
        let start = Instant::now();
        if start >= self.next_save.get() {
            self.write_figures(results)?;
            if start.elapsed() > QUICK_SAVE {
                self.next_save.set(start + 10 * start.elapsed());
            }
        }
        Ok(())
    }

    pub fn save_all(&self, results: &Results) -> Result<()> {
        self.write_figures(results)?;
        let (drawings, picture) = chart::draw(results).context("cannot draw the charts")?;
        self.write(PAGE, pages::html(results, &drawings).as_bytes())?;
        self.write(PICTURE, &picture)
    }

    pub fn save_log(&self, backend: &str, rank: usize, text: &str) -> Result<()> {
        let folder = self.path.join(LOGS);
        let append = || {
            fs::create_dir_all(&folder)?;
            let path = folder.join(format!("{backend}_rank{rank}.log"));
            File::options().create(true).append(true).open(path)?.write_all(text.as_bytes())
        };
        append().with_context(|| unwritable(&folder))
    }

    /// The logs that are named as BenchP2P names them, each with its backend.
    pub fn logs(path: &Path) -> Vec<(String, PathBuf)> {
        let entries = fs::read_dir(path.join(LOGS)).into_iter().flatten().flatten();
        let named = entries.filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let (backend, rank) = name.strip_suffix(".log")?.rsplit_once("_rank")?;
            rank.parse::<usize>().ok().map(|_| (backend.to_owned(), entry.path()))
        });
        let mut logs: Vec<_> = named.collect();
        logs.sort();
        logs
    }

    /// A sentence for the end of a command's output.
    pub fn pointer(&self) -> String {
        format!("The reports are in {}; open {PAGE}.", self.path.display())
    }

    fn write_figures(&self, results: &Results) -> Result<()> {
        self.write(RUN_FILE, results.to_json()?.as_bytes())?;
        self.write(METRICS_FILE, (serde_json::to_string_pretty(&results.rows)? + "\n").as_bytes())?;
        self.write(RESULTS_SHEET, &sheets::results(&results.rows)?)?;
        self.write(SUMMARY_SHEET, &sheets::summary(&results.rows)?)?;
        self.write(MARKDOWN, pages::markdown(results).as_bytes())
    }

    fn write(&self, name: &str, contents: &[u8]) -> Result<()> {
        let (path, fresh) = (self.path.join(name), self.path.join(format!(".{name}.new")));
        let written = fs::write(&fresh, contents).and_then(|()| fs::rename(&fresh, &path));
        let written = written.inspect_err(|_| drop(fs::remove_file(&fresh)));
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}

fn earlier_files(path: &Path) -> Vec<PathBuf> {
    let reports = FILES.iter().map(|name| path.join(name)).filter(|file| file.exists());
    // A training job's logs may have names of the same shape.
    let is_backend = |name: &str| Kind::all().iter().any(|kind| kind.to_string() == name);
    let logs = Folder::logs(path).into_iter().filter(|(name, _)| is_backend(name));
    reports.chain(logs.map(|(_, log)| log)).collect()
}

fn check_writable(path: &Path) -> Result<()> {
    let absolute = std::path::absolute(path).with_context(|| unwritable(path))?;
    let Some(nearest) = absolute.ancestors().find(|folder| folder.exists()) else {
        bail!(unwritable(path));
    };
    ensure!(nearest.is_dir(), "{}: {} is not a folder", unwritable(path), nearest.display());
    access(nearest, AccessFlags::W_OK | AccessFlags::X_OK).with_context(|| unwritable(path))
}

fn unwritable(path: &Path) -> String {
    format!("cannot write to the output folder {}", path.display())
}

fn taken(file: &Path) -> anyhow::Error {
    anyhow::anyhow!(
        "{} holds earlier results: give another --output-dir, or --overwrite",
        file.display()
    )
}
