//! The ledger, driven through the crate's public interface as a node drives it.

mod conflicts;
mod history;
mod invoice_import;
mod invoice_model;
mod invoices;
mod labels;
mod model;
mod pending;
mod proofs;
mod psbts;
mod random_histories;
mod reports;
mod rig;
mod script_paths;
mod shop;
mod spending;
mod spending_guards;
mod spending_model;
mod store_file;
mod watches;
