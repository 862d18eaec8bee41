//! Watch lists: as people save them, and larger than one filter holds.

use bloomlight_tests::{Bitcoind, Bloomlight, Coin, Key, Kind, Payee};
use serde_json::json;

use crate::support::{keyless_script, nowhere, watches, watching_one_key};

#[test]
fn a_list_as_people_save_it_gives_the_same_watches_as_a_clean_one() {
    let [a, b, c] = [Kind::P2wpkh, Kind::P2pkh, Kind::P2tr].map(|kind| Key::new(kind, 1).address());
    let clean = format!("{a}\n{b} rent\n{c}\n");
    let upper = c.to_uppercase();
    let messy = format!("\u{feff}# shop\r\n\r\n  {a}  \r\n{b}\trent\r\n{upper}\r\n{a}\r\n{c}");

    let [clean, messy] = [clean, messy].map(|text| {
        let light = Bloomlight::new(&nowhere());
        let file = light.file("list.txt", text);
        for _ in 0..2 {
            light.run(&["add", "--file", &file]).ok();
        }
        Vec::from_iter(watches(&light).iter().map(|watch| json!([watch["target"], watch["label"]])))
    });
    assert_eq!(clean, [json!([a, null]), json!([b, "rent"]), json!([c, null])]);
    assert_eq!(messy, clean);
}

#[test]
fn a_bad_line_is_named_and_nothing_is_stored() {
    let (light, _) = watching_one_key(&nowhere());
    let before = watches(&light);
    let [a, b] = [2, 3].map(|seed| Key::segwit(seed).address());
    let file = light.file("list.txt", format!("{a}\n\n# next\n{b}x\n{b}\n"));
    light.run(&["add", "--file", &file]).exits_with(2).says("line 4");
    assert_eq!(watches(&light), before);
}

#[test]
fn a_list_too_big_for_one_filter_is_scanned_and_followed() {
    let node = Bitcoind::start();
    let keys: Vec<_> = (0..20).map(Key::segwit).collect();
    let mut scripts: Vec<_> = (0..40_000).map(keyless_script).collect();
    for (script, key) in scripts.iter_mut().step_by(2_000).zip(&keys) {
        *script = key.script();
    }
    let light = Bloomlight::new(&node);
    light.add_all(&scripts);

    let coins: Vec<_> = keys.iter().map(|key| node.pay(key, 50_000)).collect();
    node.mine(1);
    let (swept_before, swept_live) = coins.split_at(10);
    node.mine_only(swept_before.iter().map(Coin::sweep));
    light.sync();
    light.assert_matches(&node);

    let _watch = light.watch();
    node.mine_only(swept_live.iter().map(Coin::sweep));
    for key in &keys {
        node.pay(key, 60_000);
    }
    light.wait_for_tip(node.mine(1));
    light.assert_matches(&node);
    assert_eq!(light.history().len(), 60);
}
