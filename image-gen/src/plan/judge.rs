//! The rules for what a recipe adds by itself: variables, steps, flags and mirrors.

use sumcast_catalogue::{Family, Version};

use super::platform::Platform;
use super::select::Selected;
use crate::diagnostic::{Findings, Problem};
use crate::recipe::Node;
use crate::{advice, lint, secrets};

pub fn recipe(recipe: &Node, platform: &Platform, findings: &mut Findings) {
    for (name, node) in recipe.entries("env") {
        let key = if name == "PATH" { "path" } else { "library-path" };
        let problem = match name {
            "PATH" | "LD_LIBRARY_PATH" if name == "PATH" || node.text().contains('$') => {
                let message = format!("this would replace {name}, since values are plain text");
                Some(Problem::error("bad-value", message, format!("list the folders in `{key}`")))
            }
            "LD_LIBRARY_PATH" => advice::library_path(node.text()),
            _ => lint::assignment(name, node.text()).or(advice::variable(name, node.text())),
        };
        findings.extend(problem.map(|problem| node.place.report(problem)));
    }
    for (name, node) in recipe.entries("labels") {
        findings.extend(secrets::value(name, node.text()).map(|it| node.place.report(it)));
    }
    for (to, node) in recipe.entries("files") {
        findings.extend(
            secrets::file(node.text()).or(secrets::file(to)).map(|it| node.place.report(it)),
        );
    }
    for node in [recipe.items("entrypoint"), recipe.items("cmd")].concat() {
        findings.extend(secrets::text(node.text()).map(|it| node.place.report(it)));
    }
    for node in recipe.items("packages") {
        findings.extend(advice::package(node.text()).map(|it| node.place.report(it)));
    }
    for node in recipe.items("library-path") {
        findings.extend(advice::library_path(node.text()).map(|it| node.place.report(it)));
    }
    let program = if recipe.items("entrypoint").is_empty() { "cmd" } else { "entrypoint" };
    if let [node] = recipe.items(program)
        && node.text().contains(' ')
    {
        let message = "no shell splits this, so all of it would be the program's name";
        let words = serde_json::json!(node.text().split_whitespace().collect::<Vec<_>>());
        findings.add(node.place.error("bad-value", message, format!("write {program} = {words}")));
    }
    for node in recipe.items("expose") {
        let port = node.text().split('/').next().unwrap_or_default();
        findings.extend(port.parse::<u16>().err().map(|_| {
            node.place.error("bad-value", format!("{port} is no port"), "write at most 65535")
        }));
    }
    steps(recipe.items("run"), platform, true, findings);
    steps(recipe.items("test"), platform, false, findings);
    if let Some(mirrors) = recipe.get("mirrors") {
        self::mirrors(mirrors, platform, findings);
    }
    if platform.distribution.id == "ubi" && recipe.entries("components").next().is_some() {
        findings.add(recipe.place_of("base").report(Problem::warning(
            "ubi-packages",
            "UBI's own repositories lack most RDMA and -devel packages",
            "build on a subscribed RHEL host, which lends its repositories, or use Rocky Linux",
        )));
    }
}

pub fn component(
    selected: &Selected,
    toolkit: Option<&Version>,
    platform: &Platform,
    findings: &mut Findings,
) {
    let settings = &selected.request.settings;
    for node in settings.items("args") {
        findings.extend(advice::portability(node.text()).map(|problem| node.place.report(problem)));
    }
    steps(settings.items("steps"), platform, false, findings);
    if let (Some(toolkit), "gcc") = (toolkit, selected.name.as_str()) {
        let major = selected.version.as_deref().and_then(Version::of_package).map(|it| it.major());
        let problem = major.and_then(|major| advice::compiler(major, toolkit));
        findings.extend(problem.map(|problem| settings.place_of("version").report(problem)));
    }
}

/// An rdma-core from source is the one verbs stack that the package manager does not know of.
pub fn verbs_stack(selection: &[Selected], findings: &mut Findings) {
    let is_unpackaged = |it: &Selected| it.name == "rdma-core" && it.prefix != "/usr";
    let packaged = selection.iter().filter(|it| it.parts().any(|part| part.links_verbs));
    for selected in packaged.filter(|_| selection.iter().any(is_unpackaged)) {
        let message =
            format!("the packages of `{}` would bring a second verbs stack", selected.name);
        let remedy = "build it from source too, or take rdma-core as packages";
        findings.add(selected.request.settings.place_of("from").error(
            "verbs-stacks",
            message,
            remedy,
        ));
    }
}

/// Whoever names a compiler that no build uses wants it in the image.
pub fn idle_tools(selection: &[Selected], findings: &mut Findings) {
    for Selected { name, request, .. } in selection.iter().filter(|it| it.request.definition.tool) {
        let uses_it = |it: &Selected| it.tools.contains(name) || it.dependencies.contains(name);
        if !request.settings.is_set("develop") && !selection.iter().any(uses_it) {
            let message = format!("no build uses `{name}`, and the image will not have it");
            let problem = Problem::warning("no-effect", message, "give it develop = true");
            findings.add(request.settings.place.report(problem));
        }
    }
}

fn steps(nodes: &[Node], platform: &Platform, is_shipped: bool, findings: &mut Findings) {
    for node in nodes {
        let problems = lint::script(node.text(), &platform.distribution, is_shipped);
        findings.extend(problems.into_iter().map(|problem| node.place.report(problem)));
    }
}

fn mirrors(mirrors: &Node, platform: &Platform, findings: &mut Findings) {
    for key in ["apt", "apt-options"].into_iter().filter(|_| platform.family() != Family::Debian) {
        let node = mirrors.get(key);
        findings
            .extend(node.map(|it| it.place.error("no-effect", "this base has no apt", "drop it")));
    }
    for node in mirrors.items("apt-options") {
        let problem = match node.text().split_once('=') {
            Some((name, value)) => lint::assignment(name, value),
            None => {
                Some(Problem::error("bad-value", "this option has no value", "write NAME=VALUE"))
            }
        };
        findings.extend(problem.map(|problem| node.place.report(problem)));
    }
    if let Some(node) = mirrors.get("pip").filter(|node| !advice::is_protected(node.text())) {
        let remedy = "use https, with `ca-certificates` if the mirror has its own authority";
        findings.add(node.place.error(
            "tls-off",
            "nothing but TLS vouches for pip's packages",
            remedy,
        ));
    }
}
