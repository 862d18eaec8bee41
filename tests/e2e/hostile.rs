//! Peers that omit, pad, invent or stall.

use bitcoin::Transaction;
use bitcoin::p2p::message::NetworkMessage;
use bloomlight_tests::{
    Bloomlight, Chain, EventType, Exchange, Payee, ScriptedPeer, merkle_block, wait_until,
};

use crate::support::{cross_checking, invented, keep_away, keyless_script, our_key};

#[test]
fn a_payment_that_one_peer_omits_is_found_and_that_peer_dropped() {
    let mut chain = Chain::funded();
    let payment = chain.pay(&our_key(), 50_000).txid();
    let block = chain.block(chain.height()).clone();
    chain.mine(3);
    let [liar, honest, spare] = [(); 3].map(|()| ScriptedPeer::serve(&chain));
    liar.on(move |exchange| {
        if exchange.filtered_block() == Some(block.block_hash()) {
            exchange.replies = vec![NetworkMessage::MerkleBlock(merkle_block(&block, &[]))];
        }
    });
    keep_away(&spare);

    let light = cross_checking(&[&liar, &honest, &spare]);
    let mut watch = light.spawn(&["--json", "watch"]);
    let status = light.wait_for_status("the verdict", |status| status.says_of(&liar, "left out"));
    assert!(!status.synced, "one stranger's word was taken for the rest: {status:?}");

    // The liar's answers for the blocks below may have been thrown out too, and need a second opinion.
    spare.behave();
    watch.event(EventType::Confirmed, payment);
    light.wait_for_status("the sync", |status| status.synced);
    light.assert_matches(&chain);
}

#[test]
fn a_peer_that_pads_its_answers_gets_no_tighter_filter_and_is_replaced() {
    const BLOCKS: u32 = 12;
    const PADDING: u32 = 40;
    let mut chain = Chain::funded();
    let [padder, honest, spare] = [(); 3].map(|()| ScriptedPeer::serve(&chain));
    keep_away(&spare);
    let light = cross_checking(&[&padder, &honest, &spare]);
    let _watch = light.spawn(&["watch"]);
    light.wait_for_status("the sync", |status| status.synced);

    for n in 0..BLOCKS {
        let unrelated = (n * PADDING..(n + 1) * PADDING).map(|n| invented(n, [keyless_script(n)]));
        let block = chain.mine_only(unrelated).clone();
        padder.on(move |exchange| {
            if exchange.filtered_block() == Some(block.block_hash()) {
                let txids = Vec::from_iter(block.txdata[1..].iter().map(Transaction::compute_txid));
                exchange.replies = vec![NetworkMessage::MerkleBlock(merkle_block(&block, &txids))];
                exchange.replies.extend(block.txdata[1..].iter().cloned().map(NetworkMessage::Tx));
            }
        });
        padder.follow(&chain);
        honest.follow(&chain);
        light.wait_for_status("the block", |status| {
            status.scanned_height == Some(chain.height()) || status.says_of(&padder, "pads")
        });
    }
    assert!(light.status().says_of(&padder, "pads"));
    let filters = padder.filters();
    assert!(filters.len() <= 4, "{} reloads", filters.len());
    assert!(filters.iter().all(|filter| *filter == filters[0]), "the filter changed");

    chain.pay(&our_key(), 50_000);
    honest.follow(&chain);
    spare.follow(&chain);
    spare.behave();
    light.wait_until_matches(&chain);
}

#[test]
fn a_cheap_fork_that_arrives_first_confirms_nothing() {
    let mut chain = Chain::funded();
    let mut fork = chain.clone();
    fork.mine_only([invented(0, [our_key().script()])]);
    fork.mine(6);
    let real = chain.pay(&our_key(), 50_000).txid();
    chain.mine(20);
    let liars = [(); 2].map(|()| ScriptedPeer::serve(&fork));
    let honest = [(); 2].map(|()| ScriptedPeer::serve(&chain));
    let gates = honest.each_ref().map(ScriptedPeer::hold_headers);

    let light = cross_checking(&[&liars[0], &liars[1], &honest[0], &honest[1]]);
    let _watch = light.spawn(&["watch"]);
    light.wait_for_status("the fork", |status| {
        status.best_block == fork.tip()
            && liars.iter().all(|liar| status.says_of(liar, "at our tip"))
    });
    light.run(&["sync", "--timeout", "1s"]).exits_with(1);
    drop(gates);

    light.wait_for_tip(chain.tip());
    light.assert_matches(&chain);
    let events = light.events();
    assert!(events.iter().all(|event| event.txid == real), "{events:?}");
}

/// Requires `sync` to finish through an honest peer that turns up after one that `misbehaves`.
#[track_caller]
fn assert_another_peer_finishes(
    misbehaves: impl FnMut(&mut Exchange) + Send + 'static,
    stalls_at: fn(&NetworkMessage) -> bool,
) {
    let mut chain = Chain::funded();
    chain.pay(&our_key(), 50_000);
    let [idler, honest] = [(); 2].map(|()| ScriptedPeer::serve(&chain));
    idler.on(misbehaves);
    let gate = honest.hold_headers();
    let light = Bloomlight::new(&idler).and_peer(&honest);
    light.add(&our_key());

    let sync = light.spawn(&["sync", "--timeout", "15s"]);
    wait_until("the idler to be asked", || idler.received().iter().any(stalls_at));
    gate.open();
    sync.finish().ok();
    light.assert_matches(&chain);
}

#[test]
fn a_peer_that_claims_a_great_height_and_answers_only_pings_is_passed_over() {
    let boast = |exchange: &mut Exchange| match exchange.replies.first_mut() {
        Some(NetworkMessage::Version(version)) => version.start_height = 9_000_000,
        Some(NetworkMessage::Pong(_)) => {}
        _ => exchange.replies.clear(),
    };
    assert_another_peer_finishes(boast, |request| matches!(request, NetworkMessage::GetHeaders(_)));
}

#[test]
fn a_peer_that_sends_headers_but_no_blocks_is_passed_over() {
    let withhold = |exchange: &mut Exchange| {
        if let NetworkMessage::GetData(_) = exchange.request {
            exchange.replies.clear();
        }
    };
    assert_another_peer_finishes(withhold, |request| matches!(request, NetworkMessage::GetData(_)));
}

#[test]
fn a_peer_that_falls_silent_in_the_scan_is_passed_over() {
    let mut is_silent = false;
    let fall_silent = move |exchange: &mut Exchange| {
        is_silent |= matches!(exchange.request, NetworkMessage::GetData(_));
        exchange.replies.retain(|_| !is_silent);
    };
    assert_another_peer_finishes(fall_silent, |request| {
        matches!(request, NetworkMessage::GetData(_))
    });
}
