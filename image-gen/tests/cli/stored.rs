//! What release 0.1.0 wrote, in tests/v1: its own recipes, one from `init`, and a lock file.

use std::fs;

use crate::support::{Folder, assert_has, recipes_in};

#[test]
fn old_recipes_are_rendered() {
    for recipe in recipes_in("image-gen/tests/v1") {
        assert_has(&Folder::new().ok(&["render", &recipe, "--allow-unpinned"]), &["\nFROM "]);
    }
}

#[test]
fn an_old_lock_file_pins_its_recipe() {
    let stem = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/v1/locked");
    let lock = fs::read_to_string(format!("{stem}.lock")).unwrap();
    let pins = Vec::from_iter(lock.lines().filter_map(|line| line.split('"').nth(3)));
    assert_eq!(pins.len(), 2);
    assert_has(&Folder::new().ok(&["render", &format!("{stem}.toml"), "--locked"]), &pins);
}
