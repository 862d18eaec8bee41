//! The published descriptor and address vectors.

use bitcoin::secp256k1::Secp256k1;
use bitcoin::{Network, ScriptBuf};
use bloomlight_wallet::input::{Target, TargetError};
use miniscript::descriptor::{DescriptorSecretKey, Wildcard};
use serde_json::Value;

fn load(name: &str) -> Value {
    let directory = std::env::var("BLOOMLIGHT_TEST_DATA").expect("BLOOMLIGHT_TEST_DATA is set");
    serde_json::from_slice(&std::fs::read(format!("{directory}/other/{name}")).unwrap()).unwrap()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Parses a descriptor after replacing each private key that has a public form.
fn parse_public(descriptor: &str) -> Result<Target, TargetError> {
    let mut public = descriptor.to_owned();
    for key in descriptor.split(['(', ')', ',', '{', '}']) {
        if let Ok(secret) = key.parse::<DescriptorSecretKey>() {
            let refusal = Target::parse(descriptor, Network::Bitcoin).unwrap_err();
            assert_eq!(refusal, TargetError::PrivateKey);
            let hardened =
                matches!(&secret, DescriptorSecretKey::XPrv(k) if k.wildcard == Wildcard::Hardened);
            if let Ok(key_public) = secret.to_public(&Secp256k1::new())
                && !hardened
            {
                public = public.replacen(key, &key_public.to_string(), 1);
            }
        }
    }
    match Target::parse(&public, Network::Bitcoin) {
        // The standard reads a key without a path as one address.
        Err(TargetError::NoPath { one_address, .. }) => {
            Target::parse(&one_address, Network::Bitcoin)
        }
        result => result,
    }
}

fn scripts(target: &Target, count: u32) -> Vec<String> {
    let derived = target.branches().iter().flat_map(|b| b.scripts(0..count).unwrap());
    let all = target.script().map(ScriptBuf::from).into_iter().chain(derived);
    all.map(|script| script.to_hex_string()).collect()
}

#[test]
#[ignore = "needs BLOOMLIGHT_TEST_DATA"]
fn valid_descriptors_give_their_scripts() {
    let vectors = load("descriptors.json");
    let (mut accepted, mut refused) = (0, Vec::new());
    for vector in vectors.as_object().unwrap().values().flat_map(|bip| items(&bip["valid"])) {
        let descriptor = text(&vector["descriptor"]);
        let target = match parse_public(descriptor) {
            Ok(target) => target,
            Err(error) => {
                refused.push(error);
                continue;
            }
        };
        let mut expected: Vec<String> = items(&vector["scripts"])
            .chain(items(&vector["children"]).flat_map(items))
            .map(|script| text(script).to_owned())
            .collect();
        for single in items(&vector["expands_to"]) {
            expected.extend(scripts(&parse_public(text(single)).unwrap(), 3));
        }
        let count = vector["children"].as_array().map_or(3, Vec::len) as u32;
        let mut found = scripts(&target, count);
        let reparsed = Target::parse(&target.to_string(), Network::Bitcoin).unwrap();
        assert_eq!(scripts(&reparsed, count), found, "{descriptor}");
        if vector.get("children").is_some() {
            found.sort();
            expected.sort();
        }
        // One vector lists no scripts.
        assert!(expected.is_empty() || found == expected, "{descriptor}: {found:?}");
        accepted += 1;
    }
    let count = |is: fn(&TargetError) -> bool| refused.iter().filter(|error| is(error)).count();
    // Hardened ranges have no public form, and `raw(deadbeef)` pushes nothing.
    let private = count(|error| *error == TargetError::PrivateKey);
    let unmatchable = count(|error| *error == TargetError::Unmatchable);
    let unsupported = count(|error| matches!(error, TargetError::Unsupported(_)));
    assert_eq!((private, unmatchable, unsupported), (5, 1, 2), "{refused:?}");
    assert_eq!((accepted, refused.len()), (56, 8), "{refused:?}");
}

#[test]
#[ignore = "needs BLOOMLIGHT_TEST_DATA"]
fn invalid_descriptors_keys_and_checksums_are_refused() {
    let vectors = load("descriptors.json");
    let invalid = vectors.as_object().unwrap().values().flat_map(|bip| items(&bip["invalid"]));
    let keys = items(&vectors["bip380"]["invalid_keys"]);
    let descriptors: Vec<String> = invalid
        .map(|vector| text(&vector["text"]).to_owned())
        .chain(keys.map(|vector| format!("pkh({})", text(&vector["text"]))))
        .collect();
    assert!(descriptors.len() > 50);
    for descriptor in descriptors {
        assert!(parse_public(&descriptor).is_err(), "{descriptor}");
    }
    for vector in items(&vectors["bip380"]["checksum"]) {
        // A sound checksum gets as far as the script, which no filter can match.
        let error = parse_public(text(&vector["text"])).unwrap_err();
        assert_eq!(error == TargetError::Unmatchable, vector["valid"] == true, "{vector}");
    }
}

#[test]
#[ignore = "needs BLOOMLIGHT_TEST_DATA"]
fn segwit_addresses_follow_bip350() {
    let vectors = load("segwit-addresses.json");
    let parse = |vector: &Value| {
        let on = |network| Target::parse(text(&vector["address"]), network).ok();
        on(Network::Bitcoin).or_else(|| on(Network::Testnet))
    };
    for vector in items(&vectors["valid"]) {
        assert_eq!(scripts(&parse(vector).unwrap(), 1), [text(&vector["script"])]);
    }
    assert_eq!(items(&vectors["invalid"]).filter(|vector| parse(vector).is_none()).count(), 23);
}
