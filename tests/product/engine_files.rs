//! Pipeline files: what is refused and how, `extends`, `--set`, paths, and the limits.

use crate::sandbox::{Sandbox, command};

const ONE: &str = "[stages.a]\nkind = 'command'\nrun = 'touch ran'\n";
const FLOW: &str = "[stages.flow]\nkind = 'simulate'\nequation = 'rayleigh_benard'\n";

#[test]
fn each_mistake_exits_2_with_its_line_before_anything_runs() {
    let b = "[stages.b]\nkind = 'command'\nrun = ':'\n";
    let cases = [
        (format!("{b}needs = ['aa']"), 7, "did you mean `a`?"),
        (format!("{b}needs = 'a'"), 7, "must be a list"),
        (format!("{b}needs = ['a', 'a']"), 7, "twice"),
        (format!("{b}need = ['a']"), 7, "did you mean `needs`?"),
        (format!("{b}needs = ['b']"), 7, "cycle: b → b"),
        (format!("{b}needs = ['c']\n{}needs = ['a', 'b']", b.replace(".b", ".c")), 11, "cycle: c → b → c"),
        (format!("{b}files = [\n'p.toml',\n'absent/*.h5']"), 9, "no file matches `absent/*.h5`"),
        (format!("{b}files = ['[']"), 7, "bad glob"),
        (format!("{b}files = 3"), 7, "expected a list"),
        (format!("{b}resources = {{ memroy = '1G' }}"), 7, "did you mean `memory`?"),
        (format!("{b}resources.time = 'soon'"), 7, "not a duration"),
        (format!("{b}run = 'twice'"), 7, "duplicate key"),
        (format!("{FLOW}needs = ['a']"), 7, "cannot use `a`, whose result has the type files"),
        (format!("{FLOW}rayliegh = 1e5"), 7, "did you mean `rayleigh`?"),
        (format!("{FLOW}runs = 0"), 7, "in stage `flow`"),
        (format!("{FLOW}runs = 2\nframes = 'many'"), 8, "expected a whole number"),
        (FLOW.replace("benard", "bernard"), 6, "did you mean `rayleigh_benard`?"),
        ("[stages.b]\nkind = 'Comand'".into(), 5, "did you mean `command`?"),
        ("[stages.b]\nkynd = 'command'".into(), 5, "did you mean `kind`?"),
        ("[stages.b]\nkind = 'command'".into(), 4, "missing key `run`"),
        ("[stage.b]\nkind = 'command'".into(), 4, "did you mean `stages`?"),
        ("[stages.'../b']\nkind = 'command'".into(), 4, "cannot be a stage's name"),
        ("[matrix]\nwidth = [1, 2]".into(), 5, "no stage uses the axis `width`"),
        ("[matrix]\na.rnu = ['x', 'y']".into(), 5, "did you mean `run`?"),
        ("[matrix]\n'aa.run' = ['x', 'y']".into(), 5, "did you mean `a`?"),
        ("[matrix]\n'a.run' = ['x', 'x']".into(), 5, "a value twice"),
        (format!("{b}files = ['${{matrix.sise}}']\n[matrix]\nsize = [1]"), 7, "did you mean `size`?"),
    ];
    let sandbox = Sandbox::new();
    for (text, line, cause) in cases {
        sandbox.write("p.toml", format!("{ONE}{text}\n"));
        sandbox.flowtune(&["run", "p.toml"]).exits(2).says(&format!("p.toml:{line}:")).says(cause);
    }
    sandbox.write("p.toml", ONE);
    let arguments = [
        (["--set", "aa.run=x"], "did you mean `a`?"),
        (["--set", "a.rnu=x"], "--set a.rnu=x"),
        (["--set", "a.run"], "expected STAGE.KEY=VALUE"),
        (["--set", "seed=-1"], "--set seed=-1"),
        (["--until", "b"], "no stage `b`"),
        (["--device", "tpu"], "cannot use the device `tpu`"),
        (["--threads", "0"], "--threads"),
    ];
    for (arguments, cause) in arguments {
        sandbox.flowtune(&[&["run", "p.toml"], &arguments[..]].concat()).exits(2).says(cause);
    }
    sandbox.flowtune(&["run", "absent.toml"]).exits(2).says("cannot read absent.toml");
    assert!(!sandbox.path("ran").exists() && !sandbox.path("data").exists());
}

#[test]
fn what_is_past_a_limit_is_refused_by_name() {
    let axes = |count, values: u32| {
        (0..count).map(|axis| format!("x{axis} = {:?}\n", Vec::from_iter(0..values))).collect::<String>()
    };
    let swept = |stage| command(&format!("s{stage}"), &[], &[], "${matrix.x0} ${matrix.x1}");
    let ring = (0..5000).map(|stage| command(&format!("s{stage}"), &[&format!("s{}", (stage + 1) % 5000)], &[], ":"));
    let cases = [
        (format!("{ONE}[matrix]\n{}", axes(12, 10)), "limit of 10000 combinations"),
        (format!("{}[matrix]\n{}", (0..11).map(swept).collect::<String>(), axes(2, 100)), "limit of 100000 stages"),
        (format!("{ONE}#{}", " ".repeat(17 << 20)), "limit of 16 MiB"),
        (format!("x = {}", "[".repeat(100_000)), "recurs"),
        (ring.collect(), "the needs form a cycle"),
        ("extends = 'loop.toml'".into(), "forms a loop: p.toml → loop.toml → ./p.toml"),
        ("extends = '0.toml'".into(), "limit of 32 files"),
    ];
    let sandbox = Sandbox::new();
    sandbox.write("loop.toml", "extends = './p.toml'");
    (0..40).for_each(|link| sandbox.write(&format!("{link}.toml"), format!("extends = '{}.toml'", link + 1)));
    for (text, cause) in cases {
        sandbox.write("p.toml", text);
        assert!(sandbox.flowtune(&["plan", "p.toml"]).exits(2).says(cause).stderr.len() < 1000);
    }
}

#[test]
fn a_file_saved_on_windows_or_in_another_order_is_the_same_pipeline() {
    let sandbox = Sandbox::new();
    sandbox.write("p.toml", "[stages.a]\nkind = 'command'\nrun = '''\ncd $FLOWTUNE_OUT\ntouch x\n'''\n");
    sandbox.run("p.toml", &[]);
    sandbox.write(
        "p.toml",
        "\u{feff}[stages.a]\r\nrun = '''\r\ncd $FLOWTUNE_OUT\r\ntouch x\r\n'''\r\nfiles = []\r\nkind = 'command'\r\n",
    );
    assert_eq!(sandbox.run("p.toml", &[]).stages("cached"), ["a"]);
    sandbox.write("p.toml", b"\xff\xfe[\0s\0");
    sandbox.flowtune(&["run", "p.toml"]).exits(2).says("must be saved as UTF-8");
}

#[test]
fn an_inherited_stage_keeps_its_own_folder_and_shares_its_result() {
    let sandbox = Sandbox::new();
    sandbox.write("lib [1]/in.txt", "inherited");
    let stages = command("a", &[], &["*.txt"], "cp in.txt $FLOWTUNE_OUT") + &command("b", &["a"], &[], "exit 1");
    sandbox.write("lib [1]/base.toml", stages);
    sandbox.write(
        "mine/p.toml",
        "extends = '../lib [1]/base.toml'\n[stages.b]\nrun = 'cp $FLOWTUNE_IN_a/in.txt $FLOWTUNE_OUT'",
    );
    assert_eq!(sandbox.run("mine/p.toml", &[]).stages("ran"), ["a", "b"]);
    assert_eq!(sandbox.read("data/runs/p/b/in.txt"), "inherited");
    assert_eq!(sandbox.run("lib [1]/base.toml", &["--until", "a"]).stages("cached"), ["a"]);
    sandbox.write("lib [1]/base.toml", "[stages.b]\nkind = 'command'\nneeds = ['z']");
    sandbox.flowtune(&["run", "mine/p.toml"]).exits(2).says("base.toml:3:");
}

#[test]
fn files_sort_naturally_and_a_path_from_the_command_line_starts_at_the_working_directory() {
    let sandbox = Sandbox::new();
    for folder in ["pipelines/near", "far"] {
        ["10.txt", "2.txt", ".hidden.txt"].iter().for_each(|name| sandbox.write(&format!("{folder}/{name}"), name));
    }
    sandbox.write("pipelines/p.toml", command("a", &[], &["near/*.txt"], ":"));
    sandbox.run("pipelines/p.toml", &[]);
    let shown = sandbox.flowtune(&["show", "pipelines/p.toml", "a"]).exits(0).stdout;
    assert!(shown.find("file 2.txt").unwrap() < shown.find("file 10.txt").unwrap() && !shown.contains("hidden"));
    for pattern in ["far/*.txt", "near/*.txt", sandbox.path("far/*.txt").to_str().unwrap()] {
        let set = format!("a.files=['{pattern}']");
        assert_eq!(sandbox.run("pipelines/p.toml", &["--set", &set]).stages("cached"), ["a"]);
    }
}

#[test]
fn a_run_folder_shows_one_run_and_belongs_to_one_file() {
    let sandbox = Sandbox::new();
    sandbox.write("p.toml", command("a", &[], &[], "echo 1 > $FLOWTUNE_OUT/x") + &command("b", &["a"], &[], ":"));
    sandbox.run("p.toml", &[]);
    sandbox.write("data/runs/p/notes.txt", "mine");
    sandbox.run("p.toml", &["--until", "a"]);
    assert!(sandbox.path("data/runs/p/b").exists());
    sandbox.run("p.toml", &["--until", "a", "--set", "a.run=echo 2 > $FLOWTUNE_OUT/x"]);
    assert!(!sandbox.path("data/runs/p/b").exists());
    assert_eq!(sandbox.read("data/runs/p/notes.txt"), "mine");

    sandbox.write("other/p.toml", ONE);
    sandbox.flowtune(&["run", "other/p.toml"]).exits(2).says("belongs to another pipeline file");
    std::fs::remove_file(sandbox.path("p.toml")).unwrap();
    sandbox.run("other/p.toml", &[]);
}
