package drill

import (
	_ "embed"
	"html/template"
	"io"
	"math"
	"time"
)

//go:embed timeline.html
var timelineHTML string

var timeline = template.Must(template.New("").Parse(timelineHTML))

// The drawing's measures, in its own units.
const (
	plotWidth  = 1000
	columns    = 400
	laneHeight = 70
	laneGap    = 14
	topMargin  = 24
)

// A shape is a rectangle or a label in the drawing.
type shape struct {
	X, Y, Width, Height float64
	Class, Label        string
}

// WriteTimeline writes one self-contained HTML page. It has a lane for each member, with bars
// for its attempts over time, and a band across the lanes for each fault.
func (r *Report) WriteTimeline(w io.Writer) error {
	length := time.Second
	if n := len(r.attempts); n > 0 {
		length += r.attempts[n-1].Start
	}
	x := func(t time.Duration) float64 { return math.Round(10*plotWidth*t.Seconds()/length.Seconds()) / 10 }
	baseline := func(lane int) float64 { return float64(topMargin + (lane+1)*(laneHeight+laneGap)) }
	page := struct {
		*Report
		Bands, Lanes, Bars, Ticks []shape
		Height                    float64
	}{Report: r, Height: baseline(memberCount-1) + 26}

	for i, f := range r.Faults {
		page.Bands = append(page.Bands, shape{X: x(f.From), Y: float64(14 + i%2*14), Width: x(f.To - f.From), Height: baseline(memberCount - 1), Label: f.Name})
	}
	for t := time.Duration(0); t < length; t += 10 * time.Second {
		page.Ticks = append(page.Ticks, shape{X: x(t), Y: page.Height - 6, Label: t.String()})
	}

	var all, failed [memberCount][columns]float64
	peak := 1.0
	for _, a := range r.attempts {
		lane := a.Member[0] - 'a'
		column := a.Start * columns / length
		all[lane][column]++
		peak = max(peak, all[lane][column])
		if !a.OK {
			failed[lane][column]++
		}
	}
	for lane := range memberCount {
		page.Lanes = append(page.Lanes, shape{Y: baseline(lane), Label: string(rune('a' + lane))})
		for column := range columns {
			// The square root keeps a few probes visible beside a burst.
			for i, n := range []float64{all[lane][column], failed[lane][column]} {
				if height := math.Ceil(laneHeight * math.Sqrt(n/peak)); n > 0 {
					page.Bars = append(page.Bars, shape{
						X: float64(column) * plotWidth / columns, Y: baseline(lane) - height,
						Width: float64(plotWidth) / columns, Height: height, Class: []string{"ok", "failed"}[i],
					})
				}
			}
		}
	}
	return timeline.Execute(w, page)
}
