//! Where the server is.

use std::{fmt, str::FromStr};

use http::{Uri, uri::Authority};

/// A server's URL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    pub is_secure: bool,
    pub authority: Authority,
    /// Its path, if any, which goes in front of every route, as behind an ingress.
    pub prefix: String,
    /// The rest of it, which is a last slash or a query. A query may hold a key, so reports leave it out.
    pub rest: String,
}

impl Endpoint {
    pub fn host_and_port(&self) -> (&str, u16) {
        let usual_port = if self.is_secure { 443 } else { 80 };
        (self.authority.host().trim_matches(['[', ']']), self.authority.port_u16().unwrap_or(usual_port))
    }

    /// Refuses a URL that routes cannot be added to.
    pub fn check_has_no_route(&self) -> Result<(), &'static str> {
        let names_a_model = ["/v2/models/", "/v1/models/"].iter().any(|route| self.prefix.contains(route));
        if names_a_model || self.rest.contains('?') {
            return Err(
                "give the server's URL without a route or a query, and the model's name with --model; \
                        or post to this very URL with --protocol raw",
            );
        }
        Ok(())
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a URL such as http://127.0.0.1:8000";
        let url = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let url: Uri = url.parse().map_err(|_| EXPECTED)?;
        let authority = url.authority().ok_or(EXPECTED)?.clone();
        if authority.as_str().contains('@') {
            return Err("a URL is written into the reports, so pass credentials with --header");
        }
        let has_bad_port = authority.port_u16().is_none() && authority.host() != authority.as_str();
        match url.scheme_str() {
            Some("grpc" | "grpcs") => Err("write http:// or https://, and choose gRPC with --protocol grpc"),
            Some(scheme @ ("http" | "https")) if !has_bad_port && !authority.host().is_empty() => {
                let prefix = url.path().trim_end_matches('/');
                let query = url.query().map_or(String::new(), |query| format!("?{query}"));
                let rest = format!("{}{query}", &url.path()[prefix.len()..]);
                Ok(Self { is_secure: scheme == "https", authority, prefix: prefix.into(), rest })
            }
            _ => Err(EXPECTED),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_secure { "https" } else { "http" };
        write!(f, "{scheme}://{}{}", self.authority, self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_needs_only_a_host() {
        let cases = [
            ("localhost:8000", ("localhost", 8000), ""),
            ("http://[::1]:81/", ("::1", 81), ""),
            ("http://localhost/team/a/", ("localhost", 80), "/team/a"),
            ("https://localhost/run?key=1", ("localhost", 443), "/run"),
        ];
        for (text, address, prefix) in cases {
            let endpoint: Endpoint = text.parse().unwrap();
            assert_eq!((endpoint.host_and_port(), endpoint.prefix.as_str()), (address, prefix));
        }
    }

    #[test]
    fn an_unusable_url_says_what_to_write() {
        let cases = [
            ("grpc://localhost:8001", "--protocol grpc"),
            ("http://me:secret@localhost", "--header"),
            ("localhost:99999", "such as"),
            (":8000", "such as"),
            ("", "such as"),
        ];
        for (text, remedy) in cases {
            assert!(text.parse::<Endpoint>().unwrap_err().contains(remedy), "{text}");
        }
    }
}
