//! A tool call whose pieces are still arriving.

pub(crate) struct OpenCall {
    /// The provider's latest index for it.
    pub(super) slot: Option<u64>,
    /// Ids and names are kept as hashes, so that long ones cost no memory.
    pub(super) id_hash: u64,
    /// `None` until a name has come.
    pub(super) name_hash: Option<u64>,
    pub(crate) has_arguments: bool,
    /// Its arguments end in a brace, so they may be whole.
    pub(super) looks_closed: bool,
    pub(super) has_label: bool,
}
