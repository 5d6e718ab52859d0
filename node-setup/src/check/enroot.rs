//! Enroot's configuration, its hooks, and the namespaces that it needs.

use super::Context;
use super::verdict::{Findings, Verdict};
use crate::root::Root;
use crate::text;

const CONF: &str = "/etc/enroot/enroot.conf";
pub const PER_USER: [&str; 3] = ["ENROOT_RUNTIME_PATH", "ENROOT_CACHE_PATH", "ENROOT_DATA_PATH"];
const ABSENT: &str = "Enroot is not installed";

/// Whether Enroot takes `name` from its configuration.
pub fn is_read(name: &str) -> bool {
    let others =
        ["SSL_CERT_DIR", "SSL_CERT_FILE", "all_proxy", "no_proxy", "http_proxy", "https_proxy"];
    name.starts_with("ENROOT_") && name == name.to_uppercase() || others.contains(&name)
}

pub fn config(Context { node, .. }: &Context) -> Verdict {
    let root = &node.root;
    if !root.exists(CONF) {
        return Verdict::skip(format!("no {CONF}"));
    }
    let drop_ins =
        root.list(format!("{CONF}.d")).into_iter().filter(|name| name.ends_with(".conf"));
    let (mut findings, mut sets_runtime) = (Findings::default(), false);
    for file in [CONF.into()].into_iter().chain(drop_ins.map(|name| format!("{CONF}.d/{name}"))) {
        let Some(content) = root.read(&file) else {
            return Verdict::skip(format!("cannot read {file}"));
        };
        sets_runtime |= text::settings(&content).any(|line| line.starts_with(PER_USER[0]));
        judge_file(&file, &content, &mut findings);
    }
    if !sets_runtime && root.which("slurmd").is_some() {
        findings.warn(
            "ENROOT_RUNTIME_PATH is unset, and a Slurm job has no XDG_RUNTIME_DIR to fall back on",
            "add [enroot] to the spec",
        );
    }
    findings.or_pass("each user has folders of their own")
}

fn judge_file(file: &str, content: &str, findings: &mut Findings) {
    if content.contains('\0') {
        return findings.fail(format!("{file} is UTF-16, or no text"), "save it as UTF-8");
    }
    if content.contains('\r') {
        let fix = format!("run `sed -i 's/\\r$//' {file}`");
        findings.fail("lines end in CRLF, and Enroot keeps the CR in values", fix);
    }
    if content.starts_with('\u{feff}') {
        let fix = "save it as UTF-8 without one";
        findings.warn(format!("a byte order mark hides the first line of {file}"), fix);
    }
    if let Some(line) = text::settings(content.rsplit('\n').next().unwrap_or_default()).next() {
        findings.warn(format!("Enroot ignores {line:?}, which has no line end"), "add one");
    }
    let mut seen = Vec::new();
    for line in text::settings(content) {
        let (name, value) = line.split_once([' ', '\t', '=']).unwrap_or((line, ""));
        let value = value.trim_start_matches([' ', '\t', '=']);
        if ['"', '\''].iter().any(|&quote| value.matches(quote).count() % 2 == 1) {
            findings
                .fail(format!("{name} has an unclosed quote"), "close it: a shell reads this file");
        }
        if !is_read(name) {
            findings.warn(format!("Enroot ignores {name:?}"), "write ENROOT_NAME value");
        }
        if PER_USER.contains(&name) && !seen.contains(&name) && !value.contains(['$', '`', '~']) {
            let fix = "end the path with /user-$(id -u)";
            findings
                .fail(format!("{name} is {value} for all users, and the first will own it"), fix);
        }
        seen.push(name);
    }
}

pub fn hooks(Context { node, spec, .. }: &Context) -> Verdict {
    let root = &node.root;
    if !root.exists("/etc/enroot/hooks.d") {
        return Verdict::skip(ABSENT);
    }
    let is_active = |name: &str| root.is_executable(format!("/etc/enroot/hooks.d/{name}"));
    let mut findings = Findings::default();
    for name in root.list("/etc/enroot/hooks.d").iter().filter(|name| name.ends_with(".sh")) {
        if !is_active(name) {
            findings
                .warn(format!("the hook {name} cannot run"), "make it executable, or remove it");
        }
    }
    if is_active("98-nvidia.sh") && root.which("nvidia-container-cli").is_none() {
        let fix = "install the container toolkit: packages.container_toolkit = true";
        findings.fail("98-nvidia.sh needs nvidia-container-cli, which is missing", fix);
    }
    let is_chosen = spec.enroot.as_ref().is_some_and(|enroot| enroot.hooks.is_some());
    if root.which("slurmd").is_some() && !is_chosen && !is_active("50-slurm-pmi.sh") {
        let fix = "link 50-slurm-pmi.sh from /usr/share/enroot/hooks.d into /etc/enroot/hooks.d";
        findings.warn("MPI in a container cannot reach Slurm: its hook is not active", fix);
    }
    // Later versions of the hook read this variable, and call no scontrol.
    let hook = root.read("/etc/enroot/hooks.d/50-slurm-pmi.sh");
    if hook.is_some_and(|text| !text.contains("PMIX_SERVER_TMPDIR")) && !hooks_find_scontrol(root) {
        findings.warn(
            "50-slurm-pmi.sh needs scontrol on slurmd's PATH, or PMIx jobs cannot start a container",
            "link scontrol into /usr/local/bin",
        );
    }
    findings.or_pass("every hook can run")
}

fn hooks_find_scontrol(root: &Root) -> bool {
    const SERVICE_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
    let slurmd = root.processes("slurmd").into_iter().next();
    let variables =
        slurmd.and_then(|id| root.read(format!("/proc/{id}/environ"))).unwrap_or_default();
    let path = variables.split('\0').find_map(|it| it.strip_prefix("PATH="));
    path.unwrap_or(SERVICE_PATH).split(':').any(|it| root.is_executable(format!("{it}/scontrol")))
}

pub fn namespaces(Context { node, .. }: &Context) -> Verdict {
    let (root, mut findings) = (&node.root, Findings::default());
    if !root.exists("/etc/enroot") {
        return Verdict::skip(ABSENT);
    }
    let sysctl = |name: &str| root.value(format!("/proc/sys/{}", name.replace('.', "/")));
    for name in
        ["user.max_user_namespaces", "user.max_mnt_namespaces", "kernel.unprivileged_userns_clone"]
    {
        match sysctl(name).as_deref() {
            Some("0") => findings.fail(format!("{name} is 0"), "raise it under [system.sysctl]"),
            None if name.starts_with("user.") => findings.unseen(format!("cannot read {name}")),
            _ => {}
        }
    }
    if node.kernel().is_some_and(|release| release.contains(".el7")) {
        let given = root.read("/proc/cmdline").unwrap_or_default();
        for flag in ["namespace.unpriv_enable=1", "user_namespace.enable=1"] {
            if !given.split_whitespace().any(|word| word == flag) {
                let fix = "add it to the kernel's command line, and reboot";
                findings.fail(format!("this RHEL 7 kernel was booted without {flag}"), fix);
            }
        }
    }
    let is_restricted =
        sysctl("kernel.apparmor_restrict_unprivileged_userns").as_deref() == Some("1");
    if is_restricted && !has_apparmor_profile(root) {
        let fix = "give /usr/bin/enroot-nsenter a profile that allows userns, as `apply` does";
        findings.fail("AppArmor denies Enroot its user namespaces", fix);
    }
    findings.or_pass("users may make user and mount namespaces")
}

fn has_apparmor_profile(root: &Root) -> bool {
    root.list("/etc/apparmor.d").iter().any(|name| name.contains("enroot"))
}
