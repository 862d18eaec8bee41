//! Reads and checks what signers hand back.

use std::collections::HashSet;

use bitcoin::consensus::encode::deserialize;
use bitcoin::hex::FromHex;
use bitcoin::policy::MAX_STANDARD_TX_WEIGHT;
use bitcoin::secp256k1::Secp256k1;
use bitcoin::sighash::Prevouts;
use bitcoin::{Amount, Psbt, Transaction, TxOut};
use miniscript::Interpreter;
use miniscript::psbt::PsbtExt;

use super::SpendError;
use super::fee::{MAX_FEE, MAX_FEE_RATE, fee_of, total};
use crate::input::trim;

/// Reads a signed PSBT (binary, base64 or hex) or a raw transaction (binary or hex).
pub fn decode_signed(bytes: &[u8]) -> Result<Transaction, SpendError> {
    // Mail and terminals wrap long lines.
    let text: String = str::from_utf8(bytes).map_or("", trim).split_whitespace().collect();
    if let Ok(psbt) = text.parse() {
        return finalize(psbt);
    }
    let unhexed = Vec::from_hex(&text).ok().filter(|bytes| !bytes.is_empty());
    let bytes = unhexed.as_deref().unwrap_or(bytes);
    if let Ok(psbt) = Psbt::deserialize(bytes) {
        return finalize(psbt);
    }
    let transaction = deserialize(bytes).map_err(|_| SpendError::Undecodable)?;
    check_form(&transaction)?;
    Ok(transaction)
}

/// Assembles the signatures of `psbt` into a transaction, and verifies them.
pub(super) fn finalize(mut psbt: Psbt) -> Result<Transaction, SpendError> {
    let spent = psbt
        .iter_funding_utxos()
        .map(Result::<&TxOut, _>::cloned)
        .collect::<Result<Vec<_>, _>>()
        .map_err(|_| SpendError::Malformed("the PSBT does not say what an input spends"))?;
    let secp = Secp256k1::verification_only();
    for index in 0..psbt.inputs.len() {
        let input = &psbt.inputs[index];
        if input.final_script_sig.is_none() && input.final_script_witness.is_none() {
            let outpoint = psbt.unsigned_tx.input[index].previous_output;
            psbt.finalize_inp_mut(&secp, index).map_err(|_| SpendError::Unsigned(outpoint))?;
        }
    }
    let transaction = psbt.extract_tx_unchecked_fee_rate();
    check_form(&transaction)?;
    check_against(&transaction, &spent)?;
    Ok(transaction)
}

/// Checks what can be checked without knowing the coins spent.
pub(super) fn check_form(transaction: &Transaction) -> Result<(), SpendError> {
    if transaction.input.is_empty() || transaction.output.is_empty() {
        return Err(SpendError::Malformed("it lacks inputs or outputs"));
    }
    if transaction.weight().to_wu() > u64::from(MAX_STANDARD_TX_WEIGHT) {
        return Err(SpendError::TooLarge);
    }
    total(&transaction.output)?;
    let mut spent = HashSet::new();
    for input in &transaction.input {
        if input.previous_output.is_null() || !spent.insert(input.previous_output) {
            return Err(SpendError::Malformed("it is a coinbase, or spends a coin twice"));
        }
        if input.script_sig.is_empty() && input.witness.is_empty() {
            return Err(SpendError::Unsigned(input.previous_output));
        }
    }
    Ok(())
}

/// Checks the signatures and the fee against the output that each input spends; returns the fee.
pub(super) fn check_against(
    transaction: &Transaction,
    spent: &[TxOut],
) -> Result<Amount, SpendError> {
    // Only nodes can judge a script that is not Miniscript.
    let mut inputs = transaction.input.iter().zip(verify_inputs(transaction, spent));
    if let Some((input, _)) = inputs.find(|(_, is_valid)| *is_valid == Some(false)) {
        return Err(SpendError::Unsigned(input.previous_output));
    }
    let fee = fee_of(transaction, spent)?;
    // Twice the limit on drafts, which may come out smaller than their estimate once signed.
    let ceiling = MAX_FEE_RATE.fee_vb(2 * transaction.vsize() as u64).unwrap_or(MAX_FEE);
    if fee > ceiling.min(MAX_FEE) { Err(SpendError::AbsurdFee) } else { Ok(fee) }
}

/// Whether every input is known to satisfy the output that it spends.
pub(crate) fn is_validly_signed(transaction: &Transaction, spent: &[TxOut]) -> bool {
    verify_inputs(transaction, spent).all(|is_valid| is_valid == Some(true))
}

/// For each input, whether it satisfies its script, if that is Miniscript.
fn verify_inputs<'a>(
    transaction: &'a Transaction,
    spent: &'a [TxOut],
) -> impl Iterator<Item = Option<bool>> + 'a {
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
                Some(run.iter(&secp, transaction, index, &prevouts).all(|step| step.is_ok()))
            }
            Err(miniscript::interpreter::Error::Miniscript(_)) => None,
            Err(_) => Some(false),
        }
    })
}
