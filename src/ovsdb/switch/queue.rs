//! Gathers waiting requests into transactions, one in flight at a time. No I/O.
//!
//! A request is planned anew after each of its transactions, and answered when nothing is left to
//! do. So success means that the replica shows it, and a race with another client costs a retry.

use std::collections::HashSet;

use serde_json::Value;
use tokio::sync::oneshot;

use super::view::{View, Wish, ask_for_receipt};
use crate::ovsdb::error::Error;

/// Room for a replacement's two transactions, a failed batch and a few lost races.
const MAX_TRANSACTIONS: u32 = 6;

pub struct Request {
    wish: Wish,
    reply: oneshot::Sender<Result<(), Error>>,
    /// The old port has yet to go.
    replacing: bool,
    /// The `cur_cfg` at which ovs-vswitchd has seen the old port go. Were it to see the new one at
    /// the same time, it would keep the device.
    receipt: Option<i64>,
    in_flight: bool,
    transactions: u32,
    /// Why a transaction that it was in failed. It may be the cause, so from then on it goes alone.
    refusal: Option<Error>,
}

impl Request {
    pub fn new(wish: Wish, reply: oneshot::Sender<Result<(), Error>>) -> Self {
        let replacing = matches!(&wish, Wish::Plugged(request) if request.replace);
        Self { wish, reply, replacing, receipt: None, in_flight: false, transactions: 0, refusal: None }
    }

    fn plan(&mut self, view: &View, slot: usize) -> Result<Vec<Value>, Error> {
        let operations = match &self.wish {
            Wish::Unplugged(name) => view.plan_unplug(name)?,
            Wish::Plugged(request) => {
                // Planned first, so that nothing is removed that could not be made again.
                let plug = view.plan_plug(request, slot)?;
                let unplug = view.plan_unplug(&request.name)?;
                self.replacing &= !unplug.is_empty();
                if self.replacing { [unplug, vec![ask_for_receipt()]].concat() } else { plug }
            }
        };
        if !operations.is_empty() && self.transactions == MAX_TRANSACTIONS {
            return Err(self.refusal.take().unwrap_or_else(|| Error::Contended(self.wish.name().to_owned())));
        }
        Ok(operations)
    }
}

/// Dropping it tells every caller that the connection is gone.
#[derive(Default)]
pub struct Queue {
    /// Oldest first.
    requests: Vec<Request>,
}

impl Queue {
    pub fn push(&mut self, request: Request) {
        self.requests.push(request);
    }

    /// Answers the requests that need nothing more, and returns the next transaction, if one is due.
    pub fn advance(&mut self, view: &View) -> Option<Vec<Value>> {
        if self.requests.iter().any(|request| request.in_flight) {
            return None;
        }
        let mut transaction = Vec::new();
        let mut full = false;
        // Requests for one name take turns.
        let mut claimed = HashSet::new();
        for (slot, mut request) in std::mem::take(&mut self.requests).into_iter().enumerate() {
            if request.reply.is_closed() {
                continue;
            }
            let waits = claimed.contains(request.wish.name())
                || request.receipt.is_some_and(|receipt| view.cur_cfg() < receipt);
            if !waits {
                match request.plan(view, slot) {
                    Ok(operations) if !operations.is_empty() => {
                        if transaction.is_empty() || !(full || request.refusal.is_some()) {
                            transaction.extend(operations);
                            full = request.refusal.is_some();
                            request.in_flight = true;
                            request.transactions += 1;
                        }
                    }
                    outcome => {
                        let _caller_left = request.reply.send(outcome.map(drop));
                        continue;
                    }
                }
            }
            claimed.insert(request.wish.name().to_owned());
            self.requests.push(request);
        }
        (!transaction.is_empty()).then_some(transaction)
    }

    /// Takes the outcome of the transaction in flight.
    pub fn settle(&mut self, view: &View, outcome: Result<(), Error>) {
        for request in self.requests.iter_mut().filter(|request| request.in_flight) {
            request.in_flight = false;
            match &outcome {
                Ok(()) if request.replacing => {
                    (request.replacing, request.receipt) = (false, Some(view.next_cfg()))
                }
                Ok(()) => {}
                Err(error) => request.refusal = Some(error.clone()),
            }
        }
    }
}
