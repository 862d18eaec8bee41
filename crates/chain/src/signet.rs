//! The signatures of signet blocks (BIP325).
//!
//! A block's signature lies in its coinbase, and covers its parent's hash. So it vouches for every
//! header below it as well.

use std::fmt;
use std::str::FromStr;

use bitcoin::absolute::LockTime;
use bitcoin::consensus::{deserialize, serialize};
use bitcoin::hashes::{Hash, sha256d};
use bitcoin::opcodes::OP_0;
use bitcoin::opcodes::all::OP_RETURN;
use bitcoin::p2p::Magic;
use bitcoin::script::{Builder, Instruction, PushBytesBuf};
use bitcoin::secp256k1::Secp256k1;
use bitcoin::sighash::Prevouts;
use bitcoin::transaction::Version;
use bitcoin::{
    Amount, MerkleBlock, OutPoint, ScriptBuf, Sequence, Transaction, TxIn, TxMerkleNode, TxOut,
    Witness,
};
use miniscript::interpreter::{self, KeySigPair};
use miniscript::{BareCtx, Interpreter, Miniscript};

/// The public signet's 1-of-2 multisig (Core's `chainparams.cpp`).
const PUBLIC_CHALLENGE: &str = "512103ad5e0edad18cb1f0fc0d28a3d4f1f3e445640337489abb10404f2d1e086be430\
                                210359ef5021964fe22d6f8e05b2463c9540ce96883fe3b278760f048f5189f2e6c452ae";
/// How the output with the witness commitment begins, and its least length (BIP141).
const COMMITMENT_PREFIX: [u8; 6] = [0x6a, 0x24, 0xaa, 0x21, 0xa9, 0xed];
const COMMITMENT_LENGTH: usize = 38;
/// How the push that holds the signature begins.
const SOLUTION_TAG: [u8; 4] = [0xec, 0xc7, 0xda, 0xa2];

/// The script that each block of a signet must satisfy. Its text is the hex of `-signetchallenge`.
///
/// The default is the public signet's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignetChallenge(ScriptBuf);

/// Why text is no usable challenge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChallengeError {
    /// It is not hexadecimal.
    #[error("a signet challenge is a script in hex, as in the node's -signetchallenge")]
    NotHex,
    /// The script is beyond our interpreter.
    #[error(
        "signatures for this signet challenge cannot be checked: it must be Miniscript, such as a \
         multisig or OP_TRUE, or else P2WPKH, P2WSH or P2SH"
    )]
    Unsupported,
}

/// Why a block does not count as signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignatureError {
    /// The signature is missing or wrong, or is not shown to be the block's.
    #[error("a block lacks the signet's signature")]
    Invalid,
    /// The script behind a P2SH or P2WSH challenge is beyond our interpreter.
    #[error("a block's signature cannot be checked, since its script is not Miniscript")]
    Unsupported,
}

impl SignetChallenge {
    /// The four bytes that open this signet's messages.
    pub(crate) fn magic(&self) -> Magic {
        let [a, b, c, d, ..] = sha256d::Hash::hash(&serialize(&self.0)).to_byte_array();
        Magic::from_bytes([a, b, c, d])
    }

    /// Checks a block's signature, given its `coinbase` and a `proof` that marks only that.
    pub fn verify(
        &self,
        proof: &MerkleBlock,
        coinbase: &Transaction,
    ) -> Result<(), SignatureError> {
        // The first leaf's partial tree is that leaf, and then its siblings from the bottom up.
        let root_with = |first: &Transaction| {
            let join = |node, sibling| TxMerkleNode::hash(&serialize(&(node, sibling)));
            let siblings = proof.txn.hashes().iter().skip(1).copied();
            siblings.fold(first.compute_txid().to_raw_hash().into(), join)
        };
        let header = proof.header;
        let (unsigned, script_sig, witness) = take_solution(coinbase.clone())
            .filter(|_| root_with(coinbase) == header.merkle_root)
            .ok_or(SignatureError::Invalid)?;

        let signed = (header.version, header.prev_blockhash, root_with(&unsigned), header.time);
        let signed = PushBytesBuf::try_from(serialize(&signed)).expect("72 bytes");
        let commitment = Builder::new().push_opcode(OP_0).push_slice(signed).into_script();
        let to_spend = link(OutPoint::null(), commitment, self.0.clone());
        let burn = Builder::new().push_opcode(OP_RETURN).into_script();
        let to_sign = link(OutPoint::new(to_spend.compute_txid(), 0), ScriptBuf::new(), burn);

        let interpreter = Interpreter::from_txdata(
            &self.0,
            &script_sig,
            &witness,
            Sequence::ZERO,
            LockTime::ZERO,
        )
        .map_err(|error| match error {
            interpreter::Error::Miniscript(_) => SignatureError::Unsupported,
            _ => SignatureError::Invalid,
        })?;
        let (secp, spent) = (Secp256k1::verification_only(), Prevouts::All(&to_spend.output));
        let is_valid = |pair: &KeySigPair| {
            let mut pair = *pair;
            // Blocks may have either form of a signature, and the library takes only the low one.
            if let KeySigPair::Ecdsa(_, ecdsa) = &mut pair {
                ecdsa.signature.normalize_s();
            }
            interpreter.verify_sig(&secp, &to_sign, 0, &spent, &pair)
        };
        let is_signed = interpreter.iter_custom(Box::new(is_valid)).all(|step| step.is_ok());
        is_signed.then_some(()).ok_or(SignatureError::Invalid)
    }
}

/// Splits a coinbase into what was signed and the solution, which is empty if there is none.
fn take_solution(mut coinbase: Transaction) -> Option<(Transaction, ScriptBuf, Witness)> {
    let mut scripts = coinbase.output.iter_mut().map(|output| &mut output.script_pubkey);
    let commitment = scripts.rfind(|script| {
        script.len() >= COMMITMENT_LENGTH && script.as_bytes().starts_with(&COMMITMENT_PREFIX)
    })?;
    let (mut unsigned, mut solution) = (ScriptBuf::new(), None);
    for instruction in commitment.instructions().map_while(Result::ok) {
        let tagged =
            instruction.push_bytes().and_then(|it| it.as_bytes().strip_prefix(&SOLUTION_TAG));
        match (tagged, instruction) {
            (Some(bytes @ [_, ..]), _) if solution.is_none() => {
                solution = Some(deserialize(bytes).ok()?);
                unsigned.push_slice(SOLUTION_TAG);
            }
            (_, Instruction::PushBytes(bytes)) => unsigned.push_slice(bytes),
            (_, Instruction::Op(opcode)) => unsigned.push_opcode(opcode),
        }
    }
    if solution.is_some() {
        *commitment = unsigned;
    }
    let (script_sig, witness) = solution.unwrap_or_default();
    Some((coinbase, script_sig, witness))
}

/// One of BIP325's two virtual transactions.
fn link(previous_output: OutPoint, script_sig: ScriptBuf, script_pubkey: ScriptBuf) -> Transaction {
    Transaction {
        version: Version(0),
        lock_time: LockTime::ZERO,
        input: vec![TxIn {
            previous_output,
            script_sig,
            sequence: Sequence::ZERO,
            ..TxIn::default()
        }],
        output: vec![TxOut { value: Amount::ZERO, script_pubkey }],
    }
}

impl Default for SignetChallenge {
    fn default() -> Self {
        Self(ScriptBuf::from_hex(PUBLIC_CHALLENGE).expect("valid hex"))
    }
}

impl FromStr for SignetChallenge {
    type Err = ChallengeError;

    fn from_str(text: &str) -> Result<Self, ChallengeError> {
        let script = ScriptBuf::from_hex(text.trim()).map_err(|_| ChallengeError::NotHex)?;
        let is_hash = script.is_p2wpkh() || script.is_p2wsh() || script.is_p2sh();
        let is_known = is_hash || Miniscript::<_, BareCtx>::decode_consensus(&script).is_ok();
        is_known.then_some(Self(script)).ok_or(ChallengeError::Unsupported)
    }
}

impl fmt::Display for SignetChallenge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}
