//! Invoices, one story at a time.

use std::time::Duration;

use bitcoin::hashes::Hash as _;
use bitcoin::{Amount, ScriptBuf, WPubkeyHash, Witness};
use bloomlight_wallet::InvoiceStatus::{Expired, New, Processing, Settled};
use bloomlight_wallet::keys::AccountKind;
use bloomlight_wallet::spend::SpendError;
use bloomlight_wallet::{
    AddOptions, InvoiceError, InvoiceKey, InvoicePage, InvoiceRequest, PendingUpdate,
};

use crate::rig::{
    DEPTH, Rig, START, STRANGER, address, foreign, output, pay, pay_scripts, script, since, target,
};
use crate::shop::{
    PRICE, bumped, create, open_shop, pass_deadline, payment, request, shop, stands, told,
};
use crate::spending::{account, assert_refused};

#[test]
fn an_order_has_one_invoice_which_every_key_finds() {
    let (mut rig, first) = shop();
    assert_eq!((create(&mut rig, "1"), told(&mut rig)), (first.clone(), vec![]));
    let refusal = |request| rig.store().create_invoice(&request, 0);
    let dearer = InvoiceRequest { amount: Amount::ONE_BTC, ..request("1") };
    assert_refused!(refusal(dearer), InvoiceError::OrderConflict { .. });
    let dust = InvoiceRequest { amount: Amount::from_sat(293), ..request("2") };
    assert_refused!(refusal(dust), InvoiceError::BadAmount { .. });
    let instant = InvoiceRequest { expires: Some(Duration::ZERO), ..request("2") };
    assert_refused!(refusal(instant), InvoiceError::BadExpiry);
    assert_refused!(refusal(request(" ")), InvoiceError::BadOrder);
    assert_refused!(refusal(request("Gr\u{fffd}n")), InvoiceError::BadOrder);
    assert_eq!(rig.store().receive(None, None, None, 0).unwrap().index, 1);

    let (second, store) = (create(&mut rig, "2"), rig.store());
    let token = first.checkout_path.strip_prefix("/pay/").unwrap();
    let keys = [InvoiceKey::Id, InvoiceKey::Order, InvoiceKey::CheckoutToken];
    for (key, text) in keys.into_iter().zip([&*first.id, "1", token]) {
        assert_eq!(store.invoice(&key(text.into())).unwrap(), first);
    }
    let by_id = store.invoice(&InvoiceKey::CheckoutToken(first.id.clone()));
    assert_refused!(by_id, InvoiceError::UnknownInvoice);
    let page =
        |after| store.invoices(&InvoicePage { after, limit: Some(1), status: None }).unwrap();
    assert_eq!([page(None), page(Some(second.id.clone()))], [[second], [first]]);
}

#[test]
fn a_fee_bump_after_the_deadline_is_in_time_but_a_larger_payment_is_not() {
    let (mut rig, invoice) = shop();
    let (other, paid) = (create(&mut rig, "2"), payment(&invoice, 1, PRICE));
    rig.relay_all(&[paid.clone(), payment(&other, 2, 500)], 9);
    pass_deadline(&mut rig);
    assert_eq!(told(&mut rig), [(New, false), (Processing, false), (New, false), (Expired, false)]);

    rig.relay_all(&[bumped(&paid), bumped(&bumped(&paid)), payment(&other, 2, PRICE)], 9);
    assert_eq!(told(&mut rig), [(Processing, false), (Expired, true)]);
}

#[test]
fn what_was_mined_while_we_were_away_is_judged_by_its_block() {
    let (mut rig, invoice) = shop();
    let other = create(&mut rig, "2");
    rig.news();
    rig.now += 86_400;
    rig.mine(&[&payment(&invoice, 1, PRICE)]);
    rig.mine(&[&payment(&other, 2, PRICE)]);
    pass_deadline(&mut rig);
    assert_eq!(told(&mut rig), [(Processing, false), (Expired, true)]);

    // Losing its block does not make a payment late.
    rig.reorg(0);
    assert_eq!(told(&mut rig), [(Processing, false), (Expired, true)]);
}

#[test]
fn nothing_expires_while_a_block_is_unscanned_for_it() {
    let (mut rig, invoice) = shop();
    rig.rescan();
    rig.mine(&[&payment(&invoice, 1, PRICE)]);
    pass_deadline(&mut rig);
    assert_eq!(told(&mut rig), []);
    rig.catch_up();
    assert_eq!(told(&mut rig), [(Processing, false)]);
}

#[test]
fn invoices_are_paid_and_expire_beside_a_long_rescan() {
    let (mut rig, _) = shop();
    rig.mine_empty(3);
    rig.rescan();
    rig.scan_to(1);
    rig.go_live();
    let second = create(&mut rig, "2");
    rig.mine(&[&payment(&second, 1, PRICE)]);
    pass_deadline(&mut rig);
    assert_eq!(rig.store().scanned_height().unwrap(), Some(1));
    assert_eq!(told(&mut rig), [New, Processing, Expired].map(|it| (it, false)));
    rig.catch_up();
    assert_eq!(told(&mut rig), []);
}

#[test]
fn a_payment_counts_in_a_block_that_replaces_an_older_one_but_not_after_a_reset() {
    let mut rig = Rig::new();
    open_shop(&mut rig);
    rig.mine_empty(2);
    let invoice = create(&mut rig, "1");
    rig.reorg(1);
    rig.mine(&[&payment(&invoice, 1, PRICE)]);
    rig.mine_empty(DEPTH - 1);
    rig.reset(1);
    assert_eq!(told(&mut rig), [New, Processing, Settled, New].map(|it| (it, false)));
}

#[test]
fn invoices_are_made_during_a_rescan_but_not_before_the_first_scan() {
    let mut rig = Rig::new();
    rig.mine_empty(3);
    rig.add_one(&target(&account("shop", AccountKind::Bip84)), &AddOptions::default());
    rig.scan_to(1);
    rig.rescan();
    let early = rig.store().create_invoice(&request("1"), 0);
    assert_refused!(early, InvoiceError::Spend(SpendError::Unscanned(_)));
    rig.catch_up();
    rig.rescan();
    rig.mine(&[]);
    assert_eq!(create(&mut rig, "1").status, New);
}

#[test]
fn neither_our_own_coins_nor_an_older_payment_pay_an_invoice() {
    let (mut other, old) = shop();
    let mut rig = Rig::new();
    rig.mine(&[&payment(&old, 1, PRICE)]);
    rig.add_one(&target(&account("shop", AccountKind::Bip84)), &since(2));
    rig.mine(&[]);
    rig.catch_up();
    assert_eq!(create(&mut rig, "again").address, old.address);
    rig.change(|store, _| store.rescan(Some(Default::default()))).unwrap();
    rig.catch_up();
    assert_eq!((rig.balance().0, told(&mut rig)), (PRICE, vec![(New, false)]));

    let (paid, next) = (payment(&old, 1, PRICE), create(&mut other, "2"));
    other.mine(&[&paid]);
    other.news();
    let moved = pay_scripts(&[output(&paid, 0)], [(next.address.script_pubkey(), PRICE)]);
    assert!(other.relay(&moved));
    other.mine(&[&moved]);
    assert_eq!(told(&mut other), []);
}

#[test]
fn an_invoice_outlives_its_watch_and_a_dropped_payment_keeps_its_time() {
    let (mut rig, invoice) = shop();
    let paid = payment(&invoice, 1, PRICE);
    rig.relay(&paid);
    pass_deadline(&mut rig);
    rig.update(paid.compute_txid(), PendingUpdate::Dropped);
    rig.mine(&[]);
    rig.mine(&[&paid]);
    rig.mine_empty(DEPTH - 1);
    assert_eq!(told(&mut rig), [Processing, Expired, Processing, Settled].map(|it| (it, false)));

    let before = rig.store().invoices(&InvoicePage::default()).unwrap();
    rig.remove(rig.store().find_watch("1").unwrap());
    let after = rig.store().invoices(&InvoicePage::default()).unwrap();
    assert_eq!(after, before);

    rig.add_one(&target(&account("shop", AccountKind::Bip84)), &since(rig.tip()));
    rig.catch_up();
    rig.relay(&payment(&invoice, 2, 500));
    assert_eq!(told(&mut rig), [(Settled, false)]);
}

#[test]
fn a_rolled_back_wallet_does_not_take_an_earlier_customers_payment() {
    // The second wallet is the first as it was before its invoice.
    let ((_, earlier), mut rig) = (shop(), Rig::new());
    open_shop(&mut rig);
    rig.mine_unseen(&[&payment(&earlier, 1, PRICE)], START + 600);
    (2..40).for_each(|height| rig.mine_unseen(&[], START + 600 * height));
    rig.now += 600 * 40;
    assert_eq!(create(&mut rig, "2").address, earlier.address);
    rig.come_back();
    assert_eq!((rig.balance().0, told(&mut rig)), (PRICE, vec![(New, false)]));
}

#[test]
fn a_clock_that_is_a_day_ahead_does_not_make_a_payment_look_old() {
    let mut rig = Rig::new();
    open_shop(&mut rig);
    rig.now += 86_400;
    let invoice = create(&mut rig, "1");
    rig.mine_unseen(&[&payment(&invoice, 1, PRICE)], START + 600);
    (2..40).for_each(|height| rig.mine_unseen(&[], START + 600 * height));
    rig.now += 600 * 40;
    rig.come_back();
    assert_eq!(stands(&rig, &invoice).status, Settled);
}

#[test]
fn a_shop_skips_far_past_an_address_that_it_does_not_remember_giving() {
    let mut shops = [Rig::new(), Rig::new()];
    for rig in &mut shops {
        rig.add_one(&target(&account("shop", AccountKind::Bip84)), &AddOptions::default());
        rig.catch_up();
        create(rig, "before the snapshot");
    }
    let [original, rolled_back] = &mut shops;
    let lost = Vec::from_iter((0..16).map(|order| create(original, &order.to_string())));
    rolled_back.mine(&[&payment(&lost[0], 1, PRICE)]);
    let next = create(rolled_back, "next");
    assert!(lost.iter().all(|it| it.address != next.address));
}

#[test]
fn an_order_is_not_answered_with_another_watchs_invoice() {
    let (mut rig, invoice) = shop();
    let own = rig.store().find_watch("1").unwrap();
    let other = rig.add_one(&target(&account("other", AccountKind::Bip84)), &since(0));
    rig.catch_up();
    let ask = |watch| rig.store().create_invoice(&InvoiceRequest { watch, ..request("1") }, 0);
    assert_eq!(ask(Some(own)).unwrap(), invoice);
    assert_eq!(<&str>::from(ask(Some(other)).unwrap_err()), "order_conflict");
}

#[test]
fn mined_payments_outlive_their_watch_but_not_their_block() {
    let (mut rig, invoice) = shop();
    rig.relay_all(&[payment(&invoice, 1, PRICE / 2), payment(&invoice, 2, PRICE / 2)], 9);
    rig.mine(&[&payment(&invoice, 1, PRICE / 2)]);
    rig.mine(&[&payment(&invoice, 2, PRICE / 2)]);
    rig.mine(&[]);
    pass_deadline(&mut rig);
    rig.remove(rig.store().find_watch("1").unwrap());
    rig.news();
    let watch = open_shop(&mut rig);
    assert_eq!(told(&mut rig), []);

    rig.mine_empty(DEPTH);
    rig.remove(watch);
    rig.add_one(&target(&account("shop", AccountKind::Bip84)), &since(rig.tip()));
    rig.catch_up();
    rig.news();
    rig.reorg(1);
    assert_eq!(told(&mut rig), [(Expired, false)]);
}

#[test]
fn a_watch_that_is_added_again_looks_as_far_as_its_invoices() {
    let (mut rig, _) = shop();
    let last = (2..30).map(|order| create(&mut rig, &order.to_string())).last().unwrap();
    rig.remove(rig.store().find_watch("1").unwrap());
    open_shop(&mut rig);
    rig.mine(&[&payment(&last, 1, PRICE)]);
    assert_eq!(stands(&rig, &last).status, Processing);
}

#[test]
fn watching_the_payer_later_does_not_unpay_an_invoice() {
    let (mut rig, invoice) = shop();
    let funding = pay(&[foreign(1)], &[(1, 2 * PRICE)]);
    let outputs = [(invoice.address.script_pubkey(), PRICE), (script(1), 500)];
    rig.mine(&[&funding, &pay_scripts(&[output(&funding, 0)], outputs)]);
    rig.mine_empty(DEPTH);
    rig.add_one(&address(&script(1)), &since(0));
    rig.catch_up();
    assert_eq!((rig.balance().0, stands(&rig, &invoice).status), (PRICE + 500, Settled));
}

#[test]
fn a_fee_bump_is_in_time_however_the_first_payment_was_lost() {
    for is_dropped in [true, false] {
        let (mut rig, invoice) = shop();
        let paid = payment(&invoice, 1, PRICE);
        rig.relay(&paid);
        pass_deadline(&mut rig);
        if is_dropped {
            rig.update(paid.compute_txid(), PendingUpdate::Dropped);
        } else {
            rig.relay(&pay(&[foreign(1)], &[(STRANGER, 1)]));
            rig.relay(&payment(&invoice, 1, 1));
        }
        rig.relay(&bumped(&paid));
        assert_eq!(stands(&rig, &invoice).status, Processing, "dropped: {is_dropped}");
    }
}

#[test]
fn bumps_of_a_part_payment_do_not_add_up_to_a_timely_whole() {
    let (mut rig, invoice) = shop();
    let half = payment(&invoice, 1, PRICE / 2);
    rig.relay_all(&[half.clone(), bumped(&half)], 9);
    pass_deadline(&mut rig);
    rig.relay(&payment(&invoice, 1, PRICE));
    assert_eq!(told(&mut rig).last(), Some(&(Expired, true)));
}

#[test]
fn a_witness_that_shows_our_key_counts_only_once_it_is_mined() {
    let (mut rig, key) = (Rig::new(), [2; 33]);
    let watch = Some(open_shop(&mut rig));
    rig.add_one(&address(&ScriptBuf::new_p2wpkh(&WPubkeyHash::hash(&key))), &since(0));
    rig.mine(&[]);
    rig.catch_up();
    let request = InvoiceRequest { watch, ..request("1") };
    let invoice = rig.change(|store, now| store.create_invoice(&request, now)).unwrap();
    let mut paid = payment(&invoice, 1, PRICE);
    paid.input[0].witness = Witness::from_slice(&[&[0x30; 71][..], &key]);
    rig.relay(&paid);
    assert_eq!(stands(&rig, &invoice).status, Processing);
    rig.mine(&[&paid]);
    assert_eq!(stands(&rig, &invoice).status, New);
}

#[test]
fn a_flood_of_unconfirmed_dust_is_cut_off_and_costs_no_payment() {
    let (mut rig, invoice) = shop();
    (100..180).for_each(|coin| assert!(rig.relay(&payment(&invoice, coin, 1))));
    assert_eq!(told(&mut rig).len(), 50);

    let halves = [1, 2].map(|coin| payment(&invoice, coin, PRICE / 2));
    rig.relay_all(&halves, 9);
    rig.relay_all(&[3, 4].map(|coin| payment(&invoice, coin, PRICE)), 9);
    assert_eq!(stands(&rig, &invoice).pending.to_sat(), PRICE + 50);

    // Those that were left out keep the time at which they came.
    pass_deadline(&mut rig);
    rig.mine(&[]);
    rig.mine(&[&halves[0], &halves[1]]);
    rig.mine_empty(DEPTH);
    assert_eq!(stands(&rig, &invoice).status, Settled);
}
