//! The page's style sheet. It is a constant, not an included file, so that it enters the stage's code digest.

pub const SHEET: &str = r#"
:root { --ink: #1f242b; --soft: #5b6470; --line: #dfe2e6; --wash: #f6f7f9; --better: #14694a; --worse: #a82a2a; }
* { box-sizing: border-box; print-color-adjust: exact; }
body { max-width: 68rem; margin: 0 auto; padding: 2.5rem 1.5rem; background: #fff; color: var(--ink);
  font: 1rem/1.5 system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; overflow-wrap: break-word; }
h1 { margin: 0; font-size: 1.75rem; line-height: 1.2; }
h2 { margin: 3rem 0 .75rem; padding-top: 1rem; border-top: 1px solid var(--line); font-size: 1.3rem; }
h3 { margin: 1.75rem 0 .4rem; font-size: 1rem; }
h1, h2, h3, b, th { font-weight: 600; }
p { max-width: 50rem; margin: .5rem 0; }
code { font: .92em ui-monospace, Menlo, Consolas, monospace; }
.note { color: var(--soft); font-size: .875rem; font-weight: 400; }
small { display: block; color: var(--soft); font-size: .75rem; font-weight: 400; }
nav { display: flex; flex-wrap: wrap; gap: .25rem 1.25rem; margin-top: 1.5rem; font-size: .875rem; }
a, summary { color: #0b5c94; text-decoration: none; cursor: pointer; }
details { margin-top: 1rem; }
summary { font-size: .875rem; }
footer { margin-top: 3rem; padding-top: 1rem; border-top: 1px solid var(--line); }

.card { max-width: none; margin: 1.5rem 0 1rem; padding: 1.1rem 1.5rem; border: 1px solid var(--line);
  border-left: 5px solid var(--tone, var(--soft)); border-radius: 6px; }
.better { --tone: var(--better); }
.worse { --tone: var(--worse); }
b.better, b.worse, .outcome { color: var(--tone); }
.outcome { margin: 0; font-size: 1.35rem; font-weight: 600; }
.statement { font-size: 1.1rem; }
.evidence { display: flex; flex-wrap: wrap; gap: .75rem 3rem; align-items: center; margin: 1rem 0; }
.evidence > .scroll { flex: auto; min-width: 0; }
dl { display: grid; gap: .6rem 2rem; margin: 0; }
dt { color: var(--soft); font-size: .8rem; }
dd { margin: 0; font-size: 1.75rem; font-weight: 600; line-height: 1.2; }
dd.unsure { color: var(--soft); font-weight: 400; }
.caution { max-width: none; padding: .55rem 1rem; border-radius: 6px; background: #fdf6e3; font-size: .925rem; }

.scroll { overflow-x: auto; }
.scroll + .scroll, .scroll + p { margin-top: 1.25rem; }
.narrow { max-width: 42rem; }
table { width: 100%; border-spacing: 0; font-size: .875rem; line-height: 1.35; font-variant-numeric: tabular-nums; }
th, td { padding: .4rem .6rem; border-bottom: 1px solid var(--line); text-align: right; vertical-align: top; }
th { border-bottom-color: var(--soft); vertical-align: bottom; }
td { white-space: nowrap; }
.words { text-align: left; white-space: normal; }
tr > :first-child { position: sticky; left: 0; background: #fff; }
tr:has(.kept) > td { background: var(--wash); font-weight: 600; }
.share { display: block; width: 7rem; margin-top: .3rem; }
.share > span { display: block; min-width: 1px; height: .6rem; border-radius: 2px; background: var(--soft); }

.model { white-space: nowrap; }
.model svg { width: 1.3em; height: .45em; margin-right: .4em; vertical-align: .12em; }
.legend { display: flex; flex-wrap: wrap; gap: .2rem 1.4rem; max-width: none; font-size: .875rem; }
figure { margin: 1rem 0 0; min-width: 0; }
figcaption { font-size: .925rem; }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(19rem, 100%), 1fr));
  gap: 0 1.25rem; align-items: end; }
.grid.pair { grid-template-columns: repeat(auto-fit, minmax(min(19rem, 100%), 28rem)); }
.aside { display: grid; grid-template-columns: minmax(0, 2fr) minmax(0, 1fr); gap: 0 2rem; }
.chart > svg { display: block; width: 100%; height: auto; stroke-linejoin: round; }
.chart text { font-family: inherit; }
.strip { margin-top: 1.5rem; }
.panels { display: grid; grid-template-columns: repeat(3, minmax(0, calc(26rem * var(--aspect)))); gap: .4rem .6rem;
  align-items: end; margin-top: .25rem; font-size: .875rem; }
.panels img { display: block; width: 100%; aspect-ratio: var(--aspect); outline: 1px solid var(--line);
  image-rendering: pixelated; }
.missing { background: repeating-conic-gradient(#d3d6db 0 25%, #e3e5e8 0 50%) 0 0 / 8px 8px; }
.key { display: flex; flex-wrap: wrap; gap: .4rem 1rem; margin-top: .6rem; color: var(--soft);
  font-size: .75rem; line-height: 1; }
.key .missing { display: inline-block; width: 1.5rem; height: .7rem; margin-right: .4rem; vertical-align: top; }
.bar { display: grid; grid-template-columns: repeat(3, 1fr); gap: .25rem 0; width: min(17rem, 65%);
  text-align: center; }
.bar img { grid-column: 1 / -1; width: 100%; height: .7rem; outline: 1px solid var(--line); }
.bar span:first-of-type { text-align: left; }
.bar span:last-of-type { text-align: right; }

@media screen and (max-width: 44rem) {
  body { padding: 1.25rem .9rem; }
  .card { padding: .8rem; }
  .aside, .panels.wide { grid-template-columns: minmax(0, 1fr); }
  dl { grid-auto-flow: column; gap: 1rem; }
  table { font-size: .8rem; }
  th, td { padding: .35rem .4rem; }
  small { font-size: .68rem; white-space: normal; }
  td:has(b) { white-space: normal; }
  h1 { font-size: 1.4rem; }
  .share { width: 3.5rem; }
}
@media print {
  @page { margin: 14mm; }
  html { font-size: 11px; }
  body { max-width: none; padding: 0; }
  nav, details:not([open]) { display: none; }
  h2, h3, h2 + p, .legend { break-after: avoid; }
  p, figure, tr, .narrow, .caution { break-inside: avoid; }
  .scroll { overflow: visible; }
  td { white-space: normal; }
}
"#;
