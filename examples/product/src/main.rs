//! A streaming backend: three models, a budget for each tenant and a background job, on one quota.
//! A real one takes the tenant from its own authentication, and not from the path.

use std::{env, time::Duration};

use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use axum::{Router, body::Body, routing::post};
use futures_util::TryStreamExt;
use tower_ai::Period::Month;
use tower_ai::http::status_for;
use tower_ai::{Account, Api, BoxError, ChatRequest, Client, Price, Priority, Provider, Tenant};

type TenantAndModel = Path<(String, String)>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let account = Account::new("ai", Api::OpenAi, env::var("BASE_URL")?).key_from_env("API_KEY");
    let mut ai = Client::builder().account(account.requests_per_minute(600));
    for (name, rate) in [("small", 0.1), ("medium", 0.5), ("large", 2.0)] {
        let model = Provider::on_account(name, "ai", env::var(name.to_uppercase())?);
        ai = ai.provider(model.price(Price::per_million(rate, 4.0 * rate)));
    }
    let ai = ai
        .model("fast", ["small", "medium"])
        .model("smart", ["large", "medium"])
        .model("cheap", ["small"])
        .tenant(Tenant::new("acme").budget(200.0, Month))
        .default_tenant(Tenant::default().budget(1.0, Month))
        .tenant(Tenant::new("jobs").priority(Priority::Background))
        .spend_file("product.spend")
        .on_record(|record| println!("{}", serde_json::json!(record)))
        .build()?;
    tokio::spawn(write_tips(ai.clone()));
    let app = Router::new().route("/{tenant}/{model}", post(chat));
    let listener = tokio::net::TcpListener::bind(env::var("LISTEN")?).await?;
    println!("http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app.with_state(ai)).await?)
}

async fn chat(ai: State<Client>, Path((tenant, model)): TenantAndModel, text: String) -> Response {
    let request = ChatRequest::from(text).tenant(tenant).model(model);
    let words = match ai.stream(request).await {
        Ok(stream) => stream.map_ok(|delta| delta.text().unwrap_or_default().to_owned()),
        Err(error) => return (status_for(&error).0, error.to_string()).into_response(),
    };
    Body::from_stream(words).into_response()
}

async fn write_tips(ai: Client) {
    let request = ChatRequest::from("Give a tip for the day.").model("cheap");
    loop {
        if let Ok(tip) = ai.chat(request.clone().tenant("jobs")).await {
            eprintln!("{}", tip.text());
        }
        tokio::time::sleep(Duration::from_secs(60)).await;
    }
}
