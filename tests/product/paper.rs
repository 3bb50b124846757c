//! The pipelines of PRISM's published tasks, on stand-in files of the published shapes.

use flowtune::tables::{StatsRow, VerdictRow};

use crate::chain::{figure, table, wave};
use crate::published::{array, create, sevir_events};
use crate::sandbox::Sandbox;
use crate::simulated::{settings, shipped};

const BRIEF: &str = "base.model.width=8 base.model.layers=1 base.model.frame_width=2 scorer.steps=20
    candidates.pairs=4 published_candidates.pairs=1 published_scorer.steps=1";

/// Trains the base on whole frames of `shape`. Then every stage runs on a corner of them, which is far quicker.
fn run_briefly(sandbox: &Sandbox, name: &str, data: &str, shape: [usize; 2], corner: &str, metric: &str) {
    let file = shipped(name);
    let steps = ["base", "tuned", "published", "control"].map(|stage| format!("{stage}.steps=2 {stage}.batch=1"));
    let run = |until: &str, more: &str| {
        let text = format!("{data} {BRIEF} {} {more}", steps.join(" "));
        let arguments = [&["--until", until][..], &settings(&text)].concat();
        let plan = sandbox.flowtune(&[&["plan", &file][..], &arguments].concat()).exits(0);
        assert!(!plan.stdout.contains("download"), "nothing may be fetched");
        sandbox.run(&file, &arguments);
    };
    run("base", "");
    assert_eq!(table::<StatsRow>(sandbox, &format!("{name}/data"))[0].shape, shape);

    run("report", corner);
    let (metrics, verdicts) =
        (table(sandbox, &format!("{name}/evaluate")), table(sandbox, &format!("{name}/evaluate")));
    assert!(figure(&metrics, "fixed", metric).is_finite());
    let judged = |row: VerdictRow| [Some(row.model), row.control, row.metric].map(Option::unwrap);
    assert_eq!(
        Vec::from_iter(verdicts.into_iter().map(judged)),
        ["tuned", "published"].map(|model| [model, "control", metric])
    );
}

#[test]
fn convection_goes_from_one_frame_to_ninety_nine() {
    let sandbox = Sandbox::new();
    sandbox.write("rbc_data.pt", include_bytes!("../fixtures/formats/rbc_data.pt"));
    let data = format!("data.needs=[] data.path={} data.crop.time=[0,300]", sandbox.path("rbc_data.pt").display());
    run_briefly(&sandbox, "paper-rbc", &data, [64, 448], "data.crop.y=[0,48] data.crop.x=[0,48]", "spectrum_mape");
}

#[test]
fn storms_go_from_thirteen_frames_to_twelve() {
    let sandbox = Sandbox::new();
    let dates: [&[&str]; 2] = [&["2018-03-02 10:00:00"], &["2019-01-01 00:00:00", "2019-06-13 18:30:00"]];
    sandbox.write("CATALOG.csv", sevir_events(&sandbox, dates, [384, 384]));
    let data = format!("data.path={}", sandbox.path("CATALOG.csv").display());
    run_briefly(&sandbox, "paper-sevir", &data, [192, 192], "data.crop={y=[0,32],x=[0,48]}", "csi");
}

#[test]
fn fires_go_from_ten_frames_to_ten() {
    for columns in [480, 64] {
        let sandbox = Sandbox::new();
        let value = |at: &[usize]| wave((at[0] + at[2], at[1], at[3], at[4]));
        array(&create(&sandbox, "fire.h5"), "fire", &[7, 20, 2, 32, columns], value);
        let data = format!("data.path={}", sandbox.path("fire.h5").display());
        run_briefly(&sandbox, "paper-prometheus", &data, [32, columns], "data.crop={y=[0,16],x=[0,24]}", "ssim");
    }
}
