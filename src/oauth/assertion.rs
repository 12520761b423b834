//! Signs the JWT with which a client proves who it is under `private_key_jwt` (RFC 7523).

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, RSA_PKCS1_SHA256, RsaKeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rustls_pki_types::PrivatePkcs8KeyDer;
use rustls_pki_types::pem::PemObject;
use serde_json::json;

use crate::core::protocol::Timestamp;

const LIFETIME_SECONDS: i64 = 300;
const BAD_KEY: &str = "expected a P-256 or RSA key in PEM, which begins with `-----BEGIN PRIVATE KEY-----`";

enum SigningKey {
    Ecdsa(EcdsaKeyPair),
    Rsa(RsaKeyPair),
}

impl SigningKey {
    fn parse(pem: &str) -> Result<Self, String> {
        let key = PrivatePkcs8KeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| BAD_KEY)?;
        let der = key.secret_pkcs8_der();
        let ecdsa = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, der).map(Self::Ecdsa);
        ecdsa.or_else(|_| RsaKeyPair::from_pkcs8(der).map(Self::Rsa)).map_err(|_| BAD_KEY.into())
    }

    fn algorithm(&self) -> &'static str {
        match self {
            Self::Ecdsa(_) => "ES256",
            Self::Rsa(_) => "RS256",
        }
    }

    fn sign(&self, message: &[u8]) -> Option<Vec<u8>> {
        let random = SystemRandom::new();
        match self {
            Self::Ecdsa(key) => Some(key.sign(&random, message).ok()?.as_ref().to_vec()),
            Self::Rsa(key) => {
                let mut signature = vec![0; key.public_modulus_len()];
                key.sign(&RSA_PKCS1_SHA256, &random, message, &mut signature).ok()?;
                Some(signature)
            }
        }
    }
}

/// The error says what kind of key is needed.
pub fn check_private_key(pem: &str) -> Result<(), String> {
    SigningKey::parse(pem).map(drop)
}

pub(super) fn sign_assertion(pem: &str, client_id: &str, issuer: &str) -> Result<String, String> {
    let key = SigningKey::parse(pem)?;
    let now = Timestamp::now().0 / 1000;
    let header = json!({"alg": key.algorithm(), "typ": "JWT"});
    let claims = json!({
        "iss": client_id, "sub": client_id, "aud": issuer,
        "iat": now, "exp": now + LIFETIME_SECONDS, "jti": uuid::Uuid::new_v4(),
    });
    let message = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature = key.sign(message.as_bytes()).ok_or("the client's key could not sign")?;
    Ok(format!("{message}.{}", URL_SAFE_NO_PAD.encode(signature)))
}
