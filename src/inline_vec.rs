//! A list that holds its first few items inline.
//!
//! `SmallVec` would do, but it is invariant in its item type, and so would a `Message` be in its
//! lifetime: callers could not mix messages that borrow from different places.

#[derive(Clone, Debug)]
pub(crate) enum InlineVec<T, const N: usize> {
    Inline([T; N], usize),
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
