//! The GPUs that this process may use. Only the driver knows what a container or a scheduler left it.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};

use libloading::os::unix::{Library, RTLD_LAZY};

type GetCount = unsafe extern "C" fn(*mut c_int) -> c_int;
type Get = unsafe extern "C" fn(*mut c_int, c_int) -> c_int;
type GetBusId = unsafe extern "C" fn(*mut c_char, c_int, c_int) -> c_int;

/// Their PCI addresses, as sysfs writes them. There are none unless the process has started CUDA.
pub fn visible() -> Vec<String> {
    // SAFETY: a library that is loaded already runs no code when it is opened again.
    let driver = unsafe { Library::open(Some("libcuda.so.1"), RTLD_LAZY | libc::RTLD_NOLOAD) };
    driver.ok().as_ref().and_then(list).unwrap_or_default()
}

fn list(driver: &Library) -> Option<Vec<String>> {
    // SAFETY: the types are those of cuda.h, and each call gets room for its answer.
    unsafe {
        let get_count = driver.get::<GetCount>(b"cuDeviceGetCount").ok()?;
        let get = driver.get::<Get>(b"cuDeviceGet").ok()?;
        let get_bus_id = driver.get::<GetBusId>(b"cuDeviceGetPCIBusId").ok()?;
        let address = |ordinal| {
            let (mut device, mut text) = (0, [0u8; 32]);
            let is_known = get(&mut device, ordinal) == 0
                && get_bus_id(text.as_mut_ptr().cast(), text.len() as c_int, device) == 0;
            let text = CStr::from_bytes_until_nul(&text).ok().filter(|_| is_known)?;
            Some(text.to_string_lossy().to_lowercase())
        };
        let mut count = 0;
        (get_count(&mut count) == 0).then(|| (0..count).filter_map(address).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const DRIVER: &str = r#"
        #include <stdio.h>
        int cuDeviceGetCount(int *count) { *count = 2; return STATUS; }
        int cuDeviceGet(int *device, int ordinal) { *device = 0x3a + ordinal; return 0; }
        int cuDeviceGetPCIBusId(char *text, int len, int device) {
            return snprintf(text, len, "0000:%02X:00.0", device) < 0;
        }"#;

    #[test]
    fn a_driver_lists_its_gpus_once_it_has_been_started() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.c"), DRIVER).unwrap();
        let listed = ["0", "3"].map(|status| {
            let mut cc = Command::new("cc");
            cc.args(["-shared", "-fPIC", "-o", status, "a.c", &format!("-DSTATUS={status}")]);
            assert!(cc.current_dir(&folder).status().unwrap().success());
            // SAFETY: the library has no constructors.
            list(&unsafe { Library::new(folder.path().join(status)) }.unwrap())
        });
        assert_eq!(listed, [Some(vec!["0000:3a:00.0".into(), "0000:3b:00.0".into()]), None]);
    }
}
