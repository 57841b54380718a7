//! No SQL92 filter may make its parser or its evaluator panic, overflow the stack or allocate without bound.
#![no_main]

#[path = "../../tests/fuzz/targets/sql92.rs"]
mod sql92;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    sql92::feed(bytes);
});
