#![no_main]

use gnocchilite_core::decode::timestamps;

libfuzzer_sys::fuzz_target!(|input: (f64, &str)| {
    timestamps::from_seconds(input.0);
    let _ = timestamps::from_text(input.1);
});
