//! Splits shell text into commands and words, and fills in the variables that are known.
//!
//! It is no shell: it knows quotes, separators and substitutions, and leaves the rest as words.

use std::collections::BTreeMap;
use std::iter::Peekable;

pub type Variables = BTreeMap<String, String>;

/// Variables that repeat one another could otherwise grow without bound.
const MAX_VALUE_BYTES: usize = 2048;
const MAX_DEPTH: usize = 8;

#[derive(Clone, Debug)]
pub struct Word {
    pub text: String,
    pub line: usize,
}

impl Word {
    /// The NAME of `--from=NAME` or `--mount=from=NAME`.
    pub fn source(&self) -> Option<&str> {
        let mut flags = self.text.strip_prefix("--")?.split(',');
        flags.find_map(|it| it.trim_start_matches("mount=").strip_prefix("from="))
    }
}

#[derive(Debug, Default)]
pub struct Command {
    pub words: Vec<Word>,
    /// Such as `&&`; empty after the last command.
    pub separator: String,
}

impl Command {
    /// The words from the program's name on.
    pub fn call(&self) -> &[Word] {
        const LEADERS: [&str; 11] =
            ["!", "{", "do", "elif", "else", "env", "exec", "if", "sudo", "then", "time"];
        let is_leader = |word: &Word| {
            LEADERS.contains(&&*word.text)
                || word.text.starts_with('-')
                || assignment(&word.text).is_some()
        };
        &self.words[self.words.iter().take_while(|word| is_leader(word)).count()..]
    }

    pub fn program(&self) -> &str {
        self.call().first().and_then(|word| word.text.rsplit('/').next()).unwrap_or_default()
    }

    pub fn has(&self, text: &str) -> bool {
        self.words.iter().any(|word| word.text == text)
    }

    pub fn is(&self, program: &str, verb: &str) -> bool {
        self.program() == program && self.has(verb)
    }

    /// What `git clone` is told to check out.
    pub fn branches(&self) -> impl Iterator<Item = &str> {
        let pairs = self.words.windows(2).filter(|it| ["-b", "--branch"].contains(&&*it[0].text));
        let joined = self.words.iter().filter_map(|word| word.text.strip_prefix("--branch="));
        pairs.map(|pair| pair[1].text.as_str()).chain(joined)
    }
}

pub fn assignment(word: &str) -> Option<(&str, &str)> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(is_in_name)
    };
    word.split_once('=').filter(|(name, _)| is_name(name))
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// `text` has each character with its line. Only a shell's text has separators and comments.
pub fn split(text: &[(char, usize)], variables: &Variables, is_shell: bool) -> Vec<Command> {
    let mut splitter =
        Splitter { variables, assigned: Variables::new(), is_shell, commands: Vec::new() };
    splitter.read(&mut text.iter().copied().peekable(), 0, None);
    splitter.commands
}

struct Splitter<'a> {
    variables: &'a Variables,
    assigned: Variables,
    is_shell: bool,
    commands: Vec<Command>,
}

#[derive(Default)]
struct Pending {
    words: Vec<Word>,
    word: Option<Word>,
}

impl Pending {
    fn push(&mut self, text: &str, line: usize) {
        self.word.get_or_insert(Word { text: String::new(), line }).text += text;
    }

    fn end_word(&mut self) {
        self.words.extend(self.word.take());
    }
}

impl Splitter<'_> {
    fn read(
        &mut self,
        text: &mut Peekable<impl Iterator<Item = (char, usize)>>,
        depth: usize,
        end: Option<char>,
    ) {
        let (mut pending, mut quote) = (Pending::default(), None);
        while let Some((c, line)) = text.next() {
            match (quote, c) {
                (Some(open), _) if open == c => quote = None,
                (Some('\''), _) => pending.push(c.encode_utf8(&mut [0; 4]), line),
                (_, '\\') => pending.push(&String::from_iter(text.next().map(|it| it.0)), line),
                (_, '$')
                    if self.is_shell
                        && depth < MAX_DEPTH
                        && text.next_if(|it| it.0 == '(').is_some() =>
                {
                    self.read(text, depth + 1, Some(')'));
                    pending.push("$()", line);
                }
                (_, '$') => {
                    let value = self.expand(text, depth);
                    let is_split = quote.is_none() && self.is_shell;
                    for (index, piece) in value.split(|c| c == ' ' && is_split).enumerate() {
                        if index > 0 {
                            pending.end_word();
                        }
                        if !piece.is_empty() {
                            pending.push(piece, line);
                        }
                    }
                }
                (None, '"' | '\'') => {
                    quote = Some(c);
                    pending.push("", line);
                }
                (None, _) if Some(c) == end => break,
                (None, '#') if self.is_shell && pending.word.is_none() => {
                    while text.next_if(|it| it.0 != '\n').is_some() {}
                }
                (None, '&' | '|' | ';' | '(' | ')' | '\n') if self.is_shell => {
                    let twin = text.next_if(|it| it.0 == c && "&|".contains(c));
                    self.end_command(
                        &mut pending,
                        [c].into_iter().chain(twin.map(|it| it.0)).collect(),
                        depth,
                    );
                }
                (None, _) if c.is_whitespace() => pending.end_word(),
                _ => pending.push(c.encode_utf8(&mut [0; 4]), line),
            }
        }
        self.end_command(&mut pending, String::new(), depth);
    }

    fn end_command(&mut self, pending: &mut Pending, separator: String, depth: usize) {
        pending.end_word();
        let mut command = Command { words: std::mem::take(&mut pending.words), separator };
        if command.program() == "sed" {
            command.words.iter_mut().for_each(|word| keep_what_sed_writes(&mut word.text));
        }
        if self.is_shell && ["", "export"].contains(&command.program()) {
            let assignments = command.words.iter().filter_map(|word| assignment(&word.text));
            self.assigned.extend(assignments.map(|(name, value)| (name.into(), value.into())));
        }
        let is_flag = |word: &Word| word.text.starts_with('-') && word.text.ends_with('c');
        let script = command.call().windows(2).find(|pair| is_flag(&pair[0])).map(|pair| &pair[1]);
        let script =
            script.filter(|_| depth < MAX_DEPTH && ["sh", "bash"].contains(&command.program()));
        if let Some(Word { text, line }) = script {
            let text: Vec<_> = text.chars().map(|c| (c, *line)).collect();
            self.read(&mut text.into_iter().peekable(), depth + 1, None);
        }
        if !command.words.is_empty() {
            self.commands.push(command);
        }
    }

    /// What follows a `$`. An unknown variable stays as `${NAME}`.
    fn expand(
        &self,
        text: &mut Peekable<impl Iterator<Item = (char, usize)>>,
        depth: usize,
    ) -> String {
        let is_braced = text.next_if(|it| it.0 == '{').is_some();
        let name: String =
            std::iter::from_fn(|| text.next_if(|it| is_in_name(it.0))).map(|it| it.0).collect();
        let mut rest = String::new();
        while let Some((c, _)) = text.next_if(|_| is_braced).filter(|it| it.0 != '}') {
            match c {
                '$' if depth < MAX_DEPTH => rest += &self.expand(text, depth + 1),
                c => rest.push(c),
            }
        }
        let value = self.assigned.get(&name).or(self.variables.get(&name));
        let value = value.filter(|value| value.len() <= MAX_VALUE_BYTES);
        let set = value.filter(|value| !value.is_empty());
        let modified = match (rest.trim_start_matches(':').split_at_checked(1), value) {
            (Some(("-", default)), _) => Some(set.map_or(default, String::as_str).to_owned()),
            (Some(("+", other)), _) => Some(set.map_or("", |_| other).to_owned()),
            (None, Some(value)) => Some(value.clone()),
            (Some(_), Some(value)) => modify(value, &rest),
            _ => None,
        };
        modified.unwrap_or(format!("${{{name}}}"))
    }
}

/// A flag that sed takes out of a file is not one that the build uses.
fn keep_what_sed_writes(word: &mut String) {
    let is_delimiter = |c: &char| "/|#@,:!%".contains(*c);
    if let Some(delimiter) =
        word.strip_prefix('s').and_then(|it| it.chars().next().filter(is_delimiter))
        && let [_, _, rest] = word.splitn(3, delimiter).collect::<Vec<_>>()[..]
        && rest.contains(delimiter)
    {
        *word = rest.into();
    } else if word.starts_with('/') && word.ends_with("/d") {
        word.clear();
    }
}

/// The forms that people use to cut up a version.
fn modify(value: &str, modifier: &str) -> Option<String> {
    match modifier {
        "%.*" => Some(value.rsplit_once('.').map_or(value, |it| it.0).into()),
        "%%.*" => Some(value.split('.').next()?.into()),
        "#v" => Some(value.trim_start_matches('v').into()),
        "/./-" => Some(value.replacen('.', "-", 1)),
        "//./-" => Some(value.replace('.', "-")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commands(text: &str) -> Vec<String> {
        let variables =
            [("V", "1.2.3"), ("FLAGS", "-k -L")].map(|(a, b)| (a.into(), b.into())).into();
        let text: Vec<_> = text.chars().map(|c| (c, 1)).collect();
        let join =
            |it: Command| it.words.into_iter().map(|word| word.text).collect::<Vec<_>>().join("|");
        split(&text, &variables, true).into_iter().map(join).collect()
    }

    #[test]
    fn variables_are_filled_in_as_a_shell_would() {
        assert_eq!(
            commands("a $FLAGS \"$FLAGS\" '$V' v${V%.*} ${X:-$V} $X"),
            ["a|-k|-L|-k -L|$V|v1.2|1.2.3|${X}"]
        );
        assert_eq!(commands("W=4 && a $W # b"), ["W=4", "a|4"]);
    }

    #[test]
    fn commands_inside_others_are_found() {
        assert_eq!(commands("a \"$(b 'c)')\"; sh -c 'd e'"), ["b|c)", "a|$()", "d|e", "sh|-c|d e"]);
    }
}
