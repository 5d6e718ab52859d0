//! Slurm's host ranges, such as `red[0-3,7]`.

use crate::MAX_SERVERS;

/// The entries of a list, whose commas separate only outside brackets.
pub fn entries(list: &str) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    let separates = move |c| {
        is_inside = c == '[' || is_inside && c != ']';
        c == '\n' || c == ',' && !is_inside
    };
    list.split(separates).map(str::trim).filter(|entry| !entry.is_empty())
}

/// The names that an entry stands for, or what is wrong with it.
pub fn expand(entry: &str) -> Result<Vec<String>, String> {
    // Brackets at the start hold an IPv6 address.
    if entry.starts_with('[') {
        return Ok(vec![entry.into()]);
    }
    let mut parts = entry.split('[');
    let mut names = Vec::from_iter(parts.next().map(String::from));
    for part in parts {
        let (list, rest) = part.split_once(']').ok_or("has a [ that is not closed")?;
        let ranges = list.split(',').map(numbers).collect::<Result<Vec<_>, _>>()?;
        let numbers = Vec::from_iter(ranges.into_iter().flatten().take(MAX_SERVERS + 1));
        if names.len() * numbers.len() > MAX_SERVERS {
            return Err(format!("stands for more than the limit of {MAX_SERVERS} servers"));
        }
        let each = |name| numbers.iter().map(move |number| format!("{name}{number}{rest}"));
        names = names.into_iter().flat_map(each).collect();
    }
    Ok(names)
}

/// As in Slurm, each is at least as wide as the first was written.
fn numbers(range: &str) -> Result<impl Iterator<Item = String> + use<>, &'static str> {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let (first, last) = (first.trim(), last.trim());
    match (first.parse::<u32>(), last.parse(), first.len()) {
        (Ok(first), Ok(last), width @ ..=10) if first <= last => {
            Ok((first..=last).map(move |number| format!("{number:0width$}")))
        }
        _ => Err("has a range that is not like [0-3,7]"),
    }
}

#[cfg(test)]
mod tests {
    use crate::parse_servers;

    fn listed(list: &str) -> String {
        match parse_servers(list) {
            Ok(servers) => Vec::from_iter(servers.iter().map(ToString::to_string)).join(" "),
            Err(error) => error.to_string(),
        }
        .replace(":8918", "")
    }

    #[test]
    fn ranges_read_as_in_slurm() {
        for (list, expected) in [
            ("red[0-2]", "red0 red1 red2"),
            ("red[08-10, 3]-ib:9,[::1]:7", "red08-ib:9 red09-ib:9 red10-ib:9 red3-ib:9 [::1]:7"),
            ("r[9-10]n[0,1],r9n0", "r9n0 r9n1 r10n0 r10n1"),
            ("10.0.0.[1-2],a:[1-2]", "10.0.0.1 10.0.0.2 a:1 a:2"),
        ] {
            assert_eq!(listed(list), expected);
        }
        assert_eq!(parse_servers("red[1-256]").unwrap().len(), 256);
    }

    #[test]
    fn a_bad_or_vast_range_is_refused_by_name() {
        for (list, cause) in [
            ("red[0-3", "not closed"),
            ("red[3-0]", "not like"),
            ("red[]", "not like"),
            ("red[a-c]", "not like"),
            ("red[0-4000000000]", "256 servers"),
            ("a[0-99]b[0-99]", "256 servers"),
        ] {
            let error = listed(list);
            assert!(error.contains(list) && error.contains(cause), "{error}");
        }
    }
}
