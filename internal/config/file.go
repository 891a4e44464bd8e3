package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/base/suggest"
)

const (
	// MaxFileBytes is the size of the largest config file.
	MaxFileBytes = 1 << 20

	maxSubscriptions = 100
	maxNameLength    = 100

	subscriptionsKey = "subscriptions"
)

// pairFlags are the flags whose values may be written "NAME: VALUE", which YAML reads as a mapping.
var pairFlags = []string{"header", "rename", "on-status", "on-exit"}

// A fileReader reads one config file, and collects its mistakes, so that they can be reported together.
type fileReader struct {
	path        string
	text        []byte
	lines       []string // of text, once they have been needed
	knownKeys   []string
	processKeys []string
	errs        []error
}

// readFile returns the keys at the top of a config file, and its subscriptions.
// It takes each value as it is written, and not as YAML would type it, so "007" stays a name.
func readFile(path string, knownKeys []string) (top []setting, entries []entry, err error) {
	text, err := readText(path)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	root, err := parseYAML(text)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	r := &fileReader{path: path, text: text, knownKeys: append(knownKeys, subscriptionsKey), processKeys: processKeys()}
	for key, value := range pairsOf(root) {
		name := FlagName(key.Value)
		// The singular with keys under it can only be a slip for the plural.
		listsSubscriptions := name == subscriptionsKey || name == subscriptionFlag && value.Kind != yaml.ScalarNode
		switch {
		case !listsSubscriptions:
			top = append(top, r.readSetting(key, value))
		case entries != nil:
			r.fail(key, "subscriptions is there twice; put them all under one")
		default:
			entries = r.readEntries(value)
		}
	}
	return top, entries, errors.Join(r.errs...)
}

func (r *fileReader) fail(at *yaml.Node, problem string) {
	if len(r.errs) < maxErrors {
		r.errs = append(r.errs, fmt.Errorf("%s line %d: %s", r.path, at.Line, problem))
	}
}

func (r *fileReader) readSetting(key, value *yaml.Node) setting {
	return r.readSettingAmong(r.knownKeys, "the keys are the names of the flags", key, value)
}

// readSettingAmong reads a key that must be one of known. advice is for an unknown key that is like none of them.
func (r *fileReader) readSettingAmong(known []string, advice string, key, value *yaml.Node) setting {
	if len(r.errs) == maxErrors {
		return setting{} // No more would be reported, and the search for a hint takes time.
	}
	s := setting{name: FlagName(key.Value), origin: fmt.Sprintf("%s line %d: %s", r.path, key.Line, key.Value)}
	switch {
	case !slices.Contains(known, s.name):
		r.fail(key, fmt.Sprintf("unknown key %.60q; %s", key.Value, suggest.Hint(s.name, known, advice)))
		return s
	case s.name == routesKey:
		s.routes = r.readRoutes(value)
		return s
	case (s.name == filterKey || s.name == whenKey) && r.startsWithTag(value):
		r.fail(key, key.Value+": YAML would drop the ! at its start; put the expression in parentheses, or in quotes")
		return s
	}
	var err error
	s.values, err = valuesOf(value, slices.Contains(pairFlags, s.name))
	if err != nil {
		r.fail(key, key.Value+": "+err.Error())
	}
	return s
}

// notInName matches what a subscription's name cannot have. The name becomes a part of the dashboard's path.
var notInName = regexp.MustCompile(`[^A-Za-z0-9._-]+|^\.+`)

// readEntries reads the subscriptions: a mapping from their names to their keys, or a list of their keys.
func (r *fileReader) readEntries(node *yaml.Node) (entries []entry) {
	add := func(at *yaml.Node, e entry) {
		if hasEntry(entries, e.name) {
			r.fail(at, fmt.Sprintf("the subscription %.60q is there twice", e.name))
		}
		entries = append(entries, e)
	}
	n := len(node.Content)
	switch {
	case node.Kind == yaml.SequenceNode && n > 0 && n <= maxSubscriptions:
		for _, item := range node.Content {
			settings := r.readEntrySettings(followAlias(item))
			add(item, entry{name: defaultName(settings, entries), settings: settings})
		}
	case node.Kind == yaml.MappingNode && n > 0 && n/2 <= maxSubscriptions:
		for key, value := range pairsOf(node) {
			e := entry{name: key.Value, settings: r.readEntrySettings(value)}
			if e.name == "" || len(e.name) > maxNameLength || notInName.MatchString(e.name) {
				r.fail(key, fmt.Sprintf("%.60q cannot name a subscription; use up to %d letters, digits, dots, underscores and dashes", e.name, maxNameLength))
			}
			add(key, e)
		}
	default:
		r.fail(node, fmt.Sprintf("subscriptions takes 1 to %d names, each with its keys indented under it", maxSubscriptions))
	}
	return entries
}

func hasEntry(entries []entry, name string) bool {
	return slices.ContainsFunc(entries, func(e entry) bool { return e.name == name })
}

// defaultName names a subscription in a list after its topic, or else its group.
// Its place in the list is added if that name is taken, and is the whole name if there is none.
func defaultName(settings []setting, earlier []entry) string {
	candidates := slices.Concat(itemsOf("topic", settings), itemsOf("group", settings))
	name := notInName.ReplaceAllString(cmp.Or(candidates...), "-")
	if name == "" || hasEntry(earlier, name) {
		return strings.TrimPrefix(fmt.Sprint(name, "-", len(earlier)+1), "-")
	}
	return name
}

// readEntrySettings reads the keys of one subscription.
func (r *fileReader) readEntrySettings(node *yaml.Node) (settings []setting) {
	if node.Kind != yaml.MappingNode {
		r.fail(node, "a subscription is a name with \"key: value\" lines indented under it")
		return nil
	}
	for key, value := range pairsOf(node) {
		name := FlagName(key.Value)
		switch {
		case name == "<<":
			r.fail(key, "weir does not merge mappings; put what subscriptions share at the top of the file")
		case slices.Contains(r.processKeys, name):
			r.fail(key, key.Value+" holds for the whole process; move it to the top of the file")
		default:
			settings = append(settings, r.readSetting(key, value))
		}
	}
	return settings
}

// readText returns the bytes of a config file.
func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err) // The caller names the file.
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, MaxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > MaxFileBytes {
		return nil, errors.New("the file is larger than 1 MiB")
	}
	return text, nil
}

// parseYAML returns a file's one mapping, or an empty node for an empty file.
func parseYAML(text []byte) (*yaml.Node, error) {
	root := &yaml.Node{}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var doc yaml.Node
		err := decoder.Decode(&doc)
		if errors.Is(err, io.EOF) {
			return root, nil
		}
		if err != nil {
			return nil, fmt.Errorf("%w (write \"key: value\" lines, indented with spaces, quote a value that starts with {, ! or a quote or has \": \" in it, and save them as UTF-8)", err)
		}
		top := doc.Content[0]
		switch {
		case top.Tag == "!!null": // an empty document
		case top.Kind != yaml.MappingNode:
			return nil, fmt.Errorf("line %d: expected \"key: value\" lines, with a space after the colon", top.Line)
		case root.Kind != 0:
			return nil, fmt.Errorf("line %d: a second document; put all the keys in one", top.Line)
		default:
			root = top
		}
	}
}

// valuesOf reads a value or a list of values. With allowPairs, it reads each pair of a mapping as the value "NAME: VALUE".
func valuesOf(node *yaml.Node, allowPairs bool) ([]string, error) {
	items := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	var values []string
	for _, item := range items {
		item = followAlias(item)
		switch {
		case item.Tag == "!!null":
			return nil, errors.New("has no value; give one, or remove the line")
		case item.Kind == yaml.ScalarNode:
			values = append(values, strings.TrimSuffix(item.Value, "\n"))
		case item.Kind == yaml.MappingNode && allowPairs:
			for name, value := range pairsOf(item) {
				if value.Kind != yaml.ScalarNode {
					return nil, errors.New("each name takes one value; quote one that starts with {")
				}
				values = append(values, name.Value+": "+value.Value)
			}
		default:
			return nil, errors.New("takes a value or a list of values, with nothing nested; quote a value that has \": \" in it, or starts with {")
		}
	}
	return values, nil
}

// pairsOf yields the keys and values of a mapping, and follows a value that is an alias.
func pairsOf(mapping *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		for pair := range slices.Chunk(mapping.Content, 2) {
			if !yield(pair[0], followAlias(pair[1])) {
				return
			}
		}
	}
}

func followAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}
