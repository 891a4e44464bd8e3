package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// unknown stands for allocations that cannot be counted.
const unknown = -1

// A row is the medians of a trial's runs.
type row struct {
	trial
	result
	Lowest, Highest float64 // rates
}

func rowOf(t trial, runs []result) row {
	sorted := func(of func(result) float64) (values []float64) {
		for _, r := range runs {
			values = append(values, of(r))
		}
		slices.Sort(values)
		return values
	}
	median := func(of func(result) float64) float64 { return sorted(of)[len(runs)/2] }
	rates := sorted(func(r result) float64 { return r.Rate })
	return row{t, result{
		Rate: rates[len(runs)/2], Disorder: slices.ContainsFunc(runs, func(r result) bool { return r.Disorder }),
		CPU: median(func(r result) float64 { return r.CPU }), Allocs: median(func(r result) float64 { return r.Allocs }), PeakMB: median(func(r result) float64 { return r.PeakMB }),
		P50: median(func(r result) float64 { return r.P50 }), P99: median(func(r result) float64 { return r.P99 }),
	}, rates[0], rates[len(runs)-1]}
}

func printRows(out io.Writer, name string, rows []row) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	line := func(cells ...string) { _, _ = fmt.Fprintln(table, strings.Join(cells, "\t")) }
	span := func(ns float64) string { return time.Duration(ns).Round(10 * time.Nanosecond).String() }
	line()
	if rows[0].Idle {
		line(name, "p50", "p99", "p99 beyond the first")
		for _, r := range rows {
			line("  "+r.Name, span(r.P50), span(r.P99), span(r.P99-rows[0].P99))
		}
		return table.Flush()
	}
	line(name, "messages/s", "lowest to highest", "of the baseline", "CPU/message", "allocations", "peak memory", "key order")
	for _, r := range rows {
		allocs, order := fmt.Sprintf("%.2f", r.Allocs), "kept"
		if r.Allocs == unknown {
			allocs = "-"
		}
		if r.Disorder {
			order = "broken"
		} else if r.Unordered || r.Contender == useSleepers || r.Contender == useHottest {
			order = "-"
		}
		line("  "+r.Name, fmt.Sprintf("%.0f", r.Rate), fmt.Sprintf("%.0f to %.0f", r.Lowest, r.Highest), fmt.Sprintf("%.1f%%", 100*r.Rate/baseline(rows)),
			span(r.CPU), allocs, fmt.Sprintf("%.0f MB", r.PeakMB), order)
	}
	return table.Flush()
}

// baseline is the rate of the lowest ceiling, or else of the first row.
func baseline(rows []row) float64 {
	rate := rows[0].Rate
	for _, r := range rows {
		if r.Ceiling {
			rate = min(rate, r.Rate)
		}
	}
	return rate
}
