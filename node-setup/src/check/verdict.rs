//! What one check comes to.

use std::fmt;

use serde::{Deserialize, Serialize};

/// From the least to the most that it weighs in a summary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Skip,
    Pass,
    Warn,
    Fail,
}

impl Status {
    pub const ALL: [Self; 4] = [Self::Pass, Self::Warn, Self::Fail, Self::Skip];

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Skip | Self::Pass => 0,
            Self::Warn => 1,
            Self::Fail => 2,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Skip => "skip",
            Self::Pass => "pass",
            Self::Warn => "warn",
            Self::Fail => "fail",
        })
    }
}

pub struct Verdict {
    pub status: Status,
    pub detail: String,
    pub fix: String,
}

impl Verdict {
    pub fn skip(why: impl Into<String>) -> Self {
        Self { status: Status::Skip, detail: why.into(), fix: String::new() }
    }

    pub fn pass(evidence: impl Into<String>) -> Self {
        Self { status: Status::Pass, detail: evidence.into(), fix: String::new() }
    }

    pub fn warn(evidence: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Status::Warn, detail: evidence.into(), fix: fix.into() }
    }

    pub fn fail(evidence: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Status::Fail, detail: evidence.into(), fix: fix.into() }
    }
}

/// What a check found in several places. A fault outweighs a blind spot, and that a pass.
#[derive(Default)]
pub struct Findings(Vec<Verdict>);

impl Findings {
    pub fn unseen(&mut self, why: impl Into<String>) {
        self.0.push(Verdict::skip(why));
    }

    pub fn warn(&mut self, evidence: impl Into<String>, fix: impl Into<String>) {
        self.0.push(Verdict::warn(evidence, fix));
    }

    pub fn fail(&mut self, evidence: impl Into<String>, fix: impl Into<String>) {
        self.0.push(Verdict::fail(evidence, fix));
    }

    pub fn or_pass(self, evidence: impl Into<String>) -> Verdict {
        let Some(status) = self.0.iter().map(|found| found.status).max() else {
            return Verdict::pass(evidence);
        };
        let mut found = self.0;
        found.retain(|found| found.status != Status::Skip || status == Status::Skip);
        found.sort_by_key(|found| std::cmp::Reverse(found.status));
        let detail = distinct(found.iter().map(|found| &*found.detail));
        Verdict { status, detail, fix: distinct(found.iter().map(|found| &*found.fix)) }
    }
}

impl FromIterator<Verdict> for Findings {
    fn from_iter<I: IntoIterator<Item = Verdict>>(verdicts: I) -> Self {
        Self(Vec::from_iter(verdicts))
    }
}

fn distinct<'a>(texts: impl Iterator<Item = &'a str>) -> String {
    const SHOWN: usize = 16;
    let mut seen = std::collections::HashSet::new();
    let all: Vec<_> = texts.filter(|text| !text.is_empty() && seen.insert(*text)).collect();
    match all.split_at_checked(SHOWN) {
        Some((shown, rest @ [_, ..])) => format!("{}; and {} more", shown.join("; "), rest.len()),
        _ => all.join("; "),
    }
}
