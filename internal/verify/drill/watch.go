package drill

import (
	"bytes"
	"io"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

// A sighting is a part of a line of a member's log.
type sighting string

const (
	becameReady  sighting = "msg=ready"
	claimLost    sighting = "claim lost"
	steppedAside sighting = " hands " // its work back, or over
	suspected    sighting = "has missed several heartbeats"
	calledDead   sighting = "a member is dead"
	surgeOver    sighting = "the surge is over"
)

var adminLine = regexp.MustCompile(`admin pages" address=(\S+)\n`)

// Write takes the process's log.
func (m *process) Write(p []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	read := bytes.LastIndexByte(m.log, '\n') + 1
	m.log = append(m.log, p...)
	lines := m.log[read : bytes.LastIndexByte(m.log, '\n')+1]
	if match := adminLine.FindSubmatch(lines); match != nil {
		m.admin = string(match[1])
	}
	for _, s := range []sighting{becameReady, claimLost, steppedAside, suspected, calledDead, surgeOver} {
		m.sightings[s] += bytes.Count(lines, []byte(s))
	}
	m.log = m.log[max(0, len(m.log)-2000):]
	return len(p), nil
}

func (m *process) seen(s sighting) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.sightings[s]
}

func (d *drill) sightings(s sighting) (n int) {
	for _, m := range d.members {
		n += m.seen(s)
	}
	return n
}

// page returns an admin page, or "" unless it answers 200.
func (m *process) page(path string) string {
	m.mu.Lock()
	address := m.admin
	m.mu.Unlock()
	if address == "" {
		return ""
	}
	client := http.Client{Timeout: timeout}
	resp, err := client.Get("http://" + address + path)
	if err != nil {
		return ""
	}
	defer func() { _ = resp.Body.Close() }()
	if body, err := io.ReadAll(resp.Body); err == nil && resp.StatusCode == http.StatusOK {
		return string(body)
	}
	return ""
}

// metric adds up all that have the name. It is NaN if the member does not answer.
func (m *process) metric(name string) (total float64) {
	page := m.page("/metrics")
	if page == "" {
		return math.NaN()
	}
	for line := range strings.Lines(page) {
		if strings.HasPrefix(line, name+"{") || strings.HasPrefix(line, name+" ") {
			n, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			total += n
		}
	}
	return total
}

var idLabel = regexp.MustCompile(`member="([^"]+)"|$`)

func (m *process) id() string { return idLabel.FindStringSubmatch(m.page("/metrics"))[1] }
