//! BDK's Electrum client, served from a real node.

use bdk_chain::local_chain::LocalChain;
use bdk_chain::spk_client::FullScanRequest;
use bdk_chain::spk_txout::SpkTxOutIndex;
use bdk_chain::{CanonicalizationParams, ConfirmationBlockTime, IndexedTxGraph};
use bdk_electrum::BdkElectrumClient;
use bdk_electrum::electrum_client::{self, Client, ElectrumApi as _};
use bitcoin::{Network, Txid, constants};
use bloomlight_tests::{
    Account, Bitcoind, Bloomlight, Key, Kind, Payee, Peer, Spend, unix_time, wait_until,
};

use crate::support::electrum::serve;

const STOP_GAP: usize = 20;

/// What a BDK wallet is made of.
struct Wallet {
    client: BdkElectrumClient<Client>,
    chain: LocalChain,
    graph: IndexedTxGraph<ConfirmationBlockTime, SpkTxOutIndex<(u32, u32)>>,
    /// BDK prefers the rival that it saw last, so each scan has a second of its own.
    clock: u64,
}

impl Wallet {
    fn restore(account: &Account, server: &impl Peer) -> Self {
        let mut index = SpkTxOutIndex::default();
        for (branch, child) in (0..2).flat_map(|branch| (0..40).map(move |child| (branch, child))) {
            index.insert_spk((branch, child), account.key(Kind::P2wpkh, branch, child).script());
        }
        let genesis = constants::genesis_block(Network::Regtest).block_hash();
        Self {
            client: BdkElectrumClient::new(
                Client::new(&format!("tcp://{}", server.address())).unwrap(),
            ),
            chain: LocalChain::from_genesis_hash(genesis).0,
            graph: IndexedTxGraph::new(index),
            clock: unix_time().into(),
        }
    }

    fn scan(&mut self, fetches_parents: bool) -> Result<(), electrum_client::Error> {
        self.clock += 1;
        let mut request = FullScanRequest::builder_at(self.clock).chain_tip(self.chain.tip());
        for branch in 0..2 {
            let scripts = self.graph.index.all_spks().range((branch, 0)..(branch + 1, 0));
            let scripts = Vec::from_iter(scripts.map(|(path, script)| (path.1, script.clone())));
            request = request.spks_for_keychain(branch, scripts);
        }
        let update = self.client.full_scan(request, STOP_GAP, 10, fetches_parents)?;
        let _ = self.chain.apply_update(update.chain_update.unwrap()).unwrap();
        let _ = self.graph.apply_update(update.tx_update);
        Ok(())
    }

    /// The transaction, amount and height of each coin, smallest first. BDK gives a height only
    /// once it has verified the Merkle proof.
    fn coins(&self) -> Vec<(Txid, u64, Option<u32>)> {
        let (tip, outpoints) = (self.chain.tip().block_id(), self.graph.index.outpoints().clone());
        let rules = CanonicalizationParams::default();
        let coins = self.graph.graph().filter_chain_unspents(&self.chain, tip, rules, outpoints);
        let mut coins = Vec::from_iter(coins.map(|(_, coin)| {
            let height = coin.chain_position.confirmation_height_upper_bound();
            (coin.outpoint.txid, coin.txout.value.to_sat(), height)
        }));
        coins.sort_by_key(|coin| coin.1);
        coins
    }

    #[track_caller]
    fn wait_for(&mut self, what: &str, coins: &[(Txid, u64, Option<u32>)]) {
        // A reorg in the middle of a scan fails it, with any server.
        wait_until(what, || self.scan(false).is_ok() && self.coins() == coins);
    }
}

#[test]
fn bdk_restores_follows_and_spends() {
    let (node, account) = (Bitcoind::start(), Account::new(5));
    let key = |branch, child| account.key(Kind::P2wpkh, branch, child);
    let old = node.pay(&key(0, 3), 900_000);
    node.mine(1);
    let height = node.height();
    let light = Bloomlight::new(&node);
    light.run(&["add", &account.descriptor(Kind::P2wpkh)]).ok();
    let (_watch, port) = serve(&light);

    // The first answers wait for the scan.
    let mut wallet = Wallet::restore(&account, &port);
    wallet.scan(false).unwrap();
    let restored = (old.txid(), 900_000, Some(height));
    assert_eq!(wallet.coins(), [restored]);
    let Err(electrum_client::Error::Protocol(refusal)) = wallet.scan(true) else {
        panic!("a payer's parent was not refused");
    };
    assert!(refusal.to_string().contains("turn fetch_prev_txouts off"), "{refusal}");

    let source = node.faucet();
    let first = node.send(&Spend::of(&source).pay(&key(0, 4), 30_000).sign());
    wallet.wait_for("a pending payment", &[(first, 30_000, None), restored]);
    let replacement = Spend::of(&source).pay(&key(0, 4), 25_000).fee(5_000).sign();
    let paid = node.send(&replacement);
    wallet.wait_for("its replacement", &[(paid, 25_000, None), restored]);
    node.mine(1);
    wallet.wait_for("its confirmation", &[(paid, 25_000, Some(height + 1)), restored]);
    node.reorg(1, []);
    wallet.wait_for("the reorg", &[(paid, 25_000, None), restored]);
    node.mine_only([replacement]);
    let received = (paid, 25_000, Some(height + 3));
    wallet.wait_for("its new block", &[received, restored]);

    let inner = &wallet.client.inner;
    assert_eq!(
        inner.estimate_fee(6, None).unwrap(),
        inner.mempool_get_info().unwrap().mempoolminfee
    );
    let spend = Spend::of(&old).pay(&Key::stranger(), 100_000).fee(1_000).rest_to(&key(1, 0));
    let spent = wallet.client.transaction_broadcast(&spend).unwrap();
    assert_eq!(node.mempool_ids(), [spent]);
    wallet.scan(false).unwrap();
    assert_eq!(wallet.coins(), [received, (spent, 799_000, None)]);
    node.mine(1);
    wallet.wait_for("the spend's block", &[received, (spent, 799_000, Some(height + 4))]);
}
