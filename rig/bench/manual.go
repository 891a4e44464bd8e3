package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/weir/weir/rig/harness"
)

// The runs under each server add their figures to one file, from which the last writes the manual's tables and chart.

var (
	resultsFile = flag.String("results", "", "add the figures to this file")
	toManual    = flag.Bool("manual", false, "measure nothing, and write the figures in -results to docs/performance.md and its chart")
)

// A panel is the rows of one workload.
type panel struct {
	Name string
	Rows []row
}

// save adds a panel to the file of results, if there is one.
func save(p panel) error {
	if *resultsFile == "" {
		return nil
	}
	file, err := os.OpenFile(*resultsFile, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(p), file.Close())
}

// results has the rows of each workload, by its name.
type results map[string][]row

func readResults(r io.Reader) (results, error) {
	all := results{}
	for decoder := json.NewDecoder(r); decoder.More(); {
		var p panel
		if err := decoder.Decode(&p); err != nil {
			return nil, err
		}
		all[p.Name] = p.Rows
	}
	return all, nil
}

func writeManual() error {
	file, err := os.Open(*resultsFile)
	if err != nil {
		return err
	}
	all, err := readResults(file)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	path := harness.Root("docs", "performance.md")
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	page := string(text)
	for _, table := range []string{all.targetTable(), all.floorTable()} {
		if page, err = replaceTable(page, table); err != nil {
			return err
		}
	}
	if err := os.WriteFile(path, []byte(page), 0o644); err != nil {
		return err
	}
	return writeChart(harness.Root("docs", "speed.svg"), []panel{{kafkaJSON, all[kafkaJSON]}, {kafkaSleep, all[kafkaSleep]}, {kafkaHTTP, all[kafkaHTTP]}})
}

// replaceTable puts table in place of the one in page that has the same head.
func replaceTable(page, table string) (string, error) {
	head, _, _ := strings.Cut(table, "\n")
	old := regexp.MustCompile(regexp.QuoteMeta(head) + `\n(\|.*\n)*`)
	if !old.MatchString(page) {
		return "", fmt.Errorf("the manual has no table that begins %q", head)
	}
	return old.ReplaceAllLiteralString(page, table), nil
}

func tableRow(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func (all results) targetTable() string {
	table := tableRow("Workload", "Target", "Measured", "Verdict") + "|---|---|---|---|\n"
	for i, t := range targets {
		name, measured, verdict := t.workload, "", "Not measured"
		if i > 0 && targets[i-1].workload == name {
			name = ""
		}
		if rows := all[t.workload]; len(rows) > 0 {
			var met bool
			measured, met = t.judge(rows)
			verdict = "**Missed**"
			if met {
				verdict = "Met"
			}
		}
		table += tableRow(strings.Replace(name, "weir run --http", "`weir run --http`", 1), t.goal, measured, verdict)
	}
	return table
}

// floorTable lists each ranked row beside the first of its workload, the farthest from that first.
func (all results) floorTable() string {
	type distance struct {
		share float64
		line  string
	}
	var distances []distance
	for name, rows := range all {
		for _, r := range rows {
			if floor := rows[0]; r.Ranked {
				ratio := r.Rate / floor.Rate
				distances = append(distances, distance{ratio, tableRow(name, rounded(r.Rate), floor.Name, rounded(floor.Rate), share(ratio))})
			}
		}
	}
	slices.SortFunc(distances, func(a, b distance) int { return cmp.Compare(a.share, b.share) })
	table := tableRow("Work", "weir", "The floor", "Its rate", "weir's share") + "|---|---|---|---|---|\n"
	for _, d := range distances {
		table += d.line
	}
	return table
}
