//! The times at which an expression is evaluated.

pub const MILLISECOND_NS: i64 = 1_000_000;

/// With a `step_ms` of 0, as under `@`, all steps have the same time.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub start_ms: i64,
    pub step_ms: i64,
    pub steps: u32,
}

impl Grid {
    #[inline]
    pub fn time_ms(self, step: u32) -> i64 {
        self.start_ms + self.step_ms * i64::from(step)
    }

    #[inline]
    pub fn time_s(self, step: u32) -> f64 {
        self.time_ms(step) as f64 / 1000.0
    }

    /// How many steps lie before this time.
    #[inline]
    pub fn steps_before(self, time_ms: i64) -> u32 {
        match time_ms.saturating_sub(self.start_ms) {
            ..=0 => 0,
            _ if self.step_ms == 0 => self.steps,
            span_ms => ((span_ms - 1) / self.step_ms + 1).min(self.steps.into()) as u32,
        }
    }
}

/// The whole seconds are converted apart, as a float has too few digits for nanoseconds since 1970.
#[inline]
pub fn seconds(time_ns: i64) -> f64 {
    if time_ns % MILLISECOND_NS == 0 {
        return (time_ns / MILLISECOND_NS) as f64 / 1000.0;
    }
    (time_ns / 1_000_000_000) as f64 + (time_ns % 1_000_000_000) as f64 / 1e9
}
