#![no_main]

use gnocchilite_core::decode::json_lines;
use gnocchilite_fuzz::check;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    check(|room| json_lines::decode(body, 1, [("a".into(), "b".into())].into(), room));
});
