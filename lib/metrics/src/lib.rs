//! Serving Prometheus metrics. The caller fills a [`Page`] for each scrape, so none costs anything
//! between scrapes.

#![forbid(unsafe_code)]

mod address;
pub mod http;
mod page;

pub use address::parse_address;
pub use page::{Labels, Page};
pub use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
