use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use tower_ai::{Api, Client};
use tower_ai_testkit::{MockProvider, Reply};
use tracing_subscriber::fmt::format::FmtSpan;

use crate::{from, priced};

#[derive(Clone, Default)]
struct Page(Arc<Mutex<Vec<u8>>>);

impl Write for Page {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_span_names_the_host_the_reply_s_model_the_cost_the_tenant_and_the_request() {
    let page = Page::default();
    let writer = page.clone();
    let log = tracing_subscriber::fmt()
        .with_ansi(false)
        .with_span_events(FmtSpan::CLOSE);
    // With a second subscriber alive, tracing asks each call site's own thread whether it listens.
    let _other = tracing::Dispatch::new(tracing_subscriber::registry());
    let _log = tracing::subscriber::set_default(log.with_writer(move || writer.clone()).finish());
    for (host, name) in [
        ("deepseek", "deepseek"),
        ("groq", "groq"),
        ("azure", "azure.ai.openai"),
    ] {
        let mock = MockProvider::new(
            Reply::echo()
                .usage(1000, 100)
                .header("x-request-id", "req_1"),
        );
        let ai = Client::builder().provider(priced(Api::OpenAi, "a", &mock).host_rules(host));
        ai.build().unwrap().chat(from("search")).await.unwrap();
        let text = String::from_utf8(std::mem::take(&mut page.0.lock().unwrap())).unwrap();
        for field in [
            &format!("gen_ai.provider.name=\"{name}\""),
            "gen_ai.response.model=\"model-a\"",
            "cost=0.002",
            "tenant=\"search\"",
            "request_id=\"req_1\"",
        ] {
            assert!(text.contains(field), "no {field} in {text}");
        }
    }
}
