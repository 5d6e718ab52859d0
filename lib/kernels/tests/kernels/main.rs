//! Every set of kernels that this CPU can run, against the definition of the results.

mod accuracy;
mod agreement;
mod definition;
mod float_mode;
mod interface;
mod narrow;
mod patterns;
mod support;
