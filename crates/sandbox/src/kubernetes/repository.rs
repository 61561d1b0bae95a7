//! The name of the repository that images go through.

use std::fmt;
use std::str::FromStr;

use reqwest::Url;

/// One repository holds every image, so a manifest can name any of their layers.
#[derive(Clone, Debug)]
pub struct Repository {
    pub(super) host: String,
    pub(super) path: String,
}

impl FromStr for Repository {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = |name: &str, marks: &str| {
            name.starts_with(char::is_alphanumeric)
                && name
                    .chars()
                    .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || marks.contains(c))
        };
        let parts = text.split_once('/').filter(|(host, path)| {
            (host.contains(['.', ':']) || *host == "localhost")
                && is_name(host, ".-:")
                && Url::parse(&format!("https://{host}")).is_ok()
                && path.split('/').all(|name| is_name(name, "._-"))
        });
        let (host, path) = parts.ok_or(
            "give a host and a repository in lower case, with no scheme or tag, such as registry.example.com/team/ceteris",
        )?;
        Ok(Self { host: host.into(), path: path.into() })
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}", self.host, self.path)
    }
}

impl Repository {
    pub(super) fn hidden_in(&self, text: &str) -> String {
        text.replace(&self.to_string(), "<registry>").replace(&self.host, "<registry>")
    }

    /// The host that serves the API, and the name under which `docker login` keeps its password.
    pub(super) fn hosts(&self) -> (&str, &str) {
        match self.host.as_str() {
            "docker.io" => ("registry-1.docker.io", "https://index.docker.io/v1/"),
            host => (host, host),
        }
    }
}
