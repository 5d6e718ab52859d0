//! Reads a spec, and refuses a bad one with its line, its cause and a suggestion.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use sumcast_catalogue::cuda;
use sumcast_console::text::{self, line_at, paste_damage};

use super::Spec;
use crate::check;

const VERSION: i64 = 1;
const MAX_LEN: u64 = 1 << 20;

pub fn load(path: &Path) -> Result<Spec> {
    let spec = text::read(path, MAX_LEN).map_err(anyhow::Error::from).and_then(|text| parse(&text));
    spec.with_context(|| format!("spec {}", path.display()))
}

pub fn parse(text: &str) -> Result<Spec> {
    // A later format's keys are no mistakes, so its version is judged before them.
    if let Ok(table) = text.parse::<toml::Table>()
        && let Some(version) = table.get("version").and_then(toml::Value::as_integer)
        && version != VERSION
    {
        bail!("its format version is {version}, and this node-setup reads version {VERSION}");
    }
    let spec: Spec = toml::from_str(text).map_err(|error| {
        let (line, source) = line_at(text, error.span().map_or(0, |span| span.start));
        anyhow!("line {line}: {}", explain(error.message().trim(), source))
    })?;
    ensure!(spec.version.is_some(), "line 1: it has no version; begin it with version = {VERSION}");
    validate(&spec)
        .map_err(|(span, cause)| anyhow!("line {}: {cause}", line_at(text, span.start).0))?;
    Ok(Spec { text: text.to_owned(), ..spec })
}

fn explain(message: &str, source: &str) -> String {
    // serde puts the unknown name, and then each known one, in backquotes.
    let mut names = message.split('`').skip(1).step_by(2);
    if message.starts_with("unknown ")
        && let Some(unknown) = names.next()
    {
        let known: Vec<_> = names.collect();
        let kind = if message.starts_with("unknown field") { "key" } else { "choice" };
        return match text::closest(unknown, known.iter().copied()) {
            Some(meant) => format!("unknown {kind} `{unknown}`; did you mean `{meant}`?"),
            None => format!("unknown {kind} `{unknown}`; use one of {}", known.join(", ")),
        };
    }
    if let Some(cause) = paste_damage(source) {
        return cause.into();
    }
    if message.contains("write ") || message.contains("needs quotes") {
        return message.into();
    }
    let message = message.replace("u8", "a number up to 255").replace("a sequence", "a [list]");
    format!("{message}; `node-setup init --profile h100` prints a spec to go by")
}

/// The rules that span more than one value.
fn validate(spec: &Spec) -> Result<(), (Range<usize>, String)> {
    let require = |holds: bool, span: Range<usize>, cause: &str| match holds {
        true => Ok(()),
        false => Err((span, cause.to_owned())),
    };
    if let Some(number) = &spec.packages.cuda {
        let version = &number.get_ref().0;
        let is_series = version.to_string().matches('.').count() == 1;
        let cause = "write CUDA 11, 12 or 13 with its minor version, such as \"12.9\"";
        require(is_series && cuda::lowest_driver(version).is_some(), number.span(), cause)?;
    }
    for name in &spec.gpu.architectures {
        let known = cuda::architectures().collect::<Vec<_>>();
        let cause = format!("unknown architecture {name}; use one of {}", known.join(", "));
        require(known.contains(&&**name.get_ref()), name.span(), &cause)?;
        if let Some(version) = spec.cuda() {
            cuda::check_architecture(name.get_ref(), version).map_err(|why| (name.span(), why))?;
        }
    }
    let nccl = spec.nccl.iter().flat_map(|nccl| &nccl.settings);
    for (name, value) in nccl.clone() {
        let (span, name) = (name.span(), &**name.get_ref());
        let upper = name.to_uppercase();
        require(name == upper, span.clone(), &format!("NCCL would ignore {name}; write {upper}"))?;
        require(name != "NCCL_IB_GID_INDEX", span.clone(), "write gid_index under [nccl] instead")?;
        if let Some((cause, fix)) = check::nccl_conf::misreading(name, &value.0) {
            return Err((span, format!("{cause}; {fix}")));
        }
    }
    for (name, _) in nccl.chain(spec.environment.iter().flat_map(|section| &section.variables)) {
        let cause = "every user could read this; use SUMCAST_TOKEN_FILE";
        require(&**name.get_ref() != "SUMCAST_TOKEN", name.span(), cause)?;
    }
    for name in spec.enroot.iter().flat_map(|enroot| enroot.settings.keys()) {
        let (span, name) = (name.span(), &**name.get_ref());
        let cause =
            format!("Enroot would ignore {name}; its names are in capitals and begin ENROOT_");
        require(check::enroot::is_read(name), span.clone(), &cause)?;
        let key = name.trim_start_matches("ENROOT_").to_lowercase();
        let is_folder = check::enroot::PER_USER.contains(&name);
        require(!is_folder, span, &format!("write {key} under [enroot] instead"))?;
    }
    if let Some(nss) = &spec.nss
        && let Some(file) = &nss.bind_password_file
    {
        require(nss.bind_dn.is_some(), file.span(), "a password needs a bind_dn; add one")?;
        let is_safe = nss.uri.starts_with("ldaps://") || nss.uses_start_tls() || nss.is_local();
        let span = nss.start_tls.as_ref().map_or(file.span(), |it| it.span());
        require(
            is_safe,
            span,
            "the password would cross the network in clear; drop start_tls, or use ldaps://",
        )?;
    }
    if let Some(section) = spec.sumcast.as_ref().and_then(|sumcast| sumcast.server.as_ref()) {
        let server = section.get_ref();
        let is_local = server.listen.is_none_or(|address| address.ip().is_loopback());
        let has_token = server.token_file.is_some();
        let cause = "a server that listens beyond loopback needs token_file, or no_auth = true";
        require(is_local || has_token || server.no_auth, section.span(), cause)?;
        require(!(has_token && server.no_auth), section.span(), "drop token_file or no_auth")?;
    }
    for id in &spec.check.skip {
        check::known_id(id.get_ref()).map_err(|cause| (id.span(), cause))?;
    }
    Ok(())
}
