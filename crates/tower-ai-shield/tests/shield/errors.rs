//! What a classifier sees, and what the caller gets back.

use std::future::ready;

use anyhow::Context;
use tower::{ServiceBuilder, ServiceExt};
use tower_ai_shield::breaker::{Breaker, BreakerLayer};
use tower_ai_shield::retry::{RetryLayer, RetryPolicy};
use tower_ai_shield::{
    BoxError, DynError, Error, Failure, Rejection, ServiceError, Shield, Verdict, on_error,
    on_result,
};

use crate::{DbError, db, secs, verdict};

/// The error that comes back for a "not found" that `hide` has wrapped.
async fn not_found<E: ServiceError<Kind>, Kind: 'static>(hide: impl Fn(DbError) -> E) -> E {
    let (shield, mut calls) = (db(), 0);
    let failure = shield.run(|| {
        calls += 1;
        ready(Err(hide(DbError::NotFound)))
    });
    let Err(Failure::Service(error)) = failure.await else {
        panic!("the function's own error should come back");
    };
    assert_eq!((calls, shield.status().breaker.failed), (1, 0));
    error
}

#[tokio::test(start_paused = true)]
async fn the_real_error_is_judged_and_given_back_whatever_wraps_it() {
    assert_eq!(not_found(|error| error).await, DbError::NotFound);
    assert!(not_found(BoxError::from).await.is::<DbError>());
    assert!(not_found(anyhow::Error::from).await.is::<DbError>());
    assert!(not_found(Error::wrap).await.downcast::<DbError>().is_ok());
    let explained = not_found(|error| Err::<(), _>(error).context("order 7").unwrap_err()).await;
    assert_eq!(format!("{explained:#}"), "order 7: NotFound");
}

#[tokio::test(start_paused = true)]
async fn a_closure_classifier_is_shown_the_error_inside_anyhow() {
    let shield = Shield::new("db").classifier(on_result(|result: Result<&u32, &DynError>| {
        result.map_or_else(
            |error| verdict(error.downcast_ref().unwrap()),
            |_| Verdict::Success,
        )
    }));
    let failure = shield.run(|| async { Err(anyhow::Error::from(DbError::NotFound)) });
    assert!(failure.await.unwrap_err().flatten().is::<DbError>());
}

#[tokio::test(start_paused = true)]
async fn a_string_is_an_error_too() {
    let failure = db().run(|| async { Err("busy") }).await;
    assert!(matches!(failure, Err(Failure::Service("busy"))));
}

#[tokio::test(start_paused = true)]
async fn our_own_rejection_stays_one_through_anyhow() {
    let (inner, outer) = (Breaker::new("inner"), db());
    inner.trip(secs(30));
    let through_anyhow = || async { anyhow::Ok(inner.run(async { anyhow::Ok(7) }).await?) };

    let error = outer.run(through_anyhow).await.unwrap_err().flatten();
    let rejection = error.downcast::<Error>().unwrap().rejection();
    assert_eq!(rejection, Some(Rejection::CircuitOpen));
    assert_eq!(
        (inner.status().rejected, outer.status().breaker.failed),
        (1, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn adopt_shows_layers_the_error_inside_anyhow() {
    let shield = db();
    let orders = ServiceBuilder::new()
        .layer(shield.clone())
        .map_err(Error::adopt)
        .service_fn(|()| async { Err(anyhow::Error::from(DbError::NotFound)) });
    let error = orders.oneshot(()).await.unwrap_err();
    assert_eq!(
        (error.verdict(), error.attempts().len()),
        (Verdict::Invalid, 1)
    );
    assert_eq!(error.downcast_ref(), Some(&DbError::NotFound));
    assert_eq!(shield.status().breaker.failed, 0);
}

#[tokio::test(start_paused = true)]
async fn a_layer_with_no_classifier_follows_one_further_in() {
    let orders = ServiceBuilder::new()
        .layer(RetryLayer::new())
        .layer(BreakerLayer::new(Breaker::new("db")).classifier(on_error(verdict)))
        .service_fn(|()| async { Err::<(), _>(DbError::NotFound) });
    let error = orders.oneshot(()).await.unwrap_err();
    assert_eq!(
        (error.verdict(), error.attempts().len()),
        (Verdict::Invalid, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_classifier_can_be_lent() {
    let classifier = on_error(verdict);
    let not_found = || async { Err::<(), _>(DbError::NotFound) };
    let error = RetryPolicy::new().run_with(&classifier, not_found).await;
    assert_eq!(error.unwrap_err().verdict(), Verdict::Invalid);
}

#[tokio::test(start_paused = true)]
async fn a_failure_passed_on_with_a_question_mark_is_still_judged() {
    let (inner, outer) = (db(), db());
    let not_found = || async { Err(anyhow::Error::from(DbError::NotFound)) };
    let nested = outer.run(|| async { anyhow::Ok(inner.run(not_found).await?) });
    assert_eq!(nested.await.unwrap_err().to_string(), "NotFound");
    assert_eq!(
        (inner.status().breaker.total, outer.status().breaker.failed),
        (1, 0)
    );
}
