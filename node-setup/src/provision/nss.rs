//! Users and groups from LDAP, through nsscache and libnss-cache.

use anyhow::{Context, Result, ensure};
use sumcast_catalogue::Family;
use sumcast_console::text;

use super::download::{self, Download, LIBNSS_CACHE, NSSCACHE};
use super::{Content, HEADER, Needs, Wants};
use crate::node::Node;
use crate::spec::{Nss, Spec, is_one_line};

const SERVICE: &str = "\
[Unit]
Description=Refresh the cache of LDAP users and groups
Wants=network-online.target
After=network-online.target

[Service]
Type=oneshot
ExecStart=/usr/bin/env nsscache update --full
";
/// The random delay keeps a fleet from asking the server all at once.
const TIMER: &str = "[Timer]\nOnBootSec=30s\nOnUnitActiveSec=15min\nRandomizedDelaySec=2min\n";

/// The index files that libnss-cache reads beside a map's cache.
pub fn indexes(map: &str) -> &'static [&'static str] {
    match map {
        "passwd" => &["ixname", "ixuid"],
        "group" => &["ixname", "ixgid"],
        "shadow" => &["ixname"],
        _ => &[],
    }
}

/// The packages to install, and the sources to build.
pub fn software(node: &Node, spec: &Spec, family: Family) -> (Vec<&'static str>, Vec<Download>) {
    let (mut packages, mut sources) = (Vec::new(), Vec::new());
    let Some(nss) = &spec.nss else { return (packages, sources) };
    let is_others =
        |name, is_there: bool| is_there && !node.root.exists(download::receipt_path(name));
    // Debian 12 has no nsscache.
    let is_packaged = node.root.distribution().is_some_and(|os| {
        os.id == "debian" && os.version.is_none_or(|version| version.major() >= 13)
    });
    match &nss.nsscache {
        None if is_packaged => packages.extend([NSSCACHE, "python3-ldap"]),
        None if is_others(NSSCACHE, node.root.which(NSSCACHE).is_some()) => {}
        release => sources.push(download::nsscache(&release.clone().unwrap_or_default())),
    }
    match &nss.libnss_cache {
        None if family == Family::Debian => packages.push(LIBNSS_CACHE),
        None if is_others(LIBNSS_CACHE, node.root.exists("/usr/lib64/libnss_cache.so.2")) => {}
        release => {
            sources.push(download::libnss_cache(&release.clone().unwrap_or_default(), family))
        }
    }
    (packages, sources)
}

pub fn add(node: &Node, spec: &Spec, wants: &mut Wants) -> Result<()> {
    let Some(nss) = &spec.nss else { return Ok(()) };
    let maps =
        [("passwd", true), ("group", true), ("shadow", nss.shadow), ("sshkey", nss.ssh_keys)];
    let maps: Vec<_> = maps.into_iter().filter_map(|(map, wanted)| wanted.then_some(map)).collect();
    let folder = nss.files_dir.as_deref().unwrap_or("/etc").trim_end_matches('/');
    if folder != "/etc" {
        wants.add(folder, Content::Folder { mode: 0o755 });
        for map in &maps {
            let suffixes = indexes(map).iter().map(|index| format!(".{index}"));
            for suffix in suffixes.chain([String::new()]) {
                let name = format!("{map}.cache{suffix}");
                wants.add(format!("/etc/{name}"), Content::Link(format!("{folder}/{name}")));
            }
        }
    }
    wants.add("/var/lib/nsscache", Content::Folder { mode: 0o755 });
    let mode = if nss.bind_password_file.is_some() { 0o600 } else { 0o644 };
    let conf = Content::Own { text: configuration(node, nss, &maps, folder)?, mode };
    wants.add("/etc/nsscache.conf", conf).then(Needs::Network, &["nsscache", "update", "--full"]);
    wants.own("/etc/systemd/system/nsscache-update.service", SERVICE);
    wants.unit("nsscache-update.timer", "timers.target", TIMER);
    wants.share("/etc/nsswitch.conf", move |text| {
        let databases = maps.iter().filter(|map| !indexes(map).is_empty());
        databases.fold(text.to_owned(), |text, map| with_cache(&text, map))
    });
    Ok(())
}

fn configuration(node: &Node, nss: &Nss, maps: &[&str], folder: &str) -> Result<String> {
    // nsscache expands %, and takes off one pair of quotes.
    let line = |key: &str, value: &str| format!("{key} = \"{}\"\n", value.replace('%', "%%"));
    let mut conf = format!(
        "{HEADER}[DEFAULT]\nsource = ldap\ncache = files\nmaps = {}\n\
         timestamp_dir = /var/lib/nsscache\nfiles_dir = {folder}\n\
         files_cache_filename_suffix = cache\nldap_uri = {}\nldap_scope = sub\n\
         ldap_filter = (objectclass=posixAccount)\n{}",
        maps.join(", "),
        nss.uri,
        line("ldap_base", &nss.user_base),
    );
    if nss.uses_start_tls() {
        conf += "ldap_tls_starttls = 1\nldap_tls_require_cert = demand\n";
    }
    conf.extend(nss.ca_file.iter().map(|file| line("ldap_tls_cacertfile", file)));
    conf.extend(nss.bind_dn.iter().map(|name| line("ldap_bind_dn", name)));
    if let Some(file) = &nss.bind_password_file {
        let password = text::read(&node.root.resolve(&**file.get_ref()), 4096);
        let password = password.with_context(|| format!("nss.bind_password_file {file}"))?;
        let password = password.trim();
        ensure!(!password.is_empty() && is_one_line(password), "{file} must hold one line");
        ensure!(
            password.replace('_', "").parse::<f64>().is_err(),
            "nsscache would read the password in {file} as a number; choose one with letters"
        );
        conf += &line("ldap_bind_password", password);
    }
    conf += "\n[group]\nldap_filter = (objectclass=posixGroup)\n";
    conf += &line("ldap_base", &nss.group_base);
    if nss.shadow {
        conf += "\n[shadow]\nldap_filter = (objectclass=shadowAccount)\n";
    }
    Ok(conf)
}

/// Adds the source `cache` after the local files, and after any `[action]` that belongs to them.
fn with_cache(nsswitch: &str, database: &str) -> String {
    let mut lines: Vec<String> = nsswitch.split_inclusive('\n').map(str::to_owned).collect();
    let is_its =
        |line: &&mut String| line.split_once(':').is_some_and(|(name, _)| name.trim() == database);
    let Some(line) = lines.iter_mut().find(is_its) else {
        let gap = if nsswitch.is_empty() || nsswitch.ends_with('\n') { "" } else { "\n" };
        return format!("{nsswitch}{gap}{database}: files cache\n");
    };
    let sources = line.split('#').next().unwrap_or_default().trim_end();
    if !sources.split([' ', '\t', ':']).any(|source| source == "cache") {
        let local = ["files", "compat"].iter().find_map(|name| {
            let end = sources.match_indices(name).map(|(at, _)| at + name.len());
            end.into_iter().find(|&end| sources[end..].starts_with([' ', '\t']))
        });
        let at =
            local.map_or(sources.len(), |end| match sources[end..].trim_start().starts_with('[') {
                true => sources[end..].find(']').map_or(sources.len(), |close| end + close + 1),
                false => end,
            });
        line.insert_str(at, " cache");
    }
    lines.concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cache_follows_the_local_files() {
        for (before, after) in [
            ("group:  files systemd # cache\n", "group:  files cache systemd # cache\n"),
            ("group: files\r\n", "group: files cache\r\n"),
            ("group: files [SUCCESS=merge] sss", "group: files [SUCCESS=merge] cache sss"),
            ("#group: files\nnetgroup: nis", "#group: files\nnetgroup: nis\ngroup: files cache\n"),
        ] {
            assert_eq!(with_cache(before, "group"), after);
            assert_eq!(with_cache(after, "group"), after);
        }
    }
}
