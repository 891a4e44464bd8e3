package expr

import (
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"

	"github.com/weir/weir/broker"
)

// The names of the variables.
const (
	bodyName    = "body"
	keyName     = "key"
	topicName   = "topic"
	headersName = "headers"
)

// variables gives CEL the parts of one message. It converts a part only when an evaluation reaches it.
type variables struct {
	message *broker.Message
	reads   *bodyUse

	body, key, headers ref.Val // nil until they are needed
}

// ResolveName implements interpreter.Activation.
func (v *variables) ResolveName(name string) (any, bool) {
	switch name {
	case bodyName:
		if v.body == nil {
			v.body = readBody(v.message.Value, v.reads)
		}
		return v.body, true
	case keyName:
		if v.key == nil {
			v.key = types.String(v.message.Key)
		}
		return v.key, true
	case topicName:
		return types.String(v.message.Topic), true
	case headersName:
		if v.headers == nil {
			v.headers = headersOf(v.message)
		}
		return v.headers, true
	}
	return nil, false
}

// Parent implements interpreter.Activation.
func (*variables) Parent() interpreter.Activation { return nil }

// headerMap is a CEL map of a message's headers. It finds a name in any letter case, as --key header:NAME does.
type headerMap struct {
	traits.Mapper
	message *broker.Message
}

func headersOf(m *broker.Message) headerMap {
	byName := make(map[string]string, len(m.Headers))
	for _, h := range m.Headers {
		byName[h.Name] = string(h.Value)
	}
	return headerMap{types.NewStringStringMap(types.DefaultTypeAdapter, byName), m}
}

// Find implements traits.Mapper.
func (h headerMap) Find(name ref.Val) (ref.Val, bool) {
	value, found := h.Mapper.Find(name)
	text, isText := name.(types.String)
	if found || !isText {
		return value, found
	}
	if raw, found := h.message.Header(string(text)); found {
		return types.String(raw), true
	}
	return nil, false
}

// Get implements traits.Mapper.
func (h headerMap) Get(name ref.Val) ref.Val {
	if value, found := h.Find(name); found {
		return value
	}
	return h.Mapper.Get(name) // its error names the key
}

// Contains implements traits.Mapper.
func (h headerMap) Contains(name ref.Val) ref.Val {
	_, found := h.Find(name)
	return types.Bool(found)
}
