//! Pins for pip's and conda's packages, with stand-ins for the resolvers.

use std::process::Command;

use serde_json::json;

use crate::support::{CUDA_13, DEBIAN, Folder, SUM, assert_has, assert_lacks, recipes_in, stage};

const OTHER_SUM: &str = "fedcba9876543210fedcba9876543210fedcba9876543210fedcba9876543210";
const NGC: &str = "base = 'nvcr.io/nvidia/pytorch:25.10-py3'\n";

/// Its resolvers note what they were asked in the file `asked`.
fn with_resolvers(recipe: &str) -> Folder {
    let folder = Folder::with(recipe);
    let file = |sum| format!("{{ hashes = {{ sha256 = '{sum}' }} }}");
    let (wheel, source) = (file(SUM), file(OTHER_SUM));
    folder.write(
        "wheels",
        format!(
            "packages = [{{ name = 'a', version = '1.0', wheels = [{wheel}], sdist = {source} }},\n\
             {{ name = 'b', version = '2', sdist = {source} }}]"
        ),
    );
    let note = r#"echo "$@" >>asked; for it; do [ ! -f "$it" ] || cat "$it" >>asked; done"#;
    folder.program("uv", &format!("{note}; cat wheels"));
    let package = |file, sum| json!({ "subdir": "noarch", "fn": file, "sha256": sum });
    let packages = [package("z-1-0.conda", SUM), package("y-1-0.conda", OTHER_SUM)];
    folder.write("conda", json!({ "actions": { "LINK": packages } }).to_string());
    folder.program("micromamba", &format!("{note}; env | grep ^CONDA_OVER >>asked; cat conda"));
    folder
}

/// Refused at first, and rendered once it is locked.
#[track_caller]
fn locked(folder: &Folder) -> String {
    let refused = folder.run(&["render", "image.toml"]);
    assert_has(&refused.stderr, &["error[unpinned-package]", "image-gen lock"]);
    assert_eq!((refused.code, refused.stdout.as_str()), (Some(1), ""));
    let allowed = folder.run(&["render", "image.toml", "--allow-unpinned"]);
    assert_has(&allowed.stderr, &["warning[unpinned-package]"]);
    assert_eq!(allowed.code, Some(0));
    folder.ok(&["lock", "image.toml"]);
    assert_has(&folder.ok(&["lock", "image.toml"]), &["already"]);
    folder.ok(&["render", "image.toml"])
}

#[test]
fn pips_packages_are_pinned_by_hash_until_the_recipe_changes() {
    let folder = with_resolvers(&format!("{DEBIAN}components.python.pip = ['a >= 1']"));
    let text = locked(&folder);
    assert_has(&folder.read("asked"), &["--python-version 3.13", "x86_64-manylinux_2_40"]);
    let lines =
        [format!("'a==1.0 --hash=sha256:{SUM}'"), format!("'b==2 --hash=sha256:{OTHER_SUM}'")];
    assert_has(&text, &[&lines[0], &lines[1], "--no-deps --require-hashes"]);
    assert_lacks(&text, &["a>=1"]);
    for setting in ["arch=arm64", "components.python.pip=a"] {
        assert_eq!(folder.run(&["render", "image.toml", "--set", setting]).code, Some(1));
    }
    folder.write("image.lock", folder.read("image.lock").replace("b==2", "--index-url b"));
    assert_has(&folder.run(&["render", "image.toml"]).stderr, &["image.lock:", "NAME==VERSION"]);
}

#[test]
fn a_bases_python_keeps_its_packages_and_gets_only_verified_ones() {
    let folder = with_resolvers(&format!("{NGC}components.python.pip = 'accelerate'"));
    let text = locked(&folder);
    assert_has(&folder.read("asked"), &["--python-version 3.12", "torch; sys_platform"]);
    let offline = "--no-index --find-links \"$wheels\"";
    assert_has(&text, &["pip wheel -w \"$wheels\"", "--require-hashes", offline, "accelerate"]);

    let folder = with_resolvers(&format!("{NGC}components.python.pip = 'Torch>=2.11'"));
    locked(&folder);
    assert_lacks(&folder.read("asked"), &["sys_platform"]);
}

#[test]
fn a_base_with_another_python_than_the_lock_says_so() {
    let python = "components.python = { from = 'base', pip = 'a', release = '3.11.9' }";
    let folder = with_resolvers(&format!("{DEBIAN}{python}"));
    locked(&folder);
    let script = folder.ok(&["render", "image.toml", "--format", "bash"]);
    let check = &script[script.find("release=").unwrap()..script.find("wheels=").unwrap()];
    for (release, passes) in [("3.11", true), ("3.13", false)] {
        let script = format!("python3() {{ echo {release}; }}\n{check}");
        let output = Command::new("sh").args(["-ec", &script]).output().unwrap();
        assert_eq!(output.status.success(), passes);
        assert_eq!(String::from_utf8_lossy(&output.stderr).contains("release = 3.13"), !passes);
    }
}

#[test]
fn condas_packages_are_solved_for_the_image_and_keep_their_order() {
    let folder = with_resolvers(&format!("{CUDA_13}arch = 'arm64'\ncomponents.python.conda = 'z'"));
    let text = locked(&folder);
    let asked = ["linux-aarch64", "conda mamba pip python=3.13 z", "GLIBC=2.39", "CUDA=13.1"];
    assert_has(&folder.read("asked"), &asked);
    let files = [format!("noarch/z-1-0.conda#{SUM}"), format!("noarch/y-1-0.conda#{OTHER_SUM}")];
    let places = ["@EXPLICIT", &files[0], &files[1], "conda create"];
    assert!(places.map(|it| stage(&text, "python").find(it).expect(it)).is_sorted());

    folder.write("image.lock", folder.read("image.lock").replace(&format!("#{SUM}"), ""));
    assert_has(&folder.run(&["render", "image.toml"]).stderr, &["image.lock:", "FILE#SUM"]);
}

#[test]
fn what_cannot_be_pinned_is_refused_with_the_cause() {
    let folder = with_resolvers(&format!("{DEBIAN}components.python.conda = 'z'"));
    folder.write("conda", folder.read("conda").replace(SUM, ""));
    assert_has(&folder.run(&["lock", "image.toml"]).stderr, &["no SHA-256 for z-1-0.conda"]);
    let answer = json!({ "log_history": [{ "level": "error", "message": "z does not exist" }] });
    folder.program("micromamba", &format!("echo '{answer}'; exit 1"));
    assert_has(&folder.run(&["lock", "image.toml"]).stderr, &["conda's packages: z does not"]);
    assert!(!folder.path("image.lock").exists());

    for (python, remedy) in [
        ("{ conda = 'z', version = '4.8.3-4' }", "use Miniforge 25.3"),
        ("{ conda = 'python>=3.10', pip = 'a' }", "name Python's release"),
    ] {
        let folder = with_resolvers(&format!("{DEBIAN}components.python = {python}"));
        for command in ["lock", "render"] {
            let refused = folder.run(&[command, "image.toml"]);
            assert_has(&refused.stderr, &["[unpinned-package]", remedy]);
            assert_eq!(refused.code, Some(1));
        }
    }
}

#[test]
fn the_wheels_that_go_with_a_release_not_on_record_are_pinned_too() {
    let nixl = format!("components.nixl = {{ version = '1.9.0', sha256 = '{SUM}' }}");
    let folder = with_resolvers(&format!("{DEBIAN}{nixl}"));
    assert_every_pip_is_pinned(&locked(&folder));
    assert_has(&folder.read("asked"), &["--no-deps", "nixl==1.9.0"]);
}

#[test]
fn no_component_lets_pip_take_what_the_index_offers() {
    let folder = Folder::new();
    for recipe in recipes_in("docker") {
        assert_every_pip_is_pinned(&folder.ok(&["render", &recipe]));
    }
    let components = "[components]\nintel-mpi = {}\nmkl = {}\nmpi4py = '3.1.6'\nnvshmem = '3.4.5'\n\
                      nixl.from = 'source'";
    assert_every_pip_is_pinned(&locked(&with_resolvers(&format!("{CUDA_13}{components}"))));
}

#[track_caller]
fn assert_every_pip_is_pinned(dockerfile: &str) {
    for command in dockerfile.replace("\\\n", "").lines().flat_map(|line| line.split("&&")) {
        let has = |word: &str| command.contains(word);
        // Isolation would fetch a source's build requirements from the index.
        let is_isolated = (has(" .") || has("--no-binary")) && !has("--no-build-isolation");
        let is_pinned = has("--require-hashes") || has("--no-index") || has("--no-deps .");
        assert!(!has("pip install") && !has("pip wheel") || is_pinned && !is_isolated, "{command}");
    }
}
