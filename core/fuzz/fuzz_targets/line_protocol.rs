#![no_main]

use gnocchilite_core::decode::line_protocol::{self, Mapping};
use gnocchilite_fuzz::check;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    check(|room| line_protocol::decode(body, None, 0, Mapping::Labelled { database: "a".into() }, room));
    check(|room| line_protocol::decode(body, Some(1_000_000_000), 0, Mapping::Parts, room));
});
