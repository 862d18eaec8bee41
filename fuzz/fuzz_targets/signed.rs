//! Signed PSBTs and raw transactions, in each encoding that `broadcast` takes.
#![no_main]

use bitcoin::consensus::serialize;
use bloomlight_wallet::spend::decode_signed;
use libfuzzer_sys::fuzz_target;

fuzz_target!(|data: &[u8]| {
    if let Ok(transaction) = decode_signed(data) {
        assert_eq!(decode_signed(&serialize(&transaction)).unwrap(), transaction);
    }
});
