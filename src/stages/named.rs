//! A choice that a pipeline file gives by name alone, `"mse"`, or with options, `{ name = "csi", thresholds = [1] }`.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Serialize)]
#[serde(transparent)]
pub struct Named<T>(pub T);

impl<'de, T: DeserializeOwned> Deserialize<'de> for Named<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let table = match toml::Value::deserialize(deserializer)? {
            toml::Value::Table(table) => table,
            name @ toml::Value::String(_) => toml::Table::from_iter([("name".to_owned(), name)]),
            other => return Err(D::Error::custom(format!("expected a name, or a table with a `name`, not {other}"))),
        };
        table.try_into().map(Self).map_err(|error| D::Error::custom(error.message()))
    }
}

impl<T: JsonSchema> JsonSchema for Named<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("Named{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "string" }, generator.subschema_for::<T>()] })
    }
}
