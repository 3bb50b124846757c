//! The two-dimensional Boussinesq equations in a layer that is heated from below or by a fire, in free-fall units.
//!
//! With the vorticity ω = v_x − u_y and u = ψ_y, v = −ψ_x, a layer heated from below has the buoyancy 1 − y + θ, and:
//!
//! ```text
//! ω_t + u·∇ω = θ_x + ν∇²ω      ν = √(Pr/Ra)
//! θ_t + u·∇θ = v   + κ∇²θ      κ = 1/√(Ra·Pr)
//!        ∇²ψ = −ω
//! ```
//!
//! With a fire the buoyancy is θ, and the burner's q takes the place of v. The fire also gives off q of smoke, which
//! spreads as heat does but cannot enter a wall.
//!
//! The layer is periodic in x. Its walls have fixed temperatures and no slip, by Thom's formula for their vorticity.
//! Advection is third-order upwind, the other derivatives are second-order central, and time steps are Shu and
//! Osher's third-order Runge-Kutta.

use super::poisson::ChannelPoisson;
use crate::fields::vectorised;

/// How far the upwind stencil reaches.
const HALO: usize = 2;

/// The fluid and its grid. Points lie at x = i·width/columns and y = j·height/rows, so rows 0 and `rows` are the walls.
#[derive(Clone, Copy)]
pub struct Layer {
    pub rayleigh: f64,
    pub prandtl: f64,
    pub width: f64,
    pub height: f64,
    pub rows: usize,
    pub columns: usize,
}

impl Layer {
    pub fn dx(&self) -> f64 {
        self.width / self.columns as f64
    }

    pub fn dy(&self) -> f64 {
        self.height / self.rows as f64
    }

    pub fn viscosity(&self) -> f64 {
        (self.prandtl / self.rayleigh).sqrt()
    }

    pub fn diffusivity(&self) -> f64 {
        1.0 / (self.prandtl * self.rayleigh).sqrt()
    }

    /// A step in which fluid at this speed crosses one cell, and diffusion is at half its stability limit.
    pub fn stable_step(&self, speed: f64) -> f64 {
        let decay = 4.0 * self.viscosity().max(self.diffusivity()) * (self.dx().powi(-2) + self.dy().powi(-2));
        (self.dx().min(self.dy()) / speed).min(1.25 / decay)
    }
}

/// Values at every point, inside a halo of copies (along x) and of extrapolations (past the walls).
#[derive(Clone)]
struct Plane {
    values: Vec<f32>,
    rows: usize,
    columns: usize,
}

impl Plane {
    fn zeros(layer: &Layer) -> Self {
        let Layer { rows, columns, .. } = *layer;
        Self { values: vec![0.0; (rows + 3) * (columns + 2 * HALO)], rows, columns }
    }

    /// `value(x, y)` between the walls, and zero on them.
    fn of(layer: &Layer, mut value: impl FnMut(f64, f64) -> f64) -> Self {
        let mut plane = Self::zeros(layer);
        for (row, values) in (1..).zip(plane.interior_mut()) {
            for (column, place) in values.iter_mut().enumerate() {
                *place = value(column as f64 * layer.dx(), f64::from(row) * layer.dy()) as f32;
            }
        }
        plane.fill_halo();
        plane
    }

    #[inline(always)]
    fn stride(&self) -> usize {
        self.columns + 2 * HALO
    }

    /// For each point of a row, its neighbour `up` rows higher and `right` columns further.
    #[inline(always)]
    fn shifted(&self, row: usize, up: isize, right: isize) -> &[f32] {
        let start = (row + 1).wrapping_add_signed(up) * self.stride() + HALO.wrapping_add_signed(right);
        &self.values[start..][..self.columns]
    }

    #[inline(always)]
    fn row(&self, row: usize) -> &[f32] {
        self.shifted(row, 0, 0)
    }

    #[inline(always)]
    fn row_mut(&mut self, row: usize) -> &mut [f32] {
        let start = (row + 1) * self.stride() + HALO;
        &mut self.values[start..][..self.columns]
    }

    fn interior(&self) -> impl Iterator<Item = &[f32]> {
        (1..self.rows).map(|row| self.row(row))
    }

    fn interior_mut(&mut self) -> impl Iterator<Item = &mut [f32]> {
        let (stride, columns) = (self.stride(), self.columns);
        self.values.chunks_exact_mut(stride).skip(2).take(self.rows - 1).map(move |row| &mut row[HALO..][..columns])
    }

    /// Gives each wall the values next to it, so that nothing diffuses through.
    fn seal_walls(&mut self) {
        let (stride, rows) = (self.stride(), self.rows);
        self.values.copy_within(2 * stride..3 * stride, stride);
        self.values.copy_within(rows * stride..(rows + 1) * stride, (rows + 1) * stride);
    }

    fn fill_halo(&mut self) {
        let (stride, columns) = (self.stride(), self.columns);
        for row in self.values.chunks_exact_mut(stride) {
            row.copy_within(columns..columns + HALO, 0);
            row.copy_within(HALO..2 * HALO, columns + HALO);
        }
        for (outside, wall, inside) in [(0, 1, 2), (self.rows + 2, self.rows + 1, self.rows)] {
            let ranges = [outside, wall, inside].map(|row| row * stride..(row + 1) * stride);
            let [outside, wall, inside] = self.values.get_disjoint_mut(ranges).expect("three different rows");
            for ((outside, wall), inside) in outside.iter_mut().zip(&*wall).zip(&*inside) {
                *outside = 2.0 * wall - inside;
            }
        }
    }
}

#[derive(Clone)]
struct State {
    omega: Plane,
    theta: Plane,
    smoke: Option<Plane>,
}

/// What drives a layer that is not heated from below.
pub struct Hearth {
    burner: Plane,
    drain: Plane,
    cooling: f32,
    wind: f64,
}

impl Hearth {
    /// `burner(x, y)` is the rate at which heat and smoke are given off, and `drain(x, y)` that at which they and the
    /// vorticity decay. Heat also decays everywhere at the rate `cooling`. `wind` is the mean speed along x.
    pub fn new(
        layer: &Layer,
        burner: impl Fn(f64, f64) -> f64,
        drain: impl Fn(f64, f64) -> f64,
        cooling: f64,
        wind: f64,
    ) -> Self {
        Self { burner: Plane::of(layer, burner), drain: Plane::of(layer, drain), cooling: cooling as f32, wind }
    }

    /// Sets `out` to what the burner adds to a row of `field` in the time `dt`, less what decays.
    #[inline(always)]
    fn feed(&self, out: &mut [f32], row: usize, field: &Plane, cooling: f32, dt: f32) {
        let rates = self.burner.row(row).iter().zip(self.drain.row(row));
        for ((out, value), (burner, drain)) in out.iter_mut().zip(field.row(row)).zip(rates) {
            *out = dt * (burner - (drain + cooling) * value);
        }
    }
}

/// A layer in motion.
pub struct Flow {
    layer: Layer,
    now: State,
    /// The intermediate states of a Runge-Kutta step.
    stages: [State; 2],
    stream: Stream,
}

impl Flow {
    /// Fluid at rest in a layer of unit height, whose buoyancy departs from the conducting profile by `theta(x, y)`.
    pub fn at_rest(layer: Layer, theta: impl FnMut(f64, f64) -> f64) -> Self {
        Self::new(layer, None, theta)
    }

    /// Clear air with no vorticity and the temperature `theta(x, y)`, in which a fire is lit.
    pub fn burning(layer: Layer, hearth: Hearth, theta: impl FnMut(f64, f64) -> f64) -> Self {
        Self::new(layer, Some(hearth), theta)
    }

    fn new(layer: Layer, hearth: Option<Hearth>, theta: impl FnMut(f64, f64) -> f64) -> Self {
        let smoke = hearth.as_ref().map(|_| Plane::zeros(&layer));
        let mut now = State { omega: Plane::zeros(&layer), theta: Plane::of(&layer, theta), smoke };
        let mut stream = Stream {
            psi: Plane::zeros(&layer),
            poisson: ChannelPoisson::new(layer.rows - 1, layer.columns, layer.dy(), layer.dx()),
            lines: std::array::from_fn(|_| vec![0.0; layer.columns]),
            hearth,
        };
        stream.follow(&layer, &mut now);
        Self { layer, stages: [now.clone(), now.clone()], now, stream }
    }

    /// Advances by `duration`, in equal steps no longer than `longest`.
    pub fn advance(&mut self, duration: f64, longest: f64) {
        let steps = (duration / longest).ceil();
        let dt = duration / steps;
        for _ in 0..steps as u64 {
            let [first, second] = &mut self.stages;
            self.stream.stage(&self.layer, dt, 0.0, &self.now, &self.now, first);
            self.stream.stage(&self.layer, dt, 3.0 / 4.0, &self.now, first, second);
            self.stream.stage(&self.layer, dt, 1.0 / 3.0, &self.now, second, first);
            std::mem::swap(&mut self.now, first);
        }
    }

    /// The velocity along x and along y at a point between the walls.
    pub fn velocity(&self, row: usize, column: usize) -> [f32; 2] {
        let psi = |up, right| self.stream.psi.shifted(row, up, right)[column];
        [
            (psi(1, 0) - psi(-1, 0)) * (0.5 / self.layer.dy()) as f32,
            (psi(0, -1) - psi(0, 1)) * (0.5 / self.layer.dx()) as f32,
        ]
    }

    /// Heated from below, it is 1 on the bottom wall and 0 on the top one. With a fire it is 0 on both.
    pub fn buoyancy(&self, row: usize, column: usize) -> f32 {
        let conducted = if self.stream.hearth.is_some() { 0.0 } else { 1.0 - row as f64 * self.layer.dy() };
        conducted as f32 + self.now.theta.row(row)[column]
    }

    pub fn smoke(&self, row: usize, column: usize) -> f32 {
        self.now.smoke.as_ref().map_or(0.0, |smoke| smoke.row(row)[column])
    }

    /// Without a fire, buoyancy cannot leave the range of the walls by more than the scheme's overshoot, so a blow-up
    /// shows there. A fire's reaches some tens.
    pub fn has_blown_up(&self) -> bool {
        let limit = if self.stream.hearth.is_some() { 1e3 } else { 2.0 };
        !self.now.theta.values.iter().all(|theta| theta.abs() < limit)
    }
}

/// The stream function of the latest state, and the work space for making the next one.
struct Stream {
    psi: Plane,
    poisson: ChannelPoisson,
    lines: [Vec<f32>; 4],
    hearth: Option<Hearth>,
}

impl Stream {
    /// Sets `next` to keep·base + (1 − keep)·(an Euler step from `from`), and follows it with the stream function.
    fn stage(&mut self, layer: &Layer, dt: f64, keep: f32, base: &State, from: &State, next: &mut State) {
        let (dx, dy) = (layer.dx(), layer.dy());
        let spread = |diffusivity: f64| [dx, dy].map(|cell| (dt * diffusivity / (cell * cell)) as f32);
        let (viscous, thermal) = (spread(layer.viscosity()), spread(layer.diffusivity()));
        let (courant, slope) = ((dt / (24.0 * dx * dy)) as f32, (dt / (2.0 * dx)) as f32);
        let (psi, hearth, [u, v, torque, source]) = (&self.psi, &self.hearth, &mut self.lines);
        vectorised(
            #[inline(always)]
            || {
                for row in 1..layer.rows {
                    difference(u, courant, psi.shifted(row, 1, 0), psi.shifted(row, -1, 0));
                    difference(v, courant, psi.shifted(row, 0, -1), psi.shifted(row, 0, 1));
                    difference(torque, slope, from.theta.shifted(row, 0, 1), from.theta.shifted(row, 0, -1));
                    let transport = Transport { row, u, v, keep };
                    if let (Some(hearth), Some(base), Some(smoke), Some(next)) =
                        (hearth, &base.smoke, &from.smoke, &mut next.smoke)
                    {
                        let drained = hearth.drain.row(row).iter().zip(from.omega.row(row));
                        for (torque, (drain, omega)) in torque.iter_mut().zip(drained) {
                            *torque -= dt as f32 * drain * omega;
                        }
                        hearth.feed(source, row, smoke, 0.0, dt as f32);
                        transport.apply(next.row_mut(row), base, smoke, source, thermal);
                        hearth.feed(source, row, &from.theta, hearth.cooling, dt as f32);
                    } else {
                        difference(source, slope, psi.shifted(row, 0, -1), psi.shifted(row, 0, 1));
                    }
                    transport.apply(next.omega.row_mut(row), &base.omega, &from.omega, torque, viscous);
                    transport.apply(next.theta.row_mut(row), &base.theta, &from.theta, source, thermal);
                }
            },
        );
        self.follow(layer, next);
    }

    /// Finds the stream function of a state that is known between the walls, and completes the state.
    fn follow(&mut self, layer: &Layer, state: &mut State) {
        let dy = layer.dy();
        self.poisson.solve(state.omega.interior(), self.psi.interior_mut());
        if let Some(Hearth { wind, .. }) = self.hearth {
            // An even wind has no vorticity, so it adds to the solution that is zero on both walls.
            for (row, values) in (1..).zip(self.psi.interior_mut()) {
                values.iter_mut().for_each(|psi| *psi += (wind * dy * f64::from(row)) as f32);
            }
            self.psi.row_mut(layer.rows).fill((wind * layer.height) as f32);
        }
        for (wall, inside) in [(0, 1), (layer.rows, layer.rows - 1)] {
            let thom = (2.0 / (dy * dy)) as f32;
            difference(state.omega.row_mut(wall), thom, self.psi.row(wall), self.psi.row(inside));
        }
        state.smoke.iter_mut().for_each(Plane::seal_walls);
        for plane in [&mut self.psi, &mut state.omega, &mut state.theta].into_iter().chain(&mut state.smoke) {
            plane.fill_halo();
        }
    }
}

#[inline(always)]
fn difference(out: &mut [f32], factor: f32, plus: &[f32], minus: &[f32]) {
    for ((out, plus), minus) in out.iter_mut().zip(plus).zip(minus) {
        *out = factor * (plus - minus);
    }
}

/// One row's part in a Runge-Kutta stage. `u` and `v` are in twelfths of a cell a step.
struct Transport<'a> {
    row: usize,
    u: &'a [f32],
    v: &'a [f32],
    keep: f32,
}

impl Transport<'_> {
    /// `source` is already multiplied by the time step, and so is `spread`, the diffusivity over dx² and over dy².
    #[inline(always)]
    fn apply(&self, out: &mut [f32], base: &Plane, from: &Plane, source: &[f32], spread: [f32; 2]) {
        // Slices of one known length let the compiler drop the bounds checks and vectorise the loop.
        let n = out.len();
        let at = |up, right| &from.shifted(self.row, up, right)[..n];
        let (x, here) = ([at(0, -2), at(0, -1), at(0, 1), at(0, 2)], at(0, 0));
        let y = [at(-2, 0), at(-1, 0), at(1, 0), at(2, 0)];
        let (u, v, base, source) = (&self.u[..n], &self.v[..n], &base.row(self.row)[..n], &source[..n]);
        for i in 0..n {
            let along_x = flux_change(u[i], spread[0], here[i], [x[0][i], x[1][i], x[2][i], x[3][i]]);
            let along_y = flux_change(v[i], spread[1], here[i], [y[0][i], y[1][i], y[2][i], y[3][i]]);
            let stepped = here[i] + (source[i] + along_x + along_y);
            out[i] = stepped + self.keep * (base[i] - stepped);
        }
    }
}

/// Diffusion less advection along one axis, from the neighbours at −2, −1, 1 and 2.
#[inline(always)]
fn flux_change(speed: f32, spread: f32, here: f32, [far_back, back, ahead, far_ahead]: [f32; 4]) -> f32 {
    let second = back + ahead - 2.0 * here;
    let fourth = far_back + far_ahead - 2.0 * here - 4.0 * second;
    spread * second - speed * (8.0 * (ahead - back) - (far_ahead - far_back)) - speed.abs() * fourth
}

#[cfg(test)]
mod tests {
    use std::f64::consts::{PI, TAU};

    use super::*;

    /// One pair of rolls at the critical wavenumber.
    fn rolls(rayleigh: f64, amplitude: f64) -> Flow {
        let layer = Layer { rayleigh, prandtl: 0.71, width: TAU / 3.117, height: 1.0, rows: 32, columns: 64 };
        Flow::at_rest(layer, |x, y| amplitude * (3.117 * x).cos() * (PI * y).sin())
    }

    #[test]
    fn convection_sets_in_at_the_critical_rayleigh_number() {
        let growth = |rayleigh| {
            let mut flow = rolls(rayleigh, 1e-4);
            let mut updraught = || {
                flow.advance(15.0, flow.layer.stable_step(1.0));
                f64::from(flow.velocity(16, 0)[1])
            };
            let early = updraught();
            (updraught() / early).ln()
        };
        let (below, above) = (growth(1600.0), growth(1800.0));
        assert!(below < 0.0 && above > 0.0, "growth of {below} and {above}");
        let onset = 1600.0 + 200.0 * below / (below - above);
        println!("onset at Ra {onset:.1}");
        assert!((onset / 1707.76 - 1.0).abs() < 0.01, "onset at {onset}");
    }

    #[test]
    fn steady_rolls_carry_the_published_heat_flux() {
        let mut flow = rolls(1e4, 0.1);
        let layer = flow.layer;
        flow.advance(100.0, layer.stable_step(1.0));
        let mean = |value: &dyn Fn(usize) -> f32| f64::from((0..64).map(value).sum::<f32>()) / 64.0;
        let at_wall = mean(&|column| 1.0 - flow.buoyancy(1, column)) / layer.dy();
        let advected = (1..32).map(|row| mean(&|column| flow.velocity(row, column)[1] * flow.buoyancy(row, column)));
        let in_bulk = 1.0 + advected.sum::<f64>() * layer.dy() / layer.diffusivity();
        println!("Nu {at_wall:.3} at the wall and {in_bulk:.3} in the bulk");
        for nusselt in [at_wall, in_bulk] {
            assert!((nusselt / 2.65 - 1.0).abs() < 0.02, "Nu is {nusselt}");
        }
    }

    const ROOM: Layer = Layer { rayleigh: 1e5, prandtl: 1.0, width: 1.5, height: 1.0, rows: 64, columns: 96 };

    /// A round burner that gives off 1 in unit time.
    fn lit(height: f64, cooling: f64) -> Flow {
        let burner = |x: f64, y: f64| (-((x - 0.75).powi(2) + (y - height).powi(2)) / 0.005).exp() / (0.005 * PI);
        Flow::burning(ROOM, Hearth::new(&ROOM, burner, |_, _| 0.0, cooling, 0.0), |_, _| 0.0)
    }

    fn integral(rows: std::ops::Range<usize>, value: impl Fn(usize, usize) -> f32) -> f64 {
        let points = rows.flat_map(|row| (0..ROOM.columns).map(move |column| (row, column)));
        points.map(|(row, column)| f64::from(value(row, column))).sum::<f64>() * ROOM.dx() * ROOM.dy()
    }

    #[test]
    fn a_starting_plume_has_the_heat_and_the_impulse_that_its_burner_gave() {
        let (mut flow, time) = (lit(0.4, 2.0), 0.2_f64);
        flow.advance(time, ROOM.stable_step(4.0));
        let heat = integral(1..64, |row, column| flow.buoyancy(row, column));
        // The walls' own vorticity is no part of the plume's.
        let moment = |row, column| (column as f32 / 64.0 - 0.75) * flow.now.omega.row(row)[column];
        let impulse = -integral(8..56, moment);
        let expected_heat = (1.0 - (-2.0 * time).exp()) / 2.0;
        let ratios = [heat / expected_heat, impulse / ((time - expected_heat) / 2.0)];
        println!("heat and impulse, over their closed forms: {ratios:.4?}");
        assert!(ratios.iter().all(|ratio| (ratio - 1.0).abs() < 0.01), "{ratios:?}");
    }

    #[test]
    fn smoke_rises_and_a_closed_room_keeps_it() {
        let mut flow = lit(0.2, 0.0);
        flow.advance(2.0, ROOM.stable_step(4.0));
        let [low, high] = [1..32, 32..64].map(|rows| integral(rows, |row, column| flow.smoke(row, column)));
        println!("smoke, over what was given off: {:.4}", (low + high) / 2.0);
        assert!(((low + high) / 2.0 - 1.0).abs() < 0.02 && high > low, "{low} below and {high} above");
    }

    #[test]
    fn a_wind_settles_to_poiseuilles_profile() {
        let layer = Layer { rayleigh: 100.0, height: 2.0, rows: 32, columns: 8, ..ROOM };
        let mut flow = Flow::burning(layer, Hearth::new(&layer, |_, _| 0.0, |_, _| 0.0, 0.0, 0.5), |_, _| 0.0);
        flow.advance(8.0, layer.stable_step(1.0));
        for row in 1..32 {
            let (y, [u, v]) = (row as f32 / 32.0, flow.velocity(row, 3));
            assert!((u - 3.0 * y * (1.0 - y)).abs() < 0.003 && v.abs() < 1e-5, "{u} and {v} in row {row}");
        }
    }
}
