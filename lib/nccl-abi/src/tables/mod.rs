//! The C tables of NCCL's plugin ABI, after `src/include/plugin` in NVIDIA/nccl.
//!
//! Versions differ in a few signatures and in the entries that they append. So each kind of table is
//! one generic struct, and a version is an alias that fills in what varies. A signature is named
//! after the version that brought it.

pub mod collnet;
pub mod net;
pub mod properties;
pub mod tuner;

#[cfg(test)]
mod layout;

use std::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use std::fmt;

/// `NCCL_NET_HANDLE_MAXSIZE`.
pub const HANDLE_LEN: usize = 128;

/// What `listen` gives out and `connect` takes.
pub type Handle = [u8; HANDLE_LEN];

/// A pointer that only the plugin understands: a context, comm, memory handle or request.
pub type Opaque = *mut c_void;

/// `NCCL_PTR_*`.
pub const PTR_HOST: c_int = 1;
pub const PTR_CUDA: c_int = 2;
pub const PTR_DMABUF: c_int = 4;

/// `ncclResult_t`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub c_int);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const SYSTEM_ERROR: Self = Self(2);
    pub const INTERNAL_ERROR: Self = Self(3);
    pub const INVALID_ARGUMENT: Self = Self(4);
    pub const INVALID_USAGE: Self = Self(5);
    pub const REMOTE_ERROR: Self = Self(6);
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::SUCCESS => "ncclSuccess",
            Self::SYSTEM_ERROR => "ncclSystemError",
            Self::INTERNAL_ERROR => "ncclInternalError",
            Self::INVALID_ARGUMENT => "ncclInvalidArgument",
            Self::INVALID_USAGE => "ncclInvalidUsage",
            Self::REMOTE_ERROR => "ncclRemoteError",
            Self(code) => return write!(f, "NCCL result {code}"),
        })
    }
}

/// A table's name: a C string that lives as long as its library.
#[repr(transparent)]
#[derive(Clone, Copy, Debug)]
pub struct Name(*const c_char);

// SAFETY: the string is never written.
#[allow(unsafe_code)]
unsafe impl Sync for Name {}

impl Name {
    pub const fn new(name: &'static CStr) -> Self {
        Self(name.as_ptr())
    }

    pub fn as_ptr(self) -> *const c_char {
        self.0
    }
}

/// `ncclDebugLogger_t`: level, subsystem flags, file, line, and a `printf` format with its values.
pub type Logger = unsafe extern "C" fn(c_int, c_ulong, *const c_char, c_int, *const c_char, ...);

pub const LOG_WARN: c_int = 2;
pub const LOG_INFO: c_int = 3;
pub const LOG_TRACE: c_int = 5;
pub const SUBSYSTEM_INIT: c_ulong = 0x1;
pub const SUBSYSTEM_NET: c_ulong = 0x10;
pub const SUBSYSTEM_ALL: c_ulong = !0;

/// An entry that Sumcast neither offers nor calls. NCCL allows each of them to be null.
pub type Unused = Option<unsafe extern "C" fn()>;

// Signatures that the net and CollNet tables share.

/// `(logger)`
pub type InitV6 = unsafe extern "C" fn(Option<Logger>) -> Status;
/// `(count)`
pub type Devices = unsafe extern "C" fn(*mut c_int) -> Status;
/// `(device, properties)`
pub type GetProperties<Properties> = unsafe extern "C" fn(c_int, *mut Properties) -> Status;
/// `(device, handle, listener)`
pub type ListenV6 = unsafe extern "C" fn(c_int, *mut Handle, *mut Opaque) -> Status;
/// `(context, device, handle, listener)`
pub type ListenV11 = unsafe extern "C" fn(Opaque, c_int, *mut Handle, *mut Opaque) -> Status;
/// `(comm, data, size, pointer type, memory handle)`. `Size` is `int` until v7.
pub type RegMr<Size> = unsafe extern "C" fn(Opaque, *mut u8, Size, c_int, *mut Opaque) -> Status;
/// `(comm, data, size, pointer type, offset, descriptor, memory handle)`
pub type RegMrDmaBuf =
    unsafe extern "C" fn(Opaque, *mut u8, usize, c_int, u64, c_int, *mut Opaque) -> Status;
/// `(comm, memory handle)`
pub type DeregMr = unsafe extern "C" fn(Opaque, Opaque) -> Status;
/// `(request, done, size)`
pub type Test = unsafe extern "C" fn(Opaque, *mut c_int, *mut c_int) -> Status;
/// `(comm, listener or context)`
pub type Close = unsafe extern "C" fn(Opaque) -> Status;
