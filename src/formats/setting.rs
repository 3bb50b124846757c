//! A setting that is one value for all variables or axes, or a table with a value for each.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};

/// One value for all, or a table with a value for each.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub enum OneOrEach<T, K: Ord = String> {
    One(T),
    Each(BTreeMap<K, T>),
}

// By hand, because the derived form answers every mistake with "did not match any variant".
impl<'de, T: DeserializeOwned, K: DeserializeOwned + Ord> Deserialize<'de> for OneOrEach<T, K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(deserializer)?;
        let flat = value.as_table().is_some_and(|table| !table.values().any(|entry| entry.is_table()));
        match T::deserialize(value.clone()) {
            // `T` is a table itself, and this is one with a misspelt key.
            Err(error) if flat && error.message().starts_with("unknown field") => {
                BTreeMap::deserialize(value).map(Self::Each).or(Err(error))
            }
            Err(_) if value.is_table() => BTreeMap::deserialize(value).map(Self::Each),
            one => one.map(Self::One),
        }
        .map_err(|error| D::Error::custom(error.message()))
    }
}

impl<T, K: Ord> OneOrEach<T, K> {
    pub fn get(&self, key: &K) -> Option<&T> {
        match self {
            Self::One(value) => Some(value),
            Self::Each(values) => values.get(key),
        }
    }
}

/// The keys of a setting that is given as a table.
pub fn keys<T, K: Ord>(setting: &Option<OneOrEach<T, K>>) -> Vec<&K> {
    match setting {
        Some(OneOrEach::Each(values)) => values.keys().collect(),
        _ => Vec::new(),
    }
}

pub fn values<T, K: Ord>(setting: &Option<OneOrEach<T, K>>) -> Vec<&T> {
    match setting {
        Some(OneOrEach::Each(values)) => values.values().collect(),
        Some(OneOrEach::One(value)) => vec![value],
        None => Vec::new(),
    }
}
