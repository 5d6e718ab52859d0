//! Reads a Dockerfile into stages and instructions, following ARG and ENV.
//!
//! The crate parse-dockerfile would not do: version 0.1.9 refuses `RUN cat <<EOF`.

use std::rc::Rc;

use super::words::{self, Command, Variables, Word, assignment};
use crate::base::Base;
use crate::diagnostic::{Diagnostic, File, suggest};
use crate::pattern::{group, regex};

const KEYWORDS: [&str; 18] = [
    "ADD",
    "ARG",
    "CMD",
    "COPY",
    "ENTRYPOINT",
    "ENV",
    "EXPOSE",
    "FROM",
    "HEALTHCHECK",
    "LABEL",
    "MAINTAINER",
    "ONBUILD",
    "RUN",
    "SHELL",
    "STOPSIGNAL",
    "USER",
    "VOLUME",
    "WORKDIR",
];
const MAX_INSTRUCTIONS: usize = 2000;

#[derive(Default)]
pub struct Instruction {
    pub keyword: String,
    pub line: usize,
    pub last_line: usize,
    /// Its arguments as they were written, each character with its line.
    pub text: Vec<(char, usize)>,
    pub commands: Vec<Command>,
    /// The rules that a comment before it waives.
    pub waived: Vec<String>,
}

impl Instruction {
    pub fn words(&self) -> impl Iterator<Item = &Word> {
        self.commands.iter().flat_map(|command| &command.words)
    }

    /// Those that run whatever a condition says.
    pub fn certain_commands(&self) -> impl Iterator<Item = &Command> {
        let (mut depth, mut is_guarded) = (0_usize, false);
        self.commands.iter().filter(move |command| {
            let is_leader = |word: &&Word| ["do", "else", "then", "{"].contains(&&*word.text);
            match command.words.iter().find(|word| !is_leader(word)).map(|word| &*word.text) {
                Some("if" | "case") => depth += 1,
                Some("fi" | "esac") => depth = depth.saturating_sub(1),
                _ => {}
            }
            let is_certain = depth == 0 && !is_guarded;
            is_guarded =
                ["[", "[[", "test"].contains(&command.program()) && command.separator != ";";
            is_certain
        })
    }

    pub fn written(&self) -> String {
        self.text.iter().map(|it| it.0).collect()
    }

    /// The names and values of ENV or ARG.
    pub fn pairs(&self) -> Vec<(&str, Option<String>, usize)> {
        let words: Vec<_> = self.words().collect();
        if let [name, rest @ ..] = &words[..]
            && self.keyword == "ENV"
            && !name.text.contains('=')
        {
            let value = rest.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ");
            return vec![(&name.text, Some(value), name.line)];
        }
        let pairs = words.into_iter().map(|word| match assignment(&word.text) {
            Some((name, value)) => (name, Some(value.into()), word.line),
            None => (word.text.as_str(), None, word.line),
        });
        pairs.collect()
    }
}

#[derive(Default)]
pub struct Stage {
    pub name: String,
    /// The image that it or its first ancestor starts from.
    pub base: Base,
    pub parent: Option<usize>,
    /// The stages that FROM may name: several if it has a variable that only the builder knows.
    pub possible_parents: Vec<usize>,
    /// FROM comes first.
    pub instructions: Vec<Instruction>,
    /// Its ENV and ARG values, which the stages that start from it inherit.
    variables: Variables,
}

impl Stage {
    pub fn line(&self) -> usize {
        self.instructions.first().map_or(1, |from| from.line)
    }

    /// What its RUN instructions run.
    pub fn commands(&self) -> impl Iterator<Item = &Command> + Clone {
        self.instructions.iter().filter(|it| it.keyword == "RUN").flat_map(|it| &it.commands)
    }

    pub fn words(&self) -> impl Iterator<Item = &Word> {
        self.instructions.iter().flat_map(Instruction::words)
    }
}

#[derive(Default)]
pub struct Dockerfile {
    /// The ARG instructions before the first FROM.
    pub preamble: Vec<Instruction>,
    pub stages: Vec<Stage>,
}

impl Dockerfile {
    pub fn parse(file: &Rc<File>, arguments: &Variables) -> Result<Self, Diagnostic> {
        let (mut parsed, mut globals, mut variables) =
            (Self::default(), Variables::new(), Variables::new());
        for mut instruction in instructions(file)? {
            let keyword = instruction.keyword.clone();
            let is_global = keyword == "FROM" || parsed.stages.is_empty();
            let known = if is_global { &globals } else { &variables };
            instruction.commands = commands(&instruction, known);
            if keyword == "FROM" {
                let stage = parsed.start_stage(&instruction);
                variables.clone_from(&stage.variables);
                parsed.stages.push(stage);
            }
            for (name, value, _) in instruction.pairs().into_iter().filter(|_| keyword == "ARG") {
                let value = arguments.get(name).cloned().or(value).or(globals.get(name).cloned());
                let known = if is_global { &mut globals } else { &mut variables };
                known.extend(value.map(|value| (name.to_owned(), value)));
            }
            match parsed.stages.last_mut() {
                Some(stage) => {
                    for (name, value, _) in
                        instruction.pairs().into_iter().filter(|_| keyword == "ENV")
                    {
                        variables.extend(value.map(|value| (name.to_owned(), value)));
                    }
                    if ["ARG", "ENV"].contains(&&*keyword) {
                        stage.variables.clone_from(&variables);
                    }
                    stage.instructions.push(instruction);
                }
                None if keyword == "ARG" => parsed.preamble.push(instruction),
                None => {
                    let message = format!("{keyword} comes before any FROM");
                    return Err(file.line(instruction.line).error(
                        "syntax",
                        message,
                        "begin with FROM",
                    ));
                }
            }
        }
        match parsed.stages.is_empty() {
            true => Err(file.line(1).error("syntax", "it has no FROM", "name a Dockerfile")),
            false => Ok(parsed),
        }
    }

    /// One stage that runs `script`.
    pub fn of_script(script: &str) -> Self {
        let text: Vec<_> = script.replace("\\\n", "").chars().map(|c| (c, 1)).collect();
        let commands = words::split(&text, &Variables::new(), true);
        let run = Instruction { keyword: "RUN".into(), text, commands, ..Instruction::default() };
        Self {
            stages: vec![Stage { instructions: vec![run], ..Stage::default() }],
            ..Self::default()
        }
    }

    fn start_stage(&self, from: &Instruction) -> Stage {
        let mut words =
            from.words().map(|word| word.text.as_str()).filter(|it| !it.starts_with("--"));
        let (image, name) = (words.next().unwrap_or_default(), words.nth(1).unwrap_or_default());
        let possible_parents = self.stages_named(image);
        let parent = possible_parents.last().copied();
        let inherited = parent.map(|index| &self.stages[index]);
        Stage {
            name: name.into(),
            base: inherited.map_or_else(|| Base::parse(image), |it| it.base.clone()),
            variables: inherited.map(|it| it.variables.clone()).unwrap_or_default(),
            parent,
            possible_parents,
            instructions: Vec::new(),
        }
    }

    /// A variable with no value, as in `final-${TARGETARCH}`, may stand for anything.
    pub fn stages_named(&self, pattern: &str) -> Vec<usize> {
        let pattern = pattern.to_lowercase();
        let ends = pattern.split_once("${").zip(pattern.rsplit_once('}'));
        let ends = ends.map(|((start, _), (_, end))| (start, end)).filter(|it| *it != ("", ""));
        let fits = |name: String| match ends {
            Some((start, end)) => name.starts_with(start) && name.ends_with(end),
            None => name == pattern,
        };
        (0..self.stages.len())
            .filter(|&index| fits(self.stages[index].name.to_lowercase()))
            .collect()
    }

    /// A stage's ancestors, oldest first, and itself.
    pub fn lineage(&self, index: usize) -> Vec<&Stage> {
        let stage = self.stages.get(index);
        let mut stages: Vec<_> =
            std::iter::successors(stage, |it| self.stages.get(it.parent?)).collect();
        stages.reverse();
        stages
    }

    /// The stages whose layers make up the image.
    pub fn shipped(&self) -> Vec<&Stage> {
        self.lineage(self.stages.len().saturating_sub(1))
    }

    /// The stage that a word such as `--from=NAME` or `--mount=from=NAME` refers to.
    pub fn source_of(&self, word: &Word) -> Option<usize> {
        let name = word.source()?;
        let named = self.stages.iter().position(|stage| stage.name.eq_ignore_ascii_case(name));
        named.or(name.parse().ok().filter(|&index| index < self.stages.len()))
    }

    pub fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.preamble.iter().chain(self.stages.iter().flat_map(|stage| &stage.instructions))
    }
}

fn commands(instruction: &Instruction, variables: &Variables) -> Vec<Command> {
    let text = instruction.written();
    // The exec form reads as a shell command once its brackets and commas are gone.
    let Ok(words) = serde_json::from_str::<Vec<String>>(&text) else {
        return words::split(&instruction.text, variables, instruction.keyword == "RUN");
    };
    let text = crate::shell::words(words.iter().map(String::as_str));
    words::split(&text.chars().map(|c| (c, instruction.line)).collect::<Vec<_>>(), variables, true)
}

fn instructions(file: &Rc<File>) -> Result<Vec<Instruction>, Diagnostic> {
    let mut directives = file.text.lines().take_while(|line| line.starts_with('#'));
    let escape = if directives.any(|it| regex!(r"(?i)^#\s*escape\s*=\s*`").is_match(it)) {
        '`'
    } else {
        '\\'
    };
    let mut lines = file.text.lines().zip(1..).map(|(text, line)| (text.trim(), line));
    let (mut found, mut waived) = (Vec::new(), Vec::new());
    while let Some((text, line)) = lines.next() {
        if text.is_empty() || text.starts_with('#') {
            let rules = group(regex!(r"^#\s*image-gen\s+ignore=(.*)"), text);
            waived.extend(
                rules.iter().flat_map(|rules| rules.split(',')).map(|rule| rule.trim().to_owned()),
            );
            continue;
        }
        let (keyword, rest) = text.split_at(text.find([' ', '\t', escape]).unwrap_or(text.len()));
        let keyword = keyword.to_uppercase();
        if !KEYWORDS.contains(&&*keyword) {
            let message = "this is no instruction, nor does the line before continue one";
            return Err(file.line(line).syntax_error(message, &suggest(&keyword, KEYWORDS)));
        }
        if found.len() == MAX_INSTRUCTIONS {
            let message = format!("a Dockerfile can have at most {MAX_INSTRUCTIONS} instructions");
            return Err(file.line(line).error("syntax", message, "split it"));
        }
        let waived = std::mem::take(&mut waived);
        let mut instruction = Instruction { keyword, line, waived, ..Instruction::default() };
        let mut next = Some((rest, line));
        while let Some((text, line)) = next {
            let continued = text.strip_suffix(escape);
            instruction.text.extend(continued.unwrap_or(text).chars().map(|c| (c, line)));
            instruction.last_line = line;
            next =
                continued.and_then(|_| lines.find(|it| !it.0.is_empty() && !it.0.starts_with('#')));
            // The indentation that `trim` took away may be all that parts two words.
            let is_indented = |line| file.line(line).text().starts_with(char::is_whitespace);
            instruction.text.extend(next.filter(|it| is_indented(it.1)).map(|_| (' ', line)));
        }
        if ["RUN", "COPY", "ADD"].contains(&&*instruction.keyword) {
            read_heredocs(&mut instruction, &mut lines);
        }
        found.push(instruction);
    }
    Ok(found)
}

fn read_heredocs<'a>(
    instruction: &mut Instruction,
    lines: &mut impl Iterator<Item = (&'a str, usize)>,
) {
    let text = instruction.written();
    // The first three choices pass over quoted text and arithmetic.
    let marks =
        regex!(r#"'[^']*'|"(?:\\.|[^"\\])*"|\(\([^)]*|(?:^|\s)\d*<<-? *["']?([A-Za-z_]\w*)["']?"#);
    for end in marks.captures_iter(&text).filter_map(|found| found.get(1)) {
        let mut separator = '\n';
        for (text, line) in lines.by_ref().take_while(|(text, _)| *text != end.as_str()) {
            let continued = text.strip_suffix('\\');
            let text = [separator].into_iter().chain(continued.unwrap_or(text).chars());
            instruction.text.extend(text.map(|c| (c, line)));
            instruction.last_line = line;
            separator = if continued.is_some() { ' ' } else { '\n' };
        }
    }
}
