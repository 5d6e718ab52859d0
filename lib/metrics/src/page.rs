//! One scrape's answer.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::registry::Registry;

use crate::http::Response;
use crate::{Counter, MetricType};

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub type Labels = Vec<(&'static str, String)>;

#[derive(Debug, Default)]
pub struct Page(Vec<Family>);

#[derive(Debug)]
struct Family {
    kind: MetricType,
    name: &'static str,
    help: &'static str,
    samples: Vec<(Labels, f64)>,
}

impl Page {
    /// The name gains `sumcast_`, and a counter's also `_total`.
    pub fn add(
        &mut self,
        kind: MetricType,
        name: &'static str,
        help: &'static str,
        samples: Vec<(Labels, f64)>,
    ) {
        self.0.push(Family { kind, name, help, samples });
    }

    pub fn respond(self) -> Response {
        let mut registry = Registry::with_prefix("sumcast");
        registry.register_collector(Box::new(self));
        let mut body = String::new();
        match text::encode(&mut body, &registry) {
            Ok(()) => Response { status: "200 OK", content_type: OPENMETRICS, body },
            Err(_) => Response::text("500 Internal Server Error", "cannot encode the metrics"),
        }
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Family { kind, name, help, samples } in &self.0 {
            let mut metric = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in samples {
                let write = |sample: &mut MetricEncoder| match kind {
                    Counter => sample.encode_counter::<NoLabelSet, _, f64>(value, None),
                    _ => sample.encode_gauge(value),
                };
                match labels.is_empty() {
                    true => write(&mut metric)?,
                    false => write(&mut metric.encode_family(labels)?)?,
                }
            }
        }
        Ok(())
    }
}
