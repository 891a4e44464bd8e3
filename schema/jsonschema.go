package schema

// jsonSchema is the format and codec of every JSON Schema. The body is JSON already, and reading it does not depend on
// the schema. It must be well-formed; the schema's constraints are left to the producer and the handler.
type jsonSchema struct{}

func (s jsonSchema) codec(b []byte) (codec, []byte, error) { return s, b, nil }

func (jsonSchema) decode(body []byte) ([]byte, error) { return checkJSON(body) }

func (jsonSchema) encode(text, _ []byte) ([]byte, error) { return text, nil }
