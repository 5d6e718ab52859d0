//! The errors of GPUs and NVSwitches in the kernel log.

use sumcast_console::count;

use super::Context;
use super::kernel_log::Event;
use super::verdict::{Findings, Verdict};

const REBOOT: &str = "reboot; if it comes back, have the hardware checked";

pub fn check(context @ Context { node, saved_log, .. }: &Context) -> Verdict {
    if saved_log.is_none() && node.nvidia_gpus().is_empty() && node.driver_version().is_none() {
        return Verdict::skip("no NVIDIA GPU");
    }
    let (log, mut findings) = (context.kernel_log(), Findings::default());
    if let Err(why) = &log.lines {
        findings.unseen(why);
    }
    for (gpu, action) in log.recovery.iter().filter(|(_, action)| *action != "None") {
        findings.fail(format!("Xid 154 on GPU {gpu}: {action}"), REBOOT);
    }
    for (event, times) in &log.events {
        match *event {
            Event::Xid { ref gpu, code, fatal } => {
                let evidence = format!("Xid {code} on GPU {gpu} ({times}x)");
                match class(code, fatal) {
                    Class::Broken => findings.fail(evidence, REBOOT),
                    Class::Notable => {
                        findings.warn(evidence, "look the code up in NVIDIA's Xid catalogue")
                    }
                    Class::Harmless => {}
                }
            }
            Event::SwitchXid { ref switch, code, fatal } => {
                let evidence = format!("SXid {code} on NVSwitch {switch} ({times}x)");
                match fatal {
                    true => findings.fail(evidence, REBOOT),
                    false => findings.warn(evidence, "look the code up in Fabric Manager's guide"),
                }
            }
            Event::FellOffTheBus => findings.fail("a GPU has fallen off the bus", REBOOT),
            Event::PeerMemoryError => {}
        }
    }
    let lines = count(log.lines.clone().unwrap_or(0), "line");
    findings.or_pass(format!("no hardware Xid in {lines} of the kernel log"))
}

enum Class {
    /// The GPU is unfit for jobs until it is reset or repaired.
    Broken,
    /// The GPU can go on, and somebody should look.
    Notable,
    /// A job's own fault, or its being stopped.
    Harmless,
}

/// By the immediate action in NVIDIA's Xid catalogue of October 2025.
fn class(code: u32, fatal: bool) -> Class {
    match code {
        // Reset the GPU.
        46 | 62 | 64 | 95 | 110 | 119 | 120 | 136 | 140 | 143 | 155 | 156 | 158 => Class::Broken,
        // Double-bit ECC, power cables, NVLink, off the bus, restart the VM, a recovery action.
        48 | 54 | 74 | 79 | 151 | 154 => Class::Broken,
        // Fatal faults for which it names no action yet: a PCIe timeout, a halted microcontroller.
        167 | 169 => Class::Broken,
        144..=150 if fatal => Class::Broken,
        // Restart or check the application; test messages.
        11 | 13 | 25 | 31 | 32 | 43 | 45 | 69 | 80 | 106 | 107 => Class::Harmless,
        // 109 is listed for a reset, but a hung kernel causes it too. If the GPU does need the
        // reset, the driver says so in its recovery action.
        _ => Class::Notable,
    }
}
