//! The sandboxes of one piece of work, as a back end that can be full sees them.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use tokio_util::sync::CancellationToken;

/// Two parties that each hold some sandboxes, and wait for room for more, would wait for ever.
/// So the younger one gives way: it ends its sandboxes, and starts again.
pub struct Party {
    /// Lower is older.
    pub(crate) age: u64,
    /// Ends every wait for room.
    pub(crate) stopping: CancellationToken,
    is_giving_way: AtomicBool,
    has_given_way: AtomicBool,
}

impl Party {
    pub(crate) fn new(stopping: CancellationToken) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let (is_giving_way, has_given_way) = Default::default();
        Self { age: COUNT.fetch_add(1, Ordering::Relaxed), stopping, is_giving_way, has_given_way }
    }

    pub(crate) fn give_way(&self) {
        self.is_giving_way.store(true, Ordering::Relaxed);
        self.has_given_way.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_giving_way(&self) -> bool {
        self.is_giving_way.load(Ordering::Relaxed)
    }

    pub(crate) fn has_given_way(&self) -> bool {
        self.has_given_way.load(Ordering::Relaxed)
    }

    pub(crate) fn start_again(&self) {
        self.is_giving_way.store(false, Ordering::Relaxed);
    }
}
