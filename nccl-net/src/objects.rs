//! Owns everything that NCCL holds a pointer to.
//!
//! NCCL leaves listeners and half-made connections unclosed when it aborts. The last `finalize`
//! ends what is left.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use sumcast_fabric::sync::lock;
use sumcast_nccl_abi::tables::Opaque;

use crate::error::Error;

type Object = Arc<dyn Any + Send + Sync>;

/// By address.
static OBJECTS: Mutex<BTreeMap<usize, (Context, Object)>> = Mutex::new(BTreeMap::new());

/// The contexts that have not been finalised, each with its communicator's traffic class.
static LIVE: Mutex<BTreeMap<usize, Option<u8>>> = Mutex::new(BTreeMap::new());

/// Stands for one `init` of a table. It is a serial number, so a stale one harms nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context(usize);

impl Context {
    /// The context of the versions before v11, which never finalise.
    pub const NONE: Self = Self(0);

    pub fn new(traffic_class: Option<u8>) -> Self {
        static LAST: AtomicUsize = AtomicUsize::new(0);
        let serial = LAST.fetch_add(1, Ordering::Relaxed) + 1;
        lock(&LIVE).insert(serial, traffic_class);
        Self(serial)
    }

    pub fn traffic_class(self) -> Option<u8> {
        lock(&LIVE).get(&self.0).copied().flatten()
    }

    pub fn from_pointer(pointer: Opaque) -> Self {
        Self(pointer.addr())
    }

    pub fn to_pointer(self) -> Opaque {
        std::ptr::without_provenance_mut(self.0)
    }

    /// Keeps `object` at the returned address until it is closed or all contexts are finalised.
    pub fn publish<T: Any + Send + Sync>(self, object: T) -> Opaque {
        let object = Arc::new(object);
        let pointer: Opaque = Arc::as_ptr(&object).cast_mut().cast();
        lock(&OBJECTS).insert(pointer.addr(), (self, object));
        pointer
    }

    /// Only the last one ends objects: a split communicator may go on using its parent's.
    pub fn finalize(self) {
        let mut live = lock(&LIVE);
        if live.remove(&self.0).is_none() || !live.is_empty() {
            return;
        }
        let left: Vec<_> =
            lock(&OBJECTS).extract_if(.., |_, entry| entry.0 != Self::NONE).collect();
        drop(live);
        // Outside the locks, since closing a group waits for its peers.
        drop(left);
        crate::report::summarise();
    }
}

pub fn find<T: Any + Send + Sync>(pointer: Opaque) -> Result<(Context, Arc<T>), Error> {
    let found = lock(&OBJECTS).get(&pointer.addr()).cloned();
    let found = found.and_then(|(context, object)| Some((context, object.downcast().ok()?)));
    found
        .ok_or_else(|| Error::Argument(format!("{pointer:p} is not an open {}", short_name::<T>())))
}

/// Every open `T`.
pub fn all<T: Any + Send + Sync>() -> Vec<(Context, Arc<T>)> {
    let objects = lock(&OBJECTS);
    let of_type = objects.values().filter(|(_, object)| object.is::<T>()).cloned();
    of_type.filter_map(|(context, object)| Some((context, object.downcast().ok()?))).collect()
}

/// Ends the object, once calls that have found it return. Like `free`, it accepts null.
pub fn close<T: Any + Send + Sync>(pointer: Opaque) -> Result<(), Error> {
    if !pointer.is_null() {
        let _outlives_the_lock = find::<T>(pointer)?;
        lock(&OBJECTS).remove(&pointer.addr());
    }
    Ok(())
}

fn short_name<T>() -> &'static str {
    std::any::type_name::<T>().rsplit("::").next().unwrap_or_default()
}
