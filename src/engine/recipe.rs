//! All that a result depends on. Its digest is the stage's key and the difference between two is the reason for a
//! rerun, so the key and the reason cannot disagree.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::digest::Digest;
use super::disk::FORMAT;

/// The reason for a rerun that `keep` can waive.
pub const NEW_CODE: &str = "flowtune's code for it changed";

/// A field added later must be left out when it is empty, or every stored key would change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    pub kind: String,
    pub parameters: Value,
    /// Each need's name, and the digest of its result.
    pub needs: Vec<(String, Digest)>,
    /// Each file's relative name, and the digest of its content.
    pub files: Vec<(String, Digest)>,
    pub code: Option<String>,
    pub seed: Option<u64>,
    pub device: Option<String>,
    pub run: Option<String>,
}

impl Recipe {
    pub fn key(&self) -> Digest {
        Digest::of(&(FORMAT, self))
    }

    /// What differs from an earlier recipe, in words. It is empty only if the keys are equal.
    pub fn changes_since(&self, old: &Recipe) -> Vec<String> {
        // Without `..`, a new field does not compile until it is explained here.
        let Recipe { kind, parameters, needs, files, code, seed, device, run } = self;
        if *kind != old.kind {
            return vec![format!("kind {} → {kind}", old.kind)];
        }
        let mut changes = Vec::new();
        compare("", &old.parameters, parameters, &mut changes);
        compare("seed", &old.seed.into(), &(*seed).into(), &mut changes);
        compare("device", &old.device.clone().into(), &device.clone().into(), &mut changes);
        compare_lists("file", &old.files, files, &mut changes);
        compare_lists("need", &old.needs, needs, &mut changes);
        if *code != old.code {
            changes.push(NEW_CODE.into());
        }
        if *run != old.run && changes.is_empty() {
            changes.push("it shows the run's id, which changed".into());
        }
        changes
    }

    /// The same, without what merely follows from a change in another stage.
    pub fn own_changes_since(&self, old: &Recipe) -> Vec<String> {
        let own = |recipe: &Recipe| {
            let needs = recipe.needs.iter().map(|(name, _)| (name.clone(), Digest::of(&()))).collect();
            Recipe { needs, run: None, ..recipe.clone() }
        };
        own(self).changes_since(&own(old))
    }
}

fn compare(path: &str, old: &Value, new: &Value, changes: &mut Vec<String>) {
    let (before, old_text, new_text) = (changes.len(), old.to_string(), new.to_string());
    if old_text == new_text {
        return;
    }
    if old.get("name") != new.get("name") && !path.is_empty() {
        let name = |value: &Value| spell(value.get("name").unwrap_or(value));
        if name(old) != name(new) {
            return changes.push(format!("{path} {} → {}", name(old), name(new)));
        }
    } else if let (Value::Object(old), Value::Object(new)) = (old, new) {
        for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
            compare(&path, old.get(key).unwrap_or(&Value::Null), new.get(key).unwrap_or(&Value::Null), changes);
        }
    }
    if changes.len() == before {
        let (old, new) = clip(&spell(old), &spell(new));
        changes.push(format!("{path} {old} → {new}"));
    }
}

fn spell(value: &Value) -> String {
    match value {
        Value::Null => "unset".into(),
        Value::String(text) => text.replace('\n', "\\n"),
        Value::Array(items) => format!("[{}]", items.iter().map(spell).collect::<Vec<_>>().join(", ")),
        other => other.to_string(),
    }
}

/// Cuts two long texts down to where they start to differ.
fn clip(old: &str, new: &str) -> (String, String) {
    const SHOWN: usize = 60;
    let shared = old.chars().zip(new.chars()).take_while(|(a, b)| a == b).count();
    let skipped = if shared + 10 > SHOWN { shared - 20 } else { 0 };
    let cut = |text: &str| {
        let dots = |cut: bool| if cut { "…" } else { "" };
        let shown: String = text.chars().skip(skipped).take(SHOWN).collect();
        format!("{}{shown}{}", dots(skipped > 0), dots(text.chars().count() > skipped + SHOWN))
    };
    (cut(old), cut(new))
}

fn compare_lists(noun: &str, old: &[(String, Digest)], new: &[(String, Digest)], changes: &mut Vec<String>) {
    let index = |list: &'_ [(String, Digest)]| list.iter().cloned().collect::<HashMap<_, _>>();
    let (before, was, is) = (changes.len(), index(old), index(new));
    let changed: Vec<_> = new.iter().filter(|(name, digest)| was.get(name).is_some_and(|was| was != digest)).collect();
    let added: Vec<_> = new.iter().filter(|(name, _)| !was.contains_key(name)).collect();
    let removed: Vec<_> = old.iter().filter(|(name, _)| !is.contains_key(name)).collect();
    for (entries, verb) in [(changed, "changed"), (added, "added"), (removed, "removed")] {
        match entries.len() {
            ..=3 => changes.extend(entries.iter().map(|(name, _)| format!("{noun} {name} {verb}"))),
            count => changes.push(format!("{noun} {} and {} more {verb}", entries[0].0, count - 1)),
        }
    }
    if changes.len() == before && old != new {
        changes.push(format!("its {noun}s are in another order"));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn recipe(parameters: Value) -> Recipe {
        Recipe {
            kind: "rank".into(),
            parameters,
            needs: vec![],
            files: vec![],
            code: None,
            seed: None,
            device: None,
            run: None,
        }
    }

    #[test]
    fn a_change_is_named_by_its_path() {
        let old = recipe(json!({"metric": {"name": "csi", "thresholds": [0.2]}, "model": {"name": "fno", "width": 8}}));
        let new = recipe(json!({"metric": {"name": "ssim"}, "model": {"name": "fno", "width": 16}}));
        assert_eq!(new.changes_since(&old), ["metric csi → ssim", "model.width 8 → 16"]);
    }

    fn any_recipe() -> impl Strategy<Value = Recipe> {
        let values = [json!({}), json!({"a": null}), json!({"a": 1}), json!({"a": "1"}), json!({"a": {"name": "1"}})];
        let list = || prop::collection::vec(("[ab]", (0..2).prop_map(|content| Digest::of(&content))), 0..3);
        let word = || prop::option::weighted(0.1, "[xy]");
        (prop::sample::select(values.to_vec()), list(), word(), word())
            .prop_map(|(parameters, files, code, run)| Recipe { files, code, run, ..recipe(parameters) })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: prop::test_runner::RngSeed::Fixed(0), ..Default::default() })]
        #[test]
        fn there_is_a_reason_exactly_when_the_key_changes(old in any_recipe(), new in any_recipe()) {
            prop_assert_eq!(new.changes_since(&old).is_empty(), new.key() == old.key());
        }
    }
}
