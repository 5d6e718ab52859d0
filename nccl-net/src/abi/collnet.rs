//! The CollNet tables.

use std::ffi::c_int;
use std::fmt::Display;
use std::ptr::null_mut;

use sumcast_allreduce::Operation;
use sumcast_kernels::{DataType, ReduceOp};
use sumcast_nccl_abi::tables::collnet::{self as tables, Table, TailV11};
use sumcast_nccl_abi::tables::{Handle, Logger, Opaque, Status};

use super::{
    NAME, answer, close, dereg_mr, finalize, flush, get_properties, length, null_pointer,
    open_context, post, reg_mr, reg_mr_dma_buf, region, test,
};
use crate::caller::{self, Caller};
use crate::collnet::{self, CollComm, CollListener};
use crate::devices;
use crate::error::{Error, entry};
use crate::objects::Context;

macro_rules! export {
    ($($symbol:ident: $version:ident = $init:expr, $listen:expr, $others:expr, $tail:expr;)*) => {$(
        #[unsafe(no_mangle)]
        static $symbol: tables::$version = Table {
            name: NAME,
            init: Some($init),
            devices: Some(count_devices),
            get_properties: Some(get_properties),
            listen: Some($listen),
            connect: Some(connect),
            reduce_support: Some(reduce_support),
            reg_mr: Some(reg_mr::<CollComm, _>),
            reg_mr_dma_buf: Some(reg_mr_dma_buf::<CollComm>),
            dereg_mr: Some(dereg_mr::<CollComm>),
            iallreduce: Some(iallreduce),
            other_collectives: $others,
            iflush: Some(flush::<CollComm>),
            test: Some(test::<CollComm>),
            close_coll: Some(close::<CollComm>),
            close_listen: Some(close::<CollListener>),
            tail: $tail,
        };
    )*};
}

export! {
    ncclCollNetPlugin_v6:  V6  = init,         listen_v6, [],        [];
    ncclCollNetPlugin_v7:  V7  = init,         listen_v6, [],        [];
    ncclCollNetPlugin_v8:  V8  = init,         listen_v6, [None; 2], [];
    ncclCollNetPlugin_v9:  V9  = init,         listen_v6, [None; 2], [None];
    ncclCollNetPlugin_v10: V10 = init,         listen_v6, [None; 2], [None];
    ncclCollNetPlugin_v11: V11 = init_context, listen,    [None; 2], TAIL_V11;
    ncclCollNetPlugin_v12: V12 = init_context, listen,    [None; 2], TAIL_V11;
}

const TAIL_V11: TailV11 = TailV11 { earlier: [None], finalize: Some(finalize) };

/// After a failure NCCL goes on with the net table alone.
extern "C" fn init(logger: Option<Logger>) -> Status {
    super::start(logger, collnet::is_offered)
}

unsafe extern "C" fn init_context(
    context: *mut Opaque,
    _id: u64,
    logger: Option<Logger>,
) -> Status {
    // SAFETY: NCCL gives a place for the answer.
    unsafe { open_context(context, None, || init(logger)) }
}

/// With no devices RCCL goes on without CollNet.
unsafe extern "C" fn count_devices(count: *mut c_int) -> Status {
    let offered = if caller::get() == Caller::Rccl { 0 } else { devices::count() };
    // SAFETY: NCCL gives a place for the answer.
    entry(|| unsafe { answer(count, offered) })
}

unsafe extern "C" fn listen(
    context: Opaque,
    device: c_int,
    handle: *mut Handle,
    listener: *mut Opaque,
) -> Status {
    entry(|| {
        let (bytes, pointer) =
            collnet::listen(Context::from_pointer(context), devices::get(device)?);
        // SAFETY: NCCL gives places for the answers.
        unsafe { answer(handle, bytes).and(answer(listener, pointer)) }
    })
}

unsafe extern "C" fn listen_v6(
    device: c_int,
    handle: *mut Handle,
    listener: *mut Opaque,
) -> Status {
    // SAFETY: the same contract.
    unsafe { listen(Context::NONE.to_pointer(), device, handle, listener) }
}

unsafe extern "C" fn connect(
    handles: *mut *mut Handle,
    ranks: c_int,
    rank: c_int,
    listener: Opaque,
    comm: *mut Opaque,
) -> Status {
    // SAFETY: NCCL passes a pointer to each rank's handle, and gives a place for the answer.
    entry(|| unsafe {
        // NCCL judges the outcome by this alone.
        answer(comm, null_mut())?;
        let handle = |rank| handles.wrapping_add(rank).as_ref()?.as_ref().copied();
        let handles: Option<Vec<Handle>> = (0..length(ranks)?).map(handle).collect();
        answer(comm, collnet::connect(listener, &handles.ok_or_else(null_pointer)?, length(rank)?)?)
    })
}

unsafe extern "C" fn reduce_support(data_type: u32, op: u32, supported: *mut c_int) -> Status {
    // SAFETY: NCCL gives a place for the answer.
    entry(|| unsafe { answer(supported, reduction(data_type, op).is_ok().into()) })
}

unsafe extern "C" fn iallreduce<Count: TryInto<usize> + Display + Copy>(
    comm: Opaque,
    input: *mut u8,
    output: *mut u8,
    count: Count,
    data_type: u32,
    op: u32,
    input_memory: Opaque,
    output_memory: Opaque,
    request: *mut Opaque,
) -> Status {
    // SAFETY: NCCL passes an open comm, and lends both buffers until the request ends.
    unsafe {
        post(comm, request, |comm: &CollComm| {
            let (data_type, op) = reduction(data_type, op)?;
            let len = length(count)?.checked_mul(data_type.size());
            let len =
                len.ok_or_else(|| Error::Argument(format!("{count} elements fit no memory")))?;
            let (input, output) =
                (region(input, len, input_memory)?, region(output, len, output_memory)?);
            comm.start(Operation { input, output, data_type, op })
        })
    }
}

fn reduction(data_type: u32, op: u32) -> Result<(DataType, ReduceOp), Error> {
    DataType::from_code(data_type).zip(ReduceOp::from_code(op)).ok_or_else(|| {
        Error::Argument(format!(
            "cannot reduce NCCL's data type {data_type} with its operation {op}"
        ))
    })
}
