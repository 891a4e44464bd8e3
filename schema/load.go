package schema

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/weir/weir/broker"
)

// A source is the text of a schema, and the name by which others refer to it.
type source struct{ name, text string }

// A loader fetches one schema with all that it refers to.
type loader struct {
	client  *client
	sources []source // each comes after those that it refers to
	seen    map[string]bool
	size    int
}

// loadSchema fetches and compiles a schema, and returns the size of its text. Unless the registry is unavailable,
// its error completes a sentence on the key or the value.
func (c *client) loadSchema(ctx context.Context, id schemaID) (format, int, error) {
	l := loader{client: c, seen: map[string]bool{}}
	f, err := l.load(ctx, id)
	if err != nil && !errors.Is(err, broker.ErrDecoderUnavailable) {
		err = fmt.Errorf("names schema %s, but %w", id, err)
	}
	return f, l.size, err
}

func (l *loader) load(ctx context.Context, id schemaID) (format, error) {
	doc, err := l.client.fetchSchema(ctx, id.path())
	if err != nil {
		return nil, err
	}
	var compile func([]source) (format, error)
	switch doc.Type {
	case "", "AVRO":
		compile = compileAvro
	case "PROTOBUF":
		compile = compileProtobuf
	case "JSON":
		return jsonSchema{}, nil
	default:
		return nil, fmt.Errorf("its type is %.40q, and not AVRO, PROTOBUF or JSON", doc.Type)
	}
	if err := l.add(ctx, "", doc, 0); err != nil {
		return nil, err
	}
	f, err := compile(l.sources)
	if err != nil {
		return nil, fmt.Errorf("it cannot be compiled: %w", err)
	}
	return f, nil
}

// add adds what doc refers to, and then doc. Of several references with one name, the first counts.
func (l *loader) add(ctx context.Context, name string, doc document, depth int) error {
	l.size += len(doc.Text)
	if l.size > maxSchemaBytes {
		return errSchemaTooLarge
	}
	for _, ref := range doc.References {
		if l.seen[ref.Name] || isStandardImport(ref.Name) {
			continue
		}
		l.seen[ref.Name] = true
		if len(l.seen) > maxReferences {
			return fmt.Errorf("it refers to more than %d other schemas", maxReferences)
		}
		if depth == maxReferenceDepth {
			return fmt.Errorf("its references are more than %d levels deep", maxReferenceDepth)
		}
		path := fmt.Sprintf("/subjects/%s/versions/%d?deleted=true", url.PathEscape(ref.Subject), ref.Version)
		referred, err := l.client.fetchSchema(ctx, path)
		if errors.Is(err, errNotFound) {
			return fmt.Errorf("it refers to version %d of the subject %.200q, and %w", ref.Version, ref.Subject, err)
		}
		if err != nil {
			return err
		}
		if err := l.add(ctx, ref.Name, referred, depth+1); err != nil {
			return err
		}
	}
	l.sources = append(l.sources, source{name, doc.Text})
	return nil
}
