//! Who holds room and who waits for it. The cluster places pods; this only keeps a wait from
//! being endless.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ceteris_base::terminal;
use tokio::time::Instant;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Asking,
    /// By a quota or for lack of a node.
    Blocked,
    Placed,
}

#[derive(Default)]
struct Ledger {
    /// By the age of the party, then by a number of the pod's own.
    pods: BTreeMap<(u64, u64), Standing>,
    issued: u64,
    /// Since when pods have been blocked while none of ours was at work.
    stalled_since: Option<Instant>,
    announced: HashSet<&'static str>,
}

impl Ledger {
    fn has(&self, age: u64, standing: Standing) -> bool {
        self.pods.range((age, 0)..(age + 1, 0)).any(|(_, found)| *found == standing)
    }
}

#[derive(Default)]
pub(super) struct Admission(Mutex<Ledger>);

impl Admission {
    fn lock(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn enter(self: &Arc<Self>, age: u64) -> Place {
        let mut ledger = self.lock();
        ledger.issued += 1;
        let key = (age, ledger.issued);
        ledger.pods.insert(key, Standing::Asking);
        Place { admission: self.clone(), key }
    }

    /// Says why pods wait, once for each subject.
    pub fn announce(&self, subject: &'static str, reason: &str) {
        if self.lock().announced.insert(subject) {
            terminal::note(&format!("waiting for {subject}, on no agent's clock: {reason}"));
        }
    }
}

/// One pod's entry, until it is dropped.
pub(super) struct Place {
    admission: Arc<Admission>,
    key: (u64, u64),
}

impl Place {
    pub fn set(&self, standing: Standing) {
        self.admission.lock().pods.insert(self.key, standing);
    }

    pub fn party_holds_room(&self) -> bool {
        let ledger = self.admission.lock();
        let mut party = ledger.pods.range((self.key.0, 0)..(self.key.0 + 1, 0));
        party.any(|(key, standing)| *key != self.key && *standing == Standing::Placed)
    }

    pub fn an_older_party_is_blocked(&self) -> bool {
        let ledger = self.admission.lock();
        ledger.pods.range(..(self.key.0, 0)).any(|(_, standing)| *standing == Standing::Blocked)
    }

    /// For how long no pod of ours has been at work whose end would make room.
    pub fn stalled_for(&self) -> Duration {
        let mut ledger = self.admission.lock();
        let is_at_work = |((age, _), standing): (&(u64, u64), &Standing)| {
            *standing == Standing::Placed && !ledger.has(*age, Standing::Blocked)
        };
        if ledger.pods.iter().any(is_at_work) {
            ledger.stalled_since = None;
            return Duration::ZERO;
        }
        ledger.stalled_since.get_or_insert_with(Instant::now).elapsed()
    }

    /// The party has all that it asked for, so the cluster is not stuck.
    pub fn note_progress(&self) {
        let mut ledger = self.admission.lock();
        if !ledger.has(self.key.0, Standing::Blocked) {
            ledger.stalled_since = None;
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.admission.lock().pods.remove(&self.key);
    }
}
