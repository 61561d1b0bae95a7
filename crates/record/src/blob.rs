use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Exact bytes: a JSON string where they are UTF-8, and `{"base64": …}` otherwise.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Blob(pub Bytes);

impl Blob {
    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.0)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stored<Text> {
    Text(Text),
    Binary { base64: String },
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match std::str::from_utf8(&self.0) {
            Ok(text) => Stored::Text(text),
            Err(_) => Stored::Binary { base64: BASE64_STANDARD.encode(&self.0) },
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = match Stored::<String>::deserialize(deserializer)? {
            Stored::Text(text) => text.into_bytes(),
            Stored::Binary { base64 } => {
                BASE64_STANDARD.decode(base64).map_err(serde::de::Error::custom)?
            }
        };
        Ok(Self(bytes.into()))
    }
}
