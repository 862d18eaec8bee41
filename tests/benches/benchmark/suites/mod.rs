//! What is measured, one table or two for each suite.

pub(crate) mod scan;
