#![no_main]

use gnocchilite_core::decode::remote_write;
use gnocchilite_fuzz::check;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    check(|room| remote_write::decode(body, 1 << 20, room));
    // Few mutations get past Snappy.
    check(|room| remote_write::read(body.to_vec(), room));
});
