//! The `report` stage, on needs that hold no evidence.

use crate::sandbox::Sandbox;

const PIPELINE: &str = r#"
[stages.notes]
kind = "command"
run = "echo hello > $FLOWTUNE_OUT/notes.txt"

[stages.page]
kind = "report"
needs = ["notes"]
title = "Rain & <hail>"
"#;

#[test]
fn the_page_has_its_title_the_runs_id_and_the_same_bytes_anywhere() {
    let [here, there] = [Sandbox::new(), Sandbox::new()].map(|sandbox| {
        sandbox.write("p.toml", PIPELINE);
        let outcome = sandbox.flowtune(&["run", "p.toml"]).exits(0).says("data/runs/p/page/report.html");
        let page = sandbox.read("data/runs/p/page/report.html");
        let id = page.split_once("flowtune run <code>").unwrap().1.split_once('<').unwrap().0;
        outcome.says(&format!("Run {id}:"));
        page
    });
    assert!(here.contains("<h1>Rain &amp; &lt;hail&gt;</h1>") && here.contains("No verdict"), "{here}");
    assert_eq!(here, there);
}
