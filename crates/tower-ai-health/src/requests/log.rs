//! The latest requests, in a fixed number of places that tenants share fairly.
//!
//! When the places are full, the tenant that has most gives up its oldest. So one tenant alone has them
//! all, and takes none from a tenant that has fewer. Say A has 497 and B has 3: A's next thousand
//! replace only its own, and B's next replaces one of A's.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::Request;
use crate::call::excerpt;

const KEPT: usize = 500;
const LISTED: usize = 30;
const STEPS_AT_EACH_END: usize = 20;

#[derive(Default)]
pub(crate) struct RequestLog {
    /// Each tenant's requests with their numbers, oldest first. None is empty.
    lines: Vec<VecDeque<(u64, Request)>>,
    added: u64,
}

impl RequestLog {
    pub(crate) fn add(&mut self, mut request: Request) {
        let cut_until = request.steps.len().saturating_sub(STEPS_AT_EACH_END);
        request.steps_left_out += (request
            .steps
            .drain(STEPS_AT_EACH_END.min(cut_until)..cut_until))
        .count();
        request.steps.shrink_to_fit();
        let ids = request
            .provider_ids
            .into_iter()
            .rev()
            .take(STEPS_AT_EACH_END)
            .rev();
        request.provider_ids = ids.map(excerpt).collect();
        [&mut request.tenant, &mut request.model]
            .into_iter()
            .for_each(shorten);
        request.messages().for_each(shorten);
        request.id = excerpt(request.id);

        self.added += 1;
        match self
            .lines
            .iter_mut()
            .find(|line| line[0].1.tenant == request.tenant)
        {
            Some(line) => line.push_back((self.added, request)),
            None => self.lines.push([(self.added, request)].into()),
        }
        let lines = self.lines.iter_mut().filter(|_| self.added > KEPT as u64);
        if let Some(longest) = lines.max_by_key(|line| (line.len(), Reverse(line[0].0))) {
            longest.pop_front();
            longest.shrink_to(2 * longest.len());
            self.lines.retain(|line| !line.is_empty());
        }
    }

    /// The newest that are wanted, taken from each tenant in turn. The latest comes first.
    pub(crate) fn latest(&self, is_wanted: impl Fn(&Request) -> bool) -> Vec<Request> {
        let ranked = self.lines.iter().flat_map(|line| {
            let wanted = line.iter().rev().filter(|(_, request)| is_wanted(request));
            wanted.take(LISTED).enumerate()
        });
        let mut ranked: Vec<_> = ranked.collect();
        ranked.sort_by_key(|&(rank, &(number, _))| (rank, Reverse(number)));
        ranked.truncate(LISTED);
        ranked.sort_by_key(|&(_, &(number, _))| Reverse(number));
        ranked
            .iter()
            .map(|(_, (_, request))| request.clone())
            .collect()
    }
}

fn shorten(text: &mut Option<String>) {
    *text = text.take().map(excerpt);
}
