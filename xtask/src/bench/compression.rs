//! What compression gains on made-up gradients, and costs on random bits.

use anyhow::Result;
use serde_json::json;

use super::Session;
use crate::cluster::MpiJob;
use crate::report::Verdict;

const RANDOM_TARGET: f64 = 0.97;
const OFF: &[(&str, &str)] = &[("SUMCAST_COMPRESS", "off")];

pub fn run(session: &Session) -> Result<()> {
    for (workers, servers) in [(2, 0), (4, 0), (4, 4)] {
        let shape = format!("{workers}+{servers}");
        let cluster = session.cluster(&format!("compression-{shape}"), workers, servers)?;
        let seconds = |name: &str, data, env| {
            let job = MpiJob { data, env, ..session.plugin_job() };
            anyhow::Ok(1.0 / session.measure(&cluster, name, job)?.bits_per_second)
        };
        let plain = seconds("off", "random", OFF)?;
        let random = plain / seconds("random", "random", &[])?;
        session.report.add(
            &format!("compression {shape} random"),
            Verdict::target(random >= RANDOM_TARGET),
            format!("{random:.3} of the rate with compression off, target {RANDOM_TARGET}"),
            json!({ "ratio": random, "target": RANDOM_TARGET }),
        );
        let mut gains = Vec::new();
        for wire in ["exact", "bf16", "e8m3", "e8m1"] {
            let job = MpiJob {
                data: "gradients",
                env: &[("SUMCAST_WIRE", wire)],
                ..session.plugin_job()
            };
            gains.push((wire, plain * session.measure(&cluster, wire, job)?.bits_per_second));
        }
        let text =
            Vec::from_iter(gains.iter().map(|(wire, gain)| format!("{gain:.2} x on {wire}")));
        session.report.add(
            &format!("compression {shape} gradients"),
            Verdict::Measured,
            format!("over the exact wire with compression off: {}", text.join(", ")),
            json!({ "gains": gains, "off_bits_per_second": 1.0 / plain }),
        );
    }
    Ok(())
}
