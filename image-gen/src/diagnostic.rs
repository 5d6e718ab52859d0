//! Errors and warnings that point at a line and give a remedy.

use std::fmt;
use std::path::Path;
use std::rc::Rc;

use anyhow::Context;
use serde::Serialize;

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_EXCERPT_CHARS: usize = 120;

#[derive(Debug)]
pub struct File {
    pub name: String,
    pub text: String,
    line_starts: Vec<usize>,
}

impl File {
    pub fn new(name: impl Into<String>, text: String) -> Rc<Self> {
        let breaks = text.match_indices('\n').map(|(at, _)| at + 1);
        let line_starts = [0].into_iter().chain(breaks).collect();
        Rc::new(Self { name: name.into(), text, line_starts })
    }

    pub fn read(path: &Path) -> anyhow::Result<Rc<Self>> {
        let text = sumcast_console::text::read(path, MAX_FILE_BYTES);
        let text = text.with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self::new(path.display().to_string(), text))
    }

    pub fn line(self: &Rc<Self>, line: usize) -> Place {
        Place { file: Rc::clone(self), line }
    }

    pub fn offset(self: &Rc<Self>, offset: usize) -> Place {
        self.line(self.line_starts.partition_point(|&start| start <= offset))
    }
}

#[derive(Clone, Debug)]
pub struct Place {
    file: Rc<File>,
    line: usize,
}

impl Place {
    pub fn text(&self) -> &str {
        let File { text, line_starts, .. } = &*self.file;
        let start = |line: usize| line_starts.get(line).copied().unwrap_or(text.len());
        &text[start(self.line.saturating_sub(1))..start(self.line)]
    }

    pub fn syntax_error(&self, message: &str, remedy: &str) -> Diagnostic {
        self.error(
            "syntax",
            message,
            sumcast_console::text::paste_damage(self.text()).unwrap_or(remedy),
        )
    }

    pub fn report(&self, problem: Problem) -> Diagnostic {
        // Findings end up in logs.
        let is_secret = problem.rule == crate::secrets::RULE;
        let excerpt =
            if is_secret { "" } else { self.text() }.trim_start().chars().take(MAX_EXCERPT_CHARS);
        let excerpt = excerpt.collect::<String>().trim().to_owned();
        let (file, line) = (self.file.name.clone(), self.line);
        Diagnostic { file, line, problem: Box::new(problem), excerpt }
    }

    pub fn error(&self, rule: &str, message: impl ToString, remedy: impl ToString) -> Diagnostic {
        self.report(Problem::error(rule, message, remedy))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Problem {
    pub severity: Severity,
    pub rule: String,
    pub message: String,
    pub remedy: String,
}

impl Problem {
    pub fn error(rule: &str, message: impl ToString, remedy: impl ToString) -> Self {
        let (message, remedy) = (message.to_string(), remedy.to_string());
        Self { severity: Severity::Error, rule: rule.into(), message, remedy }
    }

    pub fn warning(rule: &str, message: impl ToString, remedy: impl ToString) -> Self {
        Self { severity: Severity::Warning, ..Self::error(rule, message, remedy) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Diagnostic {
    pub file: String,
    pub line: usize,
    #[serde(flatten)]
    pub problem: Box<Problem>,
    #[serde(skip)]
    excerpt: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Problem { severity, rule, message, remedy } = &*self.problem;
        let severity = if *severity == Severity::Error { "error" } else { "warning" };
        writeln!(f, "{}:{}: {severity}[{rule}]: {message}", self.file, self.line)?;
        if !self.excerpt.is_empty() {
            writeln!(f, "    | {}", self.excerpt)?;
        }
        write!(f, "    = {remedy}")
    }
}

impl std::error::Error for Diagnostic {}

/// In the order of files and lines, each once.
#[derive(Default, Serialize)]
pub struct Findings(std::collections::BTreeSet<Diagnostic>);

impl Findings {
    pub fn add(&mut self, diagnostic: Diagnostic) {
        self.0.insert(diagnostic);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Diagnostic> {
        self.0.iter()
    }

    pub fn count(&self, severity: Severity) -> usize {
        self.iter().filter(|found| found.problem.severity == severity).count()
    }

    pub fn has_errors(&self) -> bool {
        self.count(Severity::Error) > 0
    }

    /// Keeps a diagnostic that stopped the work. Other errors pass through.
    pub fn absorb<T>(&mut self, result: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
        result.map(Some).or_else(|error| {
            self.add(error.downcast()?);
            Ok(None)
        })
    }
}

impl Extend<Diagnostic> for Findings {
    fn extend<I: IntoIterator<Item = Diagnostic>>(&mut self, diagnostics: I) {
        self.0.extend(diagnostics);
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.iter().try_for_each(|found| writeln!(f, "{found}"))
    }
}

/// The remedy for a `word` that is none of `known`.
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    match sumcast_console::text::closest(word, known.iter().copied()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None if known.is_empty() => "drop it".into(),
        None => format!("use one of {}", known.join(", ")),
    }
}
