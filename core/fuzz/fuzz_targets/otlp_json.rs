#![no_main]

use gnocchilite_core::decode::otlp;
use gnocchilite_fuzz::check;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    check(|room| otlp::decode_json(body, room));
});
