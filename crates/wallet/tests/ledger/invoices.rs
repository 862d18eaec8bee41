//! Invoices, one story at a time.

use std::time::Duration;

use bitcoin::hashes::Hash as _;
use bitcoin::{Amount, ScriptBuf, Transaction, WPubkeyHash, Witness};
use bloomlight_wallet::InvoiceStatus::{Expired, New, Processing, Settled};
use bloomlight_wallet::keys::AccountKind;
use bloomlight_wallet::spend::SpendError;
use bloomlight_wallet::{
    AddOptions, ImportRefusal, Invoice, InvoiceError, InvoiceImport, InvoiceKey, InvoiceLog,
    InvoicePage, InvoiceRequest, InvoiceStatus, PaymentLoss, PendingUpdate, ScannedScripts,
    WatchId,
};

use crate::rig::{
    DEPTH, Rig, START, STRANGER, address, foreign, output, pay, pay_scripts, script, since, target,
};
use crate::spending::{account, assert_refused};

const PRICE: u64 = 10_000;
/// The rig's first block is stamped before an invoice's deadline, and its second after.
const TIME_TO_PAY: u64 = 900;

pub(crate) fn open_shop(rig: &mut Rig) -> WatchId {
    let options = AddOptions { gap: Some(5), ..AddOptions::default() };
    let watch = rig.add_one(&target(&account("shop", AccountKind::Bip84)), &options);
    rig.catch_up();
    watch
}

fn request(order: &str) -> InvoiceRequest {
    InvoiceRequest {
        amount: Amount::from_sat(PRICE),
        expires: Some(Duration::from_secs(TIME_TO_PAY)),
        order: Some(order.into()),
        ..InvoiceRequest::default()
    }
}

fn create(rig: &mut Rig, order: &str) -> Invoice {
    rig.change(|store, now| store.create_invoice(&request(order), now)).unwrap()
}

fn shop() -> (Rig, Invoice) {
    let mut rig = Rig::new();
    open_shop(&mut rig);
    let invoice = create(&mut rig, "1");
    assert_eq!(told(&mut rig), [(New, false)]);
    (rig, invoice)
}

/// Payments from the same `coin` are rivals.
fn payment(invoice: &Invoice, coin: u32, sat: u64) -> Transaction {
    pay_scripts(&[foreign(coin)], [(invoice.address.script_pubkey(), sat)])
}

fn bumped(payment: &Transaction) -> Transaction {
    let mut bumped = payment.clone();
    bumped.input[0].sequence.0 -= 1;
    bumped
}

fn pass_deadline(rig: &mut Rig) {
    rig.now += TIME_TO_PAY + 1;
    rig.syncer.expire_invoices(rig.now, rig.now).unwrap();
}

/// The status and `late` of each invoice event since the last call.
fn told(rig: &mut Rig) -> Vec<(InvoiceStatus, bool)> {
    rig.news()
        .into_iter()
        .filter_map(|event| event.invoice)
        .map(|it| (it.status, it.late))
        .collect()
}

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

fn stands(rig: &Rig, invoice: &Invoice) -> Invoice {
    rig.store().invoice(&InvoiceKey::Id(invoice.id.clone())).unwrap()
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

fn import(rig: &mut Rig, log: &str) -> InvoiceImport {
    rig.change(|store, now| store.import_invoices(InvoiceLog::parse(log), now)).unwrap()
}

fn log(rig: &mut Rig) -> String {
    rig.news().iter().map(|event| serde_json::to_string(event).unwrap() + "\n").collect()
}

fn fetched(rig: &Rig, invoice: &Invoice) -> String {
    serde_json::to_string(&stands(rig, invoice)).unwrap()
}

fn forget_logged(rig: &mut Rig) {
    rig.catch_up();
    let mut searched = ScannedScripts::default();
    searched.follow(&rig.syncer).unwrap();
    rig.syncer.forget_logged_payments(&searched, rig.now).unwrap();
}

fn statuses(rig: &Rig) -> Vec<InvoiceStatus> {
    let invoices = rig.store().invoices(&InvoicePage::default()).unwrap();
    invoices.iter().rev().map(|it| it.status).collect()
}

#[test]
fn a_log_mends_what_a_restore_has_already_judged_or_missed() {
    let mut rig = Rig::on_disk();
    open_shop(&mut rig);
    let saved = create(&mut rig, "saved");
    let (backup, height) = (rig.backup(), rig.tip());
    let later = Vec::from_iter((0..60).map(|order| create(&mut rig, &order.to_string())));
    let (timely, far) = (payment(&saved, 1, PRICE), payment(&later[59], 2, PRICE));
    let (bump, late) = (bumped(&timely), payment(&later[0], 3, PRICE));
    rig.relay_all(&[timely, far.clone()], 9);
    pass_deadline(&mut rig);
    rig.relay_all(&[bump.clone(), late.clone()], 9);
    rig.mine_empty(1);
    rig.mine(&[&far]);
    rig.mine(&[&bump, &late]);
    let states = |rig: &Rig| {
        let invoices = rig.store().invoices(&InvoicePage::default()).unwrap();
        Vec::from_iter(invoices.into_iter().map(|it| Invoice { event_id: 0, ..it }))
    };
    let (log, before) = (log(&mut rig), states(&rig));

    rig.restore(Some(&backup), height);
    rig.come_back();
    pass_deadline(&mut rig);
    assert_eq!(statuses(&rig), [Expired]);
    assert_eq!(import(&mut rig, &log), InvoiceImport { added: 60, known: 1, refused: vec![] });
    rig.catch_up();
    pass_deadline(&mut rig);
    assert_eq!(states(&rig), before);

    rig.news();
    assert_eq!((import(&mut rig, &log).known, told(&mut rig)), (61, vec![]));
}

#[test]
fn a_log_invents_no_payment_and_displaces_no_invoice() {
    let (mut lost, first) = shop();
    let [second, third] = ["2", "3"].map(|order| create(&mut lost, order));
    lost.mine(&[&payment(&second, 1, PRICE)]);
    let foreign = Invoice {
        id: "0123456789abcdef".into(),
        address: bitcoin::Address::from_script(&script(STRANGER), lost.store().network()).unwrap(),
        ..third.clone()
    };
    let odd = Invoice { id: "\u{1b}[2J".into(), ..third.clone() };
    let listed = serde_json::to_string_pretty(&[first, foreign, odd]).unwrap();
    let log = format!("{{\"invoice\":\r\n{}not JSON\n\n{listed}", log(&mut lost));
    assert_eq!(InvoiceLog::parse(&log).flaws().len(), 2);

    let (mut rig, _) = shop();
    let import = import(&mut rig, &log);
    let reasons = Vec::from_iter(import.refused.iter().map(|it| it.reason));
    assert_eq!(reasons, [ImportRefusal::Taken, ImportRefusal::Unwatched, ImportRefusal::Malformed]);
    assert_eq!(statuses(&rig), [New, Processing, New]);
    forget_logged(&mut rig);
    assert_eq!(statuses(&rig), [New; 3]);
}

#[test]
fn a_log_in_pieces_expires_nothing_that_was_paid_beyond_the_look_ahead() {
    let mut rig = Rig::on_disk();
    open_shop(&mut rig);
    let (backup, height) = (rig.backup(), rig.tip());
    let later = Vec::from_iter((0..60).map(|order| create(&mut rig, &order.to_string())));
    let log = log(&mut rig);
    rig.mine(&[&payment(&later[59], 1, PRICE)]);

    rig.restore(Some(&backup), height);
    for piece in Vec::from_iter(log.lines()).chunks(4) {
        import(&mut rig, &piece.join("\n"));
        pass_deadline(&mut rig);
    }
    let stand = |rig: &Rig| (statuses(rig)[59], rig.store().is_searched_for(&later[59]).unwrap());
    assert_eq!(stand(&rig), (New, false));
    rig.catch_up();
    assert_eq!(stand(&rig), (Processing, true));
}

#[test]
fn an_import_cancels_no_order_that_was_paid_or_bumped_in_time() {
    let mut rig = Rig::on_disk();
    open_shop(&mut rig);
    let (backup, height) = (rig.backup(), rig.tip());
    let [revived, slow] = ["revived", "slow"].map(|order| create(&mut rig, order));
    let first = payment(&slow, 2, PRICE);
    rig.relay(&first);
    pass_deadline(&mut rig);
    rig.mine(&[&payment(&revived, 1, PRICE)]);
    let log = log(&mut rig);
    rig.mine(&[&bumped(&first)]);

    rig.restore(Some(&backup), height);
    import(&mut rig, &log);
    pass_deadline(&mut rig);
    forget_logged(&mut rig);
    rig.mine_empty(DEPTH);
    assert_eq!(statuses(&rig), [Settled; 2]);
    assert!(told(&mut rig).iter().all(|(status, _)| matches!(status, Processing | Settled)));
}

fn shop_on_disk() -> (Rig, Invoice) {
    let mut rig = Rig::on_disk();
    open_shop(&mut rig);
    let invoice = create(&mut rig, "1");
    (rig, invoice)
}

/// Restores a backup from before an invoice was made, and imports the log of `before` it was lost.
/// What happens `meanwhile` is in no log.
fn recovered(
    before: impl FnOnce(&mut Rig, &Invoice),
    meanwhile: impl FnOnce(&mut Rig, &Invoice),
) -> (Rig, Invoice) {
    let mut rig = Rig::on_disk();
    open_shop(&mut rig);
    let (backup, height) = (rig.backup(), rig.tip());
    let invoice = create(&mut rig, "1");
    before(&mut rig, &invoice);
    let log = log(&mut rig);
    meanwhile(&mut rig, &invoice);
    rig.restore(Some(&backup), height);
    import(&mut rig, &log);
    (rig, invoice)
}

#[test]
fn a_payment_that_the_log_shows_as_cancelled_stays_so() {
    let pay_and_cancel = |rig: &mut Rig, invoice: &Invoice| {
        rig.relay(&payment(invoice, 1, PRICE));
        rig.relay(&pay(&[foreign(1)], &[(STRANGER, PRICE - 500)]));
        assert_eq!(stands(rig, invoice).status, New);
    };
    let (rig, _) = recovered(pay_and_cancel, |_, _| {});
    assert_eq!(statuses(&rig), [New]);
}

#[test]
fn a_bump_that_the_log_lacks_takes_the_place_of_its_payment_without_a_mempool() {
    for (paid, status) in [(PRICE, Settled), (PRICE / 2, Expired)] {
        let (mut rig, invoice) = recovered(
            |rig, invoice| assert!(rig.relay(&payment(invoice, 1, paid))),
            |rig, invoice| {
                pass_deadline(rig);
                rig.mine_empty(1);
                rig.mine(&[&bumped(&payment(invoice, 1, paid))]);
                rig.mine_empty(DEPTH);
            },
        );
        rig.catch_up();
        pass_deadline(&mut rig);
        let now = stands(&rig, &invoice);
        assert_eq!((now.status, now.received.to_sat(), now.pending.to_sat()), (status, paid, 0));
        forget_logged(&mut rig);
        assert_eq!(statuses(&rig), [status]);
    }
}

#[test]
fn a_second_half_that_passes_for_a_bump_of_the_first_cancels_no_order() {
    let half = |invoice: &Invoice, coin| payment(invoice, coin, PRICE / 2);
    let (mut rig, invoice) = recovered(
        |rig, invoice| assert!(rig.relay(&half(invoice, 1))),
        |rig, invoice| rig.mine(&[&half(invoice, 2)]),
    );
    rig.catch_up();
    assert!(!rig.store().is_searched_for(&invoice).unwrap());
    pass_deadline(&mut rig);
    rig.relay(&half(&invoice, 1));
    assert_eq!(statuses(&rig), [Processing]);
    assert!(told(&mut rig).iter().all(|(status, _)| *status != Expired));
}

#[test]
fn a_logged_payment_lasts_while_no_watch_looks_for_it() {
    let (mut rig, invoice) =
        recovered(|rig, invoice| assert!(rig.relay(&payment(invoice, 1, PRICE))), |_, _| {});
    rig.remove(rig.store().newest_watch().unwrap());
    forget_logged(&mut rig);
    assert_eq!(stands(&rig, &invoice).status, Processing);

    open_shop(&mut rig);
    forget_logged(&mut rig);
    let loss = rig.store().payment_loss(&invoice.address.script_pubkey()).unwrap();
    assert_eq!((stands(&rig, &invoice).status, loss), (New, Some(PaymentLoss::Dropped)));
}

#[test]
fn what_a_restored_directory_told_before_the_import_does_not_outrank_the_log() {
    let (mut rig, invoice) = shop_on_disk();
    let (backup, height, first) = (rig.backup(), rig.tip(), payment(&invoice, 1, PRICE));
    rig.relay(&first);
    let before = log(&mut rig);
    pass_deadline(&mut rig);
    rig.mine_empty(1);
    rig.mine(&[&bumped(&first)]);

    rig.restore(Some(&backup), height);
    rig.catch_up();
    assert_eq!(statuses(&rig), [Expired]);
    let log = before + &log(&mut rig) + &fetched(&rig, &invoice);
    for _ in 0..2 {
        import(&mut rig, &log);
        let now = stands(&rig, &invoice);
        assert_eq!((now.status, now.pending), (Processing, Amount::ZERO));
    }
    forget_logged(&mut rig);
    assert_eq!(statuses(&rig), [Processing]);
}

#[test]
fn an_invoice_fetched_between_two_bumps_after_a_restore_does_not_outrank_the_log() {
    let (mut rig, invoice) = shop_on_disk();
    let (backup, height, first) = (rig.backup(), rig.tip(), payment(&invoice, 1, PRICE));
    rig.relay(&first);
    let before = log(&mut rig);

    rig.restore(Some(&backup), height);
    rig.catch_up();
    pass_deadline(&mut rig);
    rig.relay(&bumped(&first));
    let log = before + &fetched(&rig, &invoice);
    rig.relay(&bumped(&bumped(&first)));
    import(&mut rig, &log);
    forget_logged(&mut rig);
    assert_eq!(statuses(&rig), [Processing]);
}

#[test]
fn a_repeated_import_counts_no_payment_beside_its_fetched_bump() {
    let (mut rig, invoice) = shop_on_disk();
    let [saved, logged] = [1, 2].map(|coin| payment(&invoice, coin, PRICE * 2 / 5));
    rig.relay(&saved);
    let (backup, height) = (rig.backup(), rig.tip());
    rig.relay(&logged);
    let before = log(&mut rig);
    rig.now += 1;
    rig.relay(&bumped(&saved));
    let log = before + &fetched(&rig, &invoice);

    rig.restore(Some(&backup), height);
    for _ in 0..2 {
        import(&mut rig, &log);
        assert_eq!(stands(&rig, &invoice).pending.to_sat(), PRICE * 4 / 5);
    }
}

#[test]
fn importing_what_passed_for_a_bump_does_not_make_a_late_part_timely() {
    let half = |invoice: &Invoice, coin| payment(invoice, coin, PRICE / 2);
    let (mut rig, invoice) =
        recovered(|rig, invoice| assert!(rig.relay(&half(invoice, 1))), |_, _| {});
    rig.catch_up();
    pass_deadline(&mut rig);
    rig.relay(&half(&invoice, 2));
    let log = fetched(&rig, &invoice);
    import(&mut rig, &log);
    rig.relay(&half(&invoice, 1));
    assert_eq!(statuses(&rig), [Expired]);
}

#[test]
fn the_newest_fetched_state_counts_though_the_ledger_has_found_its_payment() {
    let (mut rig, invoice) = shop_on_disk();
    let (backup, height, late) = (rig.backup(), rig.tip(), payment(&invoice, 2, PRICE));
    rig.relay(&payment(&invoice, 1, PRICE));
    let older = fetched(&rig, &invoice);
    rig.relay(&pay(&[foreign(1)], &[(STRANGER, PRICE - 500)]));
    pass_deadline(&mut rig);
    rig.mine_empty(1);
    rig.mine(&[&late]);
    let log = fetched(&rig, &invoice) + &older;

    rig.restore(Some(&backup), height);
    rig.catch_up();
    import(&mut rig, &log);
    assert_eq!(statuses(&rig), [Expired]);
}

#[test]
fn a_bump_that_merges_a_part_in_the_backup_with_a_logged_one_takes_the_place_of_both() {
    for (part, status) in [(PRICE * 2 / 5, Expired), (PRICE / 2, Processing)] {
        let (mut rig, invoice) = shop_on_disk();
        rig.relay(&payment(&invoice, 1, part));
        let (backup, height) = (rig.backup(), rig.tip());
        rig.relay(&payment(&invoice, 2, part));
        let log = log(&mut rig);
        pass_deadline(&mut rig);
        rig.mine_empty(1);
        let both = [(invoice.address.script_pubkey(), 2 * part)];
        rig.mine(&[&pay_scripts(&[foreign(1), foreign(2)], both)]);

        rig.restore(Some(&backup), height);
        import(&mut rig, &log);
        rig.catch_up();
        assert_eq!(stands(&rig, &invoice).pending, Amount::ZERO);
        forget_logged(&mut rig);
        assert_eq!(statuses(&rig), [status]);
    }
}

#[test]
fn the_bump_of_a_part_in_the_backup_leaves_a_logged_part_to_its_own_bump() {
    let (mut rig, invoice) = shop_on_disk();
    let [saved, logged] = [1, 2].map(|coin| payment(&invoice, coin, PRICE / 2));
    rig.relay(&saved);
    let (backup, height) = (rig.backup(), rig.tip());
    rig.relay(&logged);
    let log = log(&mut rig);
    pass_deadline(&mut rig);
    rig.mine_empty(1);
    rig.mine(&[&bumped(&saved), &bumped(&logged)]);

    rig.restore(Some(&backup), height);
    import(&mut rig, &log);
    forget_logged(&mut rig);
    assert_eq!(statuses(&rig), [Processing]);
}

#[test]
fn a_payment_in_the_backup_and_its_bump_in_the_log_count_once() {
    let (mut rig, invoice) = shop_on_disk();
    let first = payment(&invoice, 1, PRICE / 2);
    rig.relay(&first);
    let (backup, height) = (rig.backup(), rig.tip());
    rig.relay(&bumped(&first));
    let log = log(&mut rig);

    rig.restore(Some(&backup), height);
    import(&mut rig, &log);
    assert_eq!(stands(&rig, &invoice).pending.to_sat(), PRICE / 2);
    rig.catch_up();
    rig.relay(&bumped(&bumped(&first)));
    assert_eq!(stands(&rig, &invoice).pending.to_sat(), PRICE / 2);
}

#[test]
fn the_address_of_a_refused_invoice_is_not_given_again() {
    for logged_order in ["taken", "g\u{fffd}rbled"] {
        let (mut lost, _) = shop();
        let second = create(&mut lost, "second");
        let mut rig = Rig::new();
        open_shop(&mut rig);
        create(&mut rig, "taken");
        let log = log(&mut lost).replace("second", logged_order);
        assert_eq!(import(&mut rig, &log).refused.len(), 1);
        rig.catch_up();
        rig.syncer.note_synced().unwrap();
        assert_ne!(create(&mut rig, "3").address, second.address);
    }
}
