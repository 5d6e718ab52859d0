//! Evaluates the conditions and templates of components. In commands, every value is quoted.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use minijinja::value::ValueKind;
use minijinja::{Environment, UndefinedBehavior, Value};
use sumcast_catalogue::{Arch, Family, Version, cuda, releases};

use crate::plan::{BUILD_ENV, BUILD_WHEELS, hashed, name_of};
use crate::shell;

pub type Variables = BTreeMap<String, Value>;

static TEXT: LazyLock<Environment> = LazyLock::new(|| environment(str::to_owned));
static SHELL: LazyLock<Environment> = LazyLock::new(|| environment(shell::quote));

pub struct Scope(Value);

impl Scope {
    pub fn new(variables: &Variables) -> Self {
        Self(Value::from(variables.clone()))
    }

    pub fn holds(&self, expression: &str) -> Result<bool> {
        let value = TEXT.compile_expression(expression).and_then(|it| it.eval(&self.0));
        Ok(value.map_err(|error| anyhow!("{error} in `{expression}`"))?.is_true())
    }

    pub fn text(&self, template: &str) -> Result<String> {
        self.render(&TEXT, template)
    }

    pub fn words(&self, template: &str) -> Result<Vec<String>> {
        Ok(self.text(template)?.split_whitespace().map(str::to_owned).collect())
    }

    pub fn commands(&self, template: &str) -> Result<Vec<String>> {
        let mut commands: Vec<String> = Vec::new();
        for line in self.render(&SHELL, template)?.lines().filter(|line| !line.trim().is_empty()) {
            match commands.last_mut().filter(|_| line.starts_with(' ')) {
                Some(command) => *command += &format!("\n{}", line.trim()),
                None => commands.push(line.trim().into()),
            }
        }
        Ok(commands)
    }

    fn render(&self, environment: &Environment, template: &str) -> Result<String> {
        if !template.contains('{') {
            return Ok(template.into());
        }
        environment
            .render_str(template, &self.0)
            .map_err(|error| anyhow!("{error} in `{template}`"))
    }
}

/// `gpu-archs` is `gpu_archs` in a template.
pub fn variable_name(key: &str) -> String {
    key.replace('-', "_")
}

fn environment(escape: fn(&str) -> String) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_formatter(move |out, _, value| {
        let text = match value.kind() {
            _ if value.is_safe() => value.to_string(),
            ValueKind::None => String::new(),
            ValueKind::Seq | ValueKind::Iterable => value
                .try_iter()?
                .map(|item| escape(&item.to_string()))
                .collect::<Vec<_>>()
                .join(" "),
            _ => escape(&value.to_string()),
        };
        Ok(out.write_str(&text)?)
    });

    // Each takes a version, or a component for its version. A missing one is neither old nor new.
    let compare = |value: &Value, other: &str| Some(version(value)?.cmp(&Version::parse(other)?));
    environment.add_test("since", move |it: &Value, other: &str| {
        compare(it, other).is_some_and(|order| order.is_ge())
    });
    environment.add_test("before", move |it: &Value, other: &str| {
        compare(it, other).is_some_and(|order| order.is_lt())
    });
    environment.add_filter("major", |it: &Value| version(it).map(|version| version.major()));
    environment.add_filter("minor", |it: &Value| version(it).map(|version| version.minor()));
    environment.add_filter("series", |it: &Value| {
        version(it).map(|version| format!("{}.{}", version.major(), version.minor()))
    });
    environment.add_filter("hex", |number: u32| format!("{number:02x}"));
    environment.add_filter("script", |text: &str| {
        Value::from_safe_string(shell::script(text).replace('\n', "\n "))
    });
    environment.add_test("giving", |args: Vec<String>, flag: &str| {
        args.iter().any(|arg| arg.split('=').next() == Some(flag))
    });

    environment.add_test("naming", |requirements: Vec<String>, names: Vec<String>| {
        requirements.iter().any(|it| names.contains(&name_of(it)))
    });
    environment.add_function("hashed_wheel", hashed_wheel);
    environment.add_global("build_env", Value::from_safe_string(BUILD_ENV.into()));
    environment.add_global("build_wheels", Value::from_safe_string(BUILD_WHEELS.into()));

    environment.add_test("known_cuda", |it: &Value| {
        version(it).is_some_and(|version| cuda::series().any(|known| known == version.series()))
    });
    environment.add_function("usable_gpus", usable_gpus);
    environment.add_filter("portable", |name: &str| cuda::portable(name).to_owned());
    environment.add_function("gencode", |names: Vec<String>, toolkit: &Value| {
        cuda::gencode(usable_gpus(names, toolkit).iter().map(String::as_str)).join(" ")
    });
    environment.add_function("highest_gcc", |it: &Value| cuda::highest_gcc(&version(it)?));
    environment.add_function("libnss_cache_source", |it: &str| releases::libnss_cache_source(it));
    environment.add_function("nsscache_source", |it: &str| releases::nsscache_source(it));
    environment.add_function("pyxis_source", |it: &str| releases::pyxis_source(it));
    environment.add_function("nccl_tests_source", |it: &str| releases::nccl_tests_source(it));
    environment.add_function("enroot_packages", enroot_packages);
    environment
}

fn version(value: &Value) -> Option<Version> {
    let is_component = value.kind() == ValueKind::Map;
    let value = if is_component { value.get_attr("version").ok()? } else { value.clone() };
    Version::of_package(value.as_str()?)
}

fn usable_gpus(mut names: Vec<String>, toolkit: &Value) -> Vec<String> {
    if names.is_empty() {
        names = ["sm_80", "sm_90", "sm_100", "sm_103"].map(String::from).into();
    }
    let toolkit = version(toolkit);
    names.retain(|name| {
        toolkit.as_ref().is_some_and(|it| cuda::check_architecture(name, it).is_ok())
    });
    names
}

fn processor(name: &str) -> Arch {
    if name == Arch::Arm64.kernel() { Arch::Arm64 } else { Arch::X86_64 }
}

fn hashed_wheel(name: &str, version: &str, arch: &str, given: Vec<String>) -> String {
    let recorded = releases::wheel_sums(name, version, processor(arch));
    hashed(&format!("{name}=={version}"), given.iter().map(String::as_str).chain(recorded))
}

fn enroot_packages(version: &str, hardened: bool, apt: bool, arch: &str) -> Vec<String> {
    let family = if apt { Family::Debian } else { Family::RedHat };
    let files = releases::enroot_packages(version, hardened, family, processor(arch));
    files.map(|file| format!("{}/{file}", releases::enroot_folder(version))).into()
}
