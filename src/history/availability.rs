//! Sums up how a connection stood over a stretch of time. No I/O.

use std::ops::Range;

use serde::Serialize;

use crate::model::Condition;

pub const SLICES: usize = 60;

/// Time in which a connection was disabled, or not on this chassis, counts neither way.
#[derive(Debug, PartialEq, Serialize)]
pub struct Availability {
    /// The share of its time that it was up.
    pub availability: Option<f64>,
    pub up_seconds: f64,
    pub down_seconds: f64,
    pub longest_outage_seconds: f64,
    pub drops: u64,
    #[serde(skip)]
    pub timeline: [Slice; SLICES],
}

/// What happened in one part of the time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Slice {
    pub was_up: bool,
    pub was_down: bool,
    pub was_disabled: bool,
}

/// An event that changes the status. Times are in microseconds.
pub struct Transition {
    pub time: i64,
    pub was: Condition,
    pub becomes: Condition,
    pub is_drop: bool,
}

impl Availability {
    /// `transitions` are all since the start of `window`, in order, and `present` holds if there are none.
    pub fn over(window: &Range<i64>, transitions: &[Transition], present: Condition) -> Self {
        let first = (window.start, transitions.first().map_or(present, |first| first.was));
        let starts = transitions.iter().map(|each| (each.time.min(window.end), each.becomes));
        let ends = starts.clone().map(|(time, _)| time).chain([window.end]);
        let slice_at = |time: i64| {
            let place = i128::from(time - window.start) * SLICES as i128
                / i128::from((window.end - window.start).max(1));
            (place as usize).min(SLICES - 1)
        };

        let (mut up, mut down, mut outage, mut longest) = (0, 0, 0, 0);
        let mut timeline = [Slice::default(); SLICES];
        for ((start, condition), end) in
            [first].into_iter().chain(starts).zip(ends).filter(|((start, _), end)| start < end)
        {
            outage = if condition == Condition::Down { outage + end - start } else { 0 };
            longest = outage.max(longest);
            match condition {
                Condition::Up => up += end - start,
                Condition::Down => down += end - start,
                Condition::Disabled | Condition::Absent => {}
            }
            for slice in &mut timeline[slice_at(start)..=slice_at(end - 1)] {
                slice.was_up |= condition == Condition::Up;
                slice.was_down |= condition == Condition::Down;
                slice.was_disabled |= condition == Condition::Disabled;
            }
        }
        let seconds = |microseconds: i64| (microseconds / 1000) as f64 / 1e3;
        Self {
            availability: (up + down > 0).then(|| up as f64 / (up + down) as f64),
            up_seconds: seconds(up),
            down_seconds: seconds(down),
            longest_outage_seconds: seconds(longest),
            drops: transitions.iter().filter(|each| each.is_drop).count() as u64,
            timeline,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Condition::*, *};

    #[test]
    fn only_time_that_is_up_or_down_counts() {
        let steps = [
            (10, Absent, Up),
            (20, Up, Down),
            (23, Down, Down),
            (25, Down, Up),
            (40, Up, Disabled),
            (50, Disabled, Up),
        ];
        let transitions = steps.map(|(second, was, becomes)| Transition {
            time: second * 1_000_000,
            was,
            becomes,
            is_drop: second == 20,
        });
        let sum = Availability::over(&(0..60_000_000), &transitions, Up);
        assert_eq!(
            (sum.up_seconds, sum.down_seconds, sum.longest_outage_seconds, sum.drops),
            (35.0, 5.0, 5.0, 1)
        );
        assert_eq!(sum.availability, Some(0.875));
        let down = (0..SLICES).filter(|&second| sum.timeline[second].was_down);
        assert_eq!(Vec::from_iter(down), [20, 21, 22, 23, 24]);
        assert_eq!((sum.timeline[9], sum.timeline[45].was_disabled), (Slice::default(), true));
    }

    #[test]
    fn without_an_event_the_present_condition_has_held_throughout() {
        let table = [(Up, Some(1.0)), (Down, Some(0.0)), (Absent, None)];
        for (present, expected) in table {
            assert_eq!(Availability::over(&(5..9), &[], present).availability, expected);
        }
        assert_eq!(Availability::over(&(9..9), &[], Up).availability, None);
    }
}
