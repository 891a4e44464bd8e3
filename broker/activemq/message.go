package activemq

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/broker"
)

// Names of properties.
const (
	bodyType         = "body-type"
	messageID        = broker.MessageID
	correlationID    = "correlation-id"
	priority         = "priority"
	groupSequence    = "group-sequence"
	annotationPrefix = "annotation-"

	defaultPriority = 4

	destinationAnnotation = "x-opt-jms-dest"
)

// The values of bodyType. The last two reach the handler as JSON.
const (
	rawBody      = "amqp" // as it is encoded
	bytesBody    = "bytes"
	textBody     = "text"
	valueBody    = "value"
	sequenceBody = "sequence"
)

// A wire is a value in AMQP's encoding, as the body of a message.
type wire struct {
	Text    string
	Encoded []byte
}

func init() { gob.RegisterName("weir/activemq.wire", wire{}) }

func (w wire) String() string { return w.Text }

func (w wire) decode() *amqp.Message {
	m := new(amqp.Message)
	_ = m.UnmarshalBinary(w.Encoded) // the client has encoded it
	return m
}

// headerOf returns an AMQP value as a header. It keeps the value's type, unless valueOf would find that from
// the bytes.
func headerOf(name string, value any) broker.Header {
	var text string
	switch v := value.(type) {
	case string:
		return broker.Header{Name: name, Value: []byte(v)}
	case []byte:
		text = string(v)
		if !utf8.Valid(v) {
			return broker.Header{Name: name, Value: v}
		}
	case time.Time:
		text = v.UTC().Format(time.RFC3339Nano)
	case nil:
	default:
		text = fmt.Sprint(v)
	}
	return broker.Header{Name: name, Value: []byte(text), Typed: typed(text, &amqp.Message{Value: value})}
}

// typed returns the Typed of a header whose value is holder's body, or nil if that cannot be encoded.
func typed(text string, holder *amqp.Message) fmt.Stringer {
	if encoded, err := holder.MarshalBinary(); err == nil {
		return wire{text, encoded}
	}
	return nil
}

// valueOf is the reverse of headerOf.
func valueOf(h broker.Header) any {
	if w, ok := h.Typed.(wire); ok {
		return w.decode().Value
	} else if utf8.Valid(h.Value) {
		return string(h.Value)
	}
	return h.Value
}

// bodyOf returns a message's body as bytes, and the property that says which kind of body it was.
func bodyOf(m *amqp.Message) (body []byte, kind broker.Header) {
	kind = broker.Header{Name: bodyType, Value: []byte(bytesBody)}
	switch v := m.Value.(type) {
	case string:
		body = []byte(v)
		kind.Value = []byte(textBody)
	case []byte:
		body = v
	case nil:
		switch {
		case m.Footer[rawBodyKey] == true:
			body = m.GetData()
			kind.Value = []byte(rawBody)
		case m.Sequence != nil:
			body = asJSON(slices.Concat(m.Sequence...))
			kind.Value = []byte(sequenceBody)
			kind.Typed = typed(sequenceBody, &amqp.Message{Sequence: m.Sequence})
		case len(m.Data) == 1:
			body = m.Data[0]
		default:
			body = bytes.Join(m.Data, nil)
		}
	default:
		body = asJSON(v)
		kind.Value = []byte(valueBody)
		kind.Typed = typed(valueBody, &amqp.Message{Value: v})
	}
	return body, kind
}

// asJSON gives what JSON cannot spell, such as a map with numbers for keys, as a string.
func asJSON(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		text, _ = json.Marshal(fmt.Sprint(value))
	}
	return text
}

// A textField is one of the properties that are plain text.
type textField struct {
	name  string
	value **string
}

func textFields(p *amqp.MessageProperties) [5]textField {
	return [...]textField{
		{broker.ContentType, &p.ContentType}, {broker.ContentEncoding, &p.ContentEncoding},
		{"subject", &p.Subject}, {"reply-to", &p.ReplyTo}, {"reply-to-group-id", &p.ReplyToGroupID},
	}
}

// messageOf converts an AMQP message.
func messageOf(queue string, in *amqp.Message) broker.Message {
	body, kind := bodyOf(in)
	m := broker.Message{Topic: queue, Offset: -1, Value: body, Properties: append(make([]broker.Header, 0, 4), kind)}
	add := func(name string, value any) { m.Properties = append(m.Properties, headerOf(name, value)) }
	if p := in.Properties; p != nil {
		if p.MessageID != nil {
			add(messageID, p.MessageID)
			m.ID = string(m.Properties[1].Value)
		}
		if p.CorrelationID != nil {
			add(correlationID, p.CorrelationID)
		}
		for _, field := range textFields(p) {
			if *field.value != nil {
				add(field.name, **field.value)
			}
		}
		if p.GroupID != nil {
			m.Key = []byte(*p.GroupID)
		}
		if p.GroupSequence != nil && *p.GroupSequence != 0 {
			add(groupSequence, strconv.Itoa(int(int32(*p.GroupSequence))))
		}
		if p.CreationTime != nil && p.CreationTime.UnixMilli() != 0 {
			m.Time = *p.CreationTime
		}
	}
	if in.Header != nil && in.Header.Priority != defaultPriority {
		add(priority, strconv.Itoa(int(in.Header.Priority)))
	}
	annotated := len(m.Properties)
	for key, value := range in.Annotations {
		if name, ok := key.(string); ok && name != destinationAnnotation {
			add(annotationPrefix+name, value)
		}
	}
	slices.SortFunc(m.Properties[annotated:], func(a, b broker.Header) int { return cmp.Compare(a.Name, b.Name) })
	for _, name := range slices.Sorted(maps.Keys(in.ApplicationProperties)) {
		m.Headers = append(m.Headers, headerOf(name, in.ApplicationProperties[name]))
	}
	if sections, _ := in.Footer[undecodedKey].([]byte); len(sections) > 0 {
		m.Headers = append(m.Headers, headerOf(undecodedKey, sections))
	}
	return m
}

// brokerDirectives are the headers and annotations that the broker acts on. A copy with one of them would be
// dropped as a duplicate, replace another, or be scheduled again.
var brokerDirectives = []string{
	"_AMQ_DUPL_ID", "_AMQ_LVQ_NAME", "_AMQ_SCHED_DELIVERY", "AMQ_SCHEDULED_DELAY", "AMQ_SCHEDULED_PERIOD", "AMQ_SCHEDULED_REPEAT", "AMQ_SCHEDULED_CRON",
	annotationPrefix + "x-opt-delivery-time", annotationPrefix + "x-opt-delivery-delay",
}

// outgoing returns the AMQP message to send for m. It is durable, and never expires.
func outgoing(m *broker.Message) (*amqp.Message, error) {
	p := &amqp.MessageProperties{CreationTime: new(cmp.Or(m.Time, time.Now()))}
	out := &amqp.Message{Header: &amqp.MessageHeader{Durable: true, Priority: defaultPriority}, Properties: p, ApplicationProperties: map[string]any{}}
	if !utf8.Valid(m.Key) {
		return nil, fmt.Errorf("%w: its key is not UTF-8, which a message group must be", broker.ErrRejected)
	}
	if len(m.Key) > 0 {
		p.GroupID = new(string(m.Key))
	}
	kind := broker.Header{}
	isCopy := false
	for _, h := range m.Properties {
		number, _ := strconv.Atoi(string(h.Value))
		switch name, annotation := strings.CutPrefix(h.Name, annotationPrefix); {
		case slices.Contains(brokerDirectives, h.Name):
		case annotation:
			if out.Annotations == nil {
				out.Annotations = amqp.Annotations{}
			}
			out.Annotations[name] = valueOf(h)
		case name == bodyType:
			kind, isCopy = h, true
		case name == messageID:
			p.MessageID = valueOf(h)
		case name == correlationID:
			p.CorrelationID = valueOf(h)
		case name == priority:
			out.Header.Priority = uint8(number)
		case name == groupSequence:
			p.GroupSequence = new(uint32(number))
		default:
			for _, field := range textFields(p) {
				if field.name == name {
					*field.value = new(string(h.Value))
				}
			}
		}
	}
	if p.MessageID == nil {
		p.MessageID = cmp.Or(m.ID, rand.Text())
	}
	for _, h := range m.Headers {
		if isCopy && slices.Contains(brokerDirectives, h.Name) {
			h.Name = "weir-was-" + h.Name
		}
		out.ApplicationProperties[h.Name] = valueOf(h)
	}

	// JMS programs mostly expect text.
	if body := typedBody(kind, m.Value); body != nil {
		out.Value = body.Value
		out.Sequence = body.Sequence
	} else if (!isCopy || kind.Typed != nil || string(kind.Value) == textBody) && utf8.Valid(m.Value) {
		out.Value = string(m.Value)
	} else {
		out.Data = [][]byte{m.Value}
	}
	return out, nil
}

// typedBody returns the map, list or number that a body was made from. It returns nil for any other body, and for one
// that an operator has corrected since.
func typedBody(kind broker.Header, body []byte) *amqp.Message {
	w, ok := kind.Typed.(wire)
	if !ok {
		return nil
	}
	holder := w.decode()
	if text, _ := bodyOf(holder); !bytes.Equal(text, body) {
		return nil
	}
	return holder
}

// stripped drops all of a message but what settles its delivery, so that an unsettled one takes little memory.
func stripped(m *amqp.Message) *amqp.Message {
	m.Header = nil
	m.Properties = nil
	m.Annotations = nil
	m.DeliveryAnnotations = nil
	m.Footer = nil
	m.ApplicationProperties = nil
	m.Data = nil
	m.Value = nil
	m.Sequence = nil
	return m
}
