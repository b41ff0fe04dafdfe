//! Gathers waiting requests into transactions, one in flight at a time. It does no I/O.
//!
//! A request is planned anew after each of its transactions, and answered when nothing is left to
//! do. So success means that the replica shows it, and a race with another client costs a retry.

use std::collections::HashSet;

use serde_json::Value;
use tokio::sync::oneshot;

use super::view::{PortChange, View, increment_next_cfg};
use crate::ovsdb::error::Error;

/// This limit leaves room for a replacement's two transactions, a failed batch and a few lost races.
const MAX_TRANSACTIONS: u32 = 6;

pub struct Request {
    change: PortChange,
    reply: oneshot::Sender<Result<(), Error>>,
    /// The old port has yet to go.
    replacing: bool,
    /// The `cur_cfg` at which ovs-vswitchd has seen the old port go. Were it to see the new one at
    /// the same time, it would keep the device.
    awaited_cfg: Option<i64>,
    in_flight: bool,
    transactions: u32,
    /// Why a transaction that it was in failed. It may be the cause, so from then on it goes alone.
    refusal: Option<Error>,
}

impl Request {
    pub fn new(change: PortChange, reply: oneshot::Sender<Result<(), Error>>) -> Self {
        let replacing = matches!(&change, PortChange::Plugged(request) if request.replace);
        Self { change, reply, replacing, awaited_cfg: None, in_flight: false, transactions: 0, refusal: None }
    }

    fn plan(&mut self, view: &View, slot: usize) -> Result<Vec<Value>, Error> {
        let operations = match &self.change {
            PortChange::Unplugged(name) => view.plan_unplug(name)?,
            PortChange::Plugged(request) => {
                // Planned first, so that nothing is removed that could not be made again.
                let plug = view.plan_plug(request, slot)?;
                let unplug = view.plan_unplug(&request.name)?;
                self.replacing &= !unplug.is_empty();
                if self.replacing { [unplug, vec![increment_next_cfg()]].concat() } else { plug }
            }
        };
        if !operations.is_empty() && self.transactions == MAX_TRANSACTIONS {
            return Err(self
                .refusal
                .take()
                .unwrap_or_else(|| Error::Contended(self.change.name().to_owned())));
        }
        Ok(operations)
    }
}

/// The waiting requests. Dropping the queue tells every caller that the connection is gone.
#[derive(Default)]
pub struct Queue {
    /// The requests are in order of age, with the oldest first.
    requests: Vec<Request>,
}

impl Queue {
    pub fn push(&mut self, request: Request) {
        self.requests.push(request);
    }

    /// Answers the requests that need nothing more, and returns the next transaction, if one is due and `may_send`.
    pub fn advance(&mut self, view: &View, may_send: bool) -> Option<Vec<Value>> {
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
            let waits = claimed.contains(request.change.name())
                || request.awaited_cfg.is_some_and(|awaited_cfg| view.cur_cfg() < awaited_cfg);
            if !waits {
                match request.plan(view, slot) {
                    Ok(operations) if !operations.is_empty() => {
                        if may_send && (transaction.is_empty() || !(full || request.refusal.is_some())) {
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
            claimed.insert(request.change.name().to_owned());
            self.requests.push(request);
        }
        (!transaction.is_empty()).then_some(transaction)
    }

    /// Takes the outcome of the transaction in flight.
    pub fn finish_transaction(&mut self, view: &View, outcome: Result<(), Error>) {
        for request in self.requests.iter_mut().filter(|request| request.in_flight) {
            request.in_flight = false;
            match &outcome {
                Ok(()) if request.replacing => {
                    request.replacing = false;
                    request.awaited_cfg = Some(view.next_cfg());
                }
                Ok(()) => {}
                Err(error) => request.refusal = Some(error.clone()),
            }
        }
    }
}
