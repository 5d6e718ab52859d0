//! Passwords, tokens and private keys that an image would give to everyone who can pull it.

use crate::diagnostic::Problem;
use crate::pattern::regex;

pub const RULE: &str = "secret-in-image";

/// For a variable, an ARG or a label.
pub fn value(name: &str, value: &str) -> Option<Problem> {
    let names = regex!(
        r"(?i)(^|[_.-])(TOKEN|SECRET|PASSWD|PASS|CREDENTIALS|(API|ACCESS|PRIVATE|SECRET|LICENSE)_?KEY)([_-](READ|WRITE|R[OW]|\d+))?$|[_.-](KEY|PAT|PWD)$|PASSWORD$"
    );
    let public = regex!(
        r"(?i)(GPG|PGP|PUB|PUBLIC|SIGNING|APT|RPM|REPO|CACHE|HOST|SORT|PRIMARY|INPUT|OUTPUT)[_.-]KEY$"
    );
    // A path or URL that leads to it, a switch, or a language model's kind of token.
    let harmless = regex!(r"(?i)^(/|<|https?://|(true|false|yes|no|none|on|off|0|1)?$)");
    if names.is_match(name) && !public.is_match(name) && !harmless.is_match(value) {
        return Some(baked(name));
    }
    text(value)
}

/// For any text, by what a secret looks like.
pub fn text(text: &str) -> Option<Problem> {
    let tokens = regex!(
        r"\b(hf_[A-Za-z0-9]{30}|gh[pousr]_[A-Za-z0-9]{30}|github_pat_\w{30}|glpat-[\w-]{20}|nvapi-[\w-]{30}|AKIA[A-Z0-9]{16}|sk-[\w-]{32}|xox[bp]-[\w-]{20}|(dckr_pat_|pypi-AgE)[\w-]{20})|(?i:authorization: *(basic|bearer|token) +[^$\s])"
    );
    let what = match text {
        _ if text.contains("PRIVATE KEY-----") => "a private key",
        _ if text.len() >= 20 && tokens.is_match(text) => "an access token",
        _ if text.contains('@')
            && regex!(r"://([^/@\s:]+:[^/@\s$]+|[\w-]{20,})@").is_match(text) =>
        {
            "the password in this URL"
        }
        _ => return None,
    };
    Some(baked(what))
}

/// For a file or folder that is put in the image.
pub fn file(path: &str) -> Option<Problem> {
    let private = regex!(
        r"(^|/)(id_(rsa|dsa|ecdsa|ed25519)|ssh_host_\w+_key|\.netrc|\.git-credentials|\.pypirc|\.aws(/credentials)?|\.docker/config\.json|\.kube/config|(munge|slurm|jwt_hs256|server|tls|private)\.key|(priv|private[_-]?)?key\.pem)/?$"
    );
    private.is_match(path).then(|| baked(path))
}

pub fn baked(what: &str) -> Problem {
    let remedy =
        "mount it or make it when the container starts; a build takes RUN --mount=type=secret";
    Problem::warning(RULE, format!("everyone who can pull the image gets {what}"), remedy)
}
