mod apply;
pub(crate) mod keys;
mod mistake;
mod money;
mod schema;

use std::ffi::OsString;
use std::path::Path;
use std::str::FromStr;
use std::{fmt, fs, io};

use serde::Deserialize;
use tower_ai_core::SettingError;

use crate::{Client, ClientBuilder};

/// A [`Client`]'s settings as TOML, or as part of your own configuration through serde.
///
/// A provider needs only `name`, `model` and `base_url` or `account`. An unknown key is an error.
///
/// ```
/// let config: tower_ai::Config = r#"
///     deadline = "60s"
///     static_answer = "We are busy. Please try again shortly."
///
///     [[provider]]
///     name = "local"
///     base_url = "http://127.0.0.1:8080/v1"
///     model = "smollm2"
///     requests_per_minute = 60
/// "#
/// .parse()?;
/// let client = config.build()?;
/// # Ok::<(), tower_ai::ConfigError>(())
/// ```
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct Config(schema::File);

// Headers, queries and URLs may hold keys.
tower_ai_core::opaque_debug!(Config);

impl Config {
    /// Reads a TOML file. Paths in it are relative to its folder.
    ///
    /// Unless it says otherwise, long budgets are kept in a file of its own name with `.spend` added.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let in_file = |problem| ConfigError {
            file: Some(path.display().to_string()),
            problem,
        };
        let text = fs::read_to_string(path).map_err(|error| in_file(Problem::Read(error)))?;
        let mut config: Self = text
            .parse()
            .map_err(|error: ConfigError| in_file(error.problem))?;
        let beside = OsString::from_iter([path.as_os_str(), ".spend".as_ref()]);
        config.0.spend_beside_config = Some(beside.into());
        let schema::File {
            account,
            provider,
            spend_file,
            ..
        } = &mut config.0;
        let of_accounts = account
            .iter_mut()
            .map(|it| [&mut it.extra_ca, &mut it.api_key_file]);
        let of_providers = provider
            .iter_mut()
            .map(|it| [&mut it.extra_ca, &mut it.api_key_file]);
        let files = of_accounts
            .chain(of_providers)
            .flatten()
            .chain([spend_file]);
        for file in files.flatten() {
            *file = path.with_file_name("").join(&file);
        }
        Ok(config)
    }

    /// Sets the `redis` key, such as from a flag. `redis_prefix` and `redis_when_down` still apply.
    #[cfg(feature = "redis")]
    #[must_use]
    pub fn redis(mut self, url: impl Into<String>) -> Self {
        self.0.redis = Some(url.into());
        self
    }

    /// The names of the tenants that it lists.
    pub fn tenants(&self) -> impl Iterator<Item = &str> {
        self.0.tenant.iter().map(|tenant| &*tenant.name)
    }

    /// The settings as a builder, to add to or override in code.
    pub fn builder(&self) -> Result<ClientBuilder, ConfigError> {
        Ok(apply::client(self.0.clone())?)
    }

    /// Builds the client.
    pub fn build(&self) -> Result<Client, ConfigError> {
        Ok(self.builder()?.build()?)
    }
}

impl FromStr for Config {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let mistake = |error: &toml::de::Error, key| ConfigError {
            file: None,
            problem: Problem::Syntax(mistake::describe(text, error, key)),
        };
        let document = toml::Deserializer::parse(text).map_err(|error| mistake(&error, None))?;
        serde_path_to_error::deserialize(document)
            .map_err(|error| mistake(error.inner(), Some(error.path().to_string())))
    }
}

/// A configuration that cannot be read, or holds a setting that cannot work.
#[derive(Debug)]
pub struct ConfigError {
    file: Option<String>,
    problem: Problem,
}

#[derive(Debug)]
enum Problem {
    Read(io::Error),
    Syntax(String),
    Setting(SettingError),
}

impl From<SettingError> for ConfigError {
    fn from(error: SettingError) -> Self {
        Self {
            file: None,
            problem: Problem::Setting(error),
        }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{file}: ")?;
        }
        match &self.problem {
            Problem::Read(error) => error.fmt(f),
            Problem::Syntax(message) => f.write_str(message),
            Problem::Setting(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for ConfigError {}
