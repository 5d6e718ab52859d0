//! Fuzz targets: recipes as far as their rendering, lock files, and Dockerfiles. Nothing is run.

use std::fs;
use std::path::Path;

use clap::ValueEnum;

use crate::diagnostic::{File, Findings};
use crate::lint;
use crate::lock::Lock;
use crate::plan::{Plan, Unpinned};
use crate::recipe::Recipe;
use crate::render::{Format, render};

fn samples(folders: &[&str], extension: &str) -> Vec<Vec<u8>> {
    let list = |folder| fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    let mut paths = Vec::from_iter(folders.iter().flat_map(list).map(|it| it.unwrap().path()));
    paths.retain(|path| path.extension().is_some_and(|it| it == extension));
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

fn plan(input: &[u8], findings: &mut Findings) -> anyhow::Result<Option<Plan>> {
    let file = File::new("image.toml", String::from_utf8_lossy(input).into_owned());
    let recipe = Recipe::from_file(&file, findings)?;
    if findings.has_errors() {
        return Ok(None);
    }
    let plan = Plan::new(recipe, Unpinned::Warn, findings)?;
    Ok((!findings.has_errors()).then_some(plan))
}

/// Every refusal must point at a line, and whatever is rendered must read back as a Dockerfile.
#[test]
fn recipes() {
    let mut seeds = samples(&["../docker", "tests/recipes", "tests/builds"], "toml");
    // The others extend a recipe, or are refused on purpose.
    seeds.retain(|seed| matches!(plan(seed, &mut Findings::default()), Ok(Some(_))));
    assert!(seeds.len() >= 10, "only {} recipes render", seeds.len());
    let takes = |input: &[u8]| {
        let mut findings = Findings::default();
        let plan = plan(input, &mut findings);
        let plan = findings.absorb(plan).unwrap().flatten();
        assert!(plan.is_some() || findings.to_string().contains("image.toml"), "{findings}");
        let Some(plan) = plan else { return false };
        for &format in Format::value_variants() {
            let text = render(&plan, "image.toml", format);
            if matches!(format, Format::Docker) {
                lint::Dockerfile::parse(&File::new("Dockerfile", text), &Default::default())
                    .unwrap();
            }
        }
        true
    };
    for seed in seeds {
        assert!(takes(&seed));
        println!("seed: {seed:?}");
    }
    bolero::check!(name = "recipes").with_iterations(0).for_each(|input| _ = takes(input));
}

#[test]
fn lock_files() {
    let lock = Lock {
        sha256: [("https://example.com/a.tar.gz".into(), "0a".repeat(32))].into(),
        commits: [("https://example.com/a.git#v1".into(), "0b".repeat(20))].into(),
        wheels: [("3.12".into(), vec![format!("a==1 --hash=sha256:{}", "0c".repeat(32))])].into(),
        conda: [("b".into(), vec![format!("conda-forge/noarch/b.conda#{}", "0d".repeat(32))])]
            .into(),
    };
    let folder = tempfile::tempdir().unwrap();
    let recipe = folder.path().join("image.toml");
    let rewrite = |input: &[u8]| {
        fs::write(Lock::path(&recipe), input).unwrap();
        let mut lock = Lock::default();
        lock.read(&recipe).ok().map(|()| lock.to_text().unwrap())
    };
    let takes = |input: &[u8]| {
        let Some(written) = rewrite(input) else { return false };
        assert_eq!(rewrite(written.as_bytes()), Some(written));
        true
    };
    let seed = lock.to_text().unwrap().into_bytes();
    assert!(takes(&seed));
    println!("seed: {seed:?}");
    bolero::check!(name = "lock_files").with_iterations(0).for_each(|input| _ = takes(input));
}

#[test]
fn dockerfiles() {
    let takes = |input: &[u8]| {
        let file = File::new("Dockerfile", String::from_utf8_lossy(input).into_owned());
        for found in lint::dockerfile(&file, &Default::default()).unwrap() {
            assert!(found.to_string().contains("Dockerfile"));
        }
        lint::Dockerfile::parse(&file, &Default::default()).is_ok()
    };
    for seed in samples(&["../docker", "tests/lint"], "Dockerfile") {
        assert!(takes(&seed));
        println!("seed: {seed:?}");
    }
    bolero::check!(name = "dockerfiles").with_iterations(0).for_each(|input| _ = takes(input));
}
