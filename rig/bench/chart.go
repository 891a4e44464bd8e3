package main

import (
	_ "embed"
	"fmt"
	"html/template"
	"os"
	"slices"
	"strings"
)

//go:embed chart.svg
var chartTemplate string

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
		if len(p.Rows) == 0 {
			return fmt.Errorf("the chart needs the figures of %q", p.Name)
		}
		y += 3 * lineHeight / 2
		lines = append(lines, line{Y: y, Name: p.Name, Heading: true})
		scale := longest / slices.MaxFunc(p.Rows, func(a, b row) int { return int(a.Highest - b.Highest) }).Highest
		for _, r := range p.Rows {
			y += lineHeight
			lines = append(lines, line{
				Y: y, Width: max(1, int(r.Rate*scale)), Lowest: int(r.Lowest * scale), Highest: int(r.Highest * scale),
				Name: r.Name, Rate: rounded(r.Rate), CPU: r.CPU / 1000, MB: r.PeakMB, Ours: r.Contender == useWeir || r.Contender == useCommand,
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
