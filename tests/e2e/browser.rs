//! The checkout page and the dashboard in headless Chromium, paid through a real node.

use bloomlight_tests::{Bitcoind, Key, Peer, Spend, unix_time, wait_until};
use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::browser::{Browser, ENTER, LEFT, TAB};
use crate::support::shop::{script, send, shop};

const HOSTILE: &str =
    r#"<img src=x onerror="window.hacked=1"></td><script>window.hacked=1</script>&amp;"#;
const IS_INTACT: &str = "!window.hacked && !document.querySelector('body img, body script')";

fn url(api: &Api, path: &str) -> String {
    format!("http://{}{path}", api.port.address())
}

fn create(api: &Api, terms: &Value) -> Value {
    api.json("POST /invoices", &terms.to_string())
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_checkout_page_follows_an_invoice_without_a_reload() {
    let mut node = Bitcoind::start();
    let light = shop(&node, &["--gap", "20"]);
    let (api, browser) = (Api::start(&light), Browser::start());
    let open = |terms: Value| {
        let invoice = create(&api, &terms);
        browser.open(&url(&api, invoice["checkout_path"].as_str().unwrap()));
        browser.evaluate("window.isFirstLoad = true");
        invoice
    };
    let invoice =
        open(json!({ "amount_sat": 125_000, "label": "Green tea, 250 g", "expires": "15m" }));
    let address = invoice["address"].as_str().unwrap();
    browser.shows(&[
        "Green tea, 250 g",
        "0.00125 BTC",
        "Waiting for payment",
        address,
        "left to pay",
    ]);
    browser.fits_screens("new");
    browser.press(&[TAB, TAB, ENTER].concat());
    wait_until("the address to be copied", || browser.clipboard() == address);
    let request =
        || browser.evaluate("[document.links[0].href, document.querySelector('#qr').innerHTML]");
    let whole = request();
    assert_eq!(whole[0], invoice["uri"]);

    send(&node, &invoice, 25_000);
    browser.shows(&["Partly paid", "0.00025 BTC has arrived", "send 0.001 BTC more"]);
    let rest = request();
    assert!(rest[0].as_str().unwrap().contains("amount=0.001&") && rest[1] != whole[1], "{rest}");
    browser.fits_screens("part");

    let coin = node.faucet();
    node.send(&Spend::of(&coin).pay(&script(&invoice), 100_000).fee(1_000).sign());
    assert!(!browser.shows(&["Payment received"]).contains(address));
    node.send(&Spend::of(&coin).pay(&Key::stranger(), 100_000).fee(3_000).sign());
    browser.shows(&["A payment was cancelled", "send 0.001 BTC", address]);

    send(&node, &invoice, 100_000);
    browser.shows(&["Payment received", "waiting to be confirmed"]);
    node.mine(1);
    browser.shows(&["It has 1 confirmation"]);
    browser.fits_screens("processing");
    node.mine(1);
    browser.shows(&["Paid", "The payment is confirmed"]);
    browser.fits_screens("settled");
    assert_eq!(browser.evaluate("window.isFirstLoad"), true);

    // Nothing expires without a peer, so the page is sure to be open by then.
    node.stop();
    let invoice = open(json!({ "amount_sat": 10_000, "label": HOSTILE, "expires": 2 }));
    browser.shows(&["Time is up"]);
    node.resume();
    let text = browser.shows(&["Expired", "Do not pay", HOSTILE]);
    assert!(!text.contains(invoice["address"].as_str().unwrap()));
    send(&node, &invoice, 10_000);
    browser.shows(&["Expired", "0.0001 BTC arrived, but not in time"]);
    browser.fits_screens("expired");
    assert_eq!(browser.evaluate(&format!("window.isFirstLoad && {IS_INTACT}")), true);
    assert_eq!(browser.errors(), [""; 0]);

    open(json!({ "amount_sat": 10_000 }));
    browser.shows(&["Waiting for payment", "left to pay"]);
    api.watch.terminate().ok();
    let text = browser.shows(&["The connection was lost", "do not pay again"]);
    assert!(!text.contains("left to pay"));
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_dashboard_asks_for_the_token_and_shows_labels_as_text() {
    const HOUR: u32 = 3_600;
    let start = unix_time() - 12 * HOUR;
    let node = Bitcoind::builder().arg(format!("-mocktime={start}")).start();
    let light = shop(&node, &["--gap", "20"]);
    let (api, browser) = (Api::start(&light), Browser::start());
    for order in 0..10 {
        let terms = json!({ "amount_sat": 20_000, "order": 1_000 + order, "label": "Green tea" });
        let invoice = create(&api, &terms);
        if order % 3 == 0 {
            node.call("setmocktime", json!([start + order * HOUR]));
            node.mine_payment(&script(&invoice), 20_000);
        }
    }
    node.call("setmocktime", json!([0]));
    let hostile = create(&api, &json!({ "amount_sat": 5_000, "order": HOSTILE, "label": HOSTILE }));
    light.wait_for_tip(node.tip());

    browser.open(&url(&api, "/"));
    assert!(!browser.shows(&["Enter the API’s token"]).contains("BTC"));
    browser.press(&["wrong", ENTER].concat());
    browser.shows(&["That is not the token"]);
    browser.fits_screens("locked");
    browser.press(&[api.bearer.strip_prefix("Bearer ").unwrap(), ENTER].concat());
    let peer = node.address().to_string();
    browser.shows(&["Synced to", "0.00080000 BTC", &peer, "36,000 bytes", "1 in 100,000", HOSTILE]);

    send(&node, &hostile, 5_000);
    let text = browser.shows(&["0.00005000 pending", "+0.00005000"]);
    assert_eq!(text.matches(HOSTILE).count(), 3, "as an invoice's label and order, and in history");
    assert_eq!(browser.evaluate(IS_INTACT), true);
    browser.fits_screens("dashboard");

    browser.evaluate("document.querySelector('#lock').focus()");
    browser.press(&[TAB, LEFT, LEFT].concat());
    browser.shows(&["0.00060000 BTC ·"]);
    assert!(!text.contains("Order 1000"));
    browser.evaluate("document.querySelector('#invoices nav').lastChild.focus()");
    browser.press(ENTER);
    browser.shows(&["Order 1000"]);
    assert_eq!(Vec::from_iter(browser.errors().iter().filter(|it| !it.contains("401"))), [""; 0]);

    browser.evaluate("document.querySelector('#lock').click()");
    browser.shows(&["Enter the API’s token"]);
}
