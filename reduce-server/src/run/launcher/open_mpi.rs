//! Open MPI forwards only what `-x` or the parameter `mca_base_env_list` names, and version 4
//! refuses a job that uses both.

use std::ffi::OsString;

use super::{Job, extend_list, flag, text};

const LIST: &str = "mca_base_env_list";
const LIST_VARIABLE: &str = "OMPI_MCA_mca_base_env_list";
const DELIMITER: &str = "mca_base_env_list_delimiter";

/// Returns what the user has yet to do.
pub fn forward(job: &mut Job, at: usize, names: &[String]) -> Option<String> {
    let extended =
        |job: &Job| extend_list(&parameter(job, LIST).unwrap_or_default(), &delimiter(job), names);
    if let Some(position) = parameter_position(&job.words, LIST) {
        job.words[position] = extended(job).into();
        return None;
    }
    // Version 4 applies no `-x` of the command line to the contexts of an app file.
    let app_file = job.words[at..].windows(2).find(|pair| flag(&pair[0]) == Some("app"));
    let app_file = app_file.and_then(|pair| std::fs::read_to_string(&pair[1]).ok());
    let uses_x = job.words[at..].iter().any(|word| word == "-x")
        || app_file.as_ref().is_some_and(|app| app.split_whitespace().any(|word| word == "-x"));
    if job.get(LIST_VARIABLE).is_some() || app_file.is_some() && !uses_x {
        job.set(LIST_VARIABLE, extended(job));
        return None;
    }

    // There each `-x` also holds only for its own context.
    let contexts = job.words.split_off(at + 1);
    for context in contexts.split_inclusive(|word| word == ":") {
        let exported = |name: &str| {
            let mut pairs = context.windows(2);
            pairs.any(|pair| pair[0] == "-x" && text(&pair[1]).split('=').next() == Some(name))
        };
        for name in names.iter().filter(|name| !exported(name)) {
            job.words.extend(["-x".into(), name.into()]);
        }
        job.words.extend_from_slice(context);
    }
    let flags = names.join(" -x ");
    app_file.map(|_| format!("with Open MPI 4, each line of the app file needs -x {flags}"))
}

/// The items of the list, and of each `-x`.
pub fn assignments(job: &Job) -> Vec<String> {
    let (list, delimiter) = (parameter(job, LIST).unwrap_or_default(), delimiter(job));
    let exported = job.words.windows(2).filter(|pair| flag(&pair[0]) == Some("x"));
    list.split(&delimiter).chain(exported.map(|pair| text(&pair[1]))).map(String::from).collect()
}

fn delimiter(job: &Job) -> String {
    parameter(job, DELIMITER).filter(|text| !text.is_empty()).unwrap_or_else(|| ";".into())
}

fn parameter(job: &Job, name: &str) -> Option<String> {
    match parameter_position(&job.words, name) {
        Some(position) => Some(text(&job.words[position]).into()),
        None => job.get(&format!("OMPI_MCA_{name}")),
    }
}

/// Where the value in `--mca NAME VALUE` stands.
fn parameter_position(words: &[OsString], name: &str) -> Option<usize> {
    let sets = |words: &[OsString]| {
        matches!(flag(&words[0]), Some("mca" | "gmca" | "omca" | "gomca")) && words[1] == name
    };
    words.windows(3).position(sets).map(|position| position + 2)
}
