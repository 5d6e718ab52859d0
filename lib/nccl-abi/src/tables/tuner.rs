//! `ncclTuner_v2_t` to `ncclTuner_v5_t`, exported as `ncclTunerPlugin_vN`. From v3 on they pass
//! a cost table. An NCCL that knows v6 also takes v5.

use std::ffi::c_int;

use super::{Close, Logger, Name, Opaque, Status};

#[repr(C)]
pub struct Table<Init, GetCollInfo> {
    pub name: Name,
    pub init: Option<Init>,
    pub get_coll_info: Option<GetCollInfo>,
    pub finalize: Option<Close>,
}

/// `ncclNvlDomainInfo_v5_t`. NCCL's domains are its nodes.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Domains {
    pub count: c_int,
    pub least_ranks: c_int,
    pub most_ranks: c_int,
}

pub type V2 = Table<InitV2, GetCollInfoV2>;
pub type V3 = Table<InitV2, GetCollInfoV3>;
pub type V4 = Table<InitV2, GetCollInfoV4>;
pub type V5 = Table<InitV5, GetCollInfoV4>;

/// `(ranks, nodes, logger, context)`
pub type InitV2 = unsafe extern "C" fn(usize, usize, Option<Logger>, *mut Opaque) -> Status;
/// `(context, communicator id, ranks, nodes, logger, NVLink domains, model constants)`
pub type InitV5 = unsafe extern "C" fn(
    *mut Opaque,
    u64,
    usize,
    usize,
    Option<Logger>,
    *const Domains,
    Opaque,
) -> Status;

/// `(context, collective, bytes, has CollNet, has NVLS, pipelined operations, algorithm, protocol,
/// channels)`
///
/// The last three are answers. NCCL chooses those that are left alone, and checks none that is set.
pub type GetCollInfoV2 = unsafe extern "C" fn(
    Opaque,
    c_int,
    usize,
    c_int,
    c_int,
    c_int,
    *mut c_int,
    *mut c_int,
    *mut c_int,
) -> Status;
/// `(context, collective, bytes, pipelined operations, costs, algorithms, protocols, channels)`
///
/// The header declares the costs as `float**`, but NCCL passes a flat `float[algorithms][protocols]`.
pub type GetCollInfoV3 =
    unsafe extern "C" fn(Opaque, c_int, usize, c_int, *mut f32, c_int, c_int, *mut c_int) -> Status;
/// As v3, with whether the buffers are registered before `channels`.
pub type GetCollInfoV4 = unsafe extern "C" fn(
    Opaque,
    c_int,
    usize,
    c_int,
    *mut f32,
    c_int,
    c_int,
    c_int,
    *mut c_int,
) -> Status;

// Values of `ncclFunc_t`.
pub const BROADCAST: c_int = 0;
pub const ALL_GATHER: c_int = 2;
pub const REDUCE_SCATTER: c_int = 3;
pub const ALL_REDUCE: c_int = 4;

// The rows of the cost table.
pub const TREE: usize = 0;
pub const RING: usize = 1;
pub const COLLNET_DIRECT: usize = 2;
pub const COLLNET_CHAIN: usize = 3;
pub const NVLS: usize = 4;
pub const NVLS_TREE: usize = 5;
pub const ALGORITHMS: usize = 7;

// Its columns are LL, LL128 and Simple.
pub const LL: usize = 0;
pub const SIMPLE: usize = 2;
pub const PROTOCOLS: usize = 3;

/// The cost of what a communicator cannot do.
pub const UNAVAILABLE: f32 = -1.0;
