//! bolero passes a target whose corpus it cannot find, so a move or a new name would go unseen.

#![cfg(test)]

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

#[test]
fn every_fuzz_target_has_a_corpus_and_every_corpus_a_target() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let list = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let packages = list(root).chain(list(&root.join("lib")));
    let mut ahead = Vec::from_iter(packages.map(|package| package.join("src")));
    let (mut targets, mut corpora) = (BTreeSet::new(), BTreeSet::new());
    while let Some(path) = ahead.pop() {
        if path.ends_with("__fuzz__") {
            corpora.extend(list(&path).filter(|it| list(&it.join("corpus")).next().is_some()));
        } else if path.is_dir() {
            ahead.extend(list(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let source = fs::read_to_string(&path).unwrap();
            for call in source.split("bolero::check!(").skip(1) {
                let name = call.strip_prefix("name = \"").and_then(|rest| rest.split('"').next());
                let name = name.unwrap_or_else(|| panic!("a target in {path:?} has no name"));
                targets.insert(path.with_file_name("__fuzz__").join(name));
            }
        }
    }
    assert!(!targets.is_empty());
    assert_eq!(targets, corpora, "`cargo xtask fuzz TARGET --keep` makes a corpus");
}
