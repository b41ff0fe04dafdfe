//! When to negotiate a connection, and why it last failed. The agent is the only one who starts over.

use std::time::{Duration, Instant};

use crate::{
    model::{DpdAction, Failure, Order, Quote, Reason},
    retry::Backoff,
};

const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// An attempt that gets no answer goes on retransmitting for at least this long.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// An SA that ends sooner than this keeps the back-off, or a peer that hangs up at once would cause a loop.
const STABLE: Duration = Duration::from_secs(30);
/// A daemon's words are cut to this many characters, because a peer may have chosen a part of them.
const MAX_WORDS_LENGTH: usize = 240;
/// A peer that no longer says something may have been mended meanwhile.
const QUOTE_LASTS: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub struct Attempts {
    pub due: Instant,
    pub failure: Option<Failure>,
    /// What the peer last said, and when. It outlasts our own attempts, in which the peer only refuses.
    quote: Option<(Quote, Instant)>,
    /// While an attempt awaits its answer, this is when to try again should the peer refuse.
    retry_at: Option<Instant>,
    /// An attempt has been made since the last success.
    pub has_tried: bool,
    /// An SA with these settings has ended before.
    has_dropped: bool,
    /// Why the agent is trying again, where the daemon has shown no failure.
    fruitless: Option<(Reason, &'static str)>,
    backoff: Backoff,
}

impl Attempts {
    pub fn new(now: Instant) -> Self {
        let backoff = Backoff::exact(Duration::from_secs(1), LONGEST_DELAY);
        Self {
            due: now,
            failure: None,
            quote: None,
            retry_at: None,
            has_tried: false,
            has_dropped: false,
            fruitless: None,
            backoff,
        }
    }

    pub fn reason(&self) -> Option<Reason> {
        self.failure.as_ref().map(|failure| failure.reason)
    }

    pub fn quote(&self, now: Instant) -> Option<&Quote> {
        self.quote.as_ref().filter(|(_, heard)| now < *heard + QUOTE_LASTS).map(|(quote, _)| quote)
    }

    /// `None` means that the peer has given the right identity, and so has got past every fault before that.
    pub fn hear(&mut self, quote: Option<Quote>, now: Instant) {
        match quote {
            Some(quote) => self.quote = Some((quote, now)),
            None => {
                let comes_later =
                    |(quote, _): &(Quote, _)| matches!(quote, Quote::Subnets { .. } | Quote::IpsecOffer(_));
                self.quote = self.quote.take().filter(comes_later);
            }
        }
    }

    pub fn fruitless(&self) -> Option<(Reason, &'static str)> {
        self.fruitless
    }

    /// Ends the back-off, because something has changed that may let an attempt succeed.
    pub fn retry_now(&mut self, now: Instant) {
        self.due = now;
        self.backoff.reset();
    }

    pub fn start(&mut self, now: Instant) -> Order {
        let order =
            Order::Initiate { again: self.has_tried, split: self.reason() == Some(Reason::SelectorsRefused) };
        if self.awaits_answer() {
            self.fruitless = Some((Reason::NoResponse, "the last attempt brought no SA"));
        }
        let delay = self.backoff.next_delay();
        self.due = now + delay.max(ANSWER_TIMEOUT);
        self.retry_at = Some(now + delay);
        self.has_tried = true;
        order
    }

    pub fn awaits_answer(&self) -> bool {
        self.retry_at.is_some()
    }

    pub fn failed(&mut self, Failure { reason, words }: Failure) {
        if reason == Reason::NoResponse {
            // Silence after a refusal, or from a peer that was already found dead, says nothing new.
            let is_explained = match self.reason() {
                None => false,
                Some(Reason::DeadPeer) => true,
                Some(_) => !self.awaits_answer(),
            };
            if is_explained {
                return;
            }
        } else if let Some(retry_at) = self.retry_at.take() {
            self.due = retry_at;
        }
        let words: String = words.trim().chars().take(MAX_WORDS_LENGTH).collect();
        // A daemon can tell of one failure twice, and give its words only once.
        if !words.is_empty() || self.reason() != Some(reason) {
            self.failure = Some(Failure { reason, words });
        }
    }

    pub fn succeeded(&mut self, now: Instant) {
        self.due = now;
        self.failure = None;
        self.quote = None;
        self.fruitless = None;
        self.retry_at = None;
        self.has_tried = false;
    }

    /// Schedules the next attempt after the end of an SA that `lasted` so long.
    pub fn dropped(&mut self, lasted: Duration, action: DpdAction, now: Instant) {
        let is_flapping = self.has_dropped && lasted < STABLE;
        self.has_dropped = true;
        if is_flapping {
            self.fruitless = Some((Reason::DeadPeer, "the last SAs were ended soon after they were made"));
        } else {
            self.backoff.reset();
        }
        let delay = match (self.reason(), action) {
            (Some(Reason::DeadPeer), DpdAction::Clear) => LONGEST_DELAY,
            (Some(Reason::DeadPeer), DpdAction::Hold) => self.backoff.next_delay(),
            _ if is_flapping => self.backoff.next_delay(),
            _ => Duration::ZERO,
        };
        self.due = now + delay;
    }
}
