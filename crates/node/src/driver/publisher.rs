//! Tells clients and other processes what the machine has come to.

use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::watch;

use crate::client::StatusSender;
use crate::machine::{AddressBook, Machine, Now};
use crate::status::HEARTBEAT_SECONDS;
use crate::{Error, Status, files};

const STATUS_INTERVAL: Duration = Duration::from_millis(100);
const STATUS_FILE_INTERVAL: Duration = Duration::from_millis(400);
const BOOK_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Publisher {
    pub(super) bytes_received: u64,
    directory: PathBuf,
    status: StatusSender,
    /// The address book as it is on disk.
    book: AddressBook,
    is_file_current: bool,
    status_due: Duration,
    file_due: Duration,
    book_due: Duration,
}

impl Publisher {
    /// Writes the first status at once, so that nobody takes the last run's for ours.
    pub(super) fn new(
        directory: PathBuf,
        status: StatusSender,
        machine: &Machine,
        now: Now,
    ) -> Result<Self, Error> {
        let first = machine.status(now);
        first.write(&directory)?;
        status.send_replace(first);
        Ok(Self {
            bytes_received: 0,
            directory,
            status,
            book: machine.address_book().clone(),
            is_file_current: true,
            status_due: now.uptime,
            file_due: now.uptime + STATUS_FILE_INTERVAL,
            book_due: now.uptime,
        })
    }

    pub(super) fn status(&self) -> watch::Ref<'_, Status> {
        self.status.borrow()
    }

    /// Has the next update look at the status, however recent the last look was.
    pub(super) fn hurry(&mut self) {
        self.status_due = Duration::ZERO;
    }

    pub(super) fn update(&mut self, machine: &Machine, now: Now) -> Result<(), Error> {
        let newest = machine.last_event_id();
        self.status.send_if_modified(|it| std::mem::replace(&mut it.last_event, newest) != newest);

        let is_milestone = machine.has_passed_milestone(&self.status.borrow());
        if is_milestone || now.uptime >= self.status_due {
            self.status_due = now.uptime + STATUS_INTERVAL;
            let status = Status { bytes_received: self.bytes_received, ..machine.status(now) };
            let is_news = {
                let known = self.status.borrow();
                status.updated_at >= known.updated_at + HEARTBEAT_SECONDS
                    || *known != Status { updated_at: known.updated_at, ..status.clone() }
            };
            self.is_file_current &= !is_news;
            // The file comes first: whoever hears of a milestone may start a process that reads it.
            if !self.is_file_current && (is_milestone || now.uptime >= self.file_due) {
                status.write(&self.directory)?;
                (self.is_file_current, self.file_due) = (true, now.uptime + STATUS_FILE_INTERVAL);
            }
            if is_news {
                self.status.send_replace(status);
            }
        }
        if now.uptime >= self.book_due {
            self.book_due = now.uptime + BOOK_INTERVAL;
            if self.book != *machine.address_book() {
                self.book = machine.address_book().clone();
                files::write_json(&self.directory, files::PEERS, &self.book)?;
            }
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, machine: &Machine, now: Now) -> Result<(), Error> {
        (self.status_due, self.file_due, self.book_due) = (now.uptime, now.uptime, now.uptime);
        self.update(machine, now)?;
        let last = Status { running: false, ..self.status.borrow().clone() };
        last.write(&self.directory)?;
        // Nothing will correct this one when watches are added.
        self.status.send_replace(Status {
            synced: false,
            has_network_tip: false,
            hears_since: None,
            ..last
        });
        Ok(())
    }
}
