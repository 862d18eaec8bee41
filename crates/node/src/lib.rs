//! An embeddable Bitcoin SPV node with an exact wallet ledger.
