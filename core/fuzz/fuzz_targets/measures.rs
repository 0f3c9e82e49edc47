#![no_main]

use gnocchilite_core::decode::measures::{self, Shape};
use gnocchilite_core::error::Error;
use gnocchilite_fuzz::check;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for shape in [Shape::List, Shape::ByMetric, Shape::ByResource] {
        check(|room| {
            measures::decode(body, shape, &|_| Ok(Ok(0)), room)?.map_err(|_| Error::invalid("a mistake"))
        });
    }
});
