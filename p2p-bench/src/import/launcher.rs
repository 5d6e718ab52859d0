//! Takes off what a launcher puts before each line, and parts the output of its processes.
//!
//! No launcher is known by name. Whatever stands before a table's headings is a prefix, and so is text of
//! the same pattern at the start of another line: the same punctuation, around any words and numbers.

use std::borrow::Cow;
use std::collections::HashMap;

use super::heading_start;

/// How many patterns are tried on each line.
const MOST_PATTERNS: usize = 16;

/// The lines without their prefixes, apart for each process if those of several are mingled.
pub fn outputs(lines: &[String]) -> Vec<Vec<Cow<'_, str>>> {
    let prefix_of_headings = |line: &str| heading_start(line).map(|at| line[..at].trim_end().len());
    let headings: Vec<_> = lines.iter().map(|line| prefix_of_headings(line)).collect();
    let (mut processes, mut patterns) = (HashMap::new(), Vec::<&str>::new());
    for prefix in lines.iter().zip(&headings).filter_map(|(line, len)| Some(&line[..(*len)?])) {
        let count = processes.len();
        processes.entry(identity(prefix)).or_insert(count);
        if patterns.len() < MOST_PATTERNS && !patterns.iter().any(|it| fits(it, prefix)) {
            patterns.push(prefix);
        }
    }

    let mut owned = Vec::new();
    // The latest table's. A line that names no known process belongs there.
    let (mut process, mut pattern) = (0, patterns.first().copied().unwrap_or_default());
    for (line, heading) in lines.iter().zip(headings) {
        let known = |len: usize| Some((len, *processes.get(&identity(&line[..len]))?));
        let (len, owner) = match heading.and_then(known) {
            Some((len, owner)) => {
                (process, pattern) = (owner, &line[..len]);
                (len, owner)
            }
            None => (patterns.iter().filter_map(|it| prefix_len(it, line)).filter(|&len| len > 0))
                .filter_map(known)
                .max()
                .unwrap_or((prefix_len(pattern, line).unwrap_or(0), process)),
        };
        let (prefix, rest) = line.split_at(len);
        // Open MPI tags each piece of a line that was flushed on its own.
        let is_tag = prefix.ends_with(">:");
        owned.push((owner, if is_tag { rest.replace(prefix, "").into() } else { rest.into() }));
    }

    // Tables that follow one another may be one process's, behind a prefix that counts the lines.
    let is_mingled = !owned.is_sorted_by_key(|(owner, _)| *owner);
    let mut outputs = vec![Vec::new(); processes.len().max(1)];
    for (owner, line) in owned {
        outputs[if is_mingled { owner } else { 0 }].push(line);
    }
    outputs
}

/// A prefix without its date and time.
fn identity(prefix: &str) -> Vec<&str> {
    let is_time = |word: &&str| {
        let bare = word.trim_matches(|c: char| !c.is_alphanumeric());
        let is_address = bare.matches('.').count() == 3;
        bare.starts_with(|c: char| c.is_ascii_digit())
            && bare.contains([':', '-', '/', '.'])
            && !is_address
    };
    prefix.split_whitespace().filter(|word| !is_time(word)).collect()
}

fn fits(pattern: &str, prefix: &str) -> bool {
    prefix_len(pattern, prefix) == Some(prefix.len())
}

/// How much of `line` is a prefix like `pattern`.
fn prefix_len(mut pattern: &str, line: &str) -> Option<usize> {
    let mut rest = line;
    while let Some((wanted, after)) = next_token(pattern) {
        let found;
        (pattern, (found, rest)) = (after, next_token(rest)?);
        if found != wanted {
            return None;
        }
    }
    Some(line.len() - rest.len())
}

#[derive(PartialEq)]
enum Token {
    Word,
    Mark(char),
}

/// The next token, and what follows it.
fn next_token(text: &str) -> Option<(Token, &str)> {
    let text = text.trim_start();
    let mut after = text.chars();
    Some(match after.next()? {
        first if first.is_alphanumeric() => (
            Token::Word,
            text.trim_start_matches(|c: char| c.is_alphanumeric() || "-_.".contains(c)),
        ),
        mark => (Token::Mark(mark), after.as_str()),
    })
}
