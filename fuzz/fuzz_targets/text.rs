//! What users type or save. Whatever is accepted must print as text that reads back the same.
#![no_main]

use bitcoin::Network;
use bloomlight_p2p::PeerAddress;
use bloomlight_wallet::input::{
    Birthday, Branch, PaymentUri, Period, Reference, Target, parse_amount, parse_fee_rate,
    parse_list,
};
use bloomlight_wallet::keys::SeedWords;
use libfuzzer_sys::fuzz_target;

const NETWORK: Network = Network::Regtest;
const NOW: u64 = 1_800_000_000;

fuzz_target!(|text: &str| {
    if let Ok(peer) = PeerAddress::parse(text, 8333) {
        assert_eq!(peer.to_string().parse(), Ok(peer));
    }
    if let Ok(amount) = parse_amount(text) {
        assert_eq!(parse_amount(&format!("{}sat", amount.to_sat())), Ok(amount));
    }
    if let Ok(uri) = PaymentUri::parse(text, NETWORK) {
        assert_eq!(PaymentUri::parse(&uri.to_string(), NETWORK), Ok(uri));
    }
    if let Ok(birthday) = Birthday::parse(text, NOW) {
        assert_eq!(Birthday::parse(&birthday.to_string(), NOW).ok(), Some(birthday));
    }
    if let Ok(words) = SeedWords::parse(text) {
        let printed = Vec::from_iter(words.reveal()).join(" ");
        assert!(SeedWords::parse(&printed).unwrap().reveal().eq(words.reveal()));
    }
    let _ = parse_fee_rate(text);
    let _ = (Reference::parse(text, NETWORK), Period::parse(Some(text), Some(text)));
    Target::parse(text, NETWORK).iter().for_each(check);
    parse_list(text, NETWORK).iter().flatten().for_each(|watch| check(&watch.target));
});

fn check(target: &Target) {
    let printed = target.to_string();
    assert_eq!(Target::parse(&printed, NETWORK).unwrap().to_string(), printed);
    // Branches are stored as text.
    for branch in target.branches() {
        let stored: Branch = branch.to_string().parse().unwrap();
        assert_eq!(stored.scripts(0..1).ok(), branch.scripts(0..1).ok());
    }
}
