package config

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// This file reads the routes and the expressions of a config file.

const (
	routesKey = "routes"
	whenKey   = "when"
	filterKey = "filter"

	maxRoutes = 100
)

// A routeEntry is a route as the config file has it.
type routeEntry struct {
	origin   string // the file and line, for errors
	settings []setting
}

// readRoutes reads the list under the key "routes".
func (r *fileReader) readRoutes(node *yaml.Node) (entries []routeEntry) {
	const form = `each starts with "- ", and has "when: EXPRESSION" and "http: URL" or "command: [PROGRAM, ARG]"`
	if node.Kind != yaml.SequenceNode || len(node.Content) == 0 || len(node.Content) > maxRoutes {
		r.fail(node, fmt.Sprintf("routes takes a list of 1 to %d routes; %s", maxRoutes, form))
		return nil
	}
	var keys []string
	new(routeSettings).flagSet().VisitAll(func(f *pflag.Flag) { keys = append(keys, f.Name) })
	for _, item := range node.Content {
		e := routeEntry{origin: fmt.Sprintf("%s line %d", r.path, item.Line)}
		if followAlias(item).Kind != yaml.MappingNode {
			r.fail(item, "this is not a route; "+form)
			continue
		}
		for key, value := range pairsOf(followAlias(item)) {
			e.settings = append(e.settings, r.readSettingAmong(keys, "a route has "+strings.Join(keys, ", "), key, value))
		}
		entries = append(entries, e)
	}
	return entries
}

// lineBreak matches what YAML counts as the end of a line.
var lineBreak = regexp.MustCompile(`\r\n|[\r\n\x{85}\x{2028}\x{2029}]`)

// linesOf returns the lines of a YAML file, as the parser numbers them.
func linesOf(text []byte) []string {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), text) // the parser has accepted its encoding
	return lineBreak.Split(string(decoded), -1)
}

// startsWithTag reports whether a value begins with "!" outside quotes. YAML takes that for a tag and drops it, which
// would turn an expression into its opposite. The parser keeps no trace of a bare "!", so this looks at the file's text.
func (r *fileReader) startsWithTag(value *yaml.Node) bool {
	if r.lines == nil {
		r.lines = linesOf(r.text)
	}
	if value.Line > len(r.lines) {
		return false
	}
	column := 0
	for _, char := range r.lines[value.Line-1] {
		column++
		if column == value.Column {
			return char == '!'
		}
	}
	return false
}
