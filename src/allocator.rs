//! Keeps glibc's allocator from holding on to what a burst of work has freed.

#![allow(unsafe_code)]

/// Has all threads share one arena. Otherwise each short-lived thread of a pass may leave one behind,
/// up to eight for each core. Call it before the first thread starts.
pub fn use_one_arena() {
    // SAFETY: mallopt takes no pointer, and locks the allocator itself.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}

pub fn return_free_pages() {
    // SAFETY: malloc_trim takes no pointer, and locks the allocator itself.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
