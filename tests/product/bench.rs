//! `flowtune bench`.

use serde_json::Value;

use crate::sandbox::Sandbox;

#[test]
fn each_workload_is_timed_at_the_size_of_its_pytorch_peer() {
    // What benches/train_step.py prints.
    let peers = [("fno", 2_369_064.0), ("unet", 474_504.0), ("vit", 826_112.0), ("egnn", 134_024.0)];
    let outcome = Sandbox::new().flowtune(&["bench", "--steps", "1", "--batch", "1"]).exits(0);
    let lines: Vec<Value> = outcome.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.len(), peers.len());
    for (line, (name, parameters)) in lines.iter().zip(peers) {
        assert_eq!(line["workload"], name);
        assert!((line["parameters"].as_f64().unwrap() / parameters - 1.0).abs() < 0.05, "{line}");
        assert!(line["step_ms"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn sizes_that_cannot_work_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.flowtune(&["bench", "fno", "--shape", "100000x100000"]).exits(2).says("a batch must have from 1 to");
    sandbox.flowtune(&["bench", "unet", "--shape", "4x4x4x4"]).exits(2).says("1 to 3 axes");
    sandbox.flowtune(&["bench", "vit", "--width", "30"]).exits(2).says("a multiple of `heads`");
}
