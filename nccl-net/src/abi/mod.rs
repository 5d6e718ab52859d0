//! The exported tables, and the entries that net and CollNet share.
//!
//! Every entry trusts NCCL as its headers describe it: pointers that it passes are valid for the
//! call, a comm outlives its requests, and memory stays as it is while a request uses it.
#![allow(unsafe_code)]

mod collnet;
mod net;
mod tuner;

use std::any::Any;
use std::ffi::c_int;
use std::fmt::Display;
use std::ptr::null_mut;

use sumcast_fabric::Region;
use sumcast_fabric::verbs::Memory;
use sumcast_nccl_abi::tables::properties::Properties;
use sumcast_nccl_abi::tables::{Logger, Name, Opaque, PTR_CUDA, PTR_HOST, Status};

use crate::error::{Error, entry};
use crate::memory::{Registered, Registry};
use crate::objects::{self, Context};
use crate::stand_aside::{self, Withheld};
use crate::{devices, log};

const NAME: Name = Name::new(c"Sumcast");

/// A request's pointer is its comm's plus its number, which fits below the comm's alignment. So
/// requests need no memory, and none can leak.
pub trait Comm: Any + Send + Sync {
    const MAX_REQUESTS: usize;

    /// Gives the request's bytes once it is done, which ends it.
    fn poll(&self, request: usize) -> Result<Option<usize>, Error>;
    fn registry(&self) -> &Registry;
    /// Returns once no request [relies on](Region::relies_on) the region.
    fn release(&self, region: Region);
}

extern "C" fn init(logger: Option<Logger>) -> Status {
    start(logger, || stand_aside::withheld() != Withheld::Everything)
}

/// Fails without a word unless the table `is_offered`, which gives its own reason.
fn start(logger: Option<Logger>, is_offered: fn() -> bool) -> Status {
    let mut is_withheld = false;
    let status = entry(|| {
        log::install(logger);
        crate::report::start();
        devices::discover()?;
        is_withheld = !is_offered();
        Ok(())
    });
    if is_withheld { Status::INVALID_USAGE } else { status }
}

/// Makes a context only if `init` succeeds, since nobody need finalise a failed one.
///
/// # Safety
///
/// As for [`answer`].
unsafe fn open_context(
    place: *mut Opaque,
    traffic_class: Option<u8>,
    init: impl FnOnce() -> Status,
) -> Status {
    // SAFETY: the caller vouches for the pointer.
    let give = |context: Context| entry(|| unsafe { answer(place, context.to_pointer()) });
    let mut status = give(Context::NONE);
    if status == Status::SUCCESS {
        status = init();
    }
    if status == Status::SUCCESS { give(Context::new(traffic_class)) } else { status }
}

extern "C" fn finalize(context: Opaque) -> Status {
    entry(|| {
        let context = Context::from_pointer(context);
        crate::collnet::stop_listening(context);
        context.finalize();
        Ok(())
    })
}

unsafe extern "C" fn count_devices(count: *mut c_int) -> Status {
    // SAFETY: NCCL gives a place for the answer.
    entry(|| unsafe { answer(count, devices::count()) })
}

unsafe extern "C" fn get_properties<P: Properties>(index: c_int, properties: *mut P) -> Status {
    entry(|| {
        let common = devices::get(index)?.properties(index);
        // SAFETY: NCCL gives a place for the answer, in the table's version.
        unsafe { answer(properties, P::new(index, common)) }
    })
}

unsafe extern "C" fn reg_mr<C: Comm, Size: TryInto<usize> + Display + Copy>(
    comm: Opaque,
    data: *mut u8,
    size: Size,
    pointer_type: c_int,
    handle: *mut Opaque,
) -> Status {
    entry(|| {
        let memory = match pointer_type {
            PTR_HOST => Memory::Host,
            PTR_CUDA => Memory::Gpu,
            other => return Err(Error::Argument(format!("no pointer has the type {other}"))),
        };
        // SAFETY: the same contract.
        unsafe { register::<C>(comm, data, length(size)?, memory, handle) }
    })
}

unsafe extern "C" fn reg_mr_dma_buf<C: Comm>(
    comm: Opaque,
    data: *mut u8,
    size: usize,
    pointer_type: c_int,
    offset: u64,
    file: c_int,
    handle: *mut Opaque,
) -> Status {
    // SAFETY: the same contract. As in NCCL's own table, -1 stands for no dma-buf.
    unsafe {
        match file {
            -1 => reg_mr::<C, _>(comm, data, size, pointer_type, handle),
            _ => entry(|| register::<C>(comm, data, size, Memory::DmaBuf { file, offset }, handle)),
        }
    }
}

/// # Safety
///
/// As for [`Registry::register`] and [`answer`].
unsafe fn register<C: Comm>(
    comm: Opaque,
    data: *mut u8,
    len: usize,
    memory: Memory,
    handle: *mut Opaque,
) -> Result<(), Error> {
    let (context, comm) = objects::find::<C>(comm)?;
    // SAFETY: the caller vouches for all of it.
    unsafe {
        region(data, len, null_mut())?;
        answer(handle, context.publish(comm.registry().register(data, len, memory)?))
    }
}

extern "C" fn dereg_mr<C: Comm>(comm: Opaque, handle: Opaque) -> Status {
    entry(|| {
        let (_, registered) = objects::find::<Registered>(handle)?;
        objects::find::<C>(comm)?.1.release(registered.withdrawn());
        objects::close::<Registered>(handle)
    })
}

unsafe extern "C" fn test<C: Comm>(request: Opaque, done: *mut c_int, size: *mut c_int) -> Status {
    entry(|| {
        let number = request.addr() % align_of::<C>();
        // SAFETY: the request came from `post`, and NCCL gives places for the answers, of which
        // the size is optional.
        unsafe {
            answer(done, 0)?;
            if let Some(bytes) = open::<C>(request.wrapping_byte_sub(number))?.poll(number)? {
                answer(done, 1)?;
                if !size.is_null() {
                    answer(size, c_int::try_from(bytes).unwrap_or(c_int::MAX))?;
                }
            }
        }
        Ok(())
    })
}

extern "C" fn close<T: Any + Send + Sync>(pointer: Opaque) -> Status {
    entry(|| objects::close::<T>(pointer))
}

/// Starts a request on a comm. It stays null if `start` gives no number, and NCCL tries again.
///
/// # Safety
///
/// As for [`open`] and [`answer`].
unsafe fn post<C: Comm>(
    comm: Opaque,
    request: *mut Opaque,
    start: impl FnOnce(&C) -> Result<Option<usize>, Error>,
) -> Status {
    const { assert!(C::MAX_REQUESTS <= align_of::<C>()) };
    // SAFETY: the caller vouches for both pointers.
    entry(|| unsafe {
        answer(request, null_mut())?;
        match start(open(comm)?)? {
            Some(number) => answer(request, comm.wrapping_byte_add(number)),
            None => Ok(()),
        }
    })
}

/// Flushes at once, which a null request says. Any byte of the same memory will do for that, and
/// NCCL's CollNet can pass a range that runs past its registration.
///
/// # Safety
///
/// As for [`post`] and [`region`].
unsafe extern "C" fn flush<C: Comm>(
    comm: Opaque,
    _data: *mut u8,
    size: c_int,
    handle: Opaque,
    request: *mut Opaque,
) -> Status {
    // SAFETY: the caller vouches for all of it.
    unsafe {
        post(comm, request, |comm: &C| {
            let filled = handle.cast::<Registered>().as_ref().filter(|_| size > 0);
            filled.map_or(Ok(()), |memory| comm.registry().flush(memory)).map(|()| None)
        })
    }
}

/// Like [`objects::find`] without its lock, for the entries that NCCL calls in a loop.
///
/// # Safety
///
/// `pointer` must be null, or a published `T` that stays open during `'a`.
unsafe fn open<'a, T>(pointer: Opaque) -> Result<&'a T, Error> {
    // SAFETY: the caller vouches for it.
    unsafe { pointer.cast::<T>().as_ref() }.ok_or_else(null_pointer)
}

/// # Safety
///
/// `place` must be null or writable.
unsafe fn answer<T>(place: *mut T, value: T) -> Result<(), Error> {
    let place = std::ptr::NonNull::new(place).ok_or_else(null_pointer)?;
    // SAFETY: the caller vouches for it.
    unsafe { place.write(value) };
    Ok(())
}

/// # Safety
///
/// As for [`Region::host`]. `handle` must be null, or come from `regMr` and not be closed.
unsafe fn region(data: *mut u8, len: usize, handle: Opaque) -> Result<Region, Error> {
    if data.is_null() && len > 0 {
        return Err(null_pointer());
    }
    // SAFETY: the caller vouches for both.
    let (part, registered) =
        unsafe { (Region::host(data, len), handle.cast::<Registered>().as_ref()) };
    registered.map_or(Ok(part), |registered| registered.subregion(part))
}

fn length(size: impl TryInto<usize> + Display + Copy) -> Result<usize, Error> {
    size.try_into().map_err(|_| Error::Argument(format!("{size} is negative")))
}

fn null_pointer() -> Error {
    Error::Argument("a null pointer".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_good_init_makes_a_context() {
        for status in [Status::INVALID_USAGE, Status::SUCCESS] {
            let mut context: Opaque = std::ptr::dangling_mut();
            // SAFETY: the pointer is to a local.
            assert_eq!(unsafe { open_context(&mut context, None, || status) }, status);
            assert_eq!(context.is_null(), status != Status::SUCCESS);
        }
    }
}
