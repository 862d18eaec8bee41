//! Reads and checks what signers hand back.

use std::collections::HashSet;

use bitcoin::policy::MAX_STANDARD_TX_WEIGHT;
use bitcoin::secp256k1::Secp256k1;
use bitcoin::sighash::{EcdsaSighashType, Prevouts, TapSighashType};
use bitcoin::{Amount, Psbt, Transaction, TxOut};
use miniscript::Interpreter;
use miniscript::interpreter::{KeySigPair, SatisfiedConstraint};
use miniscript::psbt::PsbtExt;

use super::SpendError;
use super::fee::{MAX_FEE, MAX_FEE_RATE, fee_of, total};
use super::psbt::{check_coins, is_final, read_psbt};

/// Reads a signed PSBT or a raw transaction that needs nothing from a store.
///
/// One that a signer has trimmed goes through [`Cosigner::review`](super::Cosigner::review) instead.
pub fn decode_signed(bytes: &[u8]) -> Result<Transaction, SpendError> {
    finalize(read_psbt(bytes)?)
}

/// The transaction that the signatures of `psbt` make.
pub(super) fn finalize(psbt: Psbt) -> Result<Transaction, SpendError> {
    let spent = spent_outputs(&psbt);
    let transaction = assemble(psbt)?.extract_tx_unchecked_fee_rate();
    spent.map(|spent| check_fee(&transaction, &spent)).transpose()?;
    Ok(transaction)
}

/// Makes every input final, and verifies the result if `psbt` says what it spends.
pub(super) fn assemble(mut psbt: Psbt) -> Result<Psbt, SpendError> {
    check_coins(&psbt)?;
    let secp = Secp256k1::verification_only();
    for index in 0..psbt.inputs.len() {
        if !is_final(&psbt.inputs[index]) {
            let outpoint = psbt.unsigned_tx.input[index].previous_output;
            psbt.finalize_inp_mut(&secp, index).map_err(|_| SpendError::Unsigned(outpoint))?;
        }
    }
    let transaction = psbt.clone().extract_tx_unchecked_fee_rate();
    check_form(&transaction)?;
    spent_outputs(&psbt).map(|spent| check_signatures(&transaction, &spent)).transpose()?;
    Ok(psbt)
}

fn spent_outputs(psbt: &Psbt) -> Option<Vec<TxOut>> {
    psbt.iter_funding_utxos().map(|spent| spent.ok().cloned()).collect()
}

/// Checks what can be checked without knowing the coins spent.
pub(super) fn check_form(transaction: &Transaction) -> Result<(), SpendError> {
    check_outline(transaction)?;
    let unsigned =
        transaction.input.iter().find(|it| it.script_sig.is_empty() && it.witness.is_empty());
    unsigned.map_or(Ok(()), |input| Err(SpendError::Unsigned(input.previous_output)))
}

/// The part of that which holds before signing too.
pub(super) fn check_outline(transaction: &Transaction) -> Result<(), SpendError> {
    if transaction.input.is_empty() || transaction.output.is_empty() {
        return Err(SpendError::Malformed("it lacks inputs or outputs"));
    }
    if transaction.weight().to_wu() > u64::from(MAX_STANDARD_TX_WEIGHT) {
        return Err(SpendError::TooLarge);
    }
    total(&transaction.output)?;
    let mut spent = HashSet::new();
    if transaction
        .input
        .iter()
        .any(|it| it.previous_output.is_null() || !spent.insert(it.previous_output))
    {
        return Err(SpendError::Malformed("it is a coinbase, or spends a coin twice"));
    }
    Ok(())
}

/// Checks the signatures and the fee against the output that each input spends; returns the fee.
pub(super) fn check_against(
    transaction: &Transaction,
    spent: &[TxOut],
) -> Result<Amount, SpendError> {
    check_signatures(transaction, spent)?;
    check_fee(transaction, spent)
}

fn check_signatures(transaction: &Transaction, spent: &[TxOut]) -> Result<(), SpendError> {
    // Only nodes can judge a script that is not Miniscript.
    let mut inputs = transaction.input.iter().zip(verify_inputs(transaction, spent));
    let invalid = inputs.find(|(_, validity)| *validity == Validity::Invalid);
    invalid.map_or(Ok(()), |(input, _)| Err(SpendError::Unsigned(input.previous_output)))
}

fn check_fee(transaction: &Transaction, spent: &[TxOut]) -> Result<Amount, SpendError> {
    let fee = fee_of(transaction, spent)?;
    // Twice the limit on drafts, which may come out smaller than their estimate once signed.
    let ceiling = MAX_FEE_RATE.fee_vb(2 * transaction.vsize() as u64).unwrap_or(MAX_FEE);
    if fee > ceiling.min(MAX_FEE) { Err(SpendError::AbsurdFee) } else { Ok(fee) }
}

/// Whether every input is known to satisfy the output that it spends, with signatures that cover
/// the whole transaction. Anybody could have changed the outputs of another.
pub(crate) fn is_validly_signed(transaction: &Transaction, spent: &[TxOut]) -> bool {
    verify_inputs(transaction, spent).all(|verdict| verdict == Validity::Whole)
}

/// What the script and the signatures of an input show.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Validity {
    Invalid,
    /// The script is not Miniscript, or a signature leaves part of the transaction open.
    Unsure,
    Whole,
}

fn validity_of(step: SatisfiedConstraint) -> Validity {
    use SatisfiedConstraint::{PublicKey, PublicKeyHash};
    let is_whole = match step {
        PublicKey { key_sig } | PublicKeyHash { key_sig, .. } => match key_sig {
            KeySigPair::Ecdsa(_, it) => it.sighash_type == EcdsaSighashType::All,
            KeySigPair::Schnorr(_, it) => {
                matches!(it.sighash_type, TapSighashType::Default | TapSighashType::All)
            }
        },
        _ => true,
    };
    if is_whole { Validity::Whole } else { Validity::Unsure }
}

fn verify_inputs<'a>(
    transaction: &'a Transaction,
    spent: &'a [TxOut],
) -> impl Iterator<Item = Validity> + 'a {
    let secp = Secp256k1::verification_only();
    transaction.input.iter().zip(spent).enumerate().map(move |(index, (input, output))| {
        match Interpreter::from_txdata(
            &output.script_pubkey,
            &input.script_sig,
            &input.witness,
            input.sequence,
            transaction.lock_time,
        ) {
            Ok(run) => {
                let prevouts = Prevouts::All(spent);
                let steps = run
                    .iter(&secp, transaction, index, &prevouts)
                    .map(|step| step.map_or(Validity::Invalid, validity_of));
                steps.min().unwrap_or(Validity::Unsure)
            }
            Err(miniscript::interpreter::Error::Miniscript(_)) => Validity::Unsure,
            Err(_) => Validity::Invalid,
        }
    })
}
