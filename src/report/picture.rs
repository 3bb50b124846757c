//! A field as a PNG on a colour scale, and the scale's bar.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use colorous::Gradient;
use maud::{Markup, html};

use super::number;

/// Palette entries below this one are colours. This one is transparent, and lets the page's chequers through.
const MISSING: u8 = 255;
const MOST_PIXELS: usize = 256 * 256;
/// The share of the truth that may lie beyond each end of a scale, so that a few peaks do not wash out the rest.
const TAIL: f64 = 0.001;

/// Width over height: the domain's where it is known, else that of square cells.
pub fn aspect(shape: &[usize], extent: &[f64]) -> f64 {
    let domain = if let [height, width] = extent[..] { (width / height).abs() } else { f64::NAN };
    // Axes in different units can give any ratio, and a sliver would show nothing.
    if (1.0 / 32.0..=32.0).contains(&domain) {
        domain
    } else {
        (shape[1] as f64 / shape[0] as f64).clamp(1.0 / 32.0, 32.0)
    }
}

pub struct ColourScale {
    low: f64,
    high: f64,
    gradient: Gradient,
    reversed: bool,
}

impl ColourScale {
    /// Set by the truth alone, so that a forecast that blew up cannot flatten every picture.
    pub fn of(truth: impl IntoIterator<Item = f32>) -> ColourScale {
        let mut values: Vec<f32> = truth.into_iter().filter(|value| value.is_finite()).collect();
        values.sort_unstable_by(f32::total_cmp);
        let ends =
            |skipped: usize| Some((f64::from(*values.get(skipped)?), f64::from(values[values.len() - 1 - skipped])));
        let spread =
            [(values.len() as f64 * TAIL) as usize, 0].into_iter().filter_map(ends).find(|(low, high)| low < high);
        let (low, high) =
            spread.unwrap_or_else(|| ends(0).map_or((0.0, 1.0), |(level, _)| (level, level + level.abs().max(1.0))));
        let reach = high.max(-low);
        if high.min(-low) > 0.05 * reach {
            ColourScale { low: -reach, high: reach, gradient: colorous::RED_BLUE, reversed: true }
        } else {
            // Where zero means none, as of rain, it is pale.
            let gradient = if low == 0.0 { colorous::YELLOW_GREEN_BLUE } else { colorous::VIRIDIS };
            ColourScale { low, high, gradient, reversed: false }
        }
    }

    fn entry(&self, value: f32) -> u8 {
        let along = (f64::from(value) - self.low) / (self.high - self.low);
        if value.is_finite() { (along.clamp(0.0, 1.0) * f64::from(MISSING - 1)).round() as u8 } else { MISSING }
    }

    /// A data URI. `values` go row by row, from the bottom if `upward`.
    pub fn picture(&self, values: &[f32], columns: usize, upward: bool) -> Result<String> {
        let stride = (values.len() as f64 / MOST_PIXELS as f64).sqrt().ceil() as usize;
        let mut rows: Vec<_> = values.chunks(columns).step_by(stride).collect();
        if upward {
            rows.reverse();
        }
        let pixels: Vec<_> = rows.iter().flat_map(|row| row.iter().step_by(stride)).map(|&at| self.entry(at)).collect();
        self.encode(&pixels, rows.len())
    }

    fn encode(&self, pixels: &[u8], rows: usize) -> Result<String> {
        let colour = |entry: u8| {
            let along = (f64::from(entry) / f64::from(MISSING - 1)).min(1.0);
            self.gradient.eval_continuous(if self.reversed { 1.0 - along } else { along }).into_array()
        };
        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, u32::try_from(pixels.len() / rows)?, u32::try_from(rows)?);
        encoder.set_color(png::ColorType::Indexed);
        encoder.set_palette((0..=MISSING).flat_map(colour).collect::<Vec<_>>());
        encoder.set_trns((0..=MISSING).map(|entry| if entry == MISSING { 0 } else { 255 }).collect::<Vec<u8>>());
        let mut writer = encoder.write_header()?;
        writer.write_image_data(pixels)?;
        writer.finish()?;
        Ok(format!("data:image/png;base64,{}", BASE64_STANDARD.encode(bytes)))
    }

    /// The bar for pictures of `shown`. It marks an end that they pass, and explains missing cells if they have any.
    pub fn bar(&self, shown: &[&[f32]], units: Option<&str>) -> Result<Markup> {
        let any = |test: &dyn Fn(f64) -> bool| shown.iter().copied().flatten().any(|&value| test(f64::from(value)));
        // Enough digits to tell the ends apart, also far from zero, as in kelvin.
        let digits = 3 + (self.high.abs() / (self.high - self.low)).log10().max(0.0) as usize;
        let label = |value: f64| number::significant(value, digits);
        Ok(html! {
            div.key {
                div.bar {
                    img src=(self.encode(&(0..MISSING).collect::<Vec<_>>(), 1)?) alt="Colour scale";
                    span { @if any(&|value| value < self.low) { "≤ " } (label(self.low)) }
                    span { (label(self.low.midpoint(self.high))) }
                    span { @if any(&|value| value > self.high) { "≥ " } (label(self.high)) }
                }
                @if let Some(units) = units { span { (units) } }
                @if any(&|value| !value.is_finite()) { span { span.missing {} "missing" } }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The width, and the pixels as red, green, blue and alpha.
    fn decoded(uri: &str) -> (u32, Vec<[u8; 4]>) {
        let bytes = BASE64_STANDARD.decode(uri.strip_prefix("data:image/png;base64,").unwrap()).unwrap();
        let mut decoder = png::Decoder::new(std::io::Cursor::new(bytes));
        decoder.set_transformations(png::Transformations::EXPAND);
        let mut reader = decoder.read_info().unwrap();
        let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
        (reader.next_frame(&mut pixels).unwrap().width, pixels.as_chunks().0.to_vec())
    }

    #[test]
    fn a_signed_field_is_blue_below_zero_and_red_above_and_the_right_way_up() {
        let values = [-1.0, 0.0, 0.0, 0.0, f32::NAN, 4.0];
        let scale = ColourScale::of(values);
        let (width, downward) = decoded(&scale.picture(&values, 3, false).unwrap());
        let [below, zero, _, _, missing, above] = downward[..] else { panic!("{downward:?}") };
        assert_eq!(width, 3);
        assert!(below[2] > below[0] && above[0] > above[2] && zero.iter().all(|&part| part > 230), "{downward:?}");
        assert_eq!(missing[3], 0);
        assert_eq!(decoded(&scale.picture(&values, 3, true).unwrap()).1, [&downward[3..], &downward[..3]].concat());
    }

    #[test]
    fn one_peak_does_not_set_the_scale_and_the_bar_says_that_it_is_passed() {
        let rain: Vec<f32> = (0..5000).map(|cell| if cell == 0 { 900.0 } else { (cell % 3) as f32 }).collect();
        let bar = ColourScale::of(rain.clone()).bar(&[&rain], None).unwrap().into_string();
        assert!(bar.contains("<span>0</span><span>1.00</span><span>≥ 2.00</span>"), "{bar}");
    }
}
