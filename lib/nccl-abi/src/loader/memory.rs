//! The memory of a registered buffer.

use std::fs::File;
use std::io;

use memmap2::{MmapOptions, MmapRaw};
use nix::sys::memfd::{MFdFlags, memfd_create};

pub struct Memory {
    own: MmapRaw,
    /// A second view of the same pages, if the plugin is to take them for a GPU's.
    alias: Option<MmapRaw>,
}

impl Memory {
    pub fn map(len: usize, mimics_gpu: bool) -> io::Result<Self> {
        if !mimics_gpu {
            return Ok(Self { own: MmapOptions::new().len(len).map_anon()?.into(), alias: None });
        }
        let file = File::from(memfd_create("gpu", MFdFlags::MFD_CLOEXEC)?);
        file.set_len(len as u64)?;
        Ok(Self { own: MmapRaw::map_raw(&file)?, alias: Some(MmapRaw::map_raw(&file)?) })
    }

    pub fn len(&self) -> usize {
        self.own.len()
    }

    pub fn own(&self) -> *mut u8 {
        self.own.as_mut_ptr()
    }

    /// The address that the plugin is given.
    pub fn address(&self) -> *mut u8 {
        self.alias.as_ref().unwrap_or(&self.own).as_mut_ptr()
    }

    /// Leaves the plugin's view of mimicked GPU memory to devices that have pinned it.
    pub fn hide(&self) -> io::Result<()> {
        let Some(alias) = &self.alias else { return Ok(()) };
        // SAFETY: the range is our mapping, to which no reference exists.
        match unsafe { libc::mprotect(alias.as_mut_ptr().cast(), alias.len(), libc::PROT_NONE) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
