//! People's choices for `rank`: from the logs and the sheets in its `labels` folder, to preferences and agreement.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::engine::{Job, SourceFile};
use crate::fields::{TRAIN, VALIDATION, Windows};
use crate::formats::sheet::{Row, Sheet};
use crate::tables::{self, AgreementRow, PreferenceRow};
use crate::tune::jury::Jury;
use crate::tune::labels::{Label, Log, Pair, Pick, agreement, judge_name};

/// Couples of judges in the closing summary; the table has them all.
const MOST_SUMMARISED: usize = 6;

/// For each pair and judge, the choice and where it was found.
type Gathered = BTreeMap<(String, String), (Pick, String)>;

/// Copies the pairs that were judged into the result, writes `agreement`, and gives the preferences.
pub fn preferences(job: &Job, windows: &Windows, jury: Option<&Jury>) -> Result<Vec<PreferenceRow>> {
    let gathered: Vec<_> = gather(job.files())?.into_iter().collect();
    ensure!(!gathered.is_empty(), "`labels` holds no choices yet: make some with `flowtune label`");
    let stored = job.files().iter().filter(|file| extension(&file.path) == Pair::EXTENSION);
    let stored: HashMap<_, _> =
        stored.filter_map(|file| Some((file.path.file_stem()?.to_str()?, &file.path))).collect();

    let (mut preferences, mut labels, mut ruled, mut held_out) = (Vec::new(), Vec::new(), Vec::new(), 0);
    for choices in gathered.chunk_by(|(one, _), (next, _)| one.0 == next.0) {
        ensure!(!job.interrupted(), "interrupted");
        let ((id, _), (_, place)) = &choices[0];
        let path = stored.get(id.as_str()).with_context(|| format!("{place}: `labels` holds no pair `{id}`"))?;
        let pair = Pair::read(path)?;
        pair.setting.suits(&windows.task).with_context(|| format!("{place}: cannot use the pair `{id}`"))?;
        if pair.window(windows)?.is_some_and(|row| ![TRAIN, VALIDATION].contains(&row.split.as_str())) {
            held_out += choices.len();
            continue;
        }
        pair.save(job.out())?;
        ruled.extend(jury.map(|jury| jury.label(&pair)).transpose()?);
        for ((_, judge), (pick, _)) in choices {
            labels.push(Label { judge: judge.clone(), pair: id.clone(), pick: *pick });
            preferences.extend((*pick != Pick::Tie).then(|| PreferenceRow {
                window: pair.setting.window,
                source: "human".to_owned(),
                judge: Some(judge.clone()),
                pair: Some(id.clone()),
                chosen: Some(pick.name().to_owned()),
                ..PreferenceRow::default()
            }));
        }
    }

    let mut counts = format!("Labels: {} decided, {} tied", preferences.len(), labels.len() - preferences.len());
    if held_out > 0 {
        counts += &format!(", {held_out} left out because their windows are now held out for evaluation");
    }
    ensure!(!preferences.is_empty(), "no label gives a preference. {counts}");
    job.summary(counts + ".");
    let rows = agreement::between(&[labels, ruled].concat());
    rows.iter().filter_map(in_words).take(MOST_SUMMARISED).for_each(|line| job.summary(line));
    tables::write(job.out(), rows)?;
    Ok(preferences)
}

fn in_words(row: &AgreementRow) -> Option<String> {
    let [share, low, high] = [row.agreement?, row.low?, row.high?].map(|share| (100.0 * share).round());
    let AgreementRow { judge, other, decided, .. } = row;
    Some(format!(
        "{judge} and {other} agree on {share}% of the {decided} pairs that both decided (95% interval {low} to {high}%)."
    ))
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn gather(files: &[SourceFile]) -> Result<Gathered> {
    let mut gathered = Gathered::new();
    for SourceFile { path, name } in files {
        // A spreadsheet program keeps such a file beside one that is open.
        let is_lock = path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("~$"));
        let found = match extension(path).as_str() {
            _ if is_lock => continue,
            Log::EXTENSION => Log::read(path)?.into_iter().map(|label| (label, name.clone())).collect(),
            "csv" | "tsv" => sheet(path, name).with_context(|| format!("cannot take choices from {name}"))?,
            "xlsx" | "xls" | "ods" | "numbers" if !path.with_extension("csv").exists() => {
                bail!("{name} is a workbook: save it as `CSV UTF-8`, under the same name")
            }
            _ => continue,
        };
        for (Label { judge, pair, pick }, place) in found {
            let (earlier, first) = gathered.entry((pair.clone(), judge.clone())).or_insert((pick, place.clone()));
            let [was, is] = [*earlier, pick].map(Pick::name);
            ensure!(was == is, "`{judge}` chose twice on `{pair}`: {was} in {first}, and {is} in {place}");
        }
    }
    Ok(gathered)
}

/// The choices in a sheet, each with its place. A blank `judge` is the one above, or else the file's name.
fn sheet(path: &Path, name: &str) -> Result<Vec<(Label, String)>> {
    let mut judge = judge_name(&path.file_stem().unwrap_or_default().to_string_lossy());
    let mut found = Vec::new();
    for Row { line, cells: [named, choice, pair] } in Sheet::read(path, ["judge", "choice", "pair"])?.rows {
        ensure!(!named.contains(char::is_control), "line {line}: the judge's name is not one line of text");
        if !named.is_empty() {
            judge = judge_name(&named);
        }
        if !choice.is_empty() {
            let pick = Pick::parse(&choice);
            let pick = pick.with_context(|| format!("line {line}: the choice {choice:?} is not left, right or tie"))?;
            ensure!(Pair::is_id(&pair.to_lowercase()), "line {line}: {pair:?} is not the id of a pair");
            found.push((
                Label { judge: judge.clone(), pair: pair.to_lowercase(), pick },
                format!("line {line} of {name}"),
            ));
        }
    }
    Ok(found)
}
