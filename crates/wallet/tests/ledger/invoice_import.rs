//! Invoices that are taken back from a log of events after a restore.

use bitcoin::Amount;
use bloomlight_wallet::InvoiceStatus::{Expired, New, Processing, Settled};
use bloomlight_wallet::{
    ImportRefusal, Invoice, InvoiceImport, InvoiceLog, InvoicePage, InvoiceStatus, PaymentLoss,
    ScannedScripts,
};

use crate::rig::{DEPTH, Rig, STRANGER, foreign, pay, pay_scripts, script};
use crate::shop::{PRICE, bumped, create, open_shop, pass_deadline, payment, shop, stands, told};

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
