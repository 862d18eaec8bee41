//! Building a payment from 10,000 coins, timed as the whole `send --psbt` process.

use std::fs;
use std::time::Duration;

use bitcoin::{Amount, Psbt, TxOut};
use bloomlight_tests::{Key, Kind, Payee, Peer};

use crate::fixture::{Fixture, Service};
use crate::measure;
use crate::options::Options;
use crate::report::{self, Table, size};
use crate::shape::Shape;

const TARGET: Duration = Duration::from_millis(200);
/// Coins hold 5,000 to 50,000 satoshis, so these need one, a few and dozens.
const AMOUNTS: [u64; 3] = [20_000, 200_000, 2_000_000];

pub(crate) fn run(options: &Options) {
    let fixture = Fixture::open(Shape::many_coins(options.seed));
    let nodes = fixture.nodes(1, Service::Bloom);
    let client = options.client(&[nodes[0].address()]);
    client.run(&["add", &fixture.account().descriptor(Kind::P2wpkh)]).ok();
    client.sync();
    fixture.check(&client);

    let table = Table::new(
        "Building a payment from 10,000 coins",
        &["Amount     ", "Inputs", "Time", "Target       ", "Peak memory"],
    );
    let payee = Key::stranger();
    for sat in AMOUNTS {
        let (address, amount) = (payee.address(), format!("{sat}sat"));
        let payment = TxOut { value: Amount::from_sat(sat), script_pubkey: payee.script() };
        let mut inputs = 0;
        let cost = options.typical(|| {
            let dir = tempfile::tempdir().expect("a temporary directory");
            let file = dir.path().join("payment.psbt");
            let mut send = client.command(&[
                "send",
                &address,
                &amount,
                "--fee-rate",
                "5",
                "--yes",
                "--again",
                "--mempool-wait=0s",
            ]);
            let (cost, _) = measure::run(send.arg("--psbt").arg(&file), options.limit());
            let psbt = Psbt::deserialize(&fs::read(file).expect("a file")).expect("a PSBT");
            assert!(psbt.unsigned_tx.output.contains(&payment), "the payment is missing");
            psbt.fee().expect("the inputs cover the outputs");
            inputs = psbt.inputs.len();
            cost
        });
        let (verdict, memory) = (report::within(TARGET, cost.time), size(cost.peak_bytes));
        table.row(&[amount, inputs.to_string(), report::time(cost), verdict, memory]);
    }
}
