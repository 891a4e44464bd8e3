package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/base/suggest"
)

const (
	maxConfigBytes   = 1 << 20
	maxSubscriptions = 100
	maxErrors        = 20
)

// pairFlags take NAME: VALUE, which YAML reads as a mapping.
var pairFlags = []string{"header", "rename", "on-status", "on-exit"}

type configReader struct {
	path  string
	known []string
	errs  []error
}

func (c *configReader) fail(at *yaml.Node, problem string) {
	if len(c.errs) < maxErrors {
		c.errs = append(c.errs, fmt.Errorf("%s line %d: %s", c.path, at.Line, problem))
	}
}

// readConfigFile takes each value as it is written, so "007" stays a name.
func readConfigFile(path string, known []string) (top []setting, entries []entry, err error) {
	root, err := parseYAML(path)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	c := &configReader{path: path, known: append(known, "subscriptions")}
	for pair := range slices.Chunk(root.Content, 2) {
		// "subscription" with keys under it can mean nothing else.
		switch key, value := canonical(pair[0].Value), resolved(pair[1]); {
		case key != "subscriptions" && (key != subscriptionFlag || value.Kind == yaml.ScalarNode):
			top = append(top, c.setting(pair[0], value))
		case entries != nil:
			c.fail(pair[0], "subscriptions is there twice; put them all under one")
		default:
			entries = c.entries(value)
		}
	}
	return top, entries, errors.Join(c.errs...)
}

func (c *configReader) setting(key, value *yaml.Node) (s setting) {
	if len(c.errs) == maxErrors {
		return s
	}
	s = setting{name: canonical(key.Value), origin: fmt.Sprintf("%s line %d: %s", c.path, key.Line, key.Value)}
	var err error
	if !slices.Contains(c.known, s.name) {
		c.fail(key, fmt.Sprintf("unknown key %.60q; %s", key.Value, suggest.Hint(s.name, c.known, "the keys are the names of the flags")))
	} else if s.values, err = valuesOf(value, slices.Contains(pairFlags, s.name)); err != nil {
		c.fail(key, key.Value+": "+err.Error())
	}
	return s
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9._-]+|^\.+`)

// entries reads a mapping from names to settings, or a list, whose items are named after their topic.
func (c *configReader) entries(node *yaml.Node) (entries []entry) {
	step := map[yaml.Kind]int{yaml.SequenceNode: 1, yaml.MappingNode: 2}[node.Kind]
	if step == 0 || len(node.Content) == 0 || len(node.Content) > step*maxSubscriptions {
		c.fail(node, fmt.Sprintf("subscriptions takes 1 to %d names, each with its keys indented under it", maxSubscriptions))
		return nil
	}
	for item := range slices.Chunk(node.Content, step) {
		e := entry{settings: c.own(resolved(item[step-1]))}
		taken := func(other entry) bool { return other.name == e.name }
		if step == 1 {
			e.name = notInName.ReplaceAllString(cmp.Or(append(valuesIn("topic", e.settings), valuesIn("group", e.settings)...)...), "-")
			if e.name == "" || slices.ContainsFunc(entries, taken) {
				e.name = strings.TrimPrefix(fmt.Sprint(e.name, "-", len(entries)+1), "-")
			}
		} else if e.name = item[0].Value; e.name == "" || len(e.name) > 100 || notInName.MatchString(e.name) {
			c.fail(item[0], fmt.Sprintf("%.60q cannot name a subscription; use up to 100 letters, digits, dots, underscores and dashes", e.name))
		}
		if slices.ContainsFunc(entries, taken) {
			c.fail(item[0], fmt.Sprintf("the subscription %.60q is there twice", e.name))
		}
		entries = append(entries, e)
	}
	return entries
}

// own reads a subscription's keys.
func (c *configReader) own(node *yaml.Node) (settings []setting) {
	if node.Kind != yaml.MappingNode {
		c.fail(node, "a subscription is a name with \"key: value\" lines indented under it")
		return nil
	}
	for pair := range slices.Chunk(node.Content, 2) {
		switch name := canonical(pair[0].Value); {
		case name == "<<":
			c.fail(pair[0], "weir does not merge mappings; put what subscriptions share at the top of the file")
		case name == "subscriptions" || slices.Contains(processFlags, name):
			c.fail(pair[0], pair[0].Value+" holds for the whole process; move it to the top of the file")
		default:
			settings = append(settings, c.setting(pair[0], pair[1]))
		}
	}
	return settings
}

// parseYAML returns the file's one mapping.
func parseYAML(path string) (*yaml.Node, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, maxConfigBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxConfigBytes {
		return nil, errors.New("the file is larger than 1 MiB")
	}

	root := &yaml.Node{}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return nil, fmt.Errorf("%w (write \"key: value\" lines, indented with spaces, quote a value that starts with {, and save them as UTF-8)", err)
		}
		switch top := doc.Content[0]; {
		case top.Tag == "!!null":
		case top.Kind != yaml.MappingNode:
			return nil, fmt.Errorf("line %d: expected \"key: value\" lines, with a space after the colon", top.Line)
		case root.Kind != 0:
			return nil, fmt.Errorf("line %d: a second document; put all the keys in one", top.Line)
		default:
			root = top
		}
	}
}

// valuesOf reads a value or a list of them. With pairs, "NAME: VALUE" is a
// value too, which YAML takes for a mapping.
func valuesOf(node *yaml.Node, pairs bool) ([]string, error) {
	items := []*yaml.Node{node}
	if node = resolved(node); node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	var values []string
	for _, item := range items {
		switch item = resolved(item); {
		case item.Tag == "!!null":
			return nil, errors.New("has no value; give one, or remove the line")
		case item.Kind == yaml.ScalarNode:
			values = append(values, strings.TrimSuffix(item.Value, "\n"))
		case item.Kind == yaml.MappingNode && pairs:
			for pair := range slices.Chunk(item.Content, 2) {
				value := resolved(pair[1])
				if value.Kind != yaml.ScalarNode {
					return nil, errors.New("each name takes one value; quote one that starts with {")
				}
				values = append(values, pair[0].Value+": "+value.Value)
			}
		default:
			return nil, errors.New("takes a value or a list of values, with nothing nested; quote a value that has \": \" in it, or starts with {")
		}
	}
	return values, nil
}

func resolved(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}
