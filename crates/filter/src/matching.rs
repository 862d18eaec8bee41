//! How a node tests a transaction against a Bloom filter (Core's `IsRelevantAndUpdate`).

use bitcoin::hashes::Hash;
use bitcoin::opcodes::all::{OP_CHECKMULTISIG, OP_CHECKSIG};
use bitcoin::script::Instruction;
use bitcoin::{OutPoint, Script, Transaction};

use crate::{BloomFilter, Update};

/// The most keys that `OP_CHECKMULTISIG` takes.
const MAX_MULTISIG_KEYS: i64 = 20;

impl BloomFilter {
    /// Whether a node holding this filter would send `transaction`, adding outpoints as it would.
    ///
    /// Tested are the txid, each data push of each output script and, only if none of those
    /// matched, each spent outpoint and each data push of each input script. Witnesses are not.
    pub fn matches_and_update(&mut self, transaction: &Transaction) -> bool {
        let txid = transaction.compute_txid();
        let mut matched = self.contains(txid.as_byte_array());
        for (vout, output) in (0..).zip(&transaction.output) {
            if self.contains_a_push(&output.script_pubkey) {
                matched = true;
                if self.update.follows(&output.script_pubkey) {
                    self.insert_outpoint(OutPoint { txid, vout });
                }
            }
        }
        matched
            || transaction.input.iter().any(|input| {
                self.contains_outpoint(input.previous_output)
                    || self.contains_a_push(&input.script_sig)
            })
    }

    /// Pushes before a script's first parse error still count.
    fn contains_a_push(&self, script: &Script) -> bool {
        script.instructions().map_while(Result::ok).any(|instruction| {
            instruction
                .push_bytes()
                .is_some_and(|data| !data.is_empty() && self.contains(data.as_bytes()))
        })
    }
}

impl Update {
    fn follows(self, script: &Script) -> bool {
        match self {
            Self::None => false,
            Self::All => true,
            Self::PubkeyOnly => pays_bare_keys(script),
        }
    }
}

/// Pay-to-pubkey or bare multisig. Unlike `Script::is_multisig`, this checks the form of the keys.
fn pays_bare_keys(script: &Script) -> bool {
    let Ok(instructions) = script.instructions().collect::<Result<Vec<_>, _>>() else {
        return false;
    };
    match instructions.as_slice() {
        [key, Instruction::Op(OP_CHECKSIG)] => is_key(key) && script.is_p2pk(),
        [required, keys @ .., total, Instruction::Op(OP_CHECKMULTISIG)] => {
            let count = keys.len() as i64;
            count <= MAX_MULTISIG_KEYS
                && total.script_num() == Some(count)
                && required.script_num().is_some_and(|required| (1..=count).contains(&required))
                && keys.iter().all(is_key)
        }
        _ => false,
    }
}

/// Core's `CPubKey::ValidSize`: the length must be the one that the first byte implies.
fn is_key(instruction: &Instruction<'_>) -> bool {
    instruction.push_bytes().is_some_and(|key| {
        matches!((key.as_bytes().first(), key.len()), (Some(2 | 3), 33) | (Some(4 | 6 | 7), 65))
    })
}
