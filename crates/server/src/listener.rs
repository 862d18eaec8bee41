//! A TCP port that is served on a thread of its own, so that nothing else in the process delays an answer.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

use crate::Error;

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct Listener(std::net::TcpListener);

impl Listener {
    pub(crate) fn bind(address: SocketAddr) -> Result<Self, Error> {
        let listener =
            std::net::TcpListener::bind(address).map_err(|cause| Error::Listen(address, cause))?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    /// Runs `serve` on a new thread called `name`, and returns the address.
    pub(crate) fn start<F: Future<Output = ()>>(
        self,
        name: &str,
        serve: impl FnOnce(TcpListener) -> F + Send + 'static,
    ) -> Result<SocketAddr, Error> {
        let address = self.0.local_addr()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _inside = runtime.enter();
            TcpListener::from_std(self.0)?
        };
        let serve = move || runtime.block_on(serve(listener));
        std::thread::Builder::new().name(name.into()).spawn(serve)?;
        Ok(address)
    }
}

/// The next connection. A failure, as from a lack of file handles, may pass.
pub(crate) async fn next_connection(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                stream.set_nodelay(true).ok();
                return stream;
            }
            Err(error) => tracing::debug!("cannot accept a connection: {error}"),
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}
