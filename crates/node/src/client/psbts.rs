//! Showing, combining and signing PSBTs. None of it needs a node.

use std::io;
use std::sync::Arc;

use bitcoin::Psbt;
use bloomlight_wallet::keys::Seed;
use bloomlight_wallet::spend::{Consent, Cosigner, Review, Signed, combine_psbts};

use super::link::Link;
use crate::{Error, unix_time};

/// A [`Client`](crate::Client)'s side of PSBTs, wherever they were made.
#[derive(Clone, Copy, Debug)]
pub struct Psbts<'a> {
    link: &'a Link,
}

impl<'a> Psbts<'a> {
    pub(super) fn new(link: &'a Link) -> Self {
        Self { link }
    }

    /// Combines `copies` of one PSBT, adds what the wallet knows, and works out what it would do.
    ///
    /// To send it, give [`Review::into_transaction`] to [`Payments::import`](crate::Payments::import).
    pub async fn review(self, copies: Vec<Psbt>) -> Result<Review, Error> {
        self.link.with_store(|store| Cosigner::new(store).review(combine_psbts(copies)?)).await
    }

    /// Fails as [`Self::sign`] would, as far as that can be told without the seed.
    pub async fn check(self, review: Review, consent: Consent) -> Result<(), Error> {
        self.link.with_store(move |store| Cosigner::new(store).check(&review, &consent)).await
    }

    /// Signs exactly what was reviewed, and hands it to `deliver`; see [`Cosigner::sign`].
    pub async fn sign(
        self,
        review: Review,
        seed: Arc<Seed>,
        consent: Consent,
        deliver: impl FnOnce(&Psbt) -> io::Result<()> + Send + 'static,
    ) -> Result<Signed, Error> {
        self.link
            .with_store(move |store| {
                Cosigner::new(store).sign(&review, &seed, &consent, unix_time(), deliver)
            })
            .await
    }
}
