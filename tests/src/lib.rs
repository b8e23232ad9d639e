//! Compiles and runs the code in the manual, as doc tests.

macro_rules! manual {
    ($($name:ident: $path:literal,)*) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../", $path))]
            mod $name {}
        )*

        #[test]
        fn every_page_is_listed() {
            let docs = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs")).unwrap();
            for entry in docs {
                let path = format!("docs/{}", entry.unwrap().file_name().display());
                assert!(!path.ends_with(".md") || [$($path),*].contains(&&*path), "{path}");
            }
        }
    };
}

manual! {
    readme: "README.md",
    architecture: "docs/architecture.md",
    commands: "docs/commands.md",
    configuration: "docs/configuration.md",
    costs: "docs/costs.md",
    decisions: "docs/decisions.md",
    credentials: "docs/credentials.md",
    deferring: "docs/deferring.md",
    dialects: "docs/dialects.md",
    gateway: "docs/gateway.md",
    guide: "docs/guide.md",
    limits: "docs/limits.md",
    migrating: "docs/migrating.md",
    models: "docs/models.md",
    observability: "docs/observability.md",
    operating: "docs/operating.md",
    order: "docs/order.md",
    own_client: "docs/own-client.md",
    own_layer: "docs/own-layer.md",
    performance: "docs/performance.md",
    providers: "docs/providers.md",
    queues: "docs/queues.md",
    replicas: "docs/replicas.md",
    sdks: "docs/sdks.md",
    servers: "docs/servers.md",
    shield: "docs/shield.md",
    testing: "docs/testing.md",
    verdicts: "docs/verdicts.md",
}
