package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/suggest"
)

const maxConfigBytes = 1 << 20

// readConfigFile takes each value as it is written, so "007" stays a name.
func readConfigFile(path string, known []string) ([]setting, error) {
	root, err := parseYAML(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var settings []setting
	var errs []error
	for pair := range slices.Chunk(root.Content, 2) {
		key := pair[0]
		s := setting{name: canonical(key.Value), origin: fmt.Sprintf("%s line %d: %s", path, key.Line, key.Value)}
		if !slices.Contains(known, s.name) {
			hint := suggest.Hint(s.name, known, "the keys are the names of the flags")
			errs = append(errs, fmt.Errorf("%s line %d: unknown key %.60q; %s", path, key.Line, key.Value, hint))
		} else if s.values, err = valuesOf(pair[1], s.name == "header"); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", s.origin, err))
		}
		if settings = append(settings, s); len(errs) == 20 {
			break
		}
	}
	return settings, errors.Join(errs...)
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
			return nil, fmt.Errorf("%w (write \"key: value\" lines, indented with spaces, and save them as UTF-8)", err)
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
					return nil, errors.New("each name takes one value")
				}
				values = append(values, pair[0].Value+": "+value.Value)
			}
		default:
			return nil, errors.New("takes a value or a list of values, with nothing nested; quote a value that has \": \" in it")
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
