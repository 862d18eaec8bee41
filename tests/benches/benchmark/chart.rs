//! One SVG bar chart of Bloomlight's time as a multiple of another's.

const WIDTH: u32 = 700;
const ROW: u32 = 18;
const LEFT: f64 = 180.0;
const SPAN: f64 = 400.0;

/// Bars that share a yardstick.
pub(crate) struct Panel {
    pub(crate) title: String,
    pub(crate) bars: Vec<Bar>,
}

pub(crate) struct Bar {
    pub(crate) label: String,
    pub(crate) ratio: f64,
    /// What to write beside it.
    pub(crate) note: String,
}

pub(crate) fn svg(panels: &[Panel]) -> String {
    let ratios = panels.iter().flat_map(|panel| &panel.bars).map(|bar| bar.ratio);
    let unit = SPAN / ratios.fold(1.0, f64::max);
    let mut shapes = Vec::new();
    let mut y = 0;
    for Panel { title, bars } in panels {
        y += ROW + ROW / 2;
        shapes.push(format!(r#"<text x="10" y="{y}" font-weight="bold">{title}</text>"#));
        let top = y + ROW / 3;
        for Bar { label, ratio, note } in bars {
            y += ROW;
            let (width, bar_top) = (ratio * unit, y - 11);
            let note_x = LEFT + width.max(unit) + 6.0;
            shapes.extend([
                format!(r#"<text x="10" y="{y}">{label}</text>"#),
                format!(
                    r#"<rect x="{LEFT}" y="{bar_top}" width="{width:.1}" height="13" fill="teal"/>"#
                ),
                format!(r#"<text x="{note_x:.1}" y="{y}">{note}</text>"#),
            ]);
        }
        let (x, bottom) = (LEFT + unit, y + ROW / 3);
        shapes.push(format!(r#"<path d="M{x:.1} {top}V{bottom}" stroke="black"/>"#));
    }
    let (height, shapes) = (y + ROW, shapes.join("\n"));
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
{shapes}
</svg>
"#
    )
}
