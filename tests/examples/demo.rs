//! Bloomlight's main job, offline: `cargo demo`.
//!
//! Starts a regtest node, watches an address with the real binary, and pays it.

use bitcoin::Txid;
use bloomlight_tests::{
    Bitcoind, Bloomlight, EventType, Key, Payee, Peer, Process, Spend, wait_until,
};

fn main() {
    println!("Building bloomlight and starting a regtest bitcoind...");
    let node = Bitcoind::start();
    let light = Bloomlight::new(&node);
    let shop = Key::segwit(1);
    let address = shop.address();

    println!("\n$ bloomlight --network regtest --peer {} watch {address}", node.address());
    light.add(&shop);
    let mut screen = Screen { light: &light, watch: light.spawn(&["watch", &address]), shown: 0 };
    wait_until("watch to catch up", || light.status().synced);

    step("A customer pays 0.015 BTC.");
    let coin = node.pay(&shop, 1_500_000);
    screen.show(EventType::Seen, coin.txid());

    step("The payment is mined.");
    node.mine(1);
    screen.show(EventType::Confirmed, coin.txid());

    step("Five more blocks follow.");
    node.mine(5);
    screen.show(EventType::Settled, coin.txid());

    step("Another customer pays 0.04 BTC...");
    let funds = node.faucet();
    let payment = node.send(&Spend::of(&funds).pay(&shop, 4_000_000).sign());
    screen.show(EventType::Seen, payment);

    step("...and takes it back with a higher fee.");
    node.send(&Spend::of(&funds).fee(5_000).sign());
    screen.show(EventType::Replaced, payment);

    light.wait_until_matches(&node);
    screen.watch.interrupt().ok();
    for command in ["history", "balance"] {
        print!("\n$ bloomlight {command}\n{}", light.run(&[command]).ok().stdout);
    }
    println!("\nThe coins, history and balance agree with the full node's.");
}

fn step(what: &str) {
    println!("\n# {what}");
}

/// Passes on what `watch` prints, in step with the story.
struct Screen<'a> {
    light: &'a Bloomlight,
    watch: Process,
    shown: usize,
}

impl Screen<'_> {
    fn show(&mut self, kind: EventType, txid: Txid) {
        let text = self.watch.wait_for("the next event", |watch| {
            let text = watch.stdout();
            let printed = text.len() > self.shown && text.ends_with('\n');
            (printed && self.light.story(txid).contains(&kind)).then_some(text)
        });
        print!("{}", &text[self.shown..]);
        self.shown = text.len();
    }
}
