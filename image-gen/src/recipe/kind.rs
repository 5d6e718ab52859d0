//! The kinds of value in a recipe.
//!
//! No kind but `Script` admits a line break, and those that are written without quotes (images,
//! paths, names) admit nothing that a Dockerfile, Apptainer or a shell would interpret.

use serde::{Deserialize, Serialize};

use crate::pattern;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    #[default]
    Text,
    Script,
    Flag,
    Table,
    Name,
    Version,
    Url,
    Sha256,
    Commit,
    Tag,
    Fingerprint,
    Image,
    Package,
    Requirement,
    HashedRequirement,
    CondaPackage,
    ContextPath,
    ImagePath,
    Mirror,
    Variable,
    Label,
    User,
    Port,
}

macro_rules! url {
    () => {
        r"https?://[A-Za-z0-9.:\[\]-]+(/[A-Za-z0-9._~%+=,:@/?&-]*)?"
    };
}
macro_rules! path {
    () => {
        r"\.?[A-Za-z0-9_][A-Za-z0-9._+=,@-]*(/\.?[A-Za-z0-9_][A-Za-z0-9._+=,@-]*)*"
    };
}

impl Kind {
    /// A pattern that JSON Schema reads alike, and what to write.
    pub fn form(self) -> (&'static str, &'static str) {
        match self {
            Self::Text => (r"^[^\x00-\x08\x0a-\x1f\x7f]*$", "one line of text"),
            Self::Script => (r"^[^\x00-\x08\x0b-\x1f\x7f]+$", "shell commands"),
            Self::Flag => ("", "true or false"),
            Self::Table => ("", "a table, such as { key = \"value\" }"),
            Self::Name => ("^[a-z][a-z0-9]*(-[a-z0-9]+)*$", "lower-case words joined by hyphens"),
            Self::Version => ("^[0-9][0-9A-Za-z.+-]*$", "a version, such as \"1.19.1\""),
            Self::Url => (concat!("^", url!(), "$"), "an http or https URL, with no password"),
            Self::Sha256 => ("^[0-9a-fA-F]{64}$", "64 hexadecimal digits, as sha256sum prints"),
            Self::Commit => ("^[0-9a-fA-F]{40}$", "all 40 hexadecimal digits of the commit"),
            Self::Tag => ("^[A-Za-z0-9][A-Za-z0-9._/+-]*$", "a git tag"),
            Self::Fingerprint => ("^[0-9a-fA-F]{40}$", "the key's 40 digits, with no spaces"),
            Self::Image => ("^[A-Za-z0-9/.][A-Za-z0-9._/:@-]*$", "an image, such as \"debian:13\""),
            Self::Package => ("^[A-Za-z0-9][A-Za-z0-9._+:~=*-]*$", "one package's name"),
            Self::Requirement => (
                r"^[A-Za-z0-9][A-Za-z0-9._\[\],+*=<>!~ -]*$",
                "a package and its version, such as \"numpy==2.3.5\"",
            ),
            Self::HashedRequirement => (
                "^[A-Za-z0-9][A-Za-z0-9._-]*==[A-Za-z0-9.+!]+( --hash=sha256:[0-9a-f]{64})+$",
                "NAME==VERSION --hash=sha256:SUM",
            ),
            Self::CondaPackage => (
                "^conda-forge/[a-z0-9-]+/[A-Za-z0-9_][A-Za-z0-9._+!-]*#[0-9a-f]{64}$",
                "conda-forge/PLATFORM/FILE#SUM",
            ),
            Self::ContextPath => (
                concat!(r"^(\.|(\./)?", path!(), "/?)$"),
                "a path inside the build context, of letters, digits and ._+=,@-",
            ),
            Self::ImagePath => (
                concat!("^/", path!(), "$"),
                "an absolute path of letters, digits and ._+=,@-, with no slash at its end",
            ),
            Self::Mirror => (
                concat!("^(", url!(), r"|(\./)?", path!(), "/?)$"),
                "an http or https URL, or a folder inside the build context",
            ),
            Self::Variable => ("^[A-Za-z_][A-Za-z0-9_]*$", "letters, digits and underscores"),
            Self::Label => ("^[a-z0-9]+([./-][a-z0-9]+)*$", "a name such as \"org.example.team\""),
            Self::User => ("^[a-z0-9_][a-z0-9_-]*(:[a-z0-9_-]+)?$", "a user, or \"UID:GID\""),
            Self::Port => ("^[1-9][0-9]{0,4}(/(tcp|udp))?$", "a port number"),
        }
    }

    pub fn is_text(self) -> bool {
        !matches!(self, Self::Flag | Self::Table)
    }

    pub fn admits(self, text: &str) -> bool {
        thread_local! {
            static COMPILED: std::cell::RefCell<Vec<(Kind, regex_lite::Regex)>> = const {
                std::cell::RefCell::new(Vec::new())
            };
        }
        COMPILED.with_borrow_mut(|compiled| {
            if compiled.iter().all(|(kind, _)| *kind != self) {
                compiled.push((self, pattern::compile(self.form().0)));
            }
            compiled.iter().any(|(kind, regex)| *kind == self && regex.is_match(text))
        })
    }
}
