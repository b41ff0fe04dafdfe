//! Whether the last answer is newer than everything that may have moved our routers away. Reports wait until
//! it is, because the server does not check who reports.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    Stale,
    /// The last answer is stale, and the fetch that is under way will put that right.
    Refreshing,
    Fresh,
}

#[derive(Clone, Copy, Debug)]
pub enum Occurrence {
    /// A cast may have been lost.
    Gap,
    FetchBegan,
    FetchFailed,
    FetchAnswered,
}

impl Freshness {
    pub fn after(self, occurrence: Occurrence) -> Self {
        match (self, occurrence) {
            (_, Occurrence::Gap) | (Self::Refreshing, Occurrence::FetchFailed) => Self::Stale,
            (Self::Stale, Occurrence::FetchBegan) => Self::Refreshing,
            (Self::Refreshing, Occurrence::FetchAnswered) => Self::Fresh,
            (state, Occurrence::FetchBegan | Occurrence::FetchFailed | Occurrence::FetchAnswered) => state,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Freshness::*, Occurrence::*};

    #[test]
    fn only_a_fetch_that_began_after_the_gap_closes_it() {
        let occurrences = [Gap, FetchBegan, FetchFailed, FetchAnswered];
        let table = [
            (Stale, [Stale, Refreshing, Stale, Stale]),
            (Refreshing, [Stale, Refreshing, Stale, Fresh]),
            (Fresh, [Stale, Fresh, Fresh, Fresh]),
        ];
        for (before, expected) in table {
            assert_eq!(occurrences.map(|occurrence| before.after(occurrence)), expected, "from {before:?}");
        }
    }
}
