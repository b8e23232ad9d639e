//! Which proxy, if any, a request goes through.

use http::header::PROXY_AUTHORIZATION;
use http::uri::Scheme;
use http::{Request, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tower_ai_core::SettingError;

pub(super) struct Proxies(Option<Matcher>);

/// A value, and the name of the setting or variable that it came from.
type Named = (String, String);

impl Proxies {
    /// The variables are read here because `Matcher::from_env` goes direct, without a word, when it
    /// cannot parse one, and does not take `*` to cover IP addresses.
    pub(super) fn new(
        proxy: Option<String>,
        no_proxy: Option<String>,
    ) -> Result<Self, SettingError> {
        let no_proxy = no_proxy.or_else(|| Some(variable("NO_PROXY")?.1));
        let no_proxy = no_proxy.unwrap_or_default();
        if no_proxy.split(',').any(|host| host.trim() == "*") {
            return Ok(Self(None));
        }
        let url = |name| {
            let given = proxy.clone().map(|url| ("proxy".to_owned(), url));
            let found = given
                .or_else(|| variable(name))
                .or_else(|| variable("ALL_PROXY"));
            found.map(checked).transpose()
        };
        let (http, https) = (url("HTTP_PROXY")?, url("HTTPS_PROXY")?);
        Ok(Self((http.is_some() || https.is_some()).then(|| {
            Matcher::builder()
                .http(http.unwrap_or_default())
                .https(https.unwrap_or_default())
                .no(no_proxy)
                .build_lossy()
        })))
    }

    pub(super) fn find(&self, url: &Uri) -> Option<Intercept> {
        self.0.as_ref()?.intercept(url)
    }

    /// Plain HTTP carries the proxy's credentials in each request. HTTPS must not, since only the
    /// origin would see them.
    pub(super) fn authorize<B>(&self, request: &mut Request<B>) {
        if request.uri().scheme() == Some(&Scheme::HTTP)
            && let Some(proxy) = self.find(request.uri())
            && let Some(credentials) = proxy.basic_auth()
        {
            let headers = request.headers_mut();
            headers.insert(PROXY_AUTHORIZATION, credentials.clone());
        }
    }
}

fn variable(name: &str) -> Option<Named> {
    // Under CGI, a caller's `Proxy` header arrives as `HTTP_PROXY`.
    if name == "HTTP_PROXY" && std::env::var_os("REQUEST_METHOD").is_some() {
        return None;
    }
    [name.to_owned(), name.to_lowercase()]
        .into_iter()
        .find_map(|name| {
            let value = std::env::var(&name).ok()?;
            (!value.trim().is_empty()).then_some((name, value))
        })
}

/// SOCKS passes here and is refused on connecting, so that hosts in `NO_PROXY` still work.
fn checked((name, url): Named) -> Result<String, SettingError> {
    let url = url.trim();
    let understood = !url.is_empty() && Matcher::builder().all(url).build_strict().is_ok();
    // An unescaped `/`, `?` or `#` in a password would turn the user's name into the host.
    let address = url.split_once("://").map_or(url, |(_, rest)| rest);
    let whole = !address.trim_end_matches('/').contains(['/', '?', '#']);
    SettingError::check(
        understood && whole,
        &name,
        "must look like http://host:port or http://user:password@host:port, percent-encoded",
    )?;
    Ok(url.to_owned())
}
