//! The rules, by subject. docs/image-gen.md lists them.

mod arguments;
mod components;
mod cuda;
mod downloads;
mod image;
mod packages;
mod secrets;
pub mod trust;

use anyhow::Result;

use super::Found;
use super::dockerfile::Dockerfile;
use crate::component::Definition;

pub fn all(file: &Dockerfile, found: &mut Found) -> Result<()> {
    let definitions = Definition::all()?;
    for_script(file, true, found);
    arguments::check(file, found);
    downloads::check_hosts(file, &definitions, found);
    image::check_stages(file, found);
    image::check_stage_names(file, found);
    packages::check_pmix(file, found);
    image::check_copies(file, found);
    packages::check_verbs(file, found);
    components::check_pyxis(file, found);
    for index in 0..file.stages.len() {
        arguments::check_scope(file, index, found);
        cuda::check(file, index, found);
        packages::check_base(&file.lineage(index), found);
    }
    components::check(file, &definitions, found)
}

/// The rules that need to know nothing of the steps before and after.
pub fn for_script(file: &Dockerfile, is_shipped: bool, found: &mut Found) {
    for stage in &file.stages {
        trust::check(stage, found);
        downloads::check(stage, found);
        packages::check_manager(stage, found);
        image::check_portability(stage, found);
    }
    if is_shipped {
        image::check_settings(file, found);
        image::check_driver(file, found);
        secrets::check(file, found);
    }
}
