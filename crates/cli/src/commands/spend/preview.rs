//! A draft as the user is shown it.

use bloomlight_node::bitcoin::{Address, Amount, Script};
use bloomlight_node::wallet::spend::Draft;
use bloomlight_node::wallet::{Holder, Store, StoreError};

use super::recipients::Labels;
use crate::output::{self, Btc};

/// A consolidation must not push the recipients off the screen.
const INPUTS_SHOWN: usize = 10;

fn line(name: &str, amount: Amount, detail: &str) -> String {
    format!("{name:<7}{:>16} BTC  {detail}", Btc(amount.to_sat()))
}

fn quoted(label: Option<&String>) -> String {
    label.map(|label| format!(" \"{label}\"")).unwrap_or_default()
}

/// Whose `script` is, if it is watched.
fn owner(store: &Store, script: &Script) -> Result<String, StoreError> {
    Ok(match store.holder_of(script)? {
        Some(Holder { has_key: true, label, .. }) => {
            format!(" (this wallet{})", quoted(label.as_ref().filter(|label| *label != "wallet")))
        }
        Some(Holder { watch, label, .. }) => {
            format!(" (watch {watch}{}, watch-only)", quoted(label.as_ref()))
        }
        None => String::new(),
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
    let mut lines = Vec::new();
    for (coin, output) in draft.inputs().take(INPUTS_SHOWN) {
        let from = format!("from {coin}{}", owner(store, &output.script_pubkey)?);
        lines.push(line("input", output.value, &from));
    }
    let further: Vec<_> = draft.inputs().skip(INPUTS_SHOWN).map(|(_, it)| it.value).collect();
    if !further.is_empty() {
        let from = format!("from {} more coins", further.len());
        lines.push(line("input", further.into_iter().sum(), &from));
    }
    for payment in draft.payments() {
        lines.push(line("pay", payment.value, &to(&payment.script_pubkey)?));
    }
    let package = draft
        .package_rate()
        .map(|rate| format!(", which is {} with its unconfirmed parents", output::fee_rate(rate)));
    let rate = format!("at {}{}", output::fee_rate(draft.fee_rate()), package.unwrap_or_default());
    lines.push(line("fee", draft.fee, &rate));
    if let Some(change) = draft.change_output() {
        lines.push(line("change", change.value, &to(&change.script_pubkey)?));
    }
    lines.push(line("total", draft.paid() + draft.fee, "with the fee"));
    lines.extend(warnings(draft));
    Ok(lines)
}

fn warnings(draft: &Draft) -> impl Iterator<Item = String> {
    let share = draft.fee.to_sat() as f64 / draft.paid().to_sat() as f64;
    let high_fee = draft.has_high_fee().then(|| match share {
        2.0.. => format!("warning: the fee is {share:.0} times the payment"),
        _ => format!("warning: the fee is {:.0}% of the payment", 100.0 * share),
    });
    let replaces = draft.replaces.iter().map(|txid| format!("this replaces {txid}"));
    let unpriced = draft.unpriced.iter().map(|txid| {
        format!("warning: nodes take it only if it also pays the fee of {txid}, which is unknown")
    });
    let left = draft.left_behind.iter().map(|(why, sum)| {
        format!("warning: this leaves behind {} sat that are {why}", sum.to_sat())
    });
    replaces.chain(unpriced).chain(left).chain(high_fee)
}
