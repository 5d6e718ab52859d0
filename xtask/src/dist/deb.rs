//! The package for Debian and Ubuntu.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::payload::{CONFIG, DOCS, PLUGIN, Payload, UNIT};
use super::tree::Tree;
use super::{SUMMARY, VERSION};
use crate::command::CommandExt;
use crate::workspace::Workspace;

const SCRIPTS: [(&str, &str); 3] = [
    ("postinst", include_str!("files/postinst.sh")),
    ("postrm", include_str!("files/postrm.sh")),
    ("prerm", include_str!("files/prerm.sh")),
];

pub fn maintainer(workspace: &Workspace, given: Option<&str>) -> Result<String> {
    let text = given.map_or_else(|| workspace.last_commit("%an <%ae>"), |text| Ok(text.into()));
    let text = text.context("the .deb needs a maintainer: pass --maintainer 'NAME <ADDRESS>'")?;
    let text = text.trim();
    let address = text.split_once(" <").and_then(|(_, rest)| rest.strip_suffix('>'));
    ensure!(
        address.is_some_and(|address| address.contains('@')) && !text.contains(char::is_control),
        "the maintainer {text:?} is not of the form 'NAME <ADDRESS>': pass --maintainer"
    );
    Ok(text.into())
}

/// Returns the file's name.
pub fn pack(payload: &Payload, maintainer: &str) -> Result<String> {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => bail!("there is no .deb for {other}"),
    };
    let tree = Tree { root: payload.scratch.join("deb") };
    add_files(&tree, payload, maintainer)?;

    let files = tree.files()?;
    let sizes = files.iter().map(|name| Ok(tree.root.join(name).metadata()?.len().div_ceil(1024)));
    let kibibytes = sizes.sum::<Result<u64>>()?;
    let mut md5sum = Command::new("md5sum");
    md5sum.args(files.iter().filter(|&name| name != CONFIG)).current_dir(&tree.root);
    tree.write("DEBIAN/md5sums", md5sum.read()?)?;
    tree.write("DEBIAN/conffiles", format!("/{CONFIG}\n"))?;
    tree.write("DEBIAN/triggers", "activate-noawait ldconfig\n")?;
    let control = format!(
        include_str!("files/control.in"),
        version = VERSION,
        architecture = architecture,
        maintainer = maintainer,
        kibibytes = kibibytes,
        glibc = payload.needs.glibc,
        libgcc = payload.needs.libgcc,
        summary = SUMMARY,
    );
    tree.write("DEBIAN/control", control)?;
    for (name, text) in SCRIPTS {
        tree.write_executable(&format!("DEBIAN/{name}"), text)?;
    }
    tree.seal(payload.time())?;

    let name = format!("sumcast_{VERSION}_{architecture}.deb");
    let mut dpkg = Command::new("dpkg-deb");
    // Ubuntu's default, zstd, is unknown to Debian 11.
    dpkg.args(["--root-owner-group", "-Zgzip", "-z6", "--build"]).arg(&tree.root);
    dpkg.arg(payload.scratch.join(&name)).env("SOURCE_DATE_EPOCH", payload.epoch.to_string());
    dpkg.read().map(|_| name)
}

/// The payload in the places that Debian's policy gives it.
fn add_files(tree: &Tree, payload: &Payload, maintainer: &str) -> Result<()> {
    let multiarch = format!("usr/lib/{}-linux-gnu/", std::env::consts::ARCH);
    for name in payload.tree.files()? {
        let file = payload.path(&name);
        match name.as_str() {
            CONFIG => tree.copy(CONFIG, &file),
            PLUGIN => tree.copy(&PLUGIN.replace("lib/", &multiarch), &file),
            UNIT => {
                let unit = fs::read_to_string(file)?.replace("/usr/local/", "/usr/");
                tree.write(&format!("usr/{UNIT}"), unit)
            }
            _ if name.ends_with("/LICENSE") => Ok(()),
            _ => {
                let place = name.replace("zsh/site-functions", "zsh/vendor-completions");
                tree.copy(&format!("usr/{place}"), &file)
            }
        }?;
    }
    let mut date = Command::new("date");
    let date = date.args(["--utc", "--rfc-email", &format!("--date=@{}", payload.epoch)]).read()?;
    let entry = format!("sumcast ({VERSION}) unstable; urgency=medium\n\n  * Release {VERSION}.");
    tree.write(&format!("usr/{DOCS}/changelog"), format!("{entry}\n\n -- {maintainer}  {date}"))?;
    tree.write(&format!("usr/{DOCS}/copyright"), include_str!("files/copyright"))?;
    tree.write("usr/share/lintian/overrides/sumcast", include_str!("files/lintian-overrides"))?;
    let mut gzip = Command::new("gzip");
    gzip.args([
        "-9",
        "--no-name",
        "--recursive",
        "usr/share/man",
        &format!("usr/{DOCS}/changelog"),
    ]);
    gzip.current_dir(&tree.root).read().map(drop)
}
