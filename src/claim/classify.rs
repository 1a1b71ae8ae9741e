//! Decides whether a record is a reference. `docs/format.md` has the same rule as a table.

use crate::wire::{Likeness, likeness};
use crate::{PayloadStore, Reference, Result};

/// Parses a record's value if a reader takes it for a reference. Returns `None` for data and for a tombstone.
///
/// `resolve_unmarked` is the reader's option, or `None` if that has its default.
pub(crate) fn reference_in(
    value: Option<&[u8]>,
    is_marked: bool,
    resolve_unmarked: Option<bool>,
) -> Result<Option<Reference>> {
    let Some(value) = value else { return Ok(None) };
    let is_reference = match resolve_unmarked {
        _ if is_marked => true,
        None => likeness(value) == Likeness::Typed,
        Some(true) => likeness(value) != Likeness::Data,
        Some(false) => false,
    };
    is_reference.then(|| Reference::parse(value)).transpose()
}

impl PayloadStore {
    /// Applies [`reference_in`] with this store's option.
    pub(crate) fn reference_in(&self, value: Option<&[u8]>, is_marked: bool) -> Result<Option<Reference>> {
        reference_in(value, is_marked, self.options().resolve_unmarked)
    }
}
