//! The INI reader keeps its limits, and its line numbers rise and stay within the file.

#![no_main]

use neutron_ovn_vpn_agent::config::ini::{self, MAX_ENTRIES, MAX_SECTION_BYTES, MAX_VALUE_BYTES};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let lines = 1..=file.split(|byte| b"\r\n".contains(byte)).count();
    match ini::parse(file) {
        Err(error) => assert!(lines.contains(&error.line)),
        Ok(entries) => {
            assert!(entries.len() <= MAX_ENTRIES && entries.is_sorted_by(|a, b| a.line < b.line));
            for entry in entries {
                assert!(lines.contains(&entry.line) && !entry.key.is_empty());
                assert!(entry.section.len() <= MAX_SECTION_BYTES && entry.value.len() <= MAX_VALUE_BYTES);
            }
        }
    }
});
