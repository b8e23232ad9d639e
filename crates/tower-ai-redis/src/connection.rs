//! From a URL to a connection, to one server or to a cluster.

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ErrorKind, FromRedisValue, IntoConnectionInfo, RedisError,
    RedisResult, ScriptInvocation,
};
use tower_ai_core::SettingError;

pub(crate) fn client(url: &str) -> Result<Client, SettingError> {
    let url = url.trim();
    let is_tls =
        redis::parse_redis_url(url).is_some_and(|url| matches!(url.scheme(), "rediss" | "valkeys"));
    SettingError::check(
        !is_tls || cfg!(feature = "tls"),
        "url",
        "asks for TLS, which needs the `tls` feature of tower-ai-redis",
    )?;
    #[cfg(feature = "tls")]
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but needs only a C compiler"
    )]
    if is_tls {
        // `redis` takes the process's default provider, and panics if two are linked and none is
        // chosen. An error means that one has been.
        let _ = rustls::crypto::ring::default_provider().install_default();
    }
    let no_delay = TcpSettings::default().set_nodelay(true);
    url.into_connection_info()
        .and_then(|info| Client::open(info.set_tcp_settings(no_delay)))
        // The parser's own message may quote the URL, and so the password.
        .map_err(|_| {
            SettingError::new(
                "url",
                "must look like redis://[user:password@]host[:port][/db]",
            )
        })
}

/// It has no timeouts of its own: callers set them.
#[derive(Clone)]
pub(crate) enum Connection {
    Server(MultiplexedConnection),
    #[cfg(feature = "cluster")]
    Cluster(redis::cluster_async::ClusterConnection),
}

impl Connection {
    pub(crate) async fn open(client: &Client) -> RedisResult<Self> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let server = client
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        #[cfg(feature = "cluster")]
        if is_cluster(server.clone()).await {
            let node = client.get_connection_info().clone();
            let cluster = redis::cluster::ClusterClient::builder([node])
                .tcp_settings(TcpSettings::default().set_nodelay(true))
                .build()?;
            return cluster.get_async_connection().await.map(Self::Cluster);
        }
        Ok(Self::Server(server))
    }

    pub(crate) async fn run<T: FromRedisValue>(
        &mut self,
        script: &ScriptInvocation<'_>,
    ) -> RedisResult<T> {
        match self {
            Self::Server(server) => script.invoke_async(server).await,
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster) => script.invoke_async(cluster).await,
        }
    }
}

/// A server outside a cluster answers this command with an error.
#[cfg(feature = "cluster")]
async fn is_cluster(mut server: MultiplexedConnection) -> bool {
    let mut slots = redis::cmd("CLUSTER");
    slots.arg("SLOTS").exec_async(&mut server).await.is_ok()
}

/// What may be logged of an error. A server's own words are left out, since they can quote the
/// command that it refused, password and all.
pub(crate) fn describe(error: &RedisError) -> String {
    match error.code() {
        _ if error.kind() == ErrorKind::AuthenticationFailed => error.category().into(),
        Some("MOVED") => "the server is in a cluster, which needs the `cluster` feature".into(),
        Some(code) => format!("the server answered {code}"),
        None if error.is_io_error() && error.detail().is_none() => error.to_string(),
        None => error.category().into(),
    }
}
