use std::cell::RefCell;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn settings(variables: &[(&str, &str)]) -> Result<Settings, SettingsError> {
    let value = |name: &str| variables.iter().find(|(key, _)| *key == name);
    Settings::from_lookup(&|name| value(name).map(|(_, value)| (*value).to_owned()))
}

fn listed(list: &str) -> Vec<String> {
    parse_servers(list).unwrap().iter().map(ServerName::to_string).collect()
}

#[test]
fn the_variable_list_is_what_is_read() {
    let asked = RefCell::new(Vec::new());
    let lookup = |name: &str| {
        asked.borrow_mut().push(name.to_owned());
        None
    };
    Settings::from_lookup(&lookup).unwrap();
    let mut asked = asked.into_inner();
    // The others are the schedulers', for the job's name.
    asked.retain(|name| name.starts_with("SUMCAST_") || name.starts_with("OPTCAST_"));
    assert_eq!(asked, Settings::VARIABLES);
}

#[test]
fn spelling_does_not_make_ranks_differ() {
    let clean =
        [("SUMCAST_SERVERS", "a,b:1"), ("SUMCAST_WIRE", "bf16"), ("SUMCAST_FAILOVER", "on")];
    let messy = [("OPTCAST_REDUCTION_SERVERS", " B:1 , a:8918,\r"), ("SUMCAST_WIRE", "BF16\r\n")];
    assert_eq!(settings(&clean).unwrap().shared(), settings(&messy).unwrap().shared());
    assert_ne!(settings(&clean).unwrap().shared(), Settings::default().shared());
}

#[test]
fn a_bad_value_names_its_variable_and_the_remedy() {
    for (name, value, remedy) in [
        ("SUMCAST_WIRE", "fp16", "exact, bf16, e8m6"),
        ("SUMCAST_WIRE", "e8m0", "e8m2, e8m1"),
        ("SUMCAST_PORTS", "9-8", "20000-20999"),
        ("SUMCAST_PORTS", "8", "20000-20999"),
        ("SUMCAST_COMPRESS", "zstd", "auto, on, off"),
        ("SUMCAST_PEER_TIMEOUT", "1ms", "100ms to 24h"),
        ("SUMCAST_ENCRYPT", "yes", "on, off"),
        ("SUMCAST_THREADS", "0", "1 to 64"),
        ("SUMCAST_STREAMS", "many", "whole number"),
        ("SUMCAST_SLICE", "1G", "out of range"),
        ("SUMCAST_SERVERS", "a:0", "port from 1 to 65535"),
        ("SUMCAST_SERVERS", "a b", "not a host name"),
        ("SUMCAST_SERVERS", "10.0.0.256", "not an IPv4 address"),
        ("SUMCAST_TOKEN_FILE", "/no/such/file", "/no/such/file"),
    ] {
        let error = settings(&[(name, value)]).unwrap_err().to_string();
        assert!(error.starts_with(name) && error.contains(remedy), "{error}");
    }
}

#[test]
fn servers_take_every_form_of_address() {
    assert_eq!(
        listed("10.0.0.1,10.0.0.1:8918,[::1]:7,[fd00::2],fd00::3,Red-1.example:9"),
        ["10.0.0.1:8918", "[::1]:7", "[fd00::2]:8918", "[fd00::3]:8918", "red-1.example:9"]
    );
    let many = |count: usize| (1..=count).map(|port| format!("a:{port},")).collect::<String>();
    assert_eq!(listed(&many(256)).len(), 256);
    assert!(parse_servers(&many(257)).unwrap_err().to_string().contains("256 servers"));
}

#[test]
fn a_token_file_reads_as_editors_save_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let stored = |bytes: &[u8]| {
        std::fs::write(file.path(), bytes).unwrap();
        access::token_from_file(file.path()).map_err(|error| error.to_string())
    };
    assert_eq!(stored(b"\xef\xbb\xbf s3cret \r\n\r\n"), Ok(sumcast_fabric::Token::new(b"s3cret")));
    assert!(stored(b"\n").unwrap_err().contains("empty"));
    assert!(stored(b"\xff\xfes\x003\x00").unwrap_err().contains("UTF-8"));
    assert!(stored(b"one\ntwo\n").unwrap_err().contains("one line"));
    assert!(stored(&[b'x'; 100_000]).unwrap_err().contains("4096 bytes"));

    stored(b"other").unwrap();
    let both = [("SUMCAST_TOKEN", "s3cret"), ("SUMCAST_TOKEN_FILE", file.path().to_str().unwrap())];
    assert!(settings(&both).unwrap_err().to_string().contains("different tokens"));
    assert!(!format!("{:?}", settings(&both[..1]).unwrap()).contains("s3cret"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_list_that_parses_reads_back_as_itself(list in r"[a-cA-C0-9:,.\[\] é-]{0,12}") {
        if let Ok(servers) = parse_servers(&list) {
            prop_assert_eq!(parse_servers(&listed(&list).join(",")), Ok(servers));
        }
    }
}
