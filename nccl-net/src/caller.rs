//! Which library has loaded the plugin. No table says so, but the logger is one of its functions.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;

use sumcast_nccl_abi::tables::Logger;

/// From this release on, NCCL shows a tuner its costs.
pub const SHOWS_COSTS: u32 = 22_200;
/// Earlier releases offer a chain even if it starts at a GPU that they have not connected.
pub const CHECKS_CHAINS: u32 = 23_007;
/// From here on NCCL offers the chain and Direct only where each GPU has a NIC of its own.
pub const NEEDS_A_NIC_EACH: u32 = 23_100;

static CALLER: OnceLock<Caller> = OnceLock::new();

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Caller {
    /// With its release, as `ncclGetVersion` gives it.
    Nccl(u32),
    /// AMD's port, which takes a CollNet table but has no kernels for it.
    Rccl,
    /// As where NCCL is linked into the program.
    #[default]
    Unknown,
}

impl Caller {
    pub fn is_at_least(self, release: u32) -> bool {
        matches!(self, Self::Nccl(own) if own >= release)
    }
}

pub fn note(logger: Logger) {
    CALLER.get_or_init(|| owner_of(logger as *const c_void).unwrap_or_default());
}

pub fn get() -> Caller {
    CALLER.get().copied().unwrap_or_default()
}

fn owner_of(function: *const c_void) -> Option<Caller> {
    // SAFETY: the structure holds only pointers, and `dladdr` fills it for any address. The library
    // stays loaded while it calls us, and its `ncclGetVersion` needs no GPU and takes no lock.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(function, &mut info) == 0 || info.dli_fname.is_null() {
            return None;
        }
        if CStr::from_ptr(info.dli_fname).to_string_lossy().contains("librccl") {
            return Some(Caller::Rccl);
        }
        let library = libc::dlopen(info.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD).as_mut()?;
        let symbol = libc::dlsym(library, c"ncclGetVersion".as_ptr());
        libc::dlclose(library);
        let get_version: Option<unsafe extern "C" fn(*mut c_int) -> c_int> =
            std::mem::transmute(symbol);
        let mut code = 0;
        get_version?(&mut code);
        code.try_into().ok().map(Caller::Nccl)
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CString;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_function_leads_to_its_own_librarys_release() {
        let folder = tempfile::tempdir().unwrap();
        let version =
            |code| format!("int ncclGetVersion(int *code) {{ *code = {code}; return 0; }}");
        for (name, source, expected) in [
            ("libnccl.so.2", version(22_809), Some(Caller::Nccl(22_809))),
            ("other-nccl.so", version(23_007), Some(Caller::Nccl(23_007))),
            ("librccl.so.1", version(22_707), Some(Caller::Rccl)),
            ("program.so", String::new(), None),
        ] {
            std::fs::write(folder.path().join("a.c"), source + "void logger(void) {}").unwrap();
            let mut cc = Command::new("cc");
            cc.args(["-shared", "-o", name, "a.c"]).current_dir(&folder);
            assert!(cc.status().unwrap().success());
            let path = CString::new(format!("{}/{name}", folder.path().display())).unwrap();
            // SAFETY: the library has no constructors, and both names are C strings.
            let logger = unsafe {
                libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), c"logger".as_ptr())
            };
            assert_eq!(owner_of(logger), expected, "{name}");
        }
    }
}
