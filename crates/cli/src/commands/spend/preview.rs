//! A draft as the user is shown it.

use bloomlight_node::bitcoin::{Address, Amount, Script};
use bloomlight_node::wallet::spend::{Draft, WALLET_LABEL};
use bloomlight_node::wallet::{self, Holder, Store, StoreError};

use super::recipients::Labels;
use crate::output::{self, Btc};

/// A consolidation must not push the recipients off the screen.
const INPUTS_SHOWN: usize = 10;

/// One row, with an amount if that is known.
pub(crate) fn line(name: &str, amount: impl Into<Option<Amount>>, detail: &str) -> String {
    let amount = amount.into().map_or("unknown".into(), |it| format!("{} BTC", Btc(it.to_sat())));
    format!("{name:<7}{amount:>20}  {detail}").trim_end().to_owned()
}

/// The rows for the first of `inputs`, and one for the rest.
pub(crate) fn input_lines(mut inputs: Vec<(Option<Amount>, String)>) -> Vec<String> {
    let further = inputs.split_off(inputs.len().min(INPUTS_SHOWN));
    if !further.is_empty() {
        let sum =
            further.iter().try_fold(Amount::ZERO, |sum, (value, _)| sum.checked_add((*value)?));
        inputs.push((sum, format!("from {} more coins", further.len())));
    }
    inputs.iter().map(|(value, from)| line("input", *value, from)).collect()
}

pub(crate) fn high_fee(fee: Amount, paid: Amount) -> String {
    match fee.to_sat() as f64 / paid.to_sat() as f64 {
        f64::INFINITY => "warning: all that is spent goes to the fee".to_owned(),
        share @ 2.0.. => format!("warning: the fee is {share:.0} times the payment"),
        share => format!("warning: the fee is {:.0}% of the payment", 100.0 * share),
    }
}

fn quoted(label: Option<&String>) -> String {
    label.map(|label| format!(" \"{label}\"")).unwrap_or_default()
}

/// Whose `script` is, if it is watched or labelled.
fn owner(store: &Store, script: &Script) -> Result<String, StoreError> {
    Ok(match store.holder_of(script)? {
        Some(Holder { has_key: true, label, .. }) => {
            format!(
                " (this wallet{})",
                quoted(label.as_ref().filter(|label| *label != WALLET_LABEL))
            )
        }
        Some(Holder { watch, label, .. }) => {
            format!(" (watch {watch}{}, watch-only)", quoted(label.as_ref()))
        }
        None => {
            let label = wallet::Labels::new(store).of_script(script)?;
            label.map(|label| format!(" (known as \"{label}\")")).unwrap_or_default()
        }
    })
}

pub(super) fn lines(
    draft: &Draft,
    store: &Store,
    labels: &Labels,
) -> Result<Vec<String>, StoreError> {
    let to = |script: &Script| {
        let address = Address::from_script(script, store.network());
        let address = address.map_or(script.to_string(), |address| address.to_string());
        owner(store, script)
            .map(|owner| format!("to {address}{}{owner}", quoted(labels.get(script))))
    };
    let inputs = draft.inputs().map(|(coin, output)| {
        owner(store, &output.script_pubkey)
            .map(|owner| (Some(output.value), format!("from {coin}{owner}")))
    });
    let mut lines = input_lines(inputs.collect::<Result<_, _>>()?);
    for payment in draft.payments() {
        lines.push(line("pay", payment.value, &to(&payment.script_pubkey)?));
    }
    let package = draft.package_rate().map(|rate| {
        format!(", which is at least {} with its unconfirmed parents", output::fee_rate(rate))
    });
    let rate = format!("at {}{}", output::fee_rate(draft.fee_rate()), package.unwrap_or_default());
    lines.push(line("fee", draft.fee, &rate));
    if let Some(change) = draft.change_output() {
        lines.push(line("change", change.value, &to(&change.script_pubkey)?));
    }
    lines.push(line("total", draft.paid() + draft.fee, "with the fee"));
    lines.extend(
        draft
            .paths()
            .iter()
            .map(|path| format!("to be {path}; other keys may need `send --signer`")),
    );
    lines.extend(warnings(draft));
    Ok(lines)
}

fn warnings(draft: &Draft) -> impl Iterator<Item = String> {
    let high_fee = draft.has_high_fee().then(|| high_fee(draft.fee, draft.moved()));
    let replaces = draft
        .replaces
        .iter()
        .map(|txid| format!("this replaces {txid}, which can still win until this one confirms"));
    let unpriced = draft.unpriced.iter().map(|txid| {
        format!("warning: nodes take it only if it also pays the fee of {txid}, which is unknown")
    });
    let left = draft.left_behind.iter().map(|(why, sum)| {
        format!("warning: this leaves behind {} sat that are {why}", sum.to_sat())
    });
    replaces.chain(unpriced).chain(left).chain(high_fee)
}
