//! For `flowtune show PATH`: what raw files hold, and settings with which `ingest` reads them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};

use super::array::Number;
use super::collection::Collection;
use super::container::{self, Container, Entry, Listed, UNNAMED};
use super::files::NamedFile;
use super::request::Request;
use super::setting::OneOrEach;
use super::source::Dim::{self, Channel, Time, Trajectory, X, Y, Z};
use super::{cf, timeline};
use crate::fields::Storage;

/// Stored values that mark missing cells far more often than they measure anything.
const USUAL_CODES: [f32; 6] = [65535.0, -32768.0, -999.0, -9999.0, -99999.0, 1e20];

pub struct Suggestion {
    /// The arrays in the first file.
    pub listing: Vec<Listed>,
    pub request: Request,
    /// Whether the axes were guessed from a shape.
    pub guessed: bool,
}

/// The settings work unless the files hold nothing that can be read, which reading them then tells.
pub fn suggest(files: &[NamedFile]) -> Result<Suggestion> {
    let first = files.first().context("there are no files")?;
    let container = container::open(&first.path).with_context(|| first.failure())?;
    let listing = container.as_ref().map(|container| container.listing()).unwrap_or_default();
    let mut suggestion = Suggestion { listing, request: Request::default(), guessed: false };
    let is_known = || Collection::survey(files.to_vec(), &Request::default()).is_ok();
    let Some(container) = container.filter(|_| !is_known()) else { return Ok(suggestion) };
    if let Some(field) = cf::fields(&*container).into_iter().next() {
        suggestion.request.variables = vec![field];
        return Ok(suggestion);
    }
    let size = |listed: &Listed| listed.shape.iter().fold(1, |size: usize, &length| size.saturating_mul(length));
    let mut candidates: Vec<_> =
        suggestion.listing.iter().filter(|listed| size(listed) > 0 && listed.shape.len() <= 6).collect();
    candidates.sort_by_key(|listed| std::cmp::Reverse((size(listed), listed.shape.len())));
    let entries = candidates
        .iter()
        .filter(|listed| !listed.shape.is_empty())
        .map(|listed| container::require(&*container, &listed.name).map(|entry| (listed.name.clone(), entry)));
    // The largest that can be read; else what is wrong with the largest.
    let found = entries.reduce(|first, next| if first.is_err() && next.is_ok() { next } else { first });
    let found = found.unwrap_or_else(|| Err(anyhow!("it holds {}", container::contents(&*container))));
    let (name, entry) = found.with_context(|| format!("{} has no field that can be read", first.name))?;

    let moments = timeline::of(&[&first.name], 1.0).is_ok_and(|timeline| timeline.units.is_some());
    let (axes, coordinates) = guess_axes(&*container, &suggestion.listing, &entry.listed_shape(), moments);
    suggestion.guessed = true;
    suggestion.request = Request {
        missing: guess_missing(&entry).map(OneOrEach::One),
        variables: if name == UNNAMED { Vec::new() } else { vec![name] },
        axes: Some(OneOrEach::One(axes)),
        coordinates,
        ..Request::default()
    };
    Ok(suggestion)
}

/// `moments` says that the file's name holds a date.
fn guess_axes(
    container: &dyn Container,
    listing: &[Listed],
    shape: &[usize],
    moments: bool,
) -> (Vec<Dim>, BTreeMap<Dim, String>) {
    let (mut dims, mut coordinates) = (vec![None; shape.len()], BTreeMap::new());
    // First by arrays that look like coordinates.
    for Listed { name, shape: own, .. } in
        listing.iter().filter(|listed| listed.shape.iter().filter(|&&n| n > 1).count() == 1)
    {
        let dim = cf::axis_named(name).or((name == "tt").then_some(Time)).filter(|dim| dim.is_grid() || *dim == Time);
        let fitting: Vec<_> = (0..shape.len()).filter(|&axis| shape[axis] > 1 && own.contains(&shape[axis])).collect();
        if let (Some(dim), &[axis]) = (dim, &fitting[..])
            && dims[axis].is_none()
            && !coordinates.contains_key(&dim)
            && matches!(container.entry(name), Ok(Some(_)))
        {
            dims[axis] = Some(dim);
            coordinates.insert(dim, name.clone());
        }
    }
    let free = |dims: &[Option<Dim>]| (0..shape.len()).filter(|&axis| dims[axis].is_none()).collect::<Vec<_>>();
    let channel = free(&dims).into_iter().filter(|&axis| axis > 0).min_by_key(|&axis| shape[axis]);
    if let Some(axis) = channel.filter(|&axis| shape.len() == 6 || shape.len() >= 4 && shape[axis] <= 4) {
        dims[axis] = Some(Channel);
    }
    // Space is the longest run of equal lengths, or else the last axes.
    let (rest, matlab) = (free(&dims), container.format().starts_with("MATLAB"));
    if !coordinates.keys().any(|dim| dim.is_grid()) {
        let timed = moments || coordinates.contains_key(&Time);
        let most = (rest.len() - usize::from(!timed && rest.len() > 1)).min(3);
        let equal =
            rest.chunk_by(|&a, &b| shape[a] == shape[b]).max_by_key(|run| run.len()).filter(|run| run.len() > 1);
        let run = equal.unwrap_or(&rest);
        let count = run.len().min(most).min(if equal.is_some() { 3 } else { 2 });
        let space =
            if matlab && equal.is_none() && rest.len() <= 3 { &run[..count] } else { &run[run.len() - count..] };
        let names = if matlab { [X, Y, Z][..count].to_vec() } else { [Z, Y, X][3 - count..].to_vec() };
        space.iter().zip(names).for_each(|(&axis, dim)| dims[axis] = Some(dim));
    }
    let spare: Vec<_> =
        [Time, Trajectory, X, Y, Z, Channel].into_iter().filter(|&dim| !dims.contains(&Some(dim))).collect();
    free(&dims).into_iter().rev().zip(spare).for_each(|(axis, dim)| dims[axis] = Some(dim));
    (dims.into_iter().flatten().collect(), coordinates)
}

/// Looks at a corner of the array.
fn guess_missing(Entry { array, about }: &Entry) -> Option<f64> {
    let mut room = 1 << 20;
    let mut corner: Vec<_> = array
        .shape()
        .iter()
        .rev()
        .map(|&length| {
            let length = length.min(room.max(1));
            room /= length;
            0..length
        })
        .collect();
    corner.reverse();
    let declared = ["_FillValue", "missing_value"].iter().any(|&key| about.numbers.contains_key(key));
    let values = array.number().widen(&array.read(&corner).ok().filter(|_| !declared)?);
    let code = USUAL_CODES.into_iter().find(|&code| values.iter().any(|&value| value as f32 == code))?;
    let exact = values.into_iter().find(|&value| value as f32 == code)?;
    // The shortest spelling of an f32 rounds to it again.
    if array.number() == Number::Narrow(Storage::F32) { code.to_string().parse().ok() } else { Some(exact) }
}
