//! The output scripts whose outpoints a node adds under BIP37's `BLOOM_UPDATE_P2PUBKEY_ONLY`.

use bitcoin::Script;
use bitcoin::opcodes::all::{OP_CHECKMULTISIG, OP_CHECKSIG};
use bitcoin::script::Instruction;

/// The most keys that `OP_CHECKMULTISIG` takes.
const MAX_MULTISIG_KEYS: i64 = 20;

/// Pay-to-pubkey or bare multisig. Unlike `Script::is_multisig`, this checks the form of the keys.
pub(crate) fn pays_bare_keys(script: &Script) -> bool {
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
