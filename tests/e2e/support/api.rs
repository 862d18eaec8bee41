//! A client of the HTTP API.

use std::fs;
use std::io::{BufRead, BufReader};
use std::time::Duration;

use bloomlight_tests::{Bloomlight, Event, Peer, Port, Process, wait_until};
use serde_json::Value;
use ureq::http::{Request, Response};
use ureq::{Agent, Body};

/// A running `watch --listen`, and a client that knows its token.
pub(crate) struct Api {
    pub(crate) watch: Process,
    pub(crate) port: Port,
    pub(crate) bearer: String,
}

impl Api {
    pub(crate) fn start(light: &Bloomlight) -> Self {
        Self::start_with(light, &[])
    }

    /// The same, with further `options` for `watch`.
    pub(crate) fn start_with(light: &Bloomlight, options: &[&str]) -> Self {
        let port = Port::reserve();
        let address = port.address().to_string();
        let mut watch =
            light.spawn(&[&["--json", "watch", "--listen", &address], options].concat());
        let path = light.datadir().join("api.token");
        watch.wait_until_it_says("listening on");
        let token = fs::read_to_string(path).unwrap();
        let api = Self { watch, port, bearer: format!("Bearer {}", token.trim()) };
        api.wait_for_health(200);
        api
    }

    /// Sends `line`, such as `GET /status`, with no headers but those given.
    pub(crate) fn send(&self, line: &str, headers: &[(&str, &str)], body: &str) -> Response<Body> {
        let (method, path) = line.split_once(' ').unwrap();
        let url = format!("http://{}{path}", self.port.address());
        let request = Request::builder().method(method).uri(url);
        let request =
            headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let config = Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(Duration::from_secs(90))).build().new_agent();
        match body {
            "" => agent.run(request.body(()).unwrap()),
            body => agent.run(request.body(body).unwrap()),
        }
        .unwrap_or_else(|error| panic!("{line}: {error}"))
    }

    pub(crate) fn call(&self, line: &str, body: &str) -> (u16, String) {
        let mut response = self.send(line, &[("authorization", &self.bearer)], body);
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    #[track_caller]
    pub(crate) fn json(&self, line: &str, body: &str) -> Value {
        let (status, text) = self.call(line, body);
        assert_eq!(status, 200, "{line}: {text}");
        serde_json::from_str(&text).unwrap()
    }

    pub(crate) fn wait_for_health(&self, status: u16) {
        wait_until("health to change", || self.call("GET /health", "").0 == status);
    }

    /// Opens the event stream, and checks each message's id against its event.
    pub(crate) fn events(
        &self,
        query: &str,
        last_id: Option<&str>,
    ) -> impl Iterator<Item = Event> + use<> {
        let mut headers = vec![("authorization", self.bearer.as_str())];
        headers.extend(last_id.map(|id| ("last-event-id", id)));
        let response = self.send(&format!("GET /events{query}"), &headers, "");
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let mut id = None;
        BufReader::new(response.into_body().into_reader()).lines().filter_map(move |line| {
            match line.unwrap().split_once(": ")? {
                ("id", number) => id = number.parse().ok(),
                ("data", data) => {
                    let event: Event = serde_json::from_str(data).unwrap();
                    assert_eq!(id.take(), Some(event.id));
                    return Some(event);
                }
                _ => {}
            }
            None
        })
    }
}
