//! A history as a picture: a band for each lease, a row in it for each holder, and the faults behind.

use std::collections::BTreeSet;
use std::time::Duration;

use svg::Document;
use svg::node::element::{Rectangle, Text};

use super::{History, Violation};

const WIDTH: f64 = 1200.0;
const LEFT: f64 = 120.0;
const RIGHT: f64 = 90.0;
/// Room for the title, and for the faults' slanted labels.
const TOP: f64 = 150.0;
const ROW: f64 = 16.0;
const COLOURS: [&str; 4] = ["#0072b2", "#009e73", "#e69f00", "#8e5ea2"];
const OVERLAP_COLOUR: &str = "#d00000";

fn bar(x: f64, y: f64, width: f64, height: f64, fill: &str) -> Rectangle {
    let round = |number: f64| (number * 10.0).round() / 10.0;
    let bar = Rectangle::new().set("x", round(x)).set("y", y).set("width", round(width.max(0.5)));
    bar.set("height", height).set("fill", fill)
}

fn label(x: f64, y: f64, text: impl Into<String>) -> Text {
    Text::new(text).set("x", x.round()).set("y", y)
}

impl History {
    /// Draws an SVG picture of who held when. Faults are grey, and a loss is a black tick. Overlaps
    /// are red.
    pub fn timeline(&self) -> String {
        let (start, end) = self.period;
        let length = end.saturating_sub(start).as_secs_f64().max(1.0);
        let x = |time: Duration| {
            let share = time.saturating_sub(start).as_secs_f64() / length;
            LEFT + share.min(1.0) * (WIDTH - LEFT - RIGHT)
        };
        let holders = BTreeSet::from_iter(self.spans.iter().map(|span| span.holder.as_str()));
        let leases = BTreeSet::from_iter(self.spans.iter().map(|span| span.lease.as_str()));
        let violations = self.check();
        let band = ROW * (holders.len() + 1) as f64;
        let bottom = TOP + band * leases.len() as f64;

        let verdict = match violations.len() {
            0 => "no overlap".to_owned(),
            count => format!("{count} violations"),
        };
        let title = format!("{}: {} grants, {verdict}", self.title, self.spans.len());
        let key = "colour: the lease was held · black tick: its holder lost it · grey: a fault";
        let mut picture = Document::new()
            .set("viewBox", (0, 0, WIDTH, bottom + 44.0))
            .set("font-family", "sans-serif")
            .set("font-size", 12)
            .add(bar(0.0, 0.0, WIDTH, bottom + 44.0, "white"))
            .add(label(10.0, 22.0, title).set("font-size", 16).set("font-weight", "bold"))
            .add(label(LEFT, bottom + 36.0, key).set("fill", "#555"));
        for fault in &self.faults {
            let from = x(fault.from);
            let to = x(fault.to);
            let slant = format!("rotate(-45 {from:.0} {})", TOP - 12.0);
            picture = picture
                .add(bar(from, TOP - 8.0, to - from, bottom - TOP, "#e4e4e4"))
                .add(label(from + 6.0, TOP - 6.0, &fault.label).set("transform", slant));
        }
        let step = [10, 30, 60, 120, 600].into_iter().find(|step| length / f64::from(*step) < 16.0);
        for second in (0..=length as u64).step_by(step.unwrap_or(3600) as usize) {
            let time = format!("{}:{:02}", second / 60, second % 60);
            let tick = label(x(start + Duration::from_secs(second)), bottom + 12.0, time);
            picture = picture.add(tick.set("text-anchor", "middle"));
        }

        for (index, lease) in leases.into_iter().enumerate() {
            let top = TOP + band * index as f64;
            picture = picture.add(label(10.0, top + 11.0, lease).set("font-weight", "bold"));
            for (row, holder) in holders.iter().enumerate() {
                let y = top + ROW * row as f64;
                picture =
                    picture.add(label(LEFT - 6.0, y + 11.0, *holder).set("text-anchor", "end"));
                for span in self.spans.iter().filter(|it| it.lease == lease && it.holder == *holder)
                {
                    let from = x(span.from);
                    let to = x(span.to);
                    let colour = COLOURS[row % COLOURS.len()];
                    picture = picture.add(bar(from, y, to - from, ROW - 3.0, colour));
                    if span.lost_at.is_some() {
                        picture = picture.add(bar(to, y - 2.0, 1.5, ROW + 1.0, "black"));
                    }
                }
            }
            for violation in &violations {
                if let Violation::Overlap(first, second) = violation
                    && first.lease == lease
                {
                    let from = x(second.from);
                    let to = x(first.to.min(second.to));
                    let mark = bar(
                        from,
                        top - 3.0,
                        (to - from).max(2.0),
                        band - ROW + 3.0,
                        OVERLAP_COLOUR,
                    );
                    picture = picture.add(mark.set("opacity", 0.7));
                }
            }
        }
        picture.to_string()
    }
}
