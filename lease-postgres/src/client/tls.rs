//! The `ssl` parameters, and the files that they name.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use lease_core::tls::{self, Identity, Rules, Trust};
use lease_core::{Error, Result};
use parking_lot::Mutex;
use rustls::pki_types::CertificateRevocationListDer;
use rustls::pki_types::pem::PemObject;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, SupportedProtocolVersion};
use tokio_postgres::config::SslNegotiation;
use tokio_postgres_rustls::MakeRustlsConnect;
use webpki::{CertRevocationList, OwnedCertRevocationList};

use super::parameters::{Parameters, bad_value, in_home};

/// The values of `sslmode`, from the weakest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// Where the trusted certificates are.
enum Roots {
    System,
    File(PathBuf),
    /// In `~/.postgresql/root.crt` if that exists, or else the system's.
    Default,
}

pub(super) struct Tls {
    pub(super) mode: Mode,
    pub(super) negotiation: SslNegotiation,
    versions: Vec<&'static SupportedProtocolVersion>,
    sends_server_name: bool,
    roots: Roots,
    revocation_file: Option<PathBuf>,
    revocation_folder: Option<PathBuf>,
    certificate_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    last_good: Mutex<Option<MakeRustlsConnect>>,
}

impl Tls {
    pub(super) fn new(parameters: &Parameters) -> Result<Self> {
        let roots = match parameters.get("sslrootcert") {
            Some("system") => Roots::System,
            Some(file) => Roots::File(file.into()),
            None => Roots::Default,
        };
        let mode = mode(parameters, &roots)?;
        let styles = [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
        let negotiation = parameters.choice("sslnegotiation", &styles)?.unwrap_or_default();
        if negotiation == SslNegotiation::Direct && mode < Mode::Require {
            return Err(bad_value("sslnegotiation", "can be direct only if `sslmode` demands TLS"));
        }
        let uses = [("allow", true), ("disable", false)];
        let sends_certificate = parameters.choice("sslcertmode", &uses)?.unwrap_or(true);
        let file = |keyword, default| {
            parameters.get(keyword).map(PathBuf::from).or_else(|| in_home(default))
        };
        Ok(Self {
            mode,
            negotiation,
            versions: versions(parameters)?,
            sends_server_name: parameters.number::<u8>("sslsni")? != Some(0),
            roots,
            revocation_file: file("sslcrl", ".postgresql/root.crl"),
            revocation_folder: parameters.get("sslcrldir").map(PathBuf::from),
            certificate_file: file("sslcert", ".postgresql/postgresql.crt")
                .filter(|_| sends_certificate),
            key_file: file("sslkey", ".postgresql/postgresql.key"),
            last_good: Mutex::default(),
        })
    }

    /// Reads the files, so that each new connection has the latest certificates. It blocks.
    ///
    /// If that fails, the last good ones serve: a pipe can be read only once, and a file may be
    /// half written.
    pub(super) fn connector(&self) -> Result<MakeRustlsConnect> {
        let mut last_good = self.last_good.lock();
        match self.read_config() {
            Ok(config) => Ok(last_good.insert(MakeRustlsConnect::new(config)).clone()),
            Err(error) => last_good.clone().ok_or(error),
        }
    }

    fn read_config(&self) -> Result<ClientConfig> {
        let mut config =
            tls::client_config(self.read_trust()?, self.read_identity()?, &self.versions)?;
        config.enable_sni = self.sends_server_name;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(config)
    }

    fn read_trust(&self) -> Result<Trust> {
        const SETTING: &str = "`sslrootcert`";
        // These modes would also go on in the clear, so to refuse a certificate would gain nothing.
        if self.mode < Mode::Require {
            return Ok(Trust::new(SETTING, Vec::new()).with_rules(Rules::AnyCertificate));
        }
        let file = match &self.roots {
            Roots::System => None,
            Roots::File(file) => Some(file.clone()),
            Roots::Default => in_home(".postgresql/root.crt").filter(|file| file.exists()),
        };
        let roots = match &file {
            Some(file) => read_pem("sslrootcert", file)?,
            None => tls::system_roots(),
        };
        let rules = match (file, self.mode) {
            // Anyone can get a certificate from the system's authorities, for a name of their own.
            (None, _) => Rules::Standard,
            (Some(_), Mode::VerifyFull) => Rules::CommonName,
            (Some(_), _) => Rules::AnyName,
        };
        Ok(Trust::new(SETTING, roots).with_rules(rules).with_revocations(self.read_revocations()?))
    }

    fn read_revocations(&self) -> Result<Vec<CertRevocationList<'static>>> {
        let mut files = Vec::from_iter(self.revocation_file.clone().filter(|file| file.exists()));
        if let Some(folder) = &self.revocation_folder {
            let unlisted = |error| bad_file("sslcrldir", folder, error);
            for entry in folder.read_dir().map_err(unlisted)? {
                // `openssl rehash` names the lists HASH.r0, HASH.r1 and so on.
                let file = entry.map_err(unlisted)?.path();
                let number = file.extension().and_then(|it| it.to_str()?.strip_prefix('r'));
                if number.is_some_and(|number| number.parse::<u32>().is_ok()) {
                    files.push(file);
                }
            }
        }
        let mut lists = Vec::new();
        for file in &files {
            for der in read_pem::<CertificateRevocationListDer>("sslcrl", file)? {
                let list = OwnedCertRevocationList::from_der(&der);
                lists.push(list.map_err(|error| bad_file("sslcrl", file, error))?.into());
            }
        }
        Ok(lists)
    }

    /// Reads the client's certificate and key. As with psql, a missing certificate is no error.
    fn read_identity(&self) -> Result<Option<Identity>> {
        let Some(file) = self.certificate_file.as_ref().filter(|file| file.exists()) else {
            return Ok(None);
        };
        let key_file = self.key_file.as_ref().ok_or_else(|| bad_value("sslkey", "must be set"))?;
        let chain = read("sslcert", file)?;
        let key = read("sslkey", key_file)?;
        let chain_setting = format!("PostgreSQL's `sslcert` ({file:?})");
        let key_setting = format!("PostgreSQL's `sslkey` ({key_file:?})");
        Identity::new(&chain_setting, &chain, &key_setting, &key).map(Some)
    }
}

fn mode(parameters: &Parameters, roots: &Roots) -> Result<Mode> {
    let modes = [
        ("disable", Mode::Disable),
        ("allow", Mode::Allow),
        ("prefer", Mode::Prefer),
        ("require", Mode::Require),
        ("verify-ca", Mode::VerifyCa),
        ("verify-full", Mode::VerifyFull),
    ];
    match (parameters.choice("sslmode", &modes)?, roots) {
        (Some(mode), Roots::System) if mode < Mode::Require => {
            Err(bad_value("sslmode", "must demand TLS if `sslrootcert` is system"))
        }
        (Some(mode), _) => Ok(mode),
        (None, Roots::System) => Ok(Mode::VerifyFull),
        (None, _) => Ok(Mode::Prefer),
    }
}

fn versions(parameters: &Parameters) -> Result<Vec<&'static SupportedProtocolVersion>> {
    let minors = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let lowest = parameters.choice("ssl_min_protocol_version", &minors)?.unwrap_or(2);
    let highest = parameters.choice("ssl_max_protocol_version", &minors[2..])?.unwrap_or(3);
    match (lowest, highest) {
        (3, 2) => Err(bad_value("ssl_min_protocol_version", "is above the maximum")),
        (3, _) => Ok(vec![&TLS13]),
        (_, 2) => Ok(vec![&TLS12]),
        _ => Ok(vec![&TLS13, &TLS12]),
    }
}

/// Reads all the items of one kind in a file, which must have at least one.
fn read_pem<T: PemObject>(keyword: &str, file: &Path) -> Result<Vec<T>> {
    let bytes = read(keyword, file)?;
    // The parser's own error can quote a line, which may be part of a key.
    let items = T::pem_slice_iter(&bytes).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    if items.is_empty() {
        return Err(bad_file(keyword, file, "it is not PEM of that kind"));
    }
    Ok(items)
}

fn read(keyword: &str, file: &Path) -> Result<Vec<u8>> {
    std::fs::read(file).map_err(|error| bad_file(keyword, file, error))
}

fn bad_file(keyword: &str, file: &Path, problem: impl Display) -> Error {
    bad_value(keyword, &format!("is {file:?}: {problem}"))
}
