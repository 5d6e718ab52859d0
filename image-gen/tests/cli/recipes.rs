//! Recipes as files: `extends`, `--set`, and the ways in which people save and damage them.

use crate::support::{DEBIAN, Folder, assert_has, assert_lacks, mutate, recipes_in, render};

const EXAMPLE: &str = include_str!("../recipes/example.toml");

#[test]
fn a_recipe_changes_and_removes_what_it_extends() {
    let folder =
        Folder::with("extends = 'site/base.toml'\n[components]\nucx.args = ['--a']\netcd = false");
    folder.write("site/base.toml", format!("{DEBIAN}[components]\nucx = '1.19.1'\netcd = {{}}"));
    let text = folder.ok(&["render", "image.toml"]);
    assert_has(&text, &["ucx-1.19.1", "--a"]);
    assert_lacks(&text, &["etcd"]);

    folder.write("site/base.toml", format!("{DEBIAN}[components]\nucx = '9'"));
    assert_has(&folder.run(&["render", "image.toml"]).stderr, &["site/base.toml:3: error"]);
    folder.write("site/base.toml", "extends = '../image.toml'");
    assert_has(&folder.run(&["render", "image.toml"]).stderr, &["extends itself"]);
    folder.write("site/base.toml", "\nextends = 'none.toml'");
    assert_has(&folder.run(&["render", "image.toml"]).stderr, &["base.toml:2:", "site/none.toml"]);
}

#[test]
fn set_is_as_good_as_an_edit() {
    let folder = Folder::with(EXAMPLE);
    let settings = [
        "components.openmpi=4.1.8",
        "gpu-archs=[\"sm_80\"]",
        "components.ucx=false",
        "env.A=1.10 \"b\"",
    ];
    let args: Vec<_> = settings.iter().flat_map(|it| ["--set", it]).collect();
    let edited = EXAMPLE
        .replace("5.0.7", "4.1.8")
        .replace("\"sm_90\", \"sm_103\"", "'sm_80'")
        .replace("ucx = {}", "");
    let expected = render(&format!("{edited}[env]\nA = '1.10 \"b\"'"));
    assert_eq!(folder.ok(&[&["render", "image.toml"], &args[..]].concat()), expected);

    let stderr = |setting| folder.run(&["render", "image.toml", "--set", setting]).stderr;
    assert_has(&stderr("componets.ucx=1"), &["--set:1: error", "`components`?"]);
    assert_has(&stderr("base"), &["KEY=VALUE"]);
}

#[test]
fn how_it_was_saved_does_not_matter() {
    let windows = format!("\u{feff}{}", EXAMPLE.replace('\n', "  \r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.as_bytes(), &utf16] {
        let folder = Folder::new();
        folder.write("image.toml", bytes);
        assert_eq!(folder.ok(&["render", "image.toml"]), render(EXAMPLE));
    }
    let huge = Folder::with(&"#".repeat(2 << 20)).run(&["check", "image.toml"]);
    assert_has(&huge.stderr, &["image.toml", "limit of 1 MiB"]);
}

#[test]
fn the_output_replaces_only_what_image_gen_wrote() {
    let folder = Folder::with("extends = 'base.toml'");
    folder.write("base.toml", EXAMPLE);
    folder.write("Dockerfile", "FROM debian:13\n");
    for name in ["./image.toml", "base.toml", "Dockerfile"] {
        let before = folder.read(name);
        assert_eq!(folder.run(&["render", "image.toml", "-o", name]).code, Some(1));
        assert_eq!(folder.read(name), before);
    }
    folder.ok(&["render", "image.toml", "-o", "Dockerfile", "--force"]);
    folder.ok(&["render", "image.toml", "-o", "Dockerfile"]);
}

#[test]
fn the_shipped_recipes_need_no_unverified_download() {
    for recipe in recipes_in("docker") {
        Folder::new().ok(&["check", &recipe]);
    }
}

#[test]
fn every_recipe_here_renders_and_lint_has_nothing_to_say() {
    let folder = Folder::new();
    for recipe in
        ["docker", "image-gen/tests/recipes", "image-gen/tests/builds"].map(recipes_in).concat()
    {
        for format in ["apptainer", "bash", "docker"] {
            folder.ok(&["render", &recipe, "--allow-unpinned", "--format", format, "-o", "out"]);
        }
        assert_eq!(folder.ok(&["lint", "out"]), "", "{recipe}");
    }
}

#[test]
fn a_damaged_recipe_renders_or_is_pointed_at() {
    let (folder, mut random) = (Folder::new(), fastrand::Rng::with_seed(6));
    for round in 0..120 {
        let recipe = [EXAMPLE, include_str!("../recipes/rocky-arm64.toml")][round % 2];
        folder.write("image.toml", mutate(recipe, "019.-_\"'{}[]=,$ \né", &mut random));
        folder.findings(&["check", "image.toml"]);
    }
}
