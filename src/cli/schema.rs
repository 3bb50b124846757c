//! `flowtune schema`: the pipeline file and the tables, as JSON Schema for editors or as Markdown for people.

use std::io::Write;

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::Value;

use crate::engine::{Need, pipeline_schema};
use crate::stages::KINDS;

const GENERATED: &str = "`make schemas` writes this page from the Rust types.";

#[derive(Args)]
pub struct Schema {
    #[arg(default_value = "pipeline")]
    of: Subject,
    /// Print a reference page instead
    #[arg(long)]
    markdown: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Subject {
    Pipeline,
    Tables,
}

impl Schema {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let schema = match self.of {
            Subject::Pipeline => pipeline_schema(KINDS),
            Subject::Tables => crate::tables::describe(),
        };
        let text = match self.of {
            _ if !self.markdown => format!("{schema:#}"),
            Subject::Pipeline => Page(&schema).stages().join("\n\n"),
            Subject::Tables => Page(&schema).tables().join("\n\n"),
        };
        Ok(writeln!(out, "{text}")?)
    }
}

/// Makes paragraphs from a schema.
struct Page<'a>(&'a Value);

impl<'a> Page<'a> {
    fn stages(&self) -> Vec<String> {
        let mut page = vec![
            "# Every stage and parameter".to_owned(),
            format!("{GENERATED} Every stage also takes `kind`, `needs` and [`resources`](#resources)."),
        ];
        for (kind, case) in KINDS.iter().zip(items(&self.0["properties"]["stages"]["additionalProperties"]["allOf"])) {
            let needs: Vec<_> = kind.needs.iter().map(need).collect();
            let needs = if needs.is_empty() { "nothing".to_owned() } else { needs.join(", ") };
            page.push(format!("## `{}`", kind.name));
            page.push(format!("{} Needs: {needs}. Result: {}.", about(&case["then"]), kind.produces));
            page.extend(self.keys(&case["then"], &["kind", "needs", "resources"]));
            let choices = self.resolve(&case["then"]).get("oneOf").map(|_| self.kind(&case["then"]));
            page.extend(choices.map(|choices| format!("Its other keys are those of one {choices}.")));
        }
        for (name, definition) in members(&self.0["definitions"]).filter(|(_, one)| has_section(one)) {
            page.extend([format!("## {name}"), about(definition)]);
            page.extend(self.keys(definition, &[]));
            for variant in variants(definition) {
                let tag = members(&variant["properties"]).find(|(_, key)| key.get("const").is_some());
                let title = tag.map_or_else(|| self.kind(variant), |(key, tag)| format!("`{key} = {}`", tag["const"]));
                page.push(format!("**{title}**. {}", about(variant)).trim_end().to_owned());
                page.extend(self.keys(variant, &Vec::from_iter(tag.map(|(key, _)| key.as_str()))));
            }
        }
        page.retain(|paragraph| !paragraph.is_empty());
        page
    }

    fn tables(&self) -> Vec<String> {
        let mut page = vec![
            "# Every table and column".to_owned(),
            format!(
                "{GENERATED} A table is `<table>.parquet` in its stage's folder, and `<stage>_<table>` in `query`."
            ),
        ];
        for (name, table) in members(&self.0["$defs"]) {
            let row = |(column, schema)| format!("\n| `{column}` | {} | {} |", self.kind(schema), about(schema));
            let rows: String = members(&table["properties"]).map(row).collect();
            page.extend([
                format!("## `{name}`"),
                about(table),
                format!("| column | type | meaning |\n|---|---|---|{rows}"),
            ]);
        }
        page
    }

    /// A table of the keys of `schema` and of what it refers to, if it has any.
    fn keys(&self, schema: &'a Value, except: &[&str]) -> Option<String> {
        let target = Some(self.resolve(schema)).filter(|target| *target != schema).unwrap_or(&Value::Null);
        let keys = members(&target["properties"]).chain(members(&schema["properties"]));
        let row = |(key, schema): (&String, &'a Value)| {
            let default = schema.get("default").filter(|value| !value.is_null());
            let default = default.and_then(|value| toml::Value::try_from(without_nulls(value)).ok());
            let default = default.map(|value| format!("`{value}`")).unwrap_or_default();
            format!("\n| `{key}` | {} | {default} | {} |", self.kind(schema), about(schema))
        };
        let rows: String = keys.filter(|(key, _)| !except.contains(&key.as_str())).map(row).collect();
        (!rows.is_empty()).then(|| format!("| key | type | default | meaning |\n|---|---|---|---|{rows}"))
    }

    /// The definition that a schema refers to, and its name.
    fn target(&self, schema: &Value) -> Option<(String, &'a Value)> {
        let reference = schema.get("$ref").or(schema.pointer("/allOf/0/$ref"))?.as_str()?;
        let name = reference.rsplit('/').next()?.replace("%20", " ");
        self.0["definitions"].get(&name).map(|definition| (name, definition))
    }

    fn resolve(&self, schema: &'a Value) -> &'a Value {
        self.target(schema).map_or(schema, |(_, definition)| self.resolve(definition))
    }

    /// A type in words.
    fn kind(&self, schema: &Value) -> String {
        if let Some((name, definition)) = self.target(schema) {
            let anchor = name.to_lowercase().replace(' ', "-");
            return if has_section(definition) { format!("[{name}](#{anchor})") } else { self.kind(definition) };
        }
        let values = schema.get("const").into_iter().chain(items(&schema["enum"])).map(|value| format!("`{value}`"));
        let mut choices: Vec<_> = values.chain(variants(schema).map(|variant| self.kind(variant))).collect();
        if choices.is_empty() {
            let types = std::iter::once(&schema["type"]).chain(items(&schema["type"])).filter_map(Value::as_str);
            choices.extend(types.map(|name| match name {
                "array" if schema["items"].is_object() => format!("list of ({})", self.kind(&schema["items"])),
                "object" if schema["additionalProperties"].is_object() => {
                    format!("table of ({})", self.kind(&schema["additionalProperties"]))
                }
                "array" => "list".to_owned(),
                "object" => "table".to_owned(),
                other => other.to_owned(),
            }));
        }
        // TOML has no null: such a key is left out.
        choices.retain(|choice| !choice.is_empty() && (choice != "null" || self.0.get("$defs").is_some()));
        choices.join(" or ")
    }
}

fn need(need: &Need) -> String {
    let count = match (need.required, need.many) {
        (true, false) => "",
        (true, true) => " (one or more)",
        (false, false) => " (optional)",
        (false, true) => " (any number)",
    };
    format!("{}{count}", need.result.unwrap_or("anything"))
}

/// Whether a type has keys or choices that need words of their own.
fn has_section(definition: &Value) -> bool {
    let has_keys = |schema: &Value| schema.get("properties").is_some();
    has_keys(definition) || variants(definition).any(|one| has_keys(one) || one.get("description").is_some())
}

fn about(schema: &Value) -> String {
    let words: Vec<_> = schema["description"].as_str().unwrap_or_default().split_whitespace().collect();
    words.join(" ").replace('|', "\\|")
}

fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(table) => {
            table.iter().filter(|(_, one)| !one.is_null()).map(|(key, one)| (key.clone(), without_nulls(one))).collect()
        }
        Value::Array(list) => list.iter().map(without_nulls).collect(),
        other => other.clone(),
    }
}

fn variants(schema: &Value) -> impl Iterator<Item = &Value> {
    items(&schema["oneOf"]).chain(items(&schema["anyOf"]))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn members(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_object().into_iter().flatten()
}
