//! Charts as SVG that stretches to any width, with their text in HTML so that it doesn't. They need no script.

use std::fmt::Write;

use askama::{Template, filters::HtmlSafe};
use serde::Deserialize;

use super::{reader::Reader, visit::Visit};
use crate::{
    error::{Error, Result},
    value::Time,
};

/// A stretch of the recent past. Its step is one of `weir.sample_steps()`.
#[derive(Clone, Copy)]
pub struct Range {
    pub label: &'static str,
    pub step_seconds: i32,
    format: &'static str,
}

pub const RANGES: [Range; 4] = [
    Range { label: "5m", step_seconds: 5, format: "%H:%M:%S" },
    Range { label: "1h", step_seconds: 60, format: "%H:%M" },
    Range { label: "24h", step_seconds: 1200, format: "%a %H:%M" },
    Range { label: "7d", step_seconds: 7200, format: "%b %-d %H:%M" },
];

/// One point of the deployment's charts. Its values are null if no process reported.
#[derive(Deserialize)]
pub struct Sample {
    pub at: Time,
    pub granted: Option<f64>,
    pub partial: Option<f64>,
    pub denied: Option<f64>,
    pub outbox_lag_seconds: Option<f64>,
    pub stream_backlog: Option<f64>,
    pub postgres_ms: Option<f64>,
    pub redis_ms: Option<f64>,
    pub postgres_down: Option<bool>,
    pub redis_down: Option<bool>,
}

impl Range {
    pub fn of(visit: &Visit) -> Result<Self> {
        let asked = visit.query.optional("range").unwrap_or(RANGES[0].label);
        let range = RANGES.into_iter().find(|range| range.label == asked);
        range.ok_or_else(|| Error::invalid("range must be 5m, 1h, 24h or 7d"))
    }

    /// Decisions are given as rates.
    pub async fn samples(&self, reader: &Reader) -> Result<Vec<Sample>> {
        let samples = "
            SELECT t.at, granted / seconds AS granted, partial / seconds AS partial, denied / seconds AS denied,
                outbox_lag_seconds, stream_backlog, postgres_ms, redis_ms, postgres_down, redis_down
            FROM weir.sample_times($1) t LEFT JOIN weir.system_samples s ON s.step_seconds = $1 AND s.at = t.at,
                extract(epoch FROM s.through - s.at) seconds
            ORDER BY t.at";
        reader.rows(samples, &[&self.step_seconds]).await
    }

    pub fn labels(&self, visit: &Visit, times: impl Iterator<Item = Time>) -> Vec<String> {
        times.map(|time| visit.local(&time, self.format)).collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    StackedBars,
    Lines,
}

struct Series {
    name: String,
    /// A class that gives it its colour.
    tone: &'static str,
    values: Vec<Option<f64>>,
}

/// Point `n` spans `10 n` to `10 n + 10` of the drawing's width, and the drawing is 100 high.
#[derive(Template)]
#[template(path = "admin/parts/chart.html")]
pub struct Chart {
    title: &'static str,
    shape: Shape,
    labels: Vec<String>,
    unit: fn(f64) -> String,
    /// The scale goes at least this high, so that noise looks like noise.
    least_top: f64,
    series: Vec<Series>,
    outages: Vec<bool>,
}

impl HtmlSafe for Chart {}

impl Chart {
    pub fn new(title: &'static str, shape: Shape, labels: &[String], unit: fn(f64) -> String, least_top: f64) -> Self {
        Self { title, shape, labels: labels.to_vec(), unit, least_top, series: Vec::new(), outages: Vec::new() }
    }

    pub fn series(mut self, name: &str, tone: &'static str, values: impl IntoIterator<Item = Option<f64>>) -> Self {
        self.series.push(Series { name: name.to_owned(), tone, values: values.into_iter().collect() });
        self
    }

    pub fn outages(self, outages: impl Iterator<Item = Option<bool>>) -> Self {
        Self { outages: outages.map(Option::unwrap_or_default).collect(), ..self }
    }

    fn is_out(&self, point: &usize) -> bool {
        self.outages.get(*point) == Some(&true)
    }

    /// What to say where there is nothing to draw.
    fn blank(&self) -> Option<&str> {
        let mut values = self.series.iter().flat_map(|series| series.values.iter().flatten()).peekable();
        if values.peek().is_none() && !self.outages.contains(&true) {
            Some("No samples yet")
        } else {
            (self.shape == Shape::StackedBars && values.all(|&value| value == 0.0)).then_some("None in this range")
        }
    }

    fn stacked(&self, point: usize, layers: usize) -> f64 {
        self.series[..layers].iter().filter_map(|series| series.values[point]).sum()
    }

    /// A round number, whose half is round too, at or above every point.
    fn top(&self) -> f64 {
        let peak = match self.shape {
            Shape::StackedBars => (0..self.labels.len())
                .map(|point| self.stacked(point, self.series.len()))
                .fold(self.least_top, f64::max),
            Shape::Lines => self
                .series
                .iter()
                .flat_map(|series| series.values.iter().flatten().copied())
                .fold(self.least_top, f64::max),
        };
        let magnitude = 10f64.powf(peak.log10().floor());
        [1.0, 2.0, 3.0, 4.0, 6.0, 8.0]
            .iter()
            .map(|round| round * magnitude)
            .find(|&top| top >= peak)
            .unwrap_or(10.0 * magnitude)
    }

    fn scale(&self) -> [String; 3] {
        [self.top(), self.top() / 2.0, 0.0].map(self.unit)
    }

    fn ends(&self) -> Vec<&String> {
        let last = self.labels.len().saturating_sub(1);
        [0, last / 2, last].iter().filter_map(|&point| self.labels.get(point)).collect()
    }

    /// A series as the area to fill and the line to stroke. A missing value leaves a gap.
    fn paths(&self, &layer: &usize) -> (String, String) {
        let (mut area, mut line, top) = (String::new(), String::new(), self.top());
        let height = |value: f64| 100.0 - 100.0 * value.max(0.0) / top;
        let points: Vec<_> = self.series[layer].values.iter().enumerate().collect();
        for run in points.split(|(_, value)| value.is_none()).filter(|run| !run.is_empty()) {
            let mut known = run.iter().filter_map(|&(point, value)| Some((point, (*value)?))).peekable();
            if self.shape == Shape::StackedBars {
                for (point, value) in known.filter(|(_, value)| *value > 0.0) {
                    let base = self.stacked(point, layer);
                    let _ = write!(area, "M{} {:.1}h8V{:.1}h-8z", point * 10 + 1, height(base), height(base + value));
                }
            } else if let Some(&(first, value)) = known.peek() {
                let mut path = format!("M{} {:.1}", first * 10, height(value));
                path.extend(known.map(|(point, value)| format!("L{} {:.1}", point * 10 + 5, height(value))));
                let _ = write!(area, "{path}h5V100H{}z", first * 10);
                let _ = write!(line, "{path}h5");
            }
        }
        (area, line)
    }

    fn tooltip(&self, point: &usize) -> String {
        let value = |series: &Series| Some(format!("\n{}: {}", series.name, (self.unit)(series.values[*point]?)));
        let outage = self.is_out(point).then(|| "\nDown".to_owned());
        [self.labels[*point].clone()].into_iter().chain(outage).chain(self.series.iter().filter_map(value)).collect()
    }
}
