//! What becomes of downloads and packages that nothing pins.

use super::conda::Environment;
use super::pip::Requirements;
use super::source::Source;
use crate::advice;
use crate::diagnostic::{Findings, Place, Problem};
use crate::lock::Lock;

pub const UNPINNED_PACKAGE: &str = "unpinned-package";
const RUN_LOCK: &str = "run `image-gen lock` on the recipe";

#[derive(Clone, Copy, PartialEq)]
pub enum Unpinned {
    /// It is about to get a pin.
    Accept,
    /// Unless not even TLS vouches for it.
    Warn,
    Refuse,
}

impl Unpinned {
    pub(super) fn judge(self, source: &Source) -> Option<Problem> {
        let key = if matches!(source, Source::Git { .. }) { "commit" } else { "sha256" };
        let new = match self {
            Self::Accept => return None,
            Self::Warn if advice::is_protected(&source.address()) => Problem::warning,
            _ => Problem::error,
        };
        let message = format!("no {key} is on record for {}", source.address());
        Some(new("unpinned-download", message, format!("{RUN_LOCK}, or give `{key}`")))
    }
}

/// The packages that `image-gen lock` has yet to resolve.
#[derive(Default)]
pub struct Unlocked {
    pub wheels: Vec<Requirements>,
    pub conda: Option<Environment>,
}

/// Looks packages up in the lock file, and reports those that it lacks.
pub struct Pins<'a> {
    pub lock: &'a Lock,
    pub unpinned: Unpinned,
    pub findings: &'a mut Findings,
    pub unlocked: Unlocked,
}

impl<'a> Pins<'a> {
    pub fn wheels(&mut self, wanted: &Requirements, place: &Place) -> Option<&'a [String]> {
        if let Some(lines) = self.lock.wheels.get(&wanted.key()) {
            return Some(lines);
        }
        let names = Vec::from_iter(wanted.packages.iter().map(String::as_str)).join(", ");
        let message = format!("no hashes pin all that pip installs for {names}");
        if wanted.python.is_empty() {
            let remedy = "name Python's release, as in conda = [\"python=3.12\"], and lock it";
            self.report(message, remedy, place);
        } else {
            self.unlocked.wheels.push(wanted.clone());
            self.report(message, RUN_LOCK, place);
        }
        None
    }

    pub fn conda(&mut self, wanted: &Environment, place: &Place) -> Option<&'a [String]> {
        if let Some(lines) = self.lock.conda.get(&wanted.key()) {
            return Some(lines);
        }
        self.unlocked.conda = Some(wanted.clone());
        self.report("no checksums pin conda's packages".into(), RUN_LOCK, place);
        None
    }

    /// `lock` hears only of what it cannot pin.
    pub fn report(&mut self, message: String, remedy: &str, place: &Place) {
        let new = match self.unpinned {
            Unpinned::Accept if remedy == RUN_LOCK => return,
            Unpinned::Accept | Unpinned::Warn => Problem::warning,
            Unpinned::Refuse => Problem::error,
        };
        self.findings.add(place.report(new(UNPINNED_PACKAGE, message, remedy)));
    }
}
