//! PSBTs of either version: reading, combining, checking against a wallet, and signing.
#![no_main]

use bitcoin::Network;
use bloomlight_wallet::keys::{AccountKind, Seed, SeedWords};
use bloomlight_wallet::spend::{Consent, Cosigner, combine_psbts, read_psbt};
use bloomlight_wallet::{AddOptions, Store};
use libfuzzer_sys::fuzz_target;

thread_local! {
    static WALLET: (Store, Seed) = {
        let seed = SeedWords::parse(&format!("{}about", "abandon ".repeat(11))).unwrap().to_seed("");
        let store = Store::in_memory(Network::Regtest, 0).unwrap();
        let options = AddOptions { gap: Some(2), ..AddOptions::default() };
        store.add_accounts(&seed, &AccountKind::ALL, &options, 0).unwrap();
        (store, seed)
    };
}

fuzz_target!(|data: &[u8]| {
    let Ok(psbt) = read_psbt(data) else { return };
    assert_eq!(read_psbt(&psbt.serialize()).unwrap(), psbt);
    assert_eq!(combine_psbts([psbt.clone(), psbt.clone()]).unwrap(), psbt);
    WALLET.with(|(store, seed)| {
        let cosigner = Cosigner::new(store);
        let Ok(review) = cosigner.review(psbt) else { return };
        if let Ok(signed) = cosigner.sign(&review, seed, &Consent::default(), 0, |_| Ok(())) {
            assert!(review.fee.is_some());
            assert_eq!((signed.review.txid, signed.review.fee), (review.txid, review.fee));
        }
    });
});
