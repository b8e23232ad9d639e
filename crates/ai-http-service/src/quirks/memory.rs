//! What one server has taught us, and whose requests each lesson holds for.
//!
//! A refusal may be about one caller's value, whatever its words. So a lesson holds for the tenant
//! whose request taught it, unless it is about a field that we added. And once the server has accepted
//! a field from anyone, no refusal of that field is a rule.
//!
//! Say X puts its `cache_control` marks in an order that is refused. X's request is sent again without
//! them, and so are X's later ones, until Y's marks are accepted. Y's are always sent.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use super::Quirk;

/// Past this many, tenants' lessons are forgotten, which costs each of them one more refusal.
const MAX_TENANTS: usize = 10_000;

pub(crate) struct Memory {
    /// The host's own, and those about fields that we add.
    for_all: Arc<[Quirk]>,
    /// By a hash of the tenant's name, which may be long.
    by_tenant: HashMap<u64, Vec<Quirk>>,
    accepted: Vec<&'static str>,
}

impl Memory {
    pub(crate) fn new(of_host: Vec<Quirk>) -> Self {
        Self {
            for_all: of_host.into(),
            by_tenant: HashMap::new(),
            accepted: Vec::new(),
        }
    }

    fn key(&self, tenant: Option<&str>) -> u64 {
        self.by_tenant.hasher().hash_one(tenant)
    }

    pub(crate) fn quirks(&self, tenant: Option<&str>) -> Arc<[Quirk]> {
        let Some(own) = self.by_tenant.get(&self.key(tenant)) else {
            return Arc::clone(&self.for_all);
        };
        let own = own.iter().filter(|&&quirk| !self.is_disproved(quirk));
        self.for_all.iter().chain(own).copied().collect()
    }

    pub(crate) fn is_disproved(&self, quirk: Quirk) -> bool {
        matches!(quirk, Quirk::Refuses(name) | Quirk::RefusesCallers(name) if self.accepted.contains(&name))
    }

    pub(crate) fn note_accepted(&mut self, fields: &[&'static str]) {
        for field in fields {
            if !self.accepted.contains(field) {
                self.accepted.push(field);
            }
        }
    }

    /// Keeps `quirk` for `tenant`, or for all if it `is_ours`. Says whether that is news.
    pub(crate) fn learn(&mut self, quirk: Quirk, tenant: Option<&str>, is_ours: bool) -> bool {
        if self.is_disproved(quirk) || self.quirks(tenant).contains(&quirk) {
            return false;
        }
        if is_ours {
            self.for_all = [&self.for_all[..], &[quirk]].concat().into();
            return true;
        }
        if self.by_tenant.len() >= MAX_TENANTS {
            self.by_tenant.clear();
        }
        let key = self.key(tenant);
        self.by_tenant.entry(key).or_default().push(quirk);
        true
    }
}
