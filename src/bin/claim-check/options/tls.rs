//! The gateway's TLS: towards clients from its own options, and towards the brokers from librdkafka's properties.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use kafka_claim_check::internal::rustls::crypto::{CryptoProvider, aws_lc_rs};
use kafka_claim_check::internal::rustls::pki_types::pem::PemObject;
use kafka_claim_check::internal::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use kafka_claim_check::internal::rustls::server::WebPkiClientVerifier;
use kafka_claim_check::internal::rustls::{self, RootCertStore, ServerConfig};
use kafka_claim_check::rdkafka::ClientConfig;

use crate::Usage;

#[derive(Args)]
#[command(next_help_heading = "TLS")]
pub struct TlsArgs {
    /// The certificate chain that the gateway shows to clients, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// Its private key, as PEM without a password
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Take only clients whose certificate one of these CAs has signed
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,

    /// Let every client use the identity of the certificate that the gateway shows to the brokers
    #[arg(long)]
    share_identity: bool,
}

/// PEM text, and where it is from.
struct Pem {
    text: Vec<u8>,
    origin: String,
}

impl TlsArgs {
    pub fn for_clients(&self) -> Result<Option<Arc<ServerConfig>>> {
        let (Some(chain), Some(key)) = (&self.tls_cert, &self.tls_key) else { return Ok(None) };
        let verifier = match &self.tls_client_ca {
            Some(file) => {
                let roots = roots(Pem::read(file)?.certificates()?)?;
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let (chain, key) = (Pem::read(chain)?.certificates()?, Pem::read(key)?.key()?);
        let config = builder.with_client_cert_verifier(verifier).with_single_cert(chain, key);
        Ok(Some(config.context("cannot use --tls-cert with --tls-key")?.into()))
    }

    pub fn for_brokers(&self, properties: &ClientConfig) -> Result<Option<Arc<rustls::ClientConfig>>> {
        let lower = |name| properties.get(name).map(str::to_ascii_lowercase);
        match lower("security.protocol").as_deref() {
            Some("ssl" | "sasl_ssl") => {}
            None | Some("plaintext" | "sasl_plaintext") => return Ok(None),
            Some(_) => bail!(Usage("security.protocol must be plaintext, ssl, sasl_plaintext or sasl_ssl")),
        }
        let unserved = ["ssl.keystore.location", "ssl.key.password", "ssl.crl.location"];
        if let Some(name) = unserved.into_iter().find(|name| properties.get(name).is_some()) {
            bail!(
                "the gateway cannot use {name}: it takes certificates and keys as PEM without a password, and no CRL"
            );
        }
        let is_lax = lower("enable.ssl.certificate.verification").as_deref() == Some("false")
            || lower("ssl.endpoint.identification.algorithm").as_deref() == Some("none");
        ensure!(!is_lax, "the gateway always verifies the brokers' certificates and names: give ssl.ca.location");

        let authorities = match properties.get("ssl.ca.location") {
            Some("probe") => rustls_native_certs::load_native_certs().certs,
            Some(folder) if Path::new(folder).is_dir() => {
                rustls_native_certs::load_certs_from_paths(None, Some(folder.as_ref())).certs
            }
            _ => match Pem::of(properties, "ssl.ca")? {
                Some(pem) => pem.certificates()?,
                None => rustls_native_certs::load_native_certs().certs,
            },
        };
        let builder = rustls::ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = builder.with_root_certificates(roots(authorities)?);
        let config = match (Pem::of(properties, "ssl.certificate")?, Pem::of(properties, "ssl.key")?) {
            (None, None) => builder.with_no_client_auth(),
            (Some(_), Some(_)) if self.tls_client_ca.is_none() && !self.share_identity => bail!(Usage(
                "with a certificate for the brokers, whoever reaches the gateway would have its rights. \
                 Require clients' certificates with --tls-client-ca, or accept that with --share-identity"
            )),
            (Some(chain), Some(key)) => builder.with_client_auth_cert(chain.certificates()?, key.key()?)?,
            _ => bail!(Usage("ssl.certificate.location and ssl.key.location must be given together")),
        };
        Ok(Some(config.into()))
    }
}

impl Pem {
    fn read(file: &Path) -> Result<Self> {
        Ok(Self { text: fs::read(file).with_context(|| format!("cannot read {file:?}"))?, origin: format!("{file:?}") })
    }

    /// librdkafka takes each as the text in `NAME.pem`, or as the file in `NAME.location`.
    fn of(properties: &ClientConfig, name: &str) -> Result<Option<Self>> {
        let origin = format!("{name}.pem");
        match properties.get(&origin) {
            Some(text) => Ok(Some(Self { text: text.into(), origin })),
            None => properties.get(&format!("{name}.location")).map(|file| Self::read(file.as_ref())).transpose(),
        }
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let chain: Option<Vec<_>> = CertificateDer::pem_slice_iter(self.bytes()).map(Result::ok).collect();
        chain.filter(|chain| !chain.is_empty()).with_context(|| format!("{} holds no certificate as PEM", self.origin))
    }

    /// The parser's own error could quote a line of the key.
    fn key(&self) -> Result<PrivateKeyDer<'static>> {
        PrivateKeyDer::from_pem_slice(self.bytes())
            .map_err(|_| anyhow!("{} holds no private key as PEM without a password", self.origin))
    }

    fn bytes(&self) -> &[u8] {
        self.text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.text)
    }
}

fn roots(certificates: Vec<CertificateDer<'static>>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    ensure!(!roots.is_empty(), "there is no CA certificate to trust: give a PEM file of them");
    Ok(roots)
}

fn provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}
