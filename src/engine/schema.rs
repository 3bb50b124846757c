//! The JSON Schema of a pipeline file, for editors, made from the kinds' parameters.

use serde_json::{Value, json};

use super::kind::Entry;
use super::resources::Resources;

pub fn pipeline_schema(kinds: &[Entry]) -> Value {
    let mut generator = schemars::generate::SchemaSettings::draft07().into_generator();
    let resources = generator.subschema_for::<Resources>();
    let seed = |description: &str| json!({"description": description, "type": "integer", "minimum": 0});
    let mut cases = Vec::new();
    for kind in kinds {
        let mut schema = (kind.schema)(&mut generator).to_value();
        schema["properties"]["kind"] = json!({"const": kind.name});
        schema["properties"]["needs"] =
            json!({"description": "The stages whose results it reads.", "type": "array", "items": {"type": "string"}});
        schema["properties"]["resources"] = json!(resources);
        if kind.seeded {
            schema["properties"]["seed"] = seed("Its own seed, in place of the pipeline's.");
        }
        // A file that extends another may give a stage without its kind.
        cases.push(json!({"if": {"properties": {"kind": {"const": kind.name}}, "required": ["kind"]}, "then": schema}));
    }
    let names: Vec<_> = kinds.iter().map(|kind| kind.name).collect();
    let mut schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A flowtune pipeline",
        "type": "object",
        "additionalProperties": false,
        "properties": {
            "extends": {"description": "A pipeline file to inherit from, relative to this one.", "type": "string"},
            "seed": seed("The seed of every stage that has none of its own. The default is 0."),
            "matrix": {
                "description": "Lists of values to sweep: for `seed`, for STAGE.KEY, or for a name that stages use as ${matrix.NAME}.",
                "type": "object",
            },
            "resources": resources,
            "stages": {
                "type": "object",
                "additionalProperties": {"type": "object", "properties": {"kind": {"enum": names}}, "allOf": cases},
            },
        },
        "definitions": generator.take_definitions(true),
    });
    schema.sort_all_objects();
    schema
}
