//! `image-gen lock`, against a server on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::support::{DEBIAN, Folder, SUM, assert_has, assert_lacks};

const SUM_OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
const TAG: &str = "1111111111111111111111111111111111111111";
const COMMIT: &str = "2222222222222222222222222222222222222222";

fn serve() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: String = lines.take_while(|line| !line.is_empty()).collect();
            let (status, body) = match request.split([' ', '?']).nth(1) {
                Some("/a.tar.gz") => (200, "abc".into()),
                Some("/b.git/info/refs") => {
                    (200, format!("{TAG}\trefs/tags/v1\n{COMMIT}\trefs/tags/v1^{{}}\n"))
                }
                _ => (404, String::new()),
            };
            let _ = write!(
                stream,
                "HTTP/1.0 {status} X\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
        }
    });
    url
}

fn recipe(url: &str) -> String {
    format!(
        "{DEBIAN}[builds]\na = {{ system = 'cmake', url = '{url}/a.tar.gz' }}\n\
         b = {{ system = 'cmake', git = '{url}/b.git', tag = 'v1' }}\n"
    )
}

#[test]
fn what_lock_records_pins_the_recipe_and_its_heirs() {
    let folder = Folder::with(&recipe(&serve()));
    let unlocked = folder.run(&["render", "image.toml", "--allow-unpinned"]);
    assert_eq!(unlocked.code, Some(0));
    assert_has(&unlocked.stderr, &["image.toml:3: warning[unpinned-download]", "image-gen lock"]);
    let refused = folder.run(&["render", "image.toml"]);
    assert_has(&refused.stderr, &["image.toml:3: error[unpinned-download]", "image-gen lock"]);
    assert_eq!((refused.code, refused.stdout.as_str()), (Some(1), ""));

    folder.ok(&["lock", "image.toml"]);
    assert_has(&folder.read("image.lock"), &["format-version = 1"]);
    folder.write("heir.toml", "extends = 'image.toml'");
    for recipe in ["image.toml", "heir.toml"] {
        let text = folder.ok(&["render", recipe, "--locked"]);
        assert_has(&text, &[SUM_OF_ABC, &format!("git checkout -q {COMMIT}")]);
        assert_lacks(&text, &[TAG, "ignore=unpinned"]);
    }
    assert_has(&folder.ok(&["lock", "image.toml"]), &["already"]);
}

#[test]
fn a_failed_download_keeps_the_others() {
    let url = serve();
    let folder =
        Folder::with(&format!("{}c = {{ system = 'cmake', url = '{url}/c' }}", recipe(&url)));
    let outcome = folder.run(&["lock", "image.toml"]);
    assert_eq!(outcome.code, Some(1));
    assert_has(&outcome.stderr, &["c: cannot download", "404"]);
    assert_has(&folder.read("image.lock"), &[SUM_OF_ABC, COMMIT]);
}

#[test]
fn a_mirror_is_filled_with_verified_files_only() {
    let folder = Folder::with(&recipe(&serve()));
    let wrong = format!("builds.a.sha256={SUM}");
    let outcome = folder.run(&["lock", "image.toml", "--fill-mirror", "sources", "--set", &wrong]);
    assert_has(&outcome.stderr, &[&format!("has SHA-256 {SUM_OF_ABC}, not {SUM}")]);
    assert!(!folder.path("sources").exists());
    folder.ok(&["lock", "image.toml", "--fill-mirror", "sources"]);
    assert_eq!(folder.read("sources/a/a.tar.gz"), "abc");
    let text = folder.ok(&["render", "image.toml", "--set", "mirrors.sources=sources"]);
    assert_has(&text, &["COPY sources/a/a.tar.gz ./a.tar.gz", SUM_OF_ABC]);
}

#[test]
fn a_lock_file_of_format_1_is_read_and_a_damaged_one_is_refused() {
    let folder = Folder::with(&recipe("https://example.invalid"));
    let lock = format!(
        "format-version = 1\n\n[sha256]\n\"https://example.invalid/a.tar.gz\" = \"{SUM}\"\n\n\
         [commits]\n\"https://example.invalid/b.git#v1\" = \"{COMMIT}\"\n"
    );
    folder.write("image.lock", &lock);
    assert_has(&folder.ok(&["render", "image.toml", "--locked"]), &[SUM, COMMIT]);
    for (from, to, place) in [(SUM, "abc'", "image.lock:4"), ("n = 1", "n = 2", "image.lock:1")] {
        folder.write("image.lock", lock.replace(from, to));
        for command in ["render", "lock"] {
            assert_has(&folder.run(&[command, "image.toml"]).stderr, &[place]);
        }
        assert_eq!(folder.read("image.lock"), lock.replace(from, to));
    }
}
