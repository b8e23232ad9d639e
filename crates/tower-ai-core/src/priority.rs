/// Who goes first when calls have to wait for a limiter. It orders one process's queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
// As wide as its neighbours in a limiter's `Cost`, which is slow to copy if it has padding.
#[repr(u32)]
pub enum Priority {
    /// Goes last, and is spread evenly over a quota's window so that others soon find room.
    Background,
    /// The default.
    #[default]
    Normal,
    /// Goes first.
    High,
}
