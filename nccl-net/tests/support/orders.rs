//! What a test and its rank processes say to each other, one JSON value a line.

use serde::{Deserialize, Serialize};
use sumcast_allreduce::Wire;
use sumcast_kernels::pattern::Pattern;
use sumcast_kernels::{DataType, ReduceOp};

/// Each gets one [`Event::Outcome`], except for `Stop`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// Loads the plugin, and listens on its CollNet table.
    Listen {
        version: u32,
    },
    Connect {
        handles: Vec<Vec<u8>>,
        rank: usize,
    },
    /// Keeps the group open but unused, so that another can connect.
    SetAside,
    /// Goes on with the group that was set aside last, and closes the present one.
    TakeBack,
    /// Lowers both limits on open files, as `ulimit -n` does.
    LimitDescriptors(u64),
    /// Listens on the net table, after `Listen`.
    ListenForRing,
    /// Dials this handle and accepts one caller. From then on each round of a load has an `Exchange`.
    ConnectRing(Vec<u8>),
    Exchange,
    /// The same, but the rank exits as soon as its send has finished, and closes nothing.
    SendAndExit,
    /// All-reduces one after another, and checks every element.
    Reduce(Vec<Work>),
    /// Sums these f32 bits, and replies with the result's.
    Sum(Vec<u32>),
    /// Keeps all-reduces in flight and checks every element, until any rank is told to `Stop`.
    Load,
    /// The same, with these all-reduces.
    LoadOf(Vec<Work>),
    Stop,
    /// Starts all-reduces until one is put off, and replies with how many were not.
    Saturate(Work),
    /// Starts this many all-reduces, and unmaps their buffer once the first is done.
    Abort(Work, usize),
    /// Uses the net table, and leaves behind what NCCL leaves on an abort.
    UseNet,
    /// Dials its own net listener after lowering its limit of descriptors to none.
    ConnectWithoutDescriptors,
    /// Asks the tuner twice about a large all-reduce for which NCCL offers only its ring.
    TuneWithoutCollNet,
    /// Closes the comm and unloads the plugin.
    Unload,
    Measure,
    /// Replies with the name and the kinds of pointer of each device.
    ListDevices,
    /// Replies with the tables whose `init` succeeds.
    ListOffers,
    /// Forks a child that never calls exec, and lives until the test lets go of this rank.
    Fork,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Work {
    data_type: u32,
    op: u32,
    pub count: usize,
    pub in_place: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Warning(String),
    Info(String),
    /// One more round of `Load` has been checked.
    Round,
    Outcome(Result<Reply, Failure>),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Handle(Vec<u8>),
    Bits(Vec<u32>),
    Count(usize),
    Usage(Usage),
    Offers { net: bool, collnet: bool },
    Devices(Vec<(String, i32)>),
}

/// An error from the plugin. A wrong result is none: it ends the rank's process.
#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub status: i32,
    /// What the plugin logged before it returned.
    pub warning: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub threads: usize,
    pub descriptors: usize,
    pub heap: usize,
    pub mapped: usize,
}

impl Work {
    pub fn new(data_type: DataType, op: ReduceOp, count: usize) -> Self {
        Self { data_type: data_type.code(), op: op.code(), count, in_place: false }
    }

    pub fn f32_sum(count: usize) -> Self {
        Self::new(DataType::F32, ReduceOp::Sum, count)
    }

    pub fn both_placements(self) -> [Self; 2] {
        [false, true].map(|in_place| Self { in_place, ..self })
    }

    pub fn data_type(self) -> DataType {
        DataType::from_code(self.data_type).unwrap()
    }

    pub fn op(self) -> ReduceOp {
        ReduceOp::from_code(self.op).unwrap()
    }

    pub fn bytes(self) -> usize {
        self.count * self.data_type().size()
    }

    pub fn pattern(self, ranks: usize) -> Pattern {
        let seed = std::env::var("SUMCAST_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
        let pattern = Pattern::new(self.data_type(), self.op(), ranks).seed(seed);
        let wire = Wire::from_lookup(&|name| std::env::var(name).ok()).unwrap();
        pattern.wire(wire.and_then(Wire::mantissa))
    }
}
