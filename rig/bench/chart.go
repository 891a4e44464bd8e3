package main

import (
	_ "embed"
	"html/template"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

//go:embed chart.svg
var chartTemplate string

// A panel is the rows of one workload.
type panel struct {
	name string
	rows []row
}

// A line is a heading or a bar of the chart. Its numbers are pixels.
type line struct {
	Y, Width, Lowest, Highest int
	Name, Rate                string
	CPU, MB                   float64
	Heading, Ours             bool
}

func writeChart(path string, panels []panel) error {
	const longest, lineHeight = 330, 24
	var lines []line
	y := 0
	for _, p := range panels {
		y += 3 * lineHeight / 2
		lines = append(lines, line{Y: y, Name: p.name, Heading: true})
		scale := longest / slices.MaxFunc(p.rows, func(a, b row) int { return int(a.Highest - b.Highest) }).Highest
		for _, r := range p.rows {
			y += lineHeight
			lines = append(lines, line{
				Y: y, Width: max(1, int(r.Rate*scale)), Lowest: int(r.Lowest * scale), Highest: int(r.Highest * scale),
				Name: r.Name, Rate: humanize.Comma(int64(r.Rate)), CPU: r.CPU / 1000, MB: r.PeakMB, Ours: strings.HasPrefix(r.Name, "weir"),
			})
		}
	}
	var svg strings.Builder
	err := template.Must(template.New("").Parse(chartTemplate)).Execute(&svg, struct {
		Height int
		Lines  []line
	}{y + lineHeight, lines})
	if err != nil {
		return err
	}
	return os.WriteFile(path, []byte(svg.String()), 0o644)
}
