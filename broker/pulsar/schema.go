package pulsar

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/apache/pulsar-client-go/pulsar"

	"github.com/weir/weir/broker"
)

// A topic that has a schema, and enforces it, refuses a producer that declares none. A dead letter is then sent
// under the schema that its message had in the source, so the broker judges whether the two are compatible.

// schemaTypes are those whose definition the admin API gives as a producer declares it.
var schemaTypes = map[string]pulsar.SchemaType{
	"STRING": pulsar.STRING, "JSON": pulsar.JSON, "AVRO": pulsar.AVRO, "PROTOBUF": pulsar.PROTOBUF, "PROTOBUF_NATIVE": pulsar.ProtoNative,
	"BOOLEAN": pulsar.BOOLEAN, "INT8": pulsar.INT8, "INT16": pulsar.INT16, "INT32": pulsar.INT32, "INT64": pulsar.INT64, "FLOAT": pulsar.FLOAT, "DOUBLE": pulsar.DOUBLE,
}

// A declaredSchema is only declared to the broker. The bodies are encoded already, and pass as they are.
type declaredSchema struct {
	*pulsar.BytesSchema
	id   string // its topic and version
	info *pulsar.SchemaInfo
}

// GetSchemaInfo implements pulsar.Schema.
func (s *declaredSchema) GetSchemaInfo() *pulsar.SchemaInfo { return s.info }

// schemaAt returns a version of a topic's schema, or with "" the latest.
func (b *Broker) schemaAt(ctx context.Context, t topic, version string) (*declaredSchema, error) {
	path := strings.TrimSuffix("schemas/"+t.name+"/schema/"+version, "/")
	stored, err := get[struct {
		Type, Data string
		Properties map[string]string
	}](ctx, b, path)
	if errors.Is(err, broker.ErrNoDestination) {
		return nil, fmt.Errorf("topic %q has no schema", t.name)
	}
	if err != nil {
		return nil, fmt.Errorf("the schema of topic %q cannot be read: %w", t.name, err)
	}
	kind, known := schemaTypes[stored.Type]
	if !known {
		return nil, fmt.Errorf("weir cannot declare a schema of the type %s, which topic %q has", stored.Type, t.name)
	}
	info := &pulsar.SchemaInfo{Name: stored.Type, Type: kind, Schema: stored.Data, Properties: stored.Properties}
	return &declaredSchema{BytesSchema: pulsar.NewBytesSchema(nil), id: path, info: info}, nil
}

// schemaOfLetter returns the schema under which a dead letter's message was produced.
func (b *Broker) schemaOfLetter(ctx context.Context, letter *broker.Message) (*declaredSchema, error) {
	source, _ := letter.Header(broker.HeaderTopic)
	text, _ := letter.Property(schemaVersion)
	version, err := strconv.ParseUint(string(text), 16, 63)
	if err != nil || checkName(string(source)) != nil {
		return nil, errors.New("the message has no schema")
	}
	return b.schemaAt(ctx, b.resolve(string(source)), strconv.FormatUint(version, 10))
}

// publishWithSchemas stores dead letters in a topic that takes none without a schema.
func (b *Broker) publishWithSchemas(ctx context.Context, t topic, letters []broker.Message) error {
	for i := range letters {
		m := &letters[i]
		schema, err := b.schemaOfLetter(ctx, m)
		if err == nil {
			_, err = b.publish(ctx, t, schema, []*pulsar.ProducerMessage{outgoing(m, m.Key, m.Time)})
		}
		if err != nil {
			return fmt.Errorf("it enforces a schema; %s: %w", schemaFix(t), err)
		}
	}
	return nil
}

// checkCompatible returns nil if a topic would take messages under the latest schema of source.
func (b *Broker) checkCompatible(ctx context.Context, source, t topic) error {
	schema, err := b.schemaAt(ctx, source, "")
	if err != nil {
		return err
	}
	question, _ := json.Marshal(map[string]string{"type": schema.info.Name, "schema": schema.info.Schema}) // it has only text
	text, err := b.call(ctx, http.MethodPost, "schemas/"+t.name+"/compatibility", question)
	var answer struct{ Compatibility, IsCompatibility bool } // brokers differ in the field's name
	if err == nil {
		err = json.Unmarshal(text, &answer)
	}
	if err != nil {
		return fmt.Errorf("the schema of topic %q may not be compatible with it: %w", source.name, err)
	}
	if !answer.Compatibility && !answer.IsCompatibility {
		return fmt.Errorf("the schema of topic %q is not compatible with it", source.name)
	}
	return nil
}

func schemaFix(t topic) string {
	return "give --dead-letter a topic with no schema, or run pulsar-admin schemas delete " + t.url()
}
