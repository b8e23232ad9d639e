//! Code that must not compile. `.ci/mistakes` checks what rustc says of it.
#![allow(unexpected_cfgs)]

#[cfg(mistakes)]
async fn mistakes() {
    use tower_ai_shield::Shield;
    use tower_ai_shield::retry::RetryPolicy;

    struct Plan;
    let call = || async { std::io::Result::Ok(7) };

    // rustc: `Plan` cannot be a service's error
    // rustc: implement `std::error::Error` for it
    Shield::new("db").run(|| async { Err::<(), _>(Plan) }).await;

    // rustc: `bool` cannot classify calls
    // rustc: use `on_error(|error: &YourError| ..)`
    Shield::new("db").classifier(true).run(call).await;

    // rustc: `&Plan` cannot classify calls
    // rustc: clone it instead of lending it
    RetryPolicy::new().run_with(&Plan, call).await;
}
