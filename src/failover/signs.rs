//! When a router that may have moved must stop sending, and when it may go on. No I/O.
//!
//! An outage of the control plane is no reason. The signs come from the external network, in rounds of two ARP
//! probes: one for the router's own address, and one for its gateway's.

use crate::model::FenceCause;

/// This many rounds in a row fence a router that hears nothing, or free one that hears only its gateway.
const ROUNDS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Round {
    /// Another chassis has used the router's address and MAC.
    OtherOwner,
    /// A gateway that is known to answer probes has not.
    Silence,
    Clear,
}

#[derive(Debug)]
pub struct Signs {
    pub fence: Option<FenceCause>,
    last: Round,
    in_a_row: u32,
}

impl Signs {
    pub fn new(fence: Option<FenceCause>) -> Self {
        Self { fence, last: Round::Clear, in_a_row: 0 }
    }

    /// A router that hears nothing loses nothing by a fence, which keeps it from sending as the network returns.
    pub fn note(&mut self, round: Round) {
        self.in_a_row = if round == self.last { self.in_a_row.saturating_add(1) } else { 1 };
        self.last = round;
        match round {
            Round::OtherOwner => self.fence = Some(FenceCause::OtherOwner),
            Round::Silence if self.in_a_row >= ROUNDS => self.fence = self.fence.or(Some(FenceCause::CutOff)),
            Round::Clear if self.in_a_row >= ROUNDS => self.fence = None,
            Round::Silence | Round::Clear => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_sign_of_another_owner_is_enough_and_all_else_takes_three() {
        // Each round is `o`ther owner, `s`ilence or `c`lear, and the fence after it is written likewise.
        let table = [
            ("cccc", "----"),
            ("sscssc", "------"),
            ("sssccc", "--sss-"),
            ("coccoccc", "-oooooo-"),
            ("osssccsccc", "ooooooooo-"),
            ("sssco", "--sso"),
        ];
        for (rounds, expected) in table {
            let mut signs = Signs::new(None);
            let after = |letter| {
                signs.note(match letter {
                    'o' => Round::OtherOwner,
                    's' => Round::Silence,
                    _ => Round::Clear,
                });
                signs.fence.map_or('-', |cause| if cause == FenceCause::OtherOwner { 'o' } else { 's' })
            };
            assert_eq!(rounds.chars().map(after).collect::<String>(), expected, "{rounds}");
        }
    }
}
