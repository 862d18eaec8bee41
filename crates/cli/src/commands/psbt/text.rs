//! A PSBT as the user is shown it.

use std::collections::BTreeSet;
use std::io::{self, Write};

use bloomlight_node::bitcoin::Amount;
use bloomlight_node::wallet::WatchId;
use bloomlight_node::wallet::spend::{Review, ReviewedOutput};

use crate::commands::spend::preview::{high_fee, input_lines, line};
use crate::output::{self, Render};

impl Render for Review {
    fn render(&self, out: &mut dyn Write) -> io::Result<()> {
        lines(self).iter().try_for_each(|line| writeln!(out, "{line}"))?;
        writeln!(out, "{}", progress(self.is_complete))
    }
}

pub(super) fn progress(is_complete: bool) -> &'static str {
    if is_complete {
        "fully signed, and ready for `broadcast`"
    } else {
        "more signatures are needed"
    }
}

pub(super) fn lines(review: &Review) -> Vec<String> {
    let owner = |watch: Option<WatchId>| watch.map(|id| format!(" (watch {id})"));
    let inputs = review.inputs.iter().map(|input| {
        let owner = owner(input.watch).unwrap_or(" (not watched here)".into());
        (input.value, format!("from {}{owner}", input.coin))
    });
    let output = |name, output: &ReviewedOutput| {
        let to = output
            .address
            .as_ref()
            .map_or_else(|| format!("script {}", output.script), ToString::to_string);
        line(name, output.value, &format!("to {to}{}", owner(output.watch).unwrap_or_default()))
    };
    let mut lines = input_lines(inputs.collect());
    lines.extend(review.outputs.iter().filter(|it| !it.is_change).map(|it| output("pay", it)));
    let bound = if review.is_complete { "" } else { " or more" };
    let rate = review.fee_rate.map(|rate| format!("at {}{bound}", output::fee_rate(rate)));
    lines.push(line("fee", review.fee, &rate.unwrap_or_default()));
    lines.extend(review.outputs.iter().filter(|it| it.is_change).map(|it| output("change", it)));
    let total: Option<Amount> = review.fee.map(|fee| review.paid() + fee);
    lines.push(line("total", total, "with the fee"));

    let signers: BTreeSet<_> = review.inputs.iter().flat_map(|input| &input.signed_by).collect();
    for signer in signers {
        let count = review.inputs.iter().filter(|input| input.signed_by.contains(signer)).count();
        lines.push(format!("{signer} has signed {count} of {} inputs", review.inputs.len()));
    }
    lines.extend(review.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.extend(
        review.fee.filter(|_| review.has_high_fee()).map(|fee| high_fee(fee, review.moved())),
    );
    lines
}
