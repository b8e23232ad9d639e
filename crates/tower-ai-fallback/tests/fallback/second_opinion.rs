use std::future::ready;

use tower::{ServiceExt, service_fn};
use tower_ai_fallback::{Chain, Error, Outcome, Verdict};

/// How a chain of members that give these statuses ends, and how many were asked.
async fn ending(is_sought: bool, statuses: &[u16]) -> (Result<usize, (Verdict, String)>, usize) {
    let (asked, count) = std::sync::mpsc::channel();
    let mut chain = Chain::builder().second_opinion(is_sought);
    for (place, &status) in statuses.iter().enumerate() {
        let asked = asked.clone();
        let member = service_fn(move |()| {
            asked.send(()).unwrap();
            let outcome = match status {
                200 => return ready(Ok(place)),
                400 => Outcome::new(Verdict::Invalid).tentative(),
                401 => Verdict::Unusable.into(),
                413 => Verdict::Unfit.into(),
                415 => Verdict::Invalid.into(),
                _ => Verdict::Transient.into(),
            };
            ready(Err(Error::new(outcome, format!("{status} from {place}"))))
        });
        chain = chain.member(place.to_string(), member);
    }
    let result = chain.build().unwrap().oneshot(()).await;
    let lead = |error: Error| {
        let source = std::error::Error::source(&error).unwrap().to_string();
        (error.verdict(), source)
    };
    (result.map_err(lead), count.try_iter().count())
}

#[tokio::test]
async fn an_unexplained_refusal_stands_only_if_nobody_shows_it_wrong() {
    use Verdict::*;
    let failed = |verdict, words: &str| Err((verdict, words.to_owned()));
    for (statuses, result, asked) in [
        (&[400, 200][..], Ok(1), 2),
        (&[400, 503, 413, 200], Ok(3), 4),
        (&[400, 400, 200], failed(Invalid, "400 from 0"), 2),
        (&[400, 503], failed(Invalid, "400 from 0"), 2),
        (&[415, 200], failed(Invalid, "415 from 0"), 1),
        (&[503, 400], failed(Transient, "503 from 0"), 2),
        (&[401, 400], failed(Unusable, "401 from 0"), 2),
        (&[413, 400], failed(Invalid, "400 from 1"), 2),
        (&[503, 400, 400], failed(Invalid, "400 from 1"), 3),
        (&[503, 400, 400, 200], Ok(3), 4),
    ] {
        assert_eq!(
            ending(true, statuses).await,
            (result, asked),
            "{statuses:?}"
        );
    }
    assert_eq!(
        ending(false, &[400, 200]).await,
        (failed(Invalid, "400 from 0"), 1)
    );
    assert_eq!(
        ending(false, &[503, 400]).await,
        (failed(Invalid, "400 from 1"), 2)
    );
}
