#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = gnocchilite_fuzz::readers::index_page(bytes);
});
