//! Counts allocations, but only on request: that would slow what is being timed.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use stats_alloc::{INSTRUMENTED_SYSTEM, Region};

static IS_COUNTING: AtomicBool = AtomicBool::new(false);

#[global_allocator]
static HEAP: Heap = Heap;

struct Heap;

fn current() -> &'static dyn GlobalAlloc {
    if IS_COUNTING.load(Relaxed) { &INSTRUMENTED_SYSTEM } else { &System }
}

// SAFETY: both end in the system's allocator, so either can take a block from the other.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        unsafe { current().alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { current().dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        unsafe { current().realloc(block, layout, size) }
    }
}

/// It counts until it is dropped.
pub(crate) struct Meter(Region<'static, System>);

impl Meter {
    pub(crate) fn start() -> Self {
        IS_COUNTING.store(true, Relaxed);
        Self(Region::new(&INSTRUMENTED_SYSTEM))
    }

    pub(crate) fn allocations(&self) -> usize {
        self.0.change().allocations
    }

    /// Returns how many bytes the heap has grown by.
    pub(crate) fn growth(&self) -> usize {
        let change = self.0.change();
        change.bytes_allocated.saturating_sub(change.bytes_deallocated)
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        IS_COUNTING.store(false, Relaxed);
    }
}
