//! The one method by which every backend's transfers are timed and verified.

mod carriers;
mod contents;
mod drive;
mod measure;
mod point;

pub use drive::{Job, Mover, Progress, Striped, drive};
pub use measure::{Figures, MTU_HINT, Meter, Method, WRONG_DATA};
pub use point::{Device, Direction, Layout, Operation, Point};
