//! How much memory the caches on this node hold, by advisory locks.
//!
//! Each cache read-locks one byte for each of its segments, at a random offset of files that are
//! there anyway. Nothing is written, and the kernel drops the entry of a process that dies.

use std::fs::File;
use std::io;

use nix::fcntl::{FcntlArg, fcntl};

use crate::random;

/// Containers that have a /dev/shm each still share the host's user namespace, and rootless ones,
/// which do not, tend to share /dev/shm.
pub const SHARED_FILES: &[&str] = &["/dev/shm", "/proc/self/ns/user"];

/// One cache's entry, and its view of the others.
#[derive(Debug)]
pub struct Ledger {
    files: Vec<File>,
    offset: i64,
}

impl Ledger {
    /// `None` if none of the files can be locked.
    pub fn open(paths: &[&str]) -> Option<Self> {
        let offset = i64::from(u32::from_le_bytes(random().ok()?) >> 1) << 32;
        let files = paths.iter().filter_map(|path| File::open(path).ok());
        let files = Vec::from_iter(files.filter(|file| locked(file, 0, i64::MAX).is_ok()));
        (!files.is_empty()).then_some(Self { files, offset })
    }

    pub fn set(&self, segments: u32) -> io::Result<()> {
        let segments = i64::from(segments);
        for file in &self.files {
            // A length of zero reaches to the end.
            if segments > 0 {
                fcntl(file, FcntlArg::F_OFD_SETLK(&range(libc::F_RDLCK, self.offset, segments)))?;
            }
            fcntl(file, FcntlArg::F_OFD_SETLK(&range(libc::F_UNLCK, self.offset + segments, 0)))?;
        }
        Ok(())
    }

    /// The segments of all other caches, in this process or another.
    pub fn others(&self) -> io::Result<u64> {
        self.files.iter().try_fold(0, |most, file| Ok(locked(file, 0, i64::MAX)?.max(most)))
    }
}

impl Drop for Ledger {
    /// A forked child may keep the files open.
    fn drop(&mut self) {
        let _ = self.set(0);
    }
}

/// The bytes from `start` to `end` that others have locked. The kernel names one lock at a time.
fn locked(file: &File, start: i64, end: i64) -> io::Result<u64> {
    if start >= end {
        return Ok(0);
    }
    let mut found = range(libc::F_WRLCK, start, end - start);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut found))?;
    if found.l_type == libc::F_UNLCK as libc::c_short {
        return Ok(0);
    }
    let last = if found.l_len == 0 { end } else { found.l_start.saturating_add(found.l_len) };
    let (first, last) = (found.l_start.max(start), last.min(end));
    Ok(locked(file, start, first)? + last.abs_diff(first) + locked(file, last, end)?)
}

fn range(kind: libc::c_int, l_start: i64, l_len: i64) -> libc::flock {
    let (l_type, l_whence) = (kind as libc::c_short, libc::SEEK_SET as libc::c_short);
    libc::flock { l_type, l_whence, l_start, l_len, l_pid: 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Other tests may hold entries meanwhile.
    #[test]
    fn each_shared_file_shows_an_entry() {
        for path in SHARED_FILES {
            let [ours, theirs] = [(); 2].map(|()| Ledger::open(&[path]).unwrap());
            theirs.set(1).unwrap();
            assert_eq!(locked(&ours.files[0], theirs.offset, theirs.offset + 9).unwrap(), 1);
        }
        assert!(Ledger::open(&["/nonexistent"]).is_none());
    }
}
