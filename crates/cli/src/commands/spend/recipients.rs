//! The `ADDRESS AMOUNT...` arguments of `send`.

use std::collections::HashMap;

use anyhow::Result;
use bloomlight_node::bitcoin::{Network, ScriptBuf};
use bloomlight_node::wallet::input::{PaymentUri, parse_amount};
use bloomlight_node::wallet::spend::{Recipient, RecipientError, SendAmount};

use crate::failure::bad_input;

/// Any shorter word is meant as an amount.
const SHORTEST_ADDRESS: usize = 26;

/// What the URIs call their recipients.
pub(super) type Labels = HashMap<ScriptBuf, String>;

pub(super) fn parse(
    words: &[String],
    network: Network,
) -> Result<(Vec<Recipient>, Vec<PaymentUri>)> {
    let is_amount = |word: &&String| word.len() < SHORTEST_ADDRESS;
    let mut words = words.iter().peekable();
    let (mut recipients, mut requests) = (Vec::new(), Vec::new());
    while let Some(word) = words.next() {
        let refuse = |cause: &dyn std::fmt::Display| {
            bad_input(format!("recipient {}: {cause}", recipients.len() + 1))
        };
        if parse_amount(word).is_ok() {
            return Err(refuse(&"the address must come before its amount"));
        }
        let uri = PaymentUri::parse(word, network).map_err(|error| refuse(&error))?;
        let typed = words.next_if(is_amount).map(|word| match word.to_lowercase().as_str() {
            "all" => Ok(SendAmount::All),
            amount => parse_amount(amount).map(SendAmount::Exactly).map_err(|error| refuse(&error)),
        });
        let recipient = Recipient::of(&uri, typed.transpose()?).map_err(|error| {
            let remedy = match error {
                RecipientError::NoAmount => "write it as 0.01btc, 15000sat or all",
                RecipientError::OtherAmount => "give only one of the two",
            };
            refuse(&format!("{error}; {remedy}"))
        })?;
        recipients.push(recipient);
        requests.push(uri);
    }
    Ok((recipients, requests))
}

pub(super) fn labels(requests: &[PaymentUri]) -> Labels {
    requests
        .iter()
        .filter_map(|uri| Some((uri.address.script_pubkey(), uri.label.clone()?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use bloomlight_node::bitcoin::Amount;

    use super::*;

    fn amounts(line: &str) -> Result<Vec<SendAmount>, String> {
        let line = line.replace('A', "bc1qw508d6qejxtdg4y5r3zarvary0c5xw7kv8f3t4");
        let words: Vec<String> = line.split(' ').map(str::to_owned).collect();
        let (recipients, _) = parse(&words, Network::Bitcoin).map_err(|e| e.to_string())?;
        Ok(recipients.into_iter().map(|recipient| recipient.amount).collect())
    }

    #[test]
    fn each_recipient_gets_the_amount_after_it_or_in_its_uri() {
        let sat = |sat| SendAmount::Exactly(Amount::from_sat(sat));
        assert_eq!(
            amounts("A 600sat bitcoin:A?amount=0.001 A all"),
            Ok(vec![sat(600), sat(100_000), SendAmount::All])
        );
    }

    #[test]
    fn a_missing_misplaced_bare_or_contradicting_amount_is_refused() {
        for (line, cause) in [
            ("A A 1btc", "recipient 1: the amount is missing"),
            ("1btc A", "recipient 1: the address must come before"),
            ("A 1btc A 1", "recipient 2: the amount needs a unit"),
            ("bitcoin:A?amount=1 2btc", "another amount"),
        ] {
            assert!(amounts(line).unwrap_err().contains(cause), "{line}");
        }
    }
}
