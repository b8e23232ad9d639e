//! One try at a saved request, and how its verdict becomes the next.
//!
//! A retry is a new task that is due after the wait. apalis's SQLite backend would run a failed task
//! again at once, and would not store the lower cap that the next try must have.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use apalis::prelude::{AbortError, BoxDynError, Data, Task, TaskBuilder, TaskSink};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tower_ai::parts::Service;
use tower_ai::{ChatRequest, Client, Context, Error, Patience, SavedRequest, Verdict};

use crate::Storage;

/// Longer than a monthly budget can take to renew.
const MAX_AGE: Duration = Duration::from_secs(35 * 24 * 3600);

/// The wait doubles from a second. It stays at this for a while, so that an outage's end is soon seen.
const USUAL_LONGEST_WAIT: Duration = Duration::from_secs(16);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Job {
    request: SavedRequest,
    accepted: SystemTime,
    due: SystemTime,
    tries: u32,
}

impl Job {
    pub(crate) fn new(request: ChatRequest) -> Self {
        Self {
            request: request.into(),
            accepted: SystemTime::now(),
            due: SystemTime::now(),
            tries: 0,
        }
    }

    /// With a key, so that a try that is run twice after a crash still has one successor.
    pub(crate) fn into_task(self) -> Task<Self> {
        let options = self.request.options();
        let key = json!([options.tenant, options.id, self.tries]).to_string();
        // apalis counts whole seconds, and must not round a provider's hint down.
        let due = self.due + Duration::from_secs(self.tries.min(1).into());
        let task = TaskBuilder::new(self).idempotency_key(key);
        task.run_at_time(due).build()
    }

    /// The try after one that ended in `error`, if time may cure that.
    fn after(mut self, error: &Error) -> Option<Self> {
        let may_pass = matches!(
            error.verdict(),
            Verdict::Transient | Verdict::Throttled | Verdict::Rejected | Verdict::Unusable
        );
        let age = self.accepted.elapsed().unwrap_or_default();
        // Later it is a tenth of the job's age, so that a long outage does not fill the database.
        let backoff = Duration::from_secs(2_u64.saturating_pow(self.tries));
        let backoff = backoff.min(USUAL_LONGEST_WAIT.max(age / 10));
        let wait = backoff.max(error.retry_after().unwrap_or_default());
        if !may_pass || age.saturating_add(wait) > MAX_AGE {
            return None;
        }
        self.request.deduct(error);
        (self.due, self.tries) = (SystemTime::now() + wait, self.tries + 1);
        Some(self)
    }
}

/// What it returns is also kept in the task's row.
pub(crate) async fn run(job: Job, shared: Data<(Client, Storage)>) -> Result<Value, BoxDynError> {
    let (mut client, mut storage) = (*shared).clone();
    // Waits belong in the queue, where they hold no worker and outlive this process.
    let no_waiting = Context::new().with_patience(Patience::None);
    let request = ChatRequest::from(job.request.clone());
    let result = no_waiting.enter(|| client.call(request)).await;

    let options = job.request.options();
    let mut line = json!({"id": options.id, "tenant": options.tenant});
    match &result {
        Ok(reply) => {
            line["text"] = reply.text().into();
            line["source"] = reply.source().as_str().into();
            line["finish_reason"] = reply.finish_reason().map(|it| it.as_str()).into();
        }
        Err(error) => match job.after(error) {
            Some(next) => {
                storage.push_task(next.into_task()).await?;
                return Ok(json!({"put_off": error.to_string()}));
            }
            None => line["error"] = error.to_string().into(),
        },
    }
    // If nobody reads this, the answer is still in the row, and must not be bought again.
    _ = writeln!(io::stdout(), "{line}");
    match result {
        Ok(_) => Ok(line),
        Err(error) => Err(AbortError::new(error).into()),
    }
}
