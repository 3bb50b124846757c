//! A pair as pictures: for each channel the left forecast, the truth and the right forecast on one scale, lead by lead.

use anyhow::Result;
use maud::{Markup, html};

use crate::fields::{Axis, spread};
use crate::report::{ColourScale, aspect, significant};
use crate::tune::labels::Pair;

const SIDES: [&str; 3] = ["Left", "Truth", "Right"];
const MOST_STRIPS: usize = 12;
/// Over all strips. A longer horizon shows evenly spaced leads, the last among them.
const MOST_FRAMES: usize = 128;
const MOST_POINTS: usize = 2048;
/// Room above and below the truth's line, as a share of its range.
const MARGIN: f32 = 0.3;

/// A line or a plane of the grid.
struct View<'a> {
    axes: Vec<&'a Axis>,
    cells: Vec<usize>,
    caption: String,
}

/// For each lead that is shown, the values of each side.
type Frames = Vec<[Vec<f32>; 3]>;

pub fn of(pair: &Pair) -> Result<Markup> {
    let (setting, views) = (&pair.setting, views(pair.setting.geometry.axes()?));
    let width = setting.channels.len();
    // A channel that is only read has no truth.
    let has_truth = |&channel: &usize| pair.truth[channel..].iter().step_by(width).any(|value| !value.is_nan());
    let channels = (0..width).filter(has_truth);
    let all: Vec<_> = channels.flat_map(|channel| views.iter().map(move |view| (channel, view))).collect();
    let strips = &all[..all.len().min(MOST_STRIPS)];
    let count = setting.leads.min(MOST_FRAMES / strips.len().max(1));
    let leads: Vec<_> = (1..=count).map(|index| index * setting.leads / count).collect();

    let strip = |&(channel, view): &(usize, &View)| {
        let frame = |values: &Vec<f32>, lead: usize| {
            view.cells.iter().map(|cell| values[(cell * setting.leads + lead - 1) * width + channel]).collect()
        };
        let sides = [&pair.left, &pair.truth, &pair.right];
        let frames: Frames = leads.iter().map(|&lead| sides.map(|values| frame(values, lead))).collect();
        let (name, units) = &setting.channels[channel];
        let (panels, key) = match view.axes[..] {
            [down, across] => pictures(&frames, [down, across], units.as_deref())?,
            _ => lines(&frames, units.as_deref()),
        };
        anyhow::Ok(html! {
            figure {
                figcaption { span { b { (name) } (view.caption) } (key) }
                @for (index, panels) in panels.iter().enumerate() {
                    div.three data-frame=(index) hidden[index > 0] { (panels) }
                }
            }
        })
    };
    Ok(html! {
        div.player {
            button #pause type="button" data-keys="p" { "Pause " kbd { "P" } }
            input #frame type="range" min="0" max=(count - 1) value="0" aria-label="Lead";
            @for (index, lead) in leads.iter().enumerate() {
                span data-frame=(index) hidden[index > 0] { "Lead " (lead) " of " (setting.leads) }
            }
            @if strips.len() < all.len() { span.note { "The first " (strips.len()) " of " (all.len()) " fields" } }
            span.note { "Pair " (pair.id) }
        }
        div.three.heads { @for side in SIDES { h2 { (side) } } }
        @for one in strips { (strip(one)?) }
    })
}

/// The whole of a 1D or 2D grid, or the three planes through the middle of a 3D one.
fn views(axes: &[Axis]) -> Vec<View<'_>> {
    let shape: Vec<_> = axes.iter().map(|axis| axis.size).collect();
    let view = |cut: Option<usize>| {
        let lies_in = |cell: &usize| {
            cut.is_none_or(|cut| cell / shape[cut + 1..].iter().product::<usize>() % shape[cut] == shape[cut] / 2)
        };
        View {
            axes: axes.iter().enumerate().filter(|(axis, _)| Some(*axis) != cut).map(|(_, axis)| axis).collect(),
            cells: (0..shape.iter().product()).filter(lies_in).collect(),
            caption: cut.map_or(String::new(), |cut| format!(", at the middle of {}", axes[cut].name)),
        }
    };
    if axes.len() == 3 { (0..3).map(Some).map(view).collect() } else { vec![view(None)] }
}

fn truths(frames: &Frames) -> impl Iterator<Item = f32> {
    frames.iter().flat_map(|[_, truth, _]| truth).copied()
}

/// Each lead's three panels, and the key to them.
fn pictures(frames: &Frames, axes: [&Axis; 2], units: Option<&str>) -> Result<(Vec<Markup>, Markup)> {
    let scale = ColourScale::of(truths(frames));
    let aspect = aspect(&axes.map(|axis| axis.size), &axes.map(|axis| axis.mean_spacing() * axis.size as f64));
    let panels = |sides: &[Vec<f32>; 3]| {
        Ok(html! {
            @for (side, values) in SIDES.iter().zip(sides) {
                img.missing src=(scale.picture(values, axes[1].size, axes[0].rises())?) alt=(side)
                    style=(format!("--aspect:{aspect:.4}"));
            }
        })
    };
    let shown: Vec<_> = frames.iter().flatten().map(Vec::as_slice).collect();
    Ok((frames.iter().map(panels).collect::<Result<_>>()?, scale.bar(&shown, units)?))
}

/// The same for a line. The truth also lies faintly under each forecast.
fn lines(frames: &Frames, units: Option<&str>) -> (Vec<Markup>, Markup) {
    let finite = truths(frames).filter(|value| value.is_finite());
    let (least, most) = finite.fold((f32::MAX, f32::MIN), |(least, most), value| (least.min(value), most.max(value)));
    let margin = if most > least { MARGIN * (most - least) } else { 1.0 };
    let (low, high) = (least - margin, most + margin);
    let path = |values: &[f32]| {
        let (mut path, mut pen) = (String::new(), 'M');
        for cell in spread(values.len(), MOST_POINTS) {
            let (x, y) = ((cell as f32 + 0.5) / values.len() as f32, (high - values[cell]) / (high - low));
            if y.is_finite() {
                path += &format!("{pen}{:.1} {:.1}", 1000.0 * x, 1000.0 * y.clamp(-1.0, 2.0));
            }
            pen = if y.is_finite() { 'L' } else { 'M' };
        }
        path
    };
    let panels = |sides: &[Vec<f32>; 3]| {
        html! {
            @for (side, values) in SIDES.iter().zip(sides) {
                svg viewBox="0 0 1000 1000" preserveAspectRatio="none" role="img" aria-label=(side) {
                    path.faint d=(path(&sides[1])) {}
                    path d=(path(values)) {}
                }
            }
        }
    };
    let [low, high] = [low, high].map(|end| significant(f64::from(end), 4));
    let key = html! { span.key { "Each panel runs from " (low) " to " (high) " " (units.unwrap_or_default()) } };
    (frames.iter().map(panels).collect(), key)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fields::testing::{channel, grid, task};
    use crate::fields::{Channel, Task};
    use crate::tune::labels::Setting;

    #[test]
    fn a_volume_shows_its_three_middle_planes() -> Result<()> {
        let geometry = grid(&[2, 3, 2]);
        let cells: Vec<_> = views(geometry.axes()?).into_iter().map(|view| view.cells).collect();
        assert_eq!(cells, [vec![6, 7, 8, 9, 10, 11], vec![2, 3, 8, 9], vec![1, 3, 5, 7, 9, 11]]);
        Ok(())
    }

    #[test]
    fn the_sides_share_the_truths_scale_and_names_stay_text() -> Result<()> {
        let state = vec![Channel { name: "<i>".into(), ..channel() }, Channel { input_only: true, ..channel() }];
        let page = |shape: &[usize]| {
            let setting = Setting::new(&Task { state: state.clone(), ..task(shape, 1, 1) }, 0, grid(shape));
            let [truth, left, right] = [[1.0, 2.0], [1.0, 1.5], [1.0, 2.0]].map(|[a, b]| [a, f32::NAN, b, f32::NAN]);
            anyhow::Ok(of(&Pair::new(setting, truth.to_vec(), [&left, &right])?)?.into_string())
        };
        let plane = page(&[1, 2])?;
        let pictures: Vec<_> =
            plane.split("class=\"missing\" src=\"").skip(1).map(|rest| rest.split('"').next()).collect();
        let scale = ColourScale::of([1.0, 2.0]);
        let expected = [[1.0, 1.5], [1.0, 2.0], [1.0, 2.0]].map(|values| scale.picture(&values, 2, false).ok());
        assert_eq!(pictures, expected.each_ref().map(Option::as_deref));
        assert!(plane.contains("&lt;i&gt;") && !plane.contains("<i>"));
        // The scale is 0.7 to 2.3, so 1.5 is in the middle.
        assert!(page(&[2])?.contains(r#"<path d="M250.0 812.5L750.0 500.0">"#));
        Ok(())
    }
}
