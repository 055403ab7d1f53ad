use std::time::Duration;

use svg::Document;
use svg::node::element::{Rectangle, Text};

use crate::locks::OURS;
use crate::report::shown;
use crate::server::Store;

const LEFT: f64 = 250.0;
const DECADE: f64 = 90.0;

/// Draws a bar for each time, on a logarithmic scale from 10 µs.
pub(crate) fn draw(handovers: &[(Store, &str, Duration)]) -> String {
    let text = |x: f64, y: f64, text: String| Text::new(text).set("x", x.round()).set("y", y);
    let title = "From a release to the next holder: median, on a logarithmic scale";
    let mut chart = Document::new()
        .set("font-family", "sans-serif")
        .set("font-size", 13)
        .add(Rectangle::new().set("width", "100%").set("height", "100%").set("fill", "white"))
        .add(text(10.0, 24.0, title.to_owned()).set("font-size", 16).set("font-weight", "bold"));
    let mut y = 30.0;
    for group in handovers.chunk_by(|a, b| a.0 == b.0) {
        y += 12.0;
        chart = chart.add(text(10.0, y + 13.0, group[0].0.to_string()).set("font-weight", "bold"));
        for (_, name, time) in group {
            let width = ((time.as_secs_f64() * 1e5).log10() * DECADE).max(1.0).round();
            let bar =
                Rectangle::new().set("x", LEFT).set("y", y).set("width", width).set("height", 17);
            chart = chart
                .add(bar.set("fill", if *name == OURS { "#0072b2" } else { "#b0b0b0" }))
                .add(text(LEFT - 8.0, y + 13.0, name.to_string()).set("text-anchor", "end"))
                .add(text(LEFT + width + 6.0, y + 13.0, shown(*time)));
            y += 21.0;
        }
    }
    chart.set("viewBox", (0, 0, LEFT + DECADE * 7.2, y + 10.0)).to_string()
}
