//! The config file, read at the start and again on SIGHUP.

use std::path::PathBuf;

use tower_ai::{Client, ClientBuilder, Config};

use crate::caller::Tokens;

pub(crate) struct Settings {
    pub(crate) file: PathBuf,
    pub(crate) redis: Option<String>,
    pub(crate) tokens: Tokens,
}

impl Settings {
    pub(crate) fn read(&self) -> anyhow::Result<ClientBuilder> {
        let config = self
            .redis
            .iter()
            .fold(Config::load(&self.file)?, Config::redis);
        self.tokens.check_spelling(&config)?;
        Ok(config.builder()?.on_record(crate::log::record))
    }

    #[cfg(unix)]
    pub(crate) fn reload_on_signal(self, client: Client) -> std::io::Result<()> {
        use tokio::signal::unix::{SignalKind, signal};

        let mut hangups = signal(SignalKind::hangup())?;
        tokio::spawn(async move {
            while hangups.recv().await.is_some() {
                match self.read().and_then(|it| Ok(client.reload(it)?)) {
                    Ok(()) => tracing::info!("reloaded the config"),
                    Err(error) => tracing::error!("kept the old config: {error:#}"),
                }
            }
        });
        Ok(())
    }

    #[cfg(windows)]
    pub(crate) fn reload_on_signal(self, _: Client) -> std::io::Result<()> {
        Ok(())
    }
}
