//! Reads the text of `nvidia-smi -q`, whose sections nest by indentation.

use super::{Driver, Gpu, Slowdown, sysfs_address};

pub fn parse(text: &str) -> Driver {
    // A report that was copied from a web page has non-breaking spaces.
    let text = text.replace('\u{a0}', " ");
    let mut driver = Driver::default();
    let mut sections: Vec<(usize, &str)> = Vec::new();
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        let indent = line.len() - line.trim_start().len();
        sections.retain(|&(outer, _)| outer < indent);
        match (line.split_once(" : "), line.strip_prefix("GPU ")) {
            (Some((key, value)), _) if key.trim_end() == "Driver Version" => {
                driver.version = value.trim().into();
            }
            (Some((key, value)), _) => {
                if let (Some(gpu), Some((_, section))) = (driver.gpus.last_mut(), sections.last()) {
                    record(gpu, section, key.trim(), value.trim());
                }
            }
            (None, Some(bus_id)) => {
                driver.gpus.push(Gpu { address: sysfs_address(bus_id.trim()), ..Gpu::default() });
                sections.push((indent, "GPU"));
            }
            (None, None) if line.starts_with("Unable to determine") => {
                driver.lost.push(line.into())
            }
            (None, None) => sections.push((indent, line.trim())),
        }
    }
    driver
}

fn record(gpu: &mut Gpu, section: &str, key: &str, value: &str) {
    // Anything else, such as N/A or Unknown Error, is no answer.
    let choice = |yes: &str, no: &str| (value == yes || value == no).then_some(value == yes);
    match (section, key) {
        ("GPU", "Product Name") => gpu.name = Some(value.into()),
        ("GPU", "VBIOS Version") => gpu.vbios = Some(value.into()),
        ("GPU", "GPU Recovery Action") if !value.contains("N/A") && !value.contains("Error") => {
            gpu.recovery.get_or_insert_default().extend((value != "None").then(|| value.into()));
        }
        ("GPU Reset Status", "Reset Required" | "Drain and Reset Recommended") => {
            if let Some(is_asked) = choice("Yes", "No") {
                gpu.recovery.get_or_insert_default().extend(is_asked.then(|| key.into()));
            }
        }
        ("Aggregate", "SRAM Threshold Exceeded") => gpu.sram_threshold_exceeded = value == "Yes",
        ("ECC Mode" | "Ecc Mode", "Current") => gpu.ecc_enabled = choice("Enabled", "Disabled"),
        ("Volatile", _) if key.contains("Uncorrectable") => {
            if let Ok(errors) = value.parse() {
                let so_far = gpu.uncorrected_errors.unwrap_or(0);
                gpu.uncorrected_errors = Some(so_far.saturating_add(errors));
            }
        }
        ("Remapped Rows", "Pending") | ("Retired Pages", "Pending Page Blacklist") => {
            gpu.remap_pending = choice("Yes", "No").max(gpu.remap_pending);
        }
        ("Remapped Rows", "Remapping Failure Occurred") => gpu.remap_failed = choice("Yes", "No"),
        ("Clocks Event Reasons" | "Clocks Throttle Reasons", _) => {
            let named = Slowdown::ALL.into_iter().find(|slowdown| slowdown.name() == key);
            if let Some((slowdown, is_active)) = named.zip(choice("Active", "Not Active")) {
                gpu.slowdowns.get_or_insert_default().extend(is_active.then_some(slowdown));
            }
        }
        ("Fabric", "State") => {
            gpu.fabric_ready =
                choice("Completed", "In Progress").or(choice("Completed", "Not Started"));
        }
        ("Fabric", "Status") if !["Success", "N/A"].contains(&value) => {
            gpu.fabric_ready = gpu.fabric_ready.and(Some(false));
        }
        _ => {}
    }
}
