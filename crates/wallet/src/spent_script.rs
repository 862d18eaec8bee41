//! The script that an input spends, where the input itself shows it.
//!
//! Only a taproot key-path spend, and a spend of a bare key, show nothing.

use std::sync::LazyLock;

use bitcoin::hashes::Hash;
use bitcoin::secp256k1::{Secp256k1, VerifyOnly};
use bitcoin::taproot::{ControlBlock, LeafVersion, TapNodeHash};
use bitcoin::{OutPoint, PubkeyHash, Script, ScriptBuf, Transaction, TxIn, WPubkeyHash, Witness};

static SECP: LazyLock<Secp256k1<VerifyOnly>> = LazyLock::new(Secp256k1::verification_only);

/// Coins, each with the script that it paid.
pub(crate) type ShownCoins = Vec<(OutPoint, ScriptBuf)>;

/// The coins whose scripts `transaction` shows.
pub(crate) fn shown_coins(transaction: &Transaction) -> ShownCoins {
    let inputs = transaction.input.iter().filter(|input| !input.previous_output.is_null());
    inputs.filter_map(|input| Some((input.previous_output, spent_script(input)?))).collect()
}

fn spent_script(input: &TxIn) -> Option<ScriptBuf> {
    let Some(last) = input.script_sig.instructions().last() else {
        return from_witness(&input.witness);
    };
    let last = last.ok()?;
    let last = last.push_bytes()?.as_bytes();
    Some(if is_key(last) {
        ScriptBuf::new_p2pkh(&PubkeyHash::hash(last))
    } else {
        Script::from_bytes(last).to_p2sh()
    })
}

fn from_witness(witness: &Witness) -> Option<ScriptBuf> {
    let last = witness.last()?;
    if witness.len() == 2 && is_key(last) {
        return Some(ScriptBuf::new_p2wpkh(&WPubkeyHash::hash(last)));
    }
    Some(from_script_path(witness).unwrap_or_else(|| Script::from_bytes(last).to_p2wsh()))
}

fn from_script_path(witness: &Witness) -> Option<ScriptBuf> {
    let control = ControlBlock::decode(witness.taproot_control_block()?).ok()?;
    // No witness script begins with the byte of this version.
    let leaf =
        witness.taproot_leaf_script().filter(|leaf| leaf.version == LeafVersion::TapScript)?;
    let leaf = TapNodeHash::from_script(leaf.script, leaf.version);
    let root = control.merkle_branch.into_iter().fold(leaf, TapNodeHash::from_node_hashes);
    Some(ScriptBuf::new_p2tr(&SECP, control.internal_key, Some(root)))
}

fn is_key(bytes: &[u8]) -> bool {
    matches!((bytes.first(), bytes.len()), (Some(2 | 3), 33) | (Some(4), 65))
}

#[cfg(test)]
mod tests {
    use bitcoin::CompressedPublicKey;
    use bitcoin::opcodes::OP_TRUE;
    use bitcoin::script::{Builder, PushBytesBuf};
    use bitcoin::secp256k1::SecretKey;
    use bitcoin::taproot::TaprootBuilder;

    use super::*;

    fn shown(pushes: &[&[u8]], witness: &[&[u8]]) -> Option<ScriptBuf> {
        let push = |script: Builder, data: &&[u8]| {
            script.push_slice(PushBytesBuf::try_from(data.to_vec()).unwrap())
        };
        let script_sig = pushes.iter().fold(Builder::new(), push).into_script();
        spent_script(&TxIn { script_sig, witness: Witness::from_slice(witness), ..TxIn::default() })
    }

    #[test]
    fn each_kind_of_input_shows_its_script() {
        let secret = SecretKey::from_slice(&[1; 32]).unwrap();
        let key = CompressedPublicKey(secret.public_key(&Secp256k1::new()));
        let (signature, key_bytes) = (&[0x30; 71][..], &key.to_bytes()[..]);
        let segwit = ScriptBuf::new_p2wpkh(&key.wpubkey_hash());
        let script = Builder::new().push_opcode(OP_TRUE).into_script();
        let leaves = TaprootBuilder::new().add_leaf(1, script.clone()).unwrap();
        let tree = leaves.add_leaf(1, segwit.clone()).unwrap().finalize(&SECP, key.into()).unwrap();
        let control = tree.control_block(&(script.clone(), LeafVersion::TapScript)).unwrap();

        let legacy = ScriptBuf::new_p2pkh(&key.pubkey_hash());
        assert_eq!(shown(&[signature, key_bytes], &[]), Some(legacy));
        assert_eq!(shown(&[segwit.as_bytes()], &[signature, key_bytes]), Some(segwit.to_p2sh()));
        assert_eq!(shown(&[], &[signature, key_bytes]), Some(segwit));
        assert_eq!(shown(&[], &[&[], signature, script.as_bytes()]), Some(script.to_p2wsh()));
        assert_eq!(
            shown(&[], &[signature, script.as_bytes(), &control.serialize()]),
            Some(ScriptBuf::new_p2tr_tweaked(tree.output_key()))
        );
        assert_eq!(shown(&[], &[]), None);
    }
}
