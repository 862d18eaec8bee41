//! Signet signatures, on the public signet's first block.

use bitcoin::consensus::encode::{deserialize_hex, serialize_hex};
use bitcoin::p2p::Magic;
use bitcoin::secp256k1::SecretKey;
use bitcoin::{Block, MerkleBlock, Network, ScriptBuf};

use crate::{Params, SignatureError, SignetChallenge};

const S: &str = "47246e4467ad7cc7f1ad98662afcaf14c115e0095a227c7b05c5182591c23e7e";
const BLOCK_1: &str = "00000020f61eee3b63a380a477a063af32b2bbc97c9ff9f01f2c4225e973988108000000f575c83235984e7dc4afc1f30944c170462e84437ab6f2d52e16878a79e4678bd1914d5fae77031eccf4070001010000000001010000000000000000000000000000000000000000000000000000000000000000ffffffff025151feffffff0200f2052a010000001600149243f727dd5343293eb83174324019ec16c2630f0000000000000000776a24aa21a9ede2f61c3f71d1defd3fa999dfa36953755c690689799962b48bebd836974e8cf94c4fecc7daa2490047304402205e423a8754336ca99dbe16509b877ef1bf98d008836c725005b3c787c41ebe46022047246e4467ad7cc7f1ad98662afcaf14c115e0095a227c7b05c5182591c23e7e01000120000000000000000000000000000000000000000000000000000000000000000000000000";

fn verify(challenge: &SignetChallenge, block: &Block) -> Result<(), SignatureError> {
    let first = block.txdata[0].compute_txid();
    let proof = MerkleBlock::from_block_with_predicate(block, |txid| *txid == first);
    challenge.verify(&proof, &block.txdata[0])
}

/// The first block after `change`, with a Merkle root to match.
fn changed(change: impl FnOnce(&mut Block)) -> Block {
    let mut block: Block = deserialize_hex(BLOCK_1).unwrap();
    change(&mut block);
    block.header.merkle_root = block.compute_merkle_root().unwrap();
    block
}

#[test]
fn the_public_signets_first_block_is_signed_and_no_variant_of_it() {
    let public = SignetChallenge::default();
    let real = changed(|_| {});
    assert_eq!(serialize_hex(&real), BLOCK_1);
    assert_eq!(verify(&public, &real), Ok(()));

    let mut elsewhere = real.clone();
    elsewhere.header.merkle_root = changed(|it| it.txdata[0].version.0 += 1).header.merkle_root;
    for forged in [
        elsewhere,
        changed(|block| block.header.time += 1),
        changed(|block| block.header.prev_blockhash = real.block_hash()),
        changed(|block| block.txdata[0].output[0].script_pubkey = Vec::new().into()),
        changed(|block| block.txdata[0].output.truncate(1)),
        changed(|block| {
            let mut second = block.txdata[0].clone();
            second.output.clear();
            block.txdata.push(second);
        }),
    ] {
        assert_eq!(verify(&public, &forged), Err(SignatureError::Invalid));
    }
}

#[test]
fn a_signature_with_a_high_s_counts() {
    let high = S.parse::<SecretKey>().unwrap().negate().display_secret().to_string();
    // Each enclosing length grows by the byte that keeps the number positive.
    let hex = (BLOCK_1.replace(&format!("0220{S}"), &format!("022100{high}")))
        .replace("4c4fecc7daa24900473044", "4c50ecc7daa24a00483045")
        .replace("776a24", "786a24");
    let block = changed(|block| *block = deserialize_hex(&hex).unwrap());
    assert_eq!(verify(&SignetChallenge::default(), &block), Ok(()));
}

#[test]
fn a_trivial_challenge_needs_no_signature() {
    let unsigned = changed(|block| {
        let script = &mut block.txdata[0].output[1].script_pubkey;
        *script = script.as_bytes()[..38].to_vec().into();
    });
    assert_eq!(verify(&"51".parse().unwrap(), &unsigned), Ok(()));
    assert_eq!(verify(&SignetChallenge::default(), &unsigned), Err(SignatureError::Invalid));
}

#[test]
fn a_hidden_script_beyond_miniscript_is_said_to_be_so() {
    // `1 1 OP_ADD`, as the only item of the solution's witness.
    let challenge = ScriptBuf::from_hex("515193").unwrap().to_p2wsh().to_hex_string();
    let block = changed(|block| {
        let script = &mut block.txdata[0].output[1].script_pubkey;
        let commitment = &script.to_hex_string()[..2 * 38];
        *script = ScriptBuf::from_hex(&format!("{commitment}0aecc7daa2000103515193")).unwrap();
    });
    assert_eq!(verify(&challenge.parse().unwrap(), &block), Err(SignatureError::Unsupported));
}

#[test]
fn only_the_public_signet_has_its_magic_checkpoints_and_seeds() {
    let public = Params::signet(SignetChallenge::default());
    assert_eq!(public.magic(), Magic::SIGNET);
    assert_eq!(public.last_checkpoint(), Params::new(Network::Signet).last_checkpoint());
    assert!(!public.dns_seeds().is_empty());

    let custom = Params::signet("51".parse().unwrap());
    assert_ne!(custom.magic(), Magic::SIGNET);
    assert_eq!((custom.last_checkpoint(), custom.dns_seeds()), (public.genesis(), &[][..]));
}
