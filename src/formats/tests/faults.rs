//! Wrong files and wrong settings get errors that name the file and the cause.

use super::*;
use crate::formats::Dim::{Time, X, Y, Z};

fn rain(folder: &TempDir, name: &str) -> PathBuf {
    write(&folder.path().join(name), "radar/rain", &[4, 5], &[7_u16; 20])
}

#[test]
fn wrong_settings_are_answered_with_what_the_file_holds() {
    let folder = tempfile::tempdir().unwrap();
    let paths = [rain(&folder, "a.h5")];
    let holds = "`radar/rain` [4, 5] uint16";
    assert_refused(&paths, &Request::default(), &["a.h5", "set `axes`", holds]);
    assert_refused(&paths, &request("snow", &[Y, X]), &["a.h5", "no array `snow`", holds]);
    assert_refused(&paths, &request("radar", &[Y, X]), &["no array `radar`", holds]);
    assert_refused(&paths, &request("radar/rain", &[Time, Y, X]), &["a.h5", "[time, y, x]", holds]);
    let changed = |change: &dyn Fn(&mut Request), words: &[&str]| {
        let mut request = request("radar/rain", &[Y, X]);
        change(&mut request);
        assert_refused(&paths, &request, words);
    };
    changed(&|request| request.axes = None, &["set `axes` for `radar/rain`"]);
    changed(&|request| request.crop = [(X, [2, 6])].into(), &["x = [2, 6]", "length 5"]);
    changed(&|request| request.crop = [(Z, [0, 1])].into(), &["no z axis"]);
    changed(&|request| request.coarsen = Some(OneOrEach::One(2)), &["x has 5 cells", "x = [0, 4]"]);
    changed(&|request| request.missing = Some(OneOrEach::One(-1.0)), &["`radar/rain`", "0 to 65535"]);
    changed(&|request| request.scale = Some(OneOrEach::Each([("rain".into(), 2.0)].into())), &["`scale` names `rain`"]);
}

#[test]
fn damaged_files_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let good = rain(&folder, "a.h5");
    let bytes = std::fs::read(&good).unwrap();
    let request = request("radar/rain", &[Y, X]);
    for (content, cause) in
        [(&[][..], "empty"), (&bytes[..bytes.len() - 9], "cut short"), (b"<html>", "none of the formats")]
    {
        let bad = folder.path().join("b.h5");
        std::fs::write(&bad, content).unwrap();
        assert_refused(&[good.clone(), bad], &request, &["b.h5", cause]);
    }
    let other = write(&folder.path().join("c.h5"), "radar/rain", &[5, 4], &[7_u16; 20]);
    assert_refused(&[good, other], &request, &["c.h5 does not go with a.h5", "[5, 4], not [4, 5]"]);
}

#[test]
fn a_flipped_bit_in_a_deflated_chunk_is_found() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.h5");
    let dataset = hdf5::File::create(&path).unwrap().new_dataset::<u8>().chunk(200).deflate(0).shape(200).create("u");
    let chunk = dataset.and_then(|dataset| dataset.write_raw(&[1; 200]).map(|()| dataset.chunk_info(0))).unwrap();
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[chunk.unwrap().addr as usize + 100] ^= 1;
    std::fs::write(&path, bytes).unwrap();
    assert_refused(&[path], &request("u", &[X]), &["a.h5", "`u`", "damaged"]);
}

#[test]
fn arrays_that_cannot_be_fields_are_refused_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.h5");
    write(&path, "huge values", &[1, 1], &[1e300]);
    write(&path, "text", &[1, 1], &["a".parse::<hdf5::types::VarLenUnicode>().unwrap()]);
    write::<f32>(&path, "nothing", &[0, 3], &[]);
    let file = hdf5::File::append(&path).unwrap();
    file.new_dataset::<u8>().chunk([1, 1]).shape([2, 1 << 40]).create("wide").unwrap();
    file.new_dataset::<u8>().chunk([1, 1]).shape([1 << 40, 2]).create("long").unwrap();
    file.link_external(rain(&folder, "b.h5").to_str().unwrap(), "radar/rain", "linked").unwrap();
    file.link_hard("/", "cycle").unwrap();
    drop(file);
    for (name, cause) in [
        ("huge values", "1e300 is too large"),
        ("text", "not real numbers"),
        ("nothing", "time axis is empty"),
        ("wide", "limit of 4 GiB"),
        ("long", "frames, over the limit"),
        ("linked", "in another file"),
    ] {
        assert_refused(std::slice::from_ref(&path), &request(name, &[Time, X]), &["a.h5", cause]);
    }
}
