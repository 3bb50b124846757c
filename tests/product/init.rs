//! What an installed flowtune needs in place of a checkout.

use crate::docs::stand_ins;
use crate::sandbox::Sandbox;

#[test]
fn every_built_in_pipeline_plans_in_an_empty_folder() {
    let listing = Sandbox::new().flowtune(&["init"]).exits(0).stdout;
    let shipped = glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/pipelines/*.toml")).unwrap().count();
    assert_eq!(listing.lines().count(), shipped);
    for line in listing.lines() {
        let (sandbox, (name, summary)) = (Sandbox::new(), line.split_once(' ').unwrap());
        let file = format!("{name}.toml");
        assert!(summary.ends_with('.'), "{line}");
        sandbox.flowtune(&["init", name]).exits(0).says(&format!("flowtune run {file}"));
        let text = sandbox.read(&file);
        assert!(text.starts_with("#:schema ./flowtune.schema.json\n# ") && !text.contains("\"../"), "{text}");
        assert!(!text.contains("make pipeline"), "{name} speaks of a checkout");
        assert_eq!(sandbox.read("flowtune.schema.json"), sandbox.flowtune(&["schema"]).stdout);
        stand_ins(&sandbox.path(&file));
        sandbox.flowtune(&["plan", &file]).exits(0).says("windows");
    }
}

#[test]
fn init_overwrites_nothing_that_was_edited() {
    let sandbox = Sandbox::new();
    sandbox.flowtune(&["init", "RBC.toml"]).exits(0);
    sandbox.flowtune(&["init", "rbc"]).exits(0);
    sandbox.write("rbc.toml", "mine");
    for name in ["rbc", "prism-study"] {
        sandbox.flowtune(&["init", name]).exits(2).says("rbc.toml is there already");
    }
    assert!(sandbox.read("rbc.toml") == "mine" && !sandbox.path("prism-study.toml").exists());
    sandbox.flowtune(&["init", "radr"]).exits(2).says("did you mean `radar`");
    sandbox.flowtune(&["init", "parts/flow"]).exits(2);
}

#[test]
fn bash_completes_commands_and_options() {
    let sandbox = Sandbox::new();
    let script = sandbox.flowtune(&["completions", "bash"]).exits(0).stdout;
    for (words, expected) in [("flowtune pre", "predict\n"), ("flowtune run --unt", "--until\n")] {
        let ask = format!(
            "COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _flowtune flowtune ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        sandbox.write("ask.sh", format!("{script}\n{ask}"));
        let output = std::process::Command::new("bash").arg(sandbox.path("ask.sh")).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    }
}
