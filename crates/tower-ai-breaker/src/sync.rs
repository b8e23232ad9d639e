//! The primitives that guard a circuit. Unit tests swap in loom's, to try every interleaving.

use std::sync::PoisonError;
#[cfg(not(test))]
pub(crate) use std::sync::{Mutex, MutexGuard, atomic::AtomicU64};

#[cfg(test)]
pub(crate) use loom::sync::{Mutex, MutexGuard, atomic::AtomicU64};

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use loom::thread::spawn;

    use crate::{Breaker, State, Verdict};

    fn half_open() -> Breaker {
        let breaker = Breaker::builder("t")
            .probes(1)
            .successes_to_close(1)
            .build()
            .unwrap();
        breaker.trip(Duration::ZERO);
        breaker
    }

    #[test]
    fn a_success_on_a_healthy_circuit_takes_no_lock() {
        loom::model(|| {
            let breaker = Breaker::new("t");
            let succeed = || breaker.try_acquire().unwrap().record(Verdict::Success);
            breaker.circuit.update(|_, _| succeed());
            assert_eq!(breaker.status().succeeded, 1);
        });
    }

    #[test]
    fn racing_callers_get_one_probe_slot() {
        loom::model(|| {
            let breaker = half_open();
            let racers = [breaker.clone(), breaker.clone()].map(|b| spawn(move || b.try_acquire()));
            let permits = racers.map(|racer| racer.join().unwrap());
            assert_eq!(permits.iter().flatten().count(), 1);
        });
    }

    #[test]
    fn a_probe_dropped_during_a_race_frees_its_slot() {
        loom::model(|| {
            let breaker = half_open();
            let probe = breaker.try_acquire().unwrap();
            let dropper = spawn(move || drop(probe));
            drop(breaker.try_acquire());
            dropper.join().unwrap();
            let _only = breaker.try_acquire().unwrap();
            assert!(breaker.try_acquire().is_err());
        });
    }

    #[test]
    fn racing_failures_open_the_circuit_once() {
        loom::model(|| {
            let breaker = Breaker::builder("t")
                .consecutive_failures(1)
                .build()
                .unwrap();
            let permits = [
                breaker.try_acquire().unwrap(),
                breaker.try_acquire().unwrap(),
            ];
            for racer in permits.map(|permit| spawn(move || permit.record(Verdict::Transient))) {
                racer.join().unwrap();
            }
            assert!(breaker.try_acquire().is_err());
            assert_eq!(breaker.status().history.len(), 1);
        });
    }

    #[test]
    fn a_lock_free_success_never_undoes_an_opening() {
        loom::model(|| {
            let breaker = Breaker::builder("t")
                .consecutive_failures(1)
                .build()
                .unwrap();
            let success = breaker.try_acquire().unwrap();
            let racer = spawn(move || success.record(Verdict::Success));
            breaker.try_acquire().unwrap().record(Verdict::Transient);
            racer.join().unwrap();
            let status = breaker.status();
            assert_eq!(
                (status.state, status.succeeded, status.failed),
                (State::Open, 1, 1)
            );
        });
    }

    #[test]
    fn a_failure_from_before_a_reset_does_not_outlive_it() {
        loom::model(|| {
            let breaker = Breaker::builder("t")
                .consecutive_failures(1)
                .build()
                .unwrap();
            let early = breaker.try_acquire().unwrap();
            let racer = spawn(move || early.record(Verdict::Transient));
            breaker.reset();
            racer.join().unwrap();
            assert_eq!(breaker.state(), State::Closed);
        });
    }
}
