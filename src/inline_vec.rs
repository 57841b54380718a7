//! A list that stores its first few items inline, without allocating.
//!
//! `SmallVec` is not used because it is invariant in its item type. That would make `Message` invariant in its
//! lifetime, and callers could not mix messages that borrow from different places.

#[derive(Clone, Debug)]
pub(crate) enum InlineVec<T, const N: usize> {
    /// The items, and how many of them are in use.
    Inline([T; N], usize),
    /// All the items, on the heap.
    Spilled(Vec<T>),
}

impl<T: Copy + Default, const N: usize> Default for InlineVec<T, N> {
    #[inline]
    fn default() -> Self {
        Self::Inline([T::default(); N], 0)
    }
}

impl<T: Copy, const N: usize> InlineVec<T, N> {
    #[inline]
    pub fn push(&mut self, item: T) {
        match self {
            Self::Inline(items, len) if *len < N => {
                items[*len] = item;
                *len += 1;
            }
            Self::Inline(items, _) => *self = Self::Spilled([&items[..], &[item]].concat()),
            Self::Spilled(items) => items.push(item),
        }
    }

    #[inline]
    pub fn as_slice(&self) -> &[T] {
        match self {
            Self::Inline(items, len) => &items[..*len],
            Self::Spilled(items) => items,
        }
    }
}

impl<T: Copy + Default, const N: usize> FromIterator<T> for InlineVec<T, N> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::Spilled(items.into_iter().collect())
    }
}
