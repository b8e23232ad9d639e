//! The setters that an account and a provider have in common.

/// Methods that pass their arguments on to the `endpoint` field.
macro_rules! endpoint_settings {
    ($($(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),+);)+) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $($argument: $type),+) -> Self {
            self.endpoint = self.endpoint.$name($($argument),+);
            self
        }
    )+};
}

/// The methods that an account shares with a provider that is its own account.
macro_rules! account_settings {
    () => {
        endpoint_settings! {
            /// Reads the key from this environment variable, when the client is built.
            key_from_env(variable: impl Into<String>);
            /// Sets the key.
            key(key: impl Into<String>);
            /// Reads the key from this file, and again as it changes or when the provider refuses it.
            key_from_file(path: impl Into<std::path::PathBuf>);
            /// Gets tokens or signatures from an async source, in place of a key.
            credentials(credentials: $crate::Credentials);
            /// Sends the key in this header, such as Azure's `api-key`.
            key_header(name: impl Into<String>);
            /// Sets a header on every request. Its value is treated as a secret.
            header(name: impl Into<String>, value: impl Into<String>);
            /// Adds to every request's query, such as Azure's `api-version`.
            query(name: impl Into<String>, value: impl Into<String>);
            /// Follows the rules of a well-known host, such as `mistral`, for one behind a relay.
            host_rules(host: impl Into<String>);
        }

        /// Sends at most this many requests in any 60 seconds. Without it, limits are learned from replies.
        pub fn requests_per_minute(mut self, requests: u64) -> Self {
            self.capacity.requests_per_minute = Some(requests);
            self
        }

        /// Spends at most this many tokens in any 60 seconds, reserving an estimate for each request.
        pub fn tokens_per_minute(mut self, tokens: u64) -> Self {
            self.capacity.tokens_per_minute = Some(tokens);
            self
        }

        /// Spends at most this many input tokens in any 60 seconds. On Anthropic's API, tokens read from
        /// its cache do not count.
        pub fn input_tokens_per_minute(mut self, tokens: u64) -> Self {
            self.capacity.input_tokens_per_minute = Some(tokens);
            self
        }

        /// Spends at most this many output tokens in any 60 seconds, going by recent replies.
        pub fn output_tokens_per_minute(mut self, tokens: u64) -> Self {
            self.capacity.output_tokens_per_minute = Some(tokens);
            self
        }

        /// Whether a queue that is steadily losing callers serves the freshest, and refuses the stalest
        /// early. The default is true. Otherwise it is always first in, first out.
        pub fn shed_overload(mut self, sheds: bool) -> Self {
            self.capacity.sheds_overload = Some(sheds);
            self
        }

        /// Finds how many requests the provider can work on at once, as for a model that you host
        /// yourself, and queues the rest here. `max_in_flight` is still the most.
        pub fn adaptive_concurrency(mut self, adapts: bool) -> Self {
            self.capacity.has_adaptive_concurrency = Some(adapts);
            self
        }

        /// Caps the requests in flight, each to the end of its body. The default is 10,000.
        pub fn max_in_flight(mut self, requests: u32) -> Self {
            self.capacity.max_in_flight = Some(requests);
            self
        }

        /// How long a request may wait for a place in flight. By default it waits while the line moves.
        pub fn pool_timeout(mut self, timeout: Duration) -> Self {
            self.capacity.pool_timeout = Some(timeout);
            self
        }

        /// Sets anything else of the limiter's, such as a quota for a second or a day, or a bucket.
        ///
        /// Giving one setting both here and through its own method fails the build.
        pub fn limiter_settings(mut self, settings: tower_ai_ratelimit::Settings) -> Self {
            self.capacity.limiter = Some(settings);
            self
        }

        /// Changes the transport's settings: connect and write timeouts, a proxy, an extra CA.
        pub fn transport(
            mut self,
            tune: impl Fn(TransportBuilder) -> TransportBuilder + Send + Sync + 'static,
        ) -> Self {
            self.capacity.transport.push(std::sync::Arc::new(tune));
            self
        }

        /// Sends requests through your own HTTP service, such as a mock, in place of the transport.
        pub fn http_service<S, B>(mut self, service: S) -> Self
        where
            S: tower::Service<
                    ::http::Request<http_body_util::Full<bytes::Bytes>>,
                    Response = ::http::Response<B>,
                    Error: Into<$crate::BoxError>,
                    Future: Send,
                >,
            S: Clone + Send + Sync + 'static,
            B: http_body::Body<Error: Into<$crate::BoxError>> + Send + 'static,
        {
            self.endpoint = self.endpoint.transport(service);
            self.capacity.has_own_service = true;
            self
        }
    };
}

pub(super) use {account_settings, endpoint_settings};
