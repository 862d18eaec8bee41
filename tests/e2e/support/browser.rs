//! Headless Chromium, driven by WebDriver: JSON over HTTP to `chromedriver`.

use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use bitcoin::base64::prelude::{BASE64_STANDARD, Engine as _};
use bloomlight_tests::{Peer, Port, wait_for, wait_until};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;
use ureq::Agent;

pub(crate) const TAB: &str = "\u{e004}";
pub(crate) const ENTER: &str = "\u{e007}";
pub(crate) const LEFT: &str = "\u{e012}";

/// The resolver's rule fails every name, and every address but loopback's.
const FLAGS: [&str; 12] = [
    // It does not start for root or in most containers, and only our own pages are opened.
    "--no-sandbox",
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// A browser with one tab, which ends on drop.
pub(crate) struct Browser {
    driver: Child,
    agent: Agent,
    /// The driver's, and then the session's.
    url: String,
    _held: (Port, TempDir),
}

impl Browser {
    pub(crate) fn start() -> Self {
        let (port, home) = (Port::reserve(), TempDir::new().unwrap());
        let driver = Command::new("chromedriver")
            .arg(format!("--port={}", port.address().port()))
            .envs(["HOME", "TMPDIR"].map(|name| (name, home.path())))
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("`chromedriver` on the PATH, as from Debian's chromium-driver");
        let config = Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(Duration::from_secs(120))).build().new_agent();
        let url = format!("http://{}", port.address());
        let mut browser = Self { driver, agent, url, _held: (port, home) };
        let status = format!("{}/status", browser.url);
        wait_until("chromedriver", || browser.agent.get(&status).call().is_ok());

        let wanted = json!({
            "goog:chromeOptions": { "args": FLAGS },
            "goog:loggingPrefs": { "browser": "SEVERE" },
        });
        let session =
            browser.post("session", &json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.url += &format!("/session/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    #[track_caller]
    fn post(&self, path: &str, body: &Value) -> Value {
        let mut answer =
            self.agent.post(format!("{}/{path}", self.url)).send(body.to_string()).unwrap();
        let text = answer.body_mut().read_to_string().unwrap();
        assert_eq!(answer.status(), 200, "{path}: {text}");
        serde_json::from_str::<Value>(&text).unwrap()["value"].take()
    }

    fn devtools(&self, command: &str, parameters: &Value) -> Value {
        self.post("goog/cdp/execute", &json!({ "cmd": command, "params": parameters }))
    }

    pub(crate) fn open(&self, url: &str) {
        self.post("url", &json!({ "url": url }));
    }

    /// The value of a JavaScript expression, once it has one.
    #[track_caller]
    pub(crate) fn evaluate(&self, expression: &str) -> Value {
        self.post("execute/sync", &json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// What a visitor can read.
    pub(crate) fn text(&self) -> String {
        self.evaluate("document.body.innerText").as_str().unwrap().to_owned()
    }

    /// Waits until all of `phrases` can be read at once, and returns the page's text.
    #[track_caller]
    pub(crate) fn shows(&self, phrases: &[&str]) -> String {
        let has_all = |text: &String| phrases.iter().all(|phrase| text.contains(phrase));
        wait_for(&format!("the page to show {phrases:?}"), || Some(self.text()).filter(has_all))
    }

    /// Types into whatever has the focus.
    pub(crate) fn press(&self, keys: &str) {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        let actions = Vec::from_iter(keys.chars().flat_map(stroke));
        self.post(
            "actions",
            &json!({ "actions": [{ "type": "key", "id": "keys", "actions": actions }] }),
        );
    }

    pub(crate) fn clipboard(&self) -> Value {
        self.post(
            "permissions",
            &json!({ "descriptor": { "name": "clipboard-read" }, "state": "granted" }),
        );
        self.evaluate("navigator.clipboard.readText()")
    }

    /// The errors in its console since the last call, which include breaches of a content security policy.
    pub(crate) fn errors(&self) -> Vec<String> {
        let log = self.post("se/log", &json!({ "type": "browser" }));
        log.as_array().unwrap().iter().map(|entry| entry["message"].to_string()).collect()
    }

    /// Checks that the page fits a phone and a desktop. With `BLOOMLIGHT_SCREENSHOTS`, also saves
    /// pictures of it in that folder.
    #[track_caller]
    pub(crate) fn fits_screens(&self, name: &str) {
        for (width, height) in [(360, 760), (1200, 800)] {
            let screen = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
            self.devtools("Emulation.setDeviceMetricsOverride", &screen);
            assert_eq!(self.evaluate("document.documentElement.scrollWidth"), width, "{name}");
            let Some(folder) = env::var_os("BLOOMLIGHT_SCREENSHOTS") else { continue };
            for theme in ["light", "dark"] {
                let features = json!([{ "name": "prefers-color-scheme", "value": theme }]);
                self.devtools("Emulation.setEmulatedMedia", &json!({ "features": features }));
                let whole = json!({ "captureBeyondViewport": true });
                let picture = self.devtools("Page.captureScreenshot", &whole);
                let bytes = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
                fs::write(Path::new(&folder).join(format!("{name}-{width}-{theme}.png")), bytes)
                    .unwrap();
            }
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if thread::panicking() {
            let source = self.agent.get(format!("{}/source", self.url)).call();
            eprintln!("{:?}", source.and_then(|mut it| it.body_mut().read_to_string()));
        }
        // Each fails only if the browser has already gone.
        let _ = self.agent.delete(&self.url).call();
        let _ = kill_process_group(Pid::from_child(&self.driver), Signal::KILL);
        let _ = self.driver.wait();
    }
}
