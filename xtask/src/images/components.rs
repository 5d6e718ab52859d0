//! `cargo xtask components`: builds the recipes in image-gen/tests/builds, whose test stages check
//! the results. It takes over an hour, so it is no part of `cargo xtask test`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::engine::Engine;
use super::job::Job;
use super::{containers, host, name_of};
use crate::command::{CommandExt, find_program, is_root};
use crate::workspace::Workspace;
use crate::{interrupt, packages};

const FOLDER: &str = "image-gen/tests/builds";
/// In the recipes, these stand for the host's Debian mirror and for the server of stand-ins.
const DEBIAN: &str = "http://debian.invalid";
const SITE: &str = "http://127.0.0.1:1";
const NOBODY: &str = "65534";

#[derive(clap::Args)]
pub struct Options {
    /// The recipes in image-gen/tests/builds; all by default
    #[arg(value_name = "NAME")]
    names: Vec<String>,
}

struct Session {
    workspace: Workspace,
    image_gen: PathBuf,
    engine: Engine,
    folder: PathBuf,
    mirror: String,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(is_root(), "`xtask components` runs containers and chroots: run it as root");
    let workspace = Workspace::find()?;
    let recipes = super::recipes(&workspace.root.join(FOLDER), &options.names)?;
    packages::install(packages::CONTAINERS)?;
    // The layers stay here, so that a second run takes up where the first one ended.
    let folder = workspace.target.join("components");
    fs::create_dir_all(&folder)?;
    let session = Session {
        image_gen: super::image_gen(&workspace)?,
        engine: Engine::private(&folder),
        mirror: host::mirror().context("this machine's apt has no Debian mirror")?,
        workspace,
        folder,
    };
    interrupt::catch()?;
    let mut failures = 0;
    for recipe in &recipes {
        let (name, start) = (name_of(recipe), Instant::now());
        let log = session.folder.join(format!("{name}.log"));
        let outcome = session.build(recipe, &fs::File::create(&log)?);
        interrupt::check()?;
        let word = if outcome.is_ok() { "ok" } else { "FAILED" };
        println!("{name:<14} {word:<7} {:>5} s  {}", start.elapsed().as_secs(), log.display());
        if let Err(error) = outcome {
            eprintln!("{error:#}");
            failures += 1;
        }
    }
    ensure!(failures == 0, "{failures} of {} recipes failed", recipes.len());
    Ok(())
}

impl Session {
    fn build(&self, recipe: &Path, log: &fs::File) -> Result<()> {
        let name = name_of(recipe);
        let mut text = fs::read_to_string(recipe)?.replace(DEBIAN, &self.mirror);
        let site = text.contains(SITE).then(|| Site::start(self)).transpose()?;
        if let Some(site) = &site {
            text = text.replace(SITE, &site.url).replace(&"0".repeat(40), &site.fingerprint);
        }
        let copy = self.folder.join(format!("{name}.toml"));
        fs::write(&copy, text)?;
        let lock = recipe.with_extension("lock");
        if lock.exists() {
            fs::copy(lock, copy.with_extension("lock"))?;
        }
        let mut job = Job::new(&self.workspace, &self.image_gen, copy)?;
        job.allows_unpinned = site.is_some();
        job.use_host(&self.engine)?;
        let logged =
            |command: &mut Command| command.stdout(log.try_clone()?).stderr(log.try_clone()?).run();
        let tag = format!("localhost/sumcast-components:{name}");
        logged(&mut job.build(&self.engine, &tag)?)?;
        containers::has_no_trace_of_the_site(&self.engine, &tag)?;
        if name == "formats" {
            let base = host::debian_base(&self.engine, "bookworm")?;
            let mut bash = self.engine.container("host");
            for (outside, inside) in [(job.render("bash")?, "/script"), (job.context(), "/context")]
            {
                bash.arg(format!("--volume={}:{inside}:ro", outside.display()));
            }
            logged(bash.args([&base, "bash", "/script", "/context"]))?;
            self.apptainer(job, &base, logged)?;
        }
        Ok(())
    }

    /// As an ordinary user, and with no mount of the image, which needs FUSE.
    fn apptainer(
        &self,
        mut job: Job,
        base: &str,
        logged: impl Fn(&mut Command) -> Result<()>,
    ) -> Result<()> {
        let work = job.context();
        let apptainer = match find_program("apptainer") {
            Some(found) => found,
            None => {
                let prefix = work.with_file_name("conda");
                let mut create = Command::new("micromamba");
                create.args(["create", "-y", "-c", "conda-forge", "apptainer", "-p"]).arg(&prefix);
                logged(&mut create).context("install Apptainer, or micromamba")?;
                prefix.join("bin/apptainer")
            }
        };
        self.engine.save(base, &work.join("base.tar"))?;
        job.set("base=docker-archive:base.tar");
        job.set("distribution=debian12");
        let definition = job.render("apptainer")?;
        let mut path = apptainer.with_file_name("").into_os_string();
        path.push(":/usr/sbin:/usr/bin:/sbin:/bin");
        Command::new("chown").args(["-R", NOBODY]).arg(work.with_file_name("")).read()?;
        let as_user = || {
            let mut command = Command::new("setpriv");
            command.args(["--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"]).arg(&apptainer);
            command.current_dir(&work).env_clear().env("HOME", &work).env("PATH", &path);
            command
        };
        logged(as_user().args(["build", "image.sif"]).arg(definition))?;
        let greeting = as_user().args(["run", "--unsquash", "image.sif"]).read()?;
        ensure!(greeting.contains("it's $HOME {{ too }}"), "the image printed {greeting}");
        Ok(())
    }
}

/// Serves a signed repository, release packages and a git repository on loopback.
struct Site {
    server: Child,
    url: String,
    fingerprint: String,
    _folder: tempfile::TempDir,
}

impl Site {
    fn start(session: &Session) -> Result<Self> {
        packages::install(&["git", "gnupg", "python3"])?;
        let (root, folder) = (&session.workspace.root, tempfile::tempdir()?);
        let fingerprint =
            Command::new("sh").arg(root.join(FOLDER).join("site.sh")).arg(folder.path()).read()?;
        let mut server = Command::new("python3");
        server
            .arg(root.join("xtask/python/site_server.py"))
            .arg(folder.path())
            .arg(&session.mirror);
        let server = server.stdout(Stdio::piped()).spawn().context("cannot start python3")?;
        let mut site = Self {
            server,
            url: String::new(),
            fingerprint: fingerprint.trim().into(),
            _folder: folder,
        };
        let output = site.server.stdout.take().context("the server has no output")?;
        site.url = BufReader::new(output).lines().next().context("the server did not start")??;
        Ok(site)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}
